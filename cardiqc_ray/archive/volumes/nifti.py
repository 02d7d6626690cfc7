"""Read NIfTI images, and write masks on the same grid. NRRD, MetaImage and Analyze are read as if they were NIfTI."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from io import BytesIO
from typing import Any

import nibabel
import numpy as np
from nibabel.spatialimages import HeaderDataError
from nibabel.wrapstruct import WrapStructError

from cardiqc_ray.archive.volumes import itk_formats
from cardiqc_ray.archive.volumes.equidistant import original_heights, original_name
from cardiqc_ray.core.errors import BadInput, InputError, NotOurs
from cardiqc_ray.core.flags import Flag
from cardiqc_ray.core.limits import check_size
from cardiqc_ray.core.manifest import Format, Source
from cardiqc_ray.core.types import Array, Grid, Spacing, Stack
from cardiqc_ray.storage.store import Store

LPS_TO_RAS = np.diag([-1.0, -1, 1, 1])
_SUFFIXES = (".nii", ".nii.gz", *itk_formats.FORMATS)
# By NIfTI's codes for metres and microns.
_MM_PER_UNIT = {1: 1000.0, 3: 0.001}
# By NIfTI's codes for seconds, milliseconds and microseconds.
_MS_PER_UNIT = {8: 1000.0, 16: 1.0, 24: 0.001}
# ITK uses an sform only if its directions are orthonormal to 1e-4. This leaves room for its single precision.
_RIGHT_ANGLE_TOLERANCE = 5e-5
_SHORTEST_BEAT_MS = 350
_LONGEST_BEAT_MS = 1800
_NIFTI_ERRORS = (OSError, EOFError, ValueError, OverflowError, KeyError, zlib.error, HeaderDataError, WrapStructError)
_GEOMETRY_FIELDS = (
    *("qform_code", "quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
    *("sform_code", "srow_x", "srow_y", "srow_z", "pixdim", "xyzt_units"),
)


def nifti_stem(name: str) -> str | None:
    """Return a volume's name without its extension, or None if the name isn't a volume's."""
    return next((name[: -len(end)] for end in _SUFFIXES if name.lower().endswith(end)), None)


@dataclass(frozen=True)
class NiftiHeader:
    """What a volume's header says. `shape` is (frames, slices, rows, columns), and `data` any separate voxel file.

    `revised` is as in `StackRef`. A volume that dcm2niix resampled from an uneven one has the `original_heights` of
    that one's slices, in mm from the first.
    """

    shape: tuple[int, ...]
    grid: Grid
    flags: tuple[Flag, ...]
    revised: int
    format: Format = "nifti"
    data: Source | None = None
    original_heights: tuple[float, ...] = ()


def read_header(store: Store, source: Source) -> NiftiHeader:
    if kind := itk_formats.format_of(source.name):
        volume = itk_formats.read_volume(store, source, with_voxels=False)
        header: Any = nibabel.Nifti1Header(grid_from_affine(LPS_TO_RAS @ volume.axes.affine, None).nifti_header)
        header.set_xyzt_units("mm", "msec" if volume.axes.frame_ms else None)
        header["pixdim"][4] = volume.axes.frame_ms or 1
        described = _describe(header, volume.shape)
        return replace(described, format=kind, data=volume.data, revised=described.revised + volume.axes.revised)
    with _opened(store, source) as stream:
        stored, described = _parse(stream)
    if _is_mixed_up(stored, described):
        raise BadInput(
            "its header puts all slices in one place, so the converter has mixed up slices and frames: give the DICOM"
        )
    return replace(described, original_heights=_original_heights(store, source))


def _is_mixed_up(stored: Any, header: NiftiHeader) -> bool:
    """Say whether a cine's slices have no step in its sform. dcm2niix writes that when it takes frames for slices."""
    has_step = stored.get_sform()[:3, :3].any(0).tolist()
    return bool(stored["sform_code"]) and min(header.shape[:2]) > 1 and has_step == [True, True, False]


def _original_heights(store: Store, copy: Source) -> tuple[float, ...]:
    if name := original_name(copy.member or copy.path):
        with suppress(InputError, KeyError):  # People often keep only the copy.
            original = read_nifti(store, copy._replace(member=name) if copy.member else Source(name))
            even = read_nifti(store, copy)
            if even.grid.spacing and len(original.pixels) == len(even.pixels):
                return original_heights(original.pixels[0], even.pixels[0], even.grid.spacing.slice)
    return ()


