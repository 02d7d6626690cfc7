"""Turn what a scan finds into JSON and back. A run may come from anyone, so nothing in it is a pickle."""

import functools
import json
import zlib
from dataclasses import fields, is_dataclass
from typing import Any, TypeVar, cast

from pydantic import ConfigDict, TypeAdapter

from cardiqc_ray.archive.dicom.header import DicomImage, Exam, Plane, PulseSequence, Series
from cardiqc_ray.archive.dicom.kinds import Reconstruction, SeriesKind
from cardiqc_ray.core import types
from cardiqc_ray.core.manifest import Source, StackRef, StoredPixels

Value = TypeVar("Value")


def _plain(value: Any) -> object:
    """Give the JSON encoder a dataclass as a dictionary, and bytes as hexadecimal text."""
    return {field.name: getattr(value, field.name) for field in fields(value)} if is_dataclass(value) else value.hex()


to_json = json.JSONEncoder(default=_plain, separators=(",", ":"), check_circular=False).encode


def from_json(kind: type[Value], text: str | bytes) -> Value:
    """Parse JSON into a value of the given type, checking every field."""
    return cast(Value, _adapter(cast(Any, kind)).validate_python([json.loads(text)])[0])


@functools.cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    """Make pydantic's validator for a list of `kind`. That of a bare dataclass would take no config."""
    adapter: TypeAdapter[Any] = TypeAdapter(list[kind], config=ConfigDict(val_json_bytes="hex"))
    adapter.rebuild(_types_namespace=vars(types))
    return adapter


def pack_stack(ref: StackRef) -> bytes:
    """Compress a stack's JSON. It lacks the subject, which depends on the archive's other exams."""
    return zlib.compress(to_json({name: value for name, value in vars(ref).items() if name != "subject"}).encode(), 1)


def stack_json(packed: bytes, subject: str) -> bytes:
    """Return the JSON of a stack that `pack_stack` compressed, with its subject put back."""
    return b'{"subject":%s,%s' % (to_json(subject).encode(), zlib.decompress(packed)[1:])


def series_from_json(text: str) -> Series:
    """Parse a series. Validation would turn a 0 into 0.0, and a stack's ID depends on how its numbers are written."""
    series = Series(*json.loads(text))
    return series._replace(
        exam=Exam(*series.exam),
        sequence=PulseSequence(*series.sequence),
        foreign=SeriesKind(series.foreign) if series.foreign else None,
        described_as=SeriesKind(series.described_as) if series.described_as else None,
        late=Reconstruction(series.late) if series.late else None,
    )


_IMAGE_FIELDS = [field.name for field in fields(DicomImage) if field.name not in ("source", "series")]


def image_json(image: DicomImage) -> str:
    """Write an image without its source and its series, which the catalog stores once for many images."""
    return to_json([getattr(image, name) for name in _IMAGE_FIELDS])


def image_from_json(text: str, source: Source, series: Series) -> DicomImage:
    values = dict(zip(_IMAGE_FIELDS, json.loads(text), strict=True))
    values["clocks"] = tuple(values["clocks"])
    if plane := values["plane"]:
        values["plane"] = Plane._make(map(tuple, plane))
    if pixels := values["pixels"]:
        values["pixels"] = StoredPixels(pixels[0], tuple(pixels[1]), *pixels[2:])
    return DicomImage(source=source, series=series, **values)
