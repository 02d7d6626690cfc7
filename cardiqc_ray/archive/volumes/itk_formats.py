"""Read NRRD, MetaImage and Analyze files with SimpleITK, into the parts of a NIfTI image."""

import gzip
import math
import re
import shutil
import tempfile
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from cardiqc_ray.archive.volumes.axes import Axes, mm_per_unit
from cardiqc_ray.archive.volumes.nrrd import NrrdHeader, axes_of, read_nrrd_header
from cardiqc_ray.core.errors import BadInput, NotOurs
from cardiqc_ray.core.limits import check_unpacked
from cardiqc_ray.core.manifest import Format, Source
from cardiqc_ray.core.types import Array
from cardiqc_ray.storage.store import Store

FORMATS: dict[str, Format] = {
    ".nrrd": "nrrd",
    ".nhdr": "nrrd",
    ".mha": "metaimage",
    ".mhd": "metaimage",
    ".hdr": "analyze",
}
_READERS = {"nrrd": "NrrdImageIO", "metaimage": "MetaImageIO", "analyze": "NiftiImageIO"}
_DATA_FILE = re.compile(rb"^\s*(?:data ?file\s*:|ElementDataFile\s*[=:])[ \t]*(.*?)\s*$", re.MULTILINE | re.IGNORECASE)
_DISTANCE_UNITS = re.compile(rb"^\s*DistanceUnits\s*[=:][ \t]*(\S*)", re.MULTILINE)
_HEADER_BYTES = 2**20
_ANALYZE_HEADER_BYTES = 348
_ANALYZE_UNIT = slice(56, 60)
_CORRUPT = "corrupt: the file is cut short, or isn't NRRD, MetaImage or Analyze"


@dataclass(frozen=True)
class Volume:
    """An image's `shape` and `voxels` (x, y, z, ...), where its `axes` lie, and any separate file of its `data`."""

    shape: tuple[int, ...]
    axes: Axes
    data: Source | None
    voxels: Array | None


def format_of(name: str) -> Format | None:
    return FORMATS.get(PurePosixPath(name).suffix.lower())


def read_volume(store: Store, source: Source, with_voxels: bool) -> Volume:
    """Read a volume's header, and its voxels if asked.

    SimpleITK opens only paths, so it gets copies. That also keeps it to the one data file that was checked.
    """
    import SimpleITK  # It is large, and most archives don't need it.

    itk: Any = SimpleITK
    itk.ProcessObject.SetGlobalWarningDisplay(False)
    suffix, data = PurePosixPath(source.name).suffix.lower(), _data_file(store, source)
    with tempfile.TemporaryDirectory() as folder:
        path, data_path = Path(folder, f"volume{suffix}"), None
        if data:
            name = PurePosixPath(data.name).name
            ending = name[len(PurePosixPath(source.name).stem) :].lower()
            data_path = Path(folder, f"volume{ending}" if suffix == ".hdr" else name)
            _copy(store, data, data_path, is_nrrd=False)
        nrrd = _copy(store, source, path, is_nrrd=FORMATS[suffix] == "nrrd")
        reader = itk.ImageFileReader()
        reader.SetImageIO(_READERS[FORMATS[suffix]])
        reader.SetFileName(str(path))
        try:
            reader.ReadImageInformation()
            size, components = reader.GetSize(), reader.GetNumberOfComponents()
            kind = itk.GetPixelIDValueAsString(reader.GetPixelID())
            axes = axes_of(nrrd, size, "8-bit" in kind) if nrrd else _axes(reader, _stated_unit(path))
            image = reader.Execute() if with_voxels else None
        except (RuntimeError, ValueError):
            raise BadInput(_CORRUPT) from None
        if data_path and suffix == ".hdr" and with_voxels:
            _check_length(data_path, math.prod(size) * int(reader.GetMetaData("bitpix")))
    if "complex" in kind or (components in (3, 4) and "8-bit" in kind):
        raise NotOurs("not a greyscale magnitude image")
    # A cine's frames are an axis of their own, or the components of each voxel.
    others = (length for axis, length in enumerate(size) if axis not in axes.spatial)
    shape, voxels = (*(*(size[axis] for axis in axes.spatial), 1)[:3], *others, components), None
    if image is not None:
        stored = itk.GetArrayFromImage(image).reshape(*size[::-1], components)
        voxels = axes.in_order(np.moveaxis(stored, -1, 0).T)
    return Volume(shape, axes, data, voxels)