def read_nifti(store: Store, source: Source) -> Stack:
    if itk_formats.format_of(source.name):
        header = read_header(store, source)  # It checks the limits before any voxel is read.
        voxels = np.asarray(itk_formats.read_volume(store, source, with_voxels=True).voxels)
    else:
        with _opened(store, source) as stream:
            raw, header = _parse(stream)
            voxels = np.asarray(raw.data_from_fileobj(stream))
            stream.read(1)  # gzip checks its CRC only on reaching the end.
    in_space = (*voxels.shape, 1)[:3]
    pixels = voxels.reshape(*in_space, -1, order="F").transpose(3, *_stack_order(header.grid.slice_axis))
    return Stack(pixels, header.grid, tuple(range(len(pixels))), flags=header.flags, times_ms=_frame_times_ms(header))


def _frame_times_ms(header: NiftiHeader) -> tuple[float, ...]:
    """Return the frames' times, if the header's step makes one heartbeat of them. Many files hold 1 there, or TR."""
    stored = header_of(header.grid)
    frames, step = header.shape[0], float(stored["pixdim"][4]) * _MS_PER_UNIT.get(int(stored["xyzt_units"]) & 56, 0)
    is_one_beat = frames > 1 and _SHORTEST_BEAT_MS <= frames * step <= _LONGEST_BEAT_MS
    return tuple(k * step for k in range(frames)) if is_one_beat else ()


@contextmanager
def _opened(store: Store, source: Source) -> Iterator[Any]:
    with store.open(source) as stream:
        try:
            yield gzip.GzipFile(fileobj=stream) if source.name.lower().endswith(".gz") else stream
        except _NIFTI_ERRORS:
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
    return header, _describe(header, header.get_data_shape())


def _describe(header: Any, stored_shape: tuple[int, ...]) -> NiftiHeader:
    dimensions = (*stored_shape, 1, 1)
    beyond_space = [length for length in dimensions[3:] if length != 1]
    if len(beyond_space) > 1:
        raise NotOurs("more axes than space and time")
    shape = (*dimensions[:3], *(beyond_space or [1]))
    sizes, flags = _voxel_sizes(header, shape)
    slice_axis = _slice_axis(shape[:3], sizes)
    order = _stack_order(slice_axis)
    in_stack_order = (shape[3], *(shape[axis] for axis in order))
    check_size(*in_stack_order)
    flags, geometry = flags + _transform_flags(header), _geometry_only(header)
    upright = _upright_sizes(header, slice_axis) if sizes is not None else None
    if upright is not None:
        sizes = upright * _mm_per_unit(header)
        if not header["qform_code"]:  # A qform's scale is `pixdim`, and the mask must lie where that puts its image.
            geometry["pixdim"][1:4] = upright
    spacing = None if sizes is None else Spacing(*(round(float(sizes[axis]), 6) for axis in order))
    return NiftiHeader(
        in_stack_order, Grid(spacing, bytes(geometry.binaryblock), slice_axis), flags, int(upright is not None)
    )


def _upright_sizes(header: Any, slice_axis: int) -> Array | None:
    """Return the distances at right angles between voxels, in the file's order of axes, if the sform is sheared.

    The length of a leaning axis is more than that distance, and would make every volume too large.
    """
    axes = header.get_sform()[:3, :3]
    lengths = np.linalg.norm(axes, axis=0)
    if not (header["sform_code"] and np.isfinite(axes).all() and np.linalg.det(axes)):
        return None
    upright = np.linalg.norm(_piled(header.get_sform(), slice_axis)[:3, :3], axis=0)
    if np.allclose(upright, lengths, rtol=5e-4, atol=0):
        return None
    return upright * np.abs(header["pixdim"][1:4]) if np.allclose(lengths, 1, atol=1e-4) else upright


def _mm_per_unit(header: Any) -> float:
    return _MM_PER_UNIT.get(int(header["xyzt_units"]) & 7, 1)


