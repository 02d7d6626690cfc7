"""What a scan finds, as JSON and back. A run may come from anyone, so nothing in it is a pickle."""

import functools
import json
import zlib
from dataclasses import fields, is_dataclass
from typing import Any, TypeVar, cast

from pydantic import ConfigDict, TypeAdapter

from cardiqc_ray.archive.dicom.header import DicomImage, Exam, Plane, PulseSequence, Series
from cardiqc_ray.core import types
from cardiqc_ray.core.manifest import Source, StackRef, StoredPixels

Value = TypeVar("Value")


def _plain(value: Any) -> object:
    return {field.name: getattr(value, field.name) for field in fields(value)} if is_dataclass(value) else value.hex()


to_json = json.JSONEncoder(default=_plain, separators=(",", ":"), check_circular=False).encode


def from_json(kind: type[Value], text: str | bytes) -> Value:
    return cast(Value, _adapter(cast(Any, kind)).validate_python([json.loads(text)])[0])


@functools.cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    """Of a list, since that of a dataclass takes no config."""
    adapter: TypeAdapter[Any] = TypeAdapter(list[kind], config=ConfigDict(val_json_bytes="hex"))
    adapter.rebuild(_types_namespace=vars(types))
    return adapter


def pack_stack(ref: StackRef) -> bytes:
    """Compressed, and without its subject, which depends on the archive's other exams."""
    return zlib.compress(to_json({name: own for name, own in vars(ref).items() if name != "subject"}).encode(), 1)


def stack_json(packed: bytes, subject: str) -> bytes:
    return b'{"subject":%s,%s' % (to_json(subject).encode(), zlib.decompress(packed)[1:])


def series_from_json(text: str) -> Series:
    """Not validated, since that would turn a 0 into 0.0, and a stack's ID is made from how its numbers are written."""
    series = Series(*json.loads(text))
    return series._replace(exam=Exam(*series.exam), sequence=PulseSequence(*series.sequence))


_OWN_FIELDS = [field.name for field in fields(DicomImage) if field.name not in ("source", "series")]


def image_json(image: DicomImage) -> str:
    """Without its source and its series."""
    return to_json([getattr(image, name) for name in _OWN_FIELDS])


def image_from_json(text: str, source: Source, series: Series) -> DicomImage:
    own = dict(zip(_OWN_FIELDS, json.loads(text), strict=True))
    own["clocks"] = tuple(own["clocks"])
    if plane := own["plane"]:
        own["plane"] = Plane._make(map(tuple, plane))
    if pixels := own["pixels"]:
        own["pixels"] = StoredPixels(pixels[0], tuple(pixels[1]), *pixels[2:])
    return DicomImage(source=source, series=series, **own)
