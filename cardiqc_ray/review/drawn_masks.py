"""A mask as an editor such as 3D Slicer or ITK-SNAP saved it, put back on its image's grid.

Editors turn and flip the axes, change the type, and cut a segmentation to its extent. None of that moves a voxel in
space. A file whose voxels lie anywhere else is on another grid, and is never resampled.
"""

import itertools
import math
import re
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import nibabel
import numpy as np
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError

from cardiqc_ray.archive.volumes.nifti import LPS_TO_RAS, encode_nifti
from cardiqc_ray.core.errors import UsageError
from cardiqc_ray.core.types import Array, Grid

_ITK_READERS = {".nrrd": "NrrdImageIO", ".nhdr": "NrrdImageIO", ".mha": "MetaImageIO", ".mhd": "MetaImageIO"}
# How far a corner may lie from a voxel's centre, in voxels. Headers round their numbers.
_TOLERANCE = 0.2
# Slicer keeps overlapping segments in layers.
_MOST_LAYERS = 8
_DEFAULT_NAME = re.compile(r"(?:segment|label)[ _]?(\d{1,3})", re.IGNORECASE)
_UNREADABLE = (OSError, EOFError, ValueError, RuntimeError, zlib.error, ImageFileError, HeaderDataError)


@dataclass(frozen=True)
class _Drawn:
    """A file's `voxels` (x, y, z, layer), its `affine` to RAS, and its header's `fields`, such as Slicer's segments."""

    voxels: Array
    affine: Array
    fields: Mapping[str, str]


class DrawnMask(NamedTuple):
    """A file's labels (slice, row, column), and those of them that were `named` for what they are."""

    values: Array
    named: set[int]


def read_drawn_mask(path: Path, grid: Grid, shape: tuple[int, ...], names: Mapping[str, int]) -> DrawnMask:
    """Read labels in the stack's `shape`. A segment with one of the `names` gets that value."""
    if not path.is_file():
        raise UsageError(f"{path} isn't a file.")
    try:
        drawn = _read(path, _MOST_LAYERS * math.prod(shape))
    except _UNREADABLE:
        raise UsageError(f"{path} can't be read: it is cut short, or isn't what its name says.") from None
    voxels = drawn.voxels
    if voxels.dtype.kind not in "iuf" or not ((voxels >= 0) & (voxels < 2**16) & (voxels == voxels.round())).all():
        raise UsageError(f"{path} has values that are no labels. Save it as a label map, without smoothing.")
    (values, named), problem = _labels(path, drawn, names), ""
    with TemporaryDirectory() as folder:
        (blank := Path(folder, "grid.nii.gz")).write_bytes(encode_nifti(np.zeros(shape, np.uint8), grid))
        size = _read_nifti(blank, math.prod(shape)).voxels.shape[:3]
        for affine in _affines_of(blank):
            placed = _placed(values, np.linalg.inv(affine) @ drawn.affine, size, grid, "Segment0_ID" in drawn.fields)
            if not isinstance(placed, str):
                return DrawnMask(np.moveaxis(placed.T, 2 - grid.slice_axis, 0), named)
            problem = problem or placed
    raise UsageError(
        f"{path} is on another grid than the stack: {problem}. Edit a copy of the run's mask, and save it without "
        "resampling."
    )


def _read(path: Path, most_voxels: int) -> _Drawn:
    if path.name.lower().endswith((".nii", ".nii.gz")):
        return _read_nifti(path, most_voxels)
    if not (reader := _ITK_READERS.get(path.suffix.lower())):
        raise UsageError(f"{path} isn't NIfTI, NRRD or MetaImage. Save it as .nii.gz, .nrrd or .mha.")
    return _read_with_itk(path, reader, most_voxels)


def _check_size(path: Path, size: tuple[int, ...], most_voxels: float) -> None:
    if math.prod(size) > most_voxels:
        raise UsageError(f"{path} is on another grid than the stack: it has {' × '.join(map(str, size))} voxels.")


def _read_nifti(path: Path, most_voxels: int) -> _Drawn:
    image: Any = nibabel.load(path)
    _check_size(path, image.shape, most_voxels)
    return _Drawn(np.asarray(image.dataobj).reshape(*(*image.shape, 1)[:3], -1, order="F"), image.affine, {})