def _transform_flags(header: Any) -> tuple[Flag, ...]:
    """Flag a header whose qform and sform disagree.

    A mask keeps both of its source's transforms, so it overlays the source in any viewer. Other tools may be misled.
    """
    if header["qform_code"] and header["sform_code"] and header["pixdim"][0] in (-1, 1):
        with suppress(ValueError, HeaderDataError):
            sform = header.get_sform()
            if not any(np.allclose(header.get_qform(), alike, atol=0.05) for alike in (sform, _piled(sform))):
                return (Flag.QFORM_DIFFERS_FROM_SFORM,)
    return ()


def _piled(affine: Array, slice_axis: int = 2) -> Array:
    """Return the affine of the same slices piled straight on the first, as ITK and dcm2niix load a leaning stack."""
    order, piled = list(_stack_order(slice_axis))[::-1], affine.copy()
    directions, lengths = np.linalg.qr(affine[:3, order])
    piled[:3, order] = directions * np.diag(lengths)
    return piled


def _voxel_sizes(header: Any, shape: tuple[int, ...]) -> tuple[Array | None, tuple[Flag, ...]]:
    """Return the voxels' sizes in mm, or None with the flags that say why.

    A header states them twice, in `pixdim` and in the sform, and converters often fill one with 1 × 1 × 1. That counts
    as a size only for a volume deep enough to hold a heart at 1 mm a slice.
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
    # Beside a sheared sform, `pixdim` may hold either the lengths of its axes or the distances at right angles.
    meant = (real[-1], _upright_sizes(header, _slice_axis(shape[:3], real[-1])))
    if not any(sizes is not None and np.allclose(real[0], sizes, rtol=0.01, atol=0) for sizes in meant):
        return None, (Flag.CONFLICTING_SPACING,)
    sizes = real[0] * _mm_per_unit(header)
    if sizes.min() < 0.05 or np.median(sizes) > 10:  # The header's units must be wrong.
        return None, (Flag.IMPOSSIBLE_SPACING,)
    return sizes, ()


def _slice_axis(shape: tuple[int, ...], sizes: Array | None) -> int:
    """Return the axis of the slices: the third, unless another is much shorter than the rest and no finer."""
    shortest = int(np.argmin(shape))
    if 2 * shape[shortest] > sorted(shape)[1] or (sizes is not None and sizes[shortest] < sizes[2]):
        return 2
    return shortest


def _stack_order(slice_axis: int) -> tuple[int, ...]:
    """Return the file's axes that are a stack's slices, rows and columns."""
    return slice_axis, *(axis for axis in (2, 1, 0) if axis != slice_axis)


def _geometry_only(source: Any) -> Any:
    """Copy nothing of a header but its geometry, since the free-text fields may name the patient."""
    header = nibabel.Nifti1Header()
    for name in _GEOMETRY_FIELDS:
        header[name] = source[name]
    return header


def header_of(grid: Grid) -> Any:
    """Return a grid's header as nibabel's object. It is unchecked, since the checks would mend what it states."""
    return nibabel.Nifti1Header(grid.nifti_header, check=False)


def grid_of_header(header: Any) -> Grid:
    """Return the grid that `read_header` would give for a file with this nibabel header."""
    return _describe(header, header.get_data_shape()).grid


def affine_of(grid: Grid) -> Array:
    """Return the matrix from the file's voxels to space that a viewer would use."""
    return np.asarray(header_of(grid).get_best_affine())


def placement(grid: Grid) -> Array | None:
    """Return `affine_of` only if the header states it, it fits the spacing in mm, and slices are the third axis."""
    header = header_of(grid)
    if grid.spacing and grid.slice_axis == 2 and (header["sform_code"] or header["qform_code"]):
        with suppress(ValueError, HeaderDataError):
            across, down = (affine := affine_of(grid))[:3, :2].T
            sizes = np.linalg.norm([down, across], axis=1)
            if np.isfinite(affine).all() and np.allclose(sizes, grid.spacing[1:], rtol=0.01):
                return affine
    return None


def is_same_place(grid: Grid, other: Grid) -> bool:
    return bool(
        np.allclose(grid.spacing or 0, other.spacing or 0, rtol=1e-3)
        and np.allclose(affine_of(grid), affine_of(other), atol=0.01)
    )