def _copy(store: Store, source: Source, path: Path, is_nrrd: bool) -> NrrdHeader | None:
    """Copy a file to `path`. Of a NRRD header, which is returned, the copy gets only how the voxels are stored."""
    check_unpacked(store.size(source))
    with store.open(source) as stream, path.open("wb") as copy:
        if nrrd := read_nrrd_header(stream, _HEADER_BYTES) if is_nrrd else None:
            copy.write(nrrd.storage)
        shutil.copyfileobj(stream, copy)
    return nrrd


def _check_length(path: Path, bits: int) -> None:
    """Refuse an Analyze file that is cut short, which SimpleITK would fill with zeros."""
    with (
        gzip.open(path) if path.suffix == ".gz" else path.open("rb") as stream,
        suppress(EOFError, OSError, zlib.error),
    ):
        stream.seek(bits // 8 - 1)
        if stream.read(1):
            return
    raise BadInput(_CORRUPT)


def _axes(reader: Any, unit: str) -> Axes:
    """Place the axes of a MetaImage or Analyze file. Time is the axis that points along the fourth coordinate."""
    count, scale = reader.GetDimension(), mm_per_unit(unit)
    directions = np.reshape(reader.GetDirection(), (count, count))
    spatial = sorted(np.argsort(np.abs(directions[3:]).sum(0), kind="stable")[:3].tolist())
    steps = (directions * reader.GetSpacing())[:3, spatial].T
    return Axes.of(spatial, scale * steps, scale * np.array(reader.GetOrigin()[:3]), scale != 1 or max(spatial) > 2)


def _stated_unit(path: Path) -> str:
    """Return the unit of length that a MetaImage or Analyze header names, which ITK ignores."""
    with path.open("rb") as stream:
        start = stream.read(_HEADER_BYTES)
    if path.suffix != ".hdr":
        named = _DISTANCE_UNITS.search(start.partition(b"ElementDataFile")[0])
        return named[1].decode(errors="replace") if named else ""
    # NIfTI has another use for these bytes, and many writers of Analyze leave rubbish there.
    unit = start[_ANALYZE_UNIT].rstrip(b"\0 .").decode(errors="replace")
    return unit if unit in ("cm", "um") else ""


def _data_file(store: Store, source: Source) -> Source | None:
    """Return the file that holds a header's voxels, or None if they follow the header in the same file."""
    with store.open(source) as stream:
        start = stream.read(_HEADER_BYTES)
    path = PurePosixPath(whole := source.member or source.path)
    if format_of(source.name) == "analyze":
        if _ANALYZE_HEADER_BYTES not in (int.from_bytes(start[:4], order) for order in ("little", "big")):
            raise NotOurs("a stray file: not an Analyze header")
        names = [path.stem + ending for ending in (".img", ".IMG", ".img.gz")]
    else:
        # An empty line ends a NRRD header, and the voxels after it could hold anything.
        named = _DATA_FILE.search(re.split(rb"\n\r?\n", start, maxsplit=1)[0] if start.startswith(b"NRRD") else start)
        if not named or named[1].upper() == b"LOCAL":
            return None
        names = [named[1].decode(errors="surrogateescape").removeprefix("./")]
        if re.search(r"[/\\%]|^LIST\b|^\.*$", names[0]):
            raise BadInput("its voxels are in several files, or in another folder: save it as one .nrrd or .mha file")
    for name in names:
        data = source._replace(**{"member" if source.member else "path": whole.removesuffix(path.name) + name})
        with suppress(BadInput, KeyError):
            store.size(data)
            return data
    raise BadInput("the file of voxels that belongs beside this header is missing")
