"""NIfTI images in, and masks out on the same grid."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from io import BytesIO
from typing import Any

import nibabel
import numpy as np
from nibabel.spatialimages import HeaderDataError
from nibabel.wrapstruct import WrapStructError

from cardiqc_ray.core.errors import BadInput, NotOurs
from cardiqc_ray.core.manifest import Source
from cardiqc_ray.core.types import Array, Grid, Spacing, Stack
from cardiqc_ray.io.limits import check_size
from cardiqc_ray.io.store import Store

_MM_PER_UNIT = {1: 1000.0, 3: 0.001}  # NIfTI's codes for metres and microns
_UNREADABLE = (OSError, EOFError, ValueError, OverflowError, KeyError, zlib.error, HeaderDataError, WrapStructError)
_GEOMETRY = (
    *("qform_code", "quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
    *("sform_code", "srow_x", "srow_y", "srow_z", "pixdim", "xyzt_units"),
)


def nifti_stem(name: str) -> str | None:
    """The name without its extension, or None where it isn't a NIfTI name."""
    return next((name[: -len(end)] for end in (".nii", ".nii.gz") if name.lower().endswith(end)), None)


@dataclass(frozen=True)
class NiftiHeader:
    """`shape` is (frames, slices, rows, columns)."""

    shape: tuple[int, ...]
    grid: Grid
    flags: tuple[str, ...]


def read_header(store: Store, source: Source) -> NiftiHeader:
    with _opened(store, source) as stream:
        return _parse(stream)[1]


def read_nifti(store: Store, source: Source) -> Stack:
    with _opened(store, source) as stream:
        raw, header = _parse(stream)
        voxels = np.asarray(raw.data_from_fileobj(stream))
        stream.read(1)  # gzip checks its CRC only on reaching the end.
    in_space = (*voxels.shape, 1)[:3]
    pixels = voxels.reshape(*in_space, -1, order="F").transpose(3, *_stack_order(header.grid.slice_axis))
    return Stack(pixels, header.grid, tuple(range(len(pixels))), flags=header.flags)


@contextmanager
def _opened(store: Store, source: Source) -> Iterator[Any]:
    with store.open(source) as stream:
        try:
            yield gzip.GzipFile(fileobj=stream) if source.name.lower().endswith(".gz") else stream
        except _UNREADABLE:
            # Not chained: nibabel's messages hold the path.
            raise BadInput("corrupt: the file is cut short, or isn't NIfTI") from None


def _parse(stream: Any) -> tuple[Any, NiftiHeader]:
    version_2 = nibabel.Nifti2Header.may_contain_header(stream.read(540))
    kind = nibabel.Nifti2Header if version_2 else nibabel.Nifti1Header
    stream.seek(0)
    # Unchecked, because nibabel's checks replace a voxel size of 0 with 1.
    header = kind.from_fileobj(stream, check=False)
    if header["magic"].item() not in (b"n+1", b"n+2"):
        raise ValueError("no NIfTI magic")
    if header.get_data_dtype().kind not in "iuf":
        raise NotOurs("not a greyscale magnitude image")
    dimensions = (*header.get_data_shape(), 1, 1)
    beyond_space = [length for length in dimensions[3:] if length != 1]
    if len(beyond_space) > 1:
        raise NotOurs("more axes than space and time")
    shape = (*dimensions[:3], *(beyond_space or [1]))
    sizes, flags = _voxel_sizes(header, shape)
    slice_axis = _slice_axis(shape[:3], sizes)
    order = _stack_order(slice_axis)
    in_stack_order = (shape[3], *(shape[axis] for axis in order))
    check_size(*in_stack_order)
    spacing = None if sizes is None else Spacing(*(round(float(sizes[axis]), 6) for axis in order))
    return header, NiftiHeader(
        in_stack_order, Grid(spacing, _geometry_only(header), slice_axis), flags + _disagreement(header)
    )


