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
_HEADER_BYTES = 2**20
_ANALYZE_HEADER_BYTES = 348
_CORRUPT = "corrupt: the file is cut short, or isn't NRRD, MetaImage or Analyze"


@dataclass(frozen=True)
class Volume:
    """An image's `shape` and `voxels` (x, y, z, ...), its `affine` to LPS mm, and any separate file of its `data`."""

    shape: tuple[int, ...]
    affine: Array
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
        copies = {source: f"volume{suffix}"}
        if data:
            name = PurePosixPath(data.name).name
            copies[data] = f"volume{name[len(PurePosixPath(source.name).stem) :].lower()}" if suffix == ".hdr" else name
        for original, name in copies.items():
            check_unpacked(store.size(original))
            with store.open(original) as stream, Path(folder, name).open("wb") as copy:
                shutil.copyfileobj(stream, copy)
        reader = itk.ImageFileReader()
        reader.SetImageIO(_READERS[FORMATS[suffix]])
        reader.SetFileName(str(Path(folder, copies[source])))
        try:
            reader.ReadImageInformation()
            image = reader.Execute() if with_voxels else None
        except RuntimeError:
            raise BadInput(_CORRUPT) from None
        if data and suffix == ".hdr" and with_voxels:
            _check_length(Path(folder, copies[data]), math.prod(reader.GetSize()) * int(reader.GetMetaData("bitpix")))
    components, kind = reader.GetNumberOfComponents(), itk.GetPixelIDValueAsString(reader.GetPixelID())
    if "complex" in kind or (components in (3, 4) and "8-bit" in kind):
        raise NotOurs("not a greyscale magnitude image")
    # A cine's frames are a fourth axis, or the components of each voxel.
    shape = (*(*reader.GetSize(), 1)[: max(3, reader.GetDimension())], components)
    voxels = None
    if image is not None:
        voxels = itk.GetArrayFromImage(image).reshape(*shape[-2::-1], components)
        voxels = np.moveaxis(voxels, -1, 0).T
    return Volume(shape, _affine(reader), data, voxels)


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


def _affine(reader: Any) -> Array:
    count, affine = reader.GetDimension(), np.eye(4)
    axes = min(count, 3)
    affine[:axes, :axes] = (np.reshape(reader.GetDirection(), (count, count)) * reader.GetSpacing())[:axes, :axes]
    affine[:axes, 3] = reader.GetOrigin()[:axes]
    return affine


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
