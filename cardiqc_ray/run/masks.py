"""The files of a run's masks: how they are written, and how the model's masks are read back."""

import base64
import gzip
import zlib
from collections.abc import Mapping

import nibabel
import numpy as np
from nibabel.spatialimages import HeaderDataError
from nibabel.wrapstruct import WrapStructError

from cardiqc_ray.archive.volumes.nifti import encode_nifti, grid_of_header, is_same_geometry
from cardiqc_ray.core.errors import BadInput
from cardiqc_ray.core.labels import Label, LabelMap
from cardiqc_ray.core.masked_stack import RIGHT, MaskedStack
from cardiqc_ray.core.records import Record
from cardiqc_ray.core.types import Array, Grid
from cardiqc_ray.run.stack_files import file_hash, mask_name, read_record, right_ventricle_of
from cardiqc_ray.storage.locations import Location

# The hash of each file in masks/ as the model wrote it, for `sha256sum -c`. It spares reading every record.
HASHES_FILE = "masks.sha256"
_DAMAGED = "its mask in the run is missing or damaged"


def read_mask(run: Location, stack_id: str, phase: str, grid: Grid | None, record: Record | None = None) -> LabelMap:
    """Read one of the model's masks, with its right ventricle. If a `grid` is given, a mask on another is refused."""
    record = record or read_record(run, stack_id)
    if not (left := model_file(run, stack_id, phase, record)):
        raise BadInput(_DAMAGED)
    return joined(left, model_file(run, stack_id, right_ventricle_of(phase), record), grid)


def model_file(run: Location, stack_id: str, name: str, record: Record | None) -> bytes | None:
    """Return the record's copy of a mask, which no editor touches, or else its file if that is still the model's."""
    if record and name in record.masks:
        return base64.b64decode(record.masks[name])
    try:
        content = (run / mask_name(stack_id, name)).read_bytes()
    except FileNotFoundError:
        return None
    return None if record and record.mask_hashes and record.mask_hashes.get(name) != file_hash(content) else content


def joined(left: bytes, right: bytes | None, grid: Grid | None) -> LabelMap:
    """Decode the files of a mask's two ventricles into one label map."""
    values = _values(left, grid)
    if right is None:
        return LabelMap(values)
    if (drawn := _values(right, grid)).shape != values.shape:
        raise BadInput(_DAMAGED)
    return LabelMap(np.where((drawn > 0) & (values == Label.BACKGROUND), np.uint8(Label.RIGHT_VENTRICLE), values))


def stack_mask_files(stack: MaskedStack) -> dict[str, bytes]:
    """Encode the masks of a stack's phases, and its extra masks."""
    return mask_files(
        {phase.value: labels for phase, labels in stack.masks.items()} | {**stack.extra_masks}, stack.grid
    )


def mask_files(masks: Mapping[str, LabelMap], grid: Grid) -> dict[str, bytes]:
    """Encode masks as .nii.gz, by the end of each file's name.

    The right ventricle has files of its own, since users' scripts take every label from 2 up as the left cavity.
    """
    files = {}
    for name, labels in masks.items():
        right = labels.right_ventricle
        files[name] = encode_nifti(labels.values * ~right, grid)
        if RIGHT in labels.schema:
            files[right_ventricle_of(name)] = encode_nifti(right.view(np.uint8), grid)
    return files


def grid_of_mask(content: bytes) -> Grid:
    return grid_of_header(_parsed(content)[0])


def _parsed(content: bytes) -> tuple[nibabel.Nifti1Header, Array]:
    try:
        content = gzip.decompress(content)
        stored = nibabel.Nifti1Header(content[: nibabel.Nifti1Header.sizeof_hdr], check=False)
        shape, kind = stored.get_data_shape(), stored.get_data_dtype()
        return stored, np.ndarray(shape, kind, content, int(stored["vox_offset"]), order="F")
    except (gzip.BadGzipFile, EOFError, zlib.error, TypeError, KeyError, HeaderDataError, WrapStructError):
        raise BadInput(_DAMAGED) from None


def _values(content: bytes, grid: Grid | None) -> Array:
    """Decode a mask as (slice, row, column), or as (frame, slice, row, column) if it has several frames."""
    stored, voxels = _parsed(content)
    if grid and not is_same_geometry(stored, grid):
        raise BadInput("its spacing or position isn't that which was curated")
    return np.moveaxis(voxels.T, -1 - (grid.slice_axis if grid else 2), -3).astype(np.uint8, copy=False)


def hash_lines(record: Record) -> list[str]:
    return [f"{digest}  {mask_name(record.stack_id, name)}\n" for name, digest in record.mask_hashes.items()]