def _disagreement(header: Any) -> tuple[str, ...]:
    """A mask keeps both of its source's transforms, so it overlays it in any viewer. Other tools may be misled."""
    if header["qform_code"] and header["sform_code"] and header["pixdim"][0] in (-1, 1):
        with suppress(ValueError, HeaderDataError):
            if not np.allclose(header.get_qform(), header.get_sform(), atol=0.05):
                return ("qform_differs_from_sform",)
    return ()


def _voxel_sizes(header: Any, shape: tuple[int, ...]) -> tuple[Array | None, tuple[str, ...]]:
    """Sizes in mm, or None, with the flags that say why.

    They stand twice, in `pixdim` and in the sform, and converters often fill one with 1 × 1 × 1.
    That counts as a size only for a volume deep enough to hold a heart at 1 mm a slice.
    """
    stated = [np.abs(header["pixdim"][1:4].astype(float))]
    if header["sform_code"]:
        stated.append(np.linalg.norm(header.get_sform()[:3, :3], axis=0))
    stated = [sizes for sizes in stated if np.isfinite(sizes).all() and (sizes > 0).all()]
    real = [sizes for sizes in stated if not np.allclose(sizes, 1, atol=1e-4)] or (
        stated if min(shape[:3]) >= 60 else []
    )
    if not real:
        return None, ()
    if not np.allclose(real[0], real[-1], rtol=0.01, atol=0):
        return None, ("conflicting_spacing",)
    sizes = real[0] * _MM_PER_UNIT.get(int(header["xyzt_units"]) & 7, 1)
    if sizes.min() < 0.05 or np.median(sizes) > 10:  # The header's units must be wrong.
        return None, ("impossible_spacing",)
    return sizes, ()


def _slice_axis(shape: tuple[int, ...], sizes: Array | None) -> int:
    """The third axis, unless another is much shorter than the rest and no finer."""
    shortest = int(np.argmin(shape))
    if 2 * shape[shortest] > sorted(shape)[1] or (sizes is not None and sizes[shortest] < sizes[2]):
        return 2
    return shortest


def _stack_order(slice_axis: int) -> tuple[int, ...]:
    """The file's axes that are a stack's slices, rows and columns."""
    return slice_axis, *(axis for axis in (2, 1, 0) if axis != slice_axis)


def _geometry_only(source: Any) -> bytes:
    """A header with nothing of the source but its geometry: the free-text fields may name the patient."""
    header = nibabel.Nifti1Header()
    for name in _GEOMETRY:
        header[name] = source[name]
    return bytes(header.binaryblock)


def affine_of(grid: Grid) -> Array:
    """The matrix from the file's voxels to space that a viewer would use."""
    return np.asarray(nibabel.Nifti1Header(grid.nifti_header, check=False).get_best_affine())


def grid_from_affine(affine: Array, spacing: Spacing | None) -> Grid:
    """For voxels (column, row, slice). A qform can't shear, so a sheared stack gets only an sform."""
    header: Any = nibabel.Nifti1Header()
    header.set_sform(affine, "scanner")
    axes = affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0)
    header.set_qform(affine, "scanner" if np.allclose(axes.T @ axes, np.eye(3), atol=2e-3) else "unknown")
    header.set_xyzt_units("mm" if spacing else "unknown")
    return Grid(spacing, bytes(header.binaryblock))


def encode_nifti(voxels: Array, grid: Grid) -> bytes:
    """A .nii.gz of (slice, row, column) or (frame, slice, row, column), in the axis order and geometry of `grid`."""
    if grid.nifti_header is None:
        grid = grid_from_affine(np.diag([*(grid.spacing or (1, 1, 1))[::-1], 1.0]), grid.spacing)
    in_space = (voxels.ndim - 3 + np.argsort(_stack_order(grid.slice_axis))).tolist()
    data = voxels.transpose(*in_space, *range(voxels.ndim - 3))
    header: Any = nibabel.Nifti1Header(grid.nifti_header, check=False)
    pixdim = header["pixdim"].copy()
    header.set_data_shape(data.shape)
    header.set_data_dtype(data.dtype)
    header["pixdim"] = pixdim
    content = BytesIO()
    header.write_to(content)
    header.data_to_fileobj(data, content, rescale=False)
    return gzip.compress(content.getvalue(), compresslevel=3, mtime=0)