def is_same_geometry(stored: Any, grid: Grid) -> bool:
    """Say whether a mask's voxels have the size and place that `grid` gives. Editors rewrite the rest of a header.

    A leaning stack's sizes aren't compared, since before 0.3.0 its `pixdim` had its axes' lengths.
    """
    content = gzip.decompress(encode_nifti(np.zeros((1, 1, 1), np.uint8), grid))
    expected = nibabel.Nifti1Header(content[: stored.sizeof_hdr], check=False)
    (sizes, affine), (stored_sizes, stored_affine) = _in_mm(expected), _in_mm(stored)
    leans = _upright_sizes(expected, grid.slice_axis) is not None
    return (leans or np.allclose(stored_sizes, sizes, atol=1e-3, equal_nan=True)) and (
        affine is None or stored_affine is None or np.allclose(stored_affine, affine, atol=1e-3, equal_nan=True)
    )


def _in_mm(header: Any) -> tuple[Array, Array | None]:
    """Return the voxels' sizes, and the affine if the header states one. Axes of length 1 take the sizes, as in ITK."""
    sizes, unit = np.abs(header["pixdim"][1:4]), _mm_per_unit(header)
    if header["sform_code"] or header["qform_code"]:
        with suppress(ValueError, HeaderDataError):
            affine = header.get_best_affine()[:3]
            if np.allclose(np.linalg.norm(affine[:, :3], axis=0), 1, atol=1e-4):
                affine[:, :3] *= sizes
            return sizes * unit, affine * unit
    return sizes * unit, None


def grid_from_affine(affine: Array, spacing: Spacing | None) -> Grid:
    """Make a grid from the affine of voxels (column, row, slice).

    A qform can't shear, so a sheared stack gets only an sform until it is encoded. Its `pixdim` has the distance
    between the slices, which is what other tools take volumes from.
    """
    header: Any = nibabel.Nifti1Header()
    header.set_sform(affine, "scanner")
    axes = affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0)
    header.set_qform(affine, "scanner" if np.allclose(axes.T @ axes, np.eye(3), atol=2e-3) else "unknown")
    if (upright := _upright_sizes(header, 2)) is not None:
        header["pixdim"][1:4] = upright
    header.set_xyzt_units("mm" if spacing else "unknown")
    return Grid(spacing, bytes(header.binaryblock))


def _make_readable_by_itk(header: Any, slice_axis: int) -> None:
    """Add a qform with the slices piled straight, if the only transform is an sform that isn't at right angles.

    ITK, and so 3D Slicer and ITK-SNAP, refuse such a file. Readers that prefer the sform still get the true positions.
    """
    if header["qform_code"] or not header["sform_code"]:
        return
    sform, sizes = header.get_sform(), header["pixdim"][1:4].copy()
    if not (np.isfinite(sform).all() and np.linalg.det(sform)):
        header["sform_code"] = 0
        return
    directions = sform[:3, :3] / np.linalg.norm(sform[:3, :3], axis=0)
    if np.abs(directions @ directions.T - np.eye(3)).max() > _RIGHT_ANGLE_TOLERANCE:
        header.set_qform(_piled(sform, slice_axis), int(header["sform_code"]))
        if np.allclose(np.linalg.norm(sform[:3, :3], axis=0), 1, atol=1e-4):  # Only `pixdim` has the sizes.
            header["pixdim"][1:4] = sizes


def encode_nifti(voxels: Array, grid: Grid) -> bytes:
    """Encode (slice, row, column) or (frame, slice, row, column) as .nii.gz, with the axes and geometry of `grid`."""
    if grid.nifti_header is None:
        grid = grid_from_affine(np.diag([*(grid.spacing or (1, 1, 1))[::-1], 1.0]), grid.spacing)
    in_space = (voxels.ndim - 3 + np.argsort(_stack_order(grid.slice_axis))).tolist()
    data = voxels.transpose(*in_space, *range(voxels.ndim - 3))
    header = header_of(grid)
    _make_readable_by_itk(header, grid.slice_axis)
    pixdim = header["pixdim"].copy()
    header.set_data_shape(data.shape)
    header.set_data_dtype(data.dtype)
    header["pixdim"] = pixdim
    content = BytesIO()
    header.write_to(content)
    header.data_to_fileobj(data, content, rescale=False)
    return gzip.compress(content.getvalue(), compresslevel=3, mtime=0)