def _read_with_itk(path: Path, kind: str, most_voxels: float = math.inf) -> _Drawn:
    import SimpleITK  # It is large, and NIfTI seldom needs it.

    itk: Any = SimpleITK
    itk.ProcessObject.SetGlobalWarningDisplay(False)
    reader = itk.ImageFileReader()
    reader.SetImageIO(kind)
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    size, count = (*reader.GetSize(), 1)[:3], reader.GetDimension()
    _check_size(path, (*reader.GetSize(), reader.GetNumberOfComponents()), most_voxels)
    image, affine, axes = reader.Execute(), np.eye(4), min(count, 3)
    affine[:axes, :axes] = (np.reshape(image.GetDirection(), (count, count)) * image.GetSpacing())[:axes, :axes]
    affine[:axes, 3] = image.GetOrigin()[:axes]
    voxels = itk.GetArrayFromImage(image).reshape(-1, *size[::-1], reader.GetNumberOfComponents())
    fields = {name: image.GetMetaData(name) for name in image.GetMetaDataKeys()}
    return _Drawn(voxels.transpose(3, 2, 1, 0, 4).reshape(*size, -1), LPS_TO_RAS @ affine, fields)


def _affines_of(mask: Path) -> Iterator[Array]:
    """List where nibabel and ITK each put the run's mask. They differ for a header that contradicts itself."""
    image: Any = nibabel.load(mask)
    if np.isfinite(image.affine).all() and np.linalg.det(image.affine):
        yield image.affine
    with suppress(RuntimeError):
        yield _read_with_itk(mask, "NiftiImageIO").affine


def _labels(path: Path, drawn: _Drawn, names: Mapping[str, int]) -> tuple[Array, set[int]]:
    """Merge all segments into one map, and list the labels that one of the `names` gave.

    Slicer names a segment after the label that it was imported from, and may store it under any value. So Segment_2 is
    label 2. Layers repeat their values, so there any number at the end of a name counts.
    """
    layers, fields = drawn.voxels.astype(np.uint16), drawn.fields
    segments = [key.removesuffix("ID") for key in fields if re.fullmatch(r"Segment\d+_ID", key)]
    if not segments:
        if layers.shape[3] > 1:
            raise UsageError(f"{path} has {layers.shape[3]} frames or colours. Give one phase's label map.")
        return layers[..., 0], set()
    known, values = {_plain(name): value for name, value in names.items()}, np.zeros(layers.shape[:3], np.uint16)
    used = dict[int, str]()
    for segment in segments:
        name, stored = fields.get(f"{segment}Name", ""), int(fields.get(f"{segment}LabelValue", 1))
        # Before Slicer 4.11, each segment was a layer of its own.
        layer = int(fields.get(f"{segment}Layer", segment.removeprefix("Segment").rstrip("_")))
        if layer >= layers.shape[3] or not (inside := layers[..., layer] == stored).any():
            continue
        numbered = _DEFAULT_NAME.fullmatch(name) or (re.search(r"(\d{1,3})$", name) if layers.shape[3] > 1 else None)
        value = known.get(_plain(name)) or (int(numbered[1]) if numbered else 0) or stored
        if names and used.setdefault(value, name) != name:
            raise UsageError(f'{path}: the segments "{used[value]}" and "{name}" would both be {value}. Rename them.')
        if values[inside].any():
            raise UsageError(f'{path}: the segment "{name}" overlaps another, and a voxel has one label. Part them.')
        values[inside] = value
    return values, {value for value, name in used.items() if _plain(name) in known}


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


def _placed(values: Array, to_grid: Array, size: tuple[int, ...], grid: Grid, segmentation: bool) -> Array | str:
    """Place values in a volume of `size`, or say why they don't fit. `to_grid` takes their indices to the volume's."""
    if not np.isfinite(to_grid).all():
        return "its header doesn't place it"
    whole, last = np.round(to_grid).astype(int), np.array(values.shape) - 1
    corners = np.array([[*corner, 1] for corner in itertools.product(*((0, max(end, 1)) for end in last))]).T
    turn, off = whole[:3, :3], (to_grid - whole) @ corners
    if not np.array_equal(np.abs(turn) @ np.abs(turn).T, np.eye(3)) or np.ptp(off, axis=1).max() > _TOLERANCE:
        return "its voxels have another size or direction"
    if np.abs(off).max() > _TOLERANCE:
        return "it is shifted by part of a voxel"
    start = whole[:3, 3] + np.minimum(turn, 0) @ last
    values = np.flip(values.transpose(np.abs(turn).argmax(1)), tuple(np.flatnonzero(turn.sum(1) < 0).tolist()))
    stop = start + values.shape
    # Only a file that was cut around its labels may be smaller. One that merely lacks slices would erase them.
    cut = segmentation or np.delete(start, grid.slice_axis).any()
    if (start < 0).any() or (stop > size).any() or not (cut or values.shape == size):
        sizes = (" × ".join(map(str, shape)) for shape in (values.shape, size))
        return "it is shifted" if values.shape == size else "it has {} voxels, and the stack {}".format(*sizes)
    placed = np.zeros(size, values.dtype)
    placed[tuple(map(slice, start, stop))] = values
    return placed
