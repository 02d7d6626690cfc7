"""The model's masks in a run, read back, and those files of them that somebody has changed by hand."""

import base64
import gzip
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import nibabel
import numpy as np
from nibabel.spatialimages import HeaderDataError
from nibabel.wrapstruct import WrapStructError

from cardiqc_ray.archive.volumes.nifti import encode_nifti, grid_of_header, is_same_geometry
from cardiqc_ray.core.corrections import Corrections
from cardiqc_ray.core.errors import BadInput, InputError
from cardiqc_ray.core.labels import Label, LabelMap
from cardiqc_ray.core.records import Record
from cardiqc_ray.core.types import Array, Grid, Row
from cardiqc_ray.run.folder import file_hash, mask_name, read_record, right_ventricle_of
from cardiqc_ray.storage.locations import Location, names_in

# The hash of each file in masks/ as the model wrote it, for `sha256sum -c`. It spares reading every record.
HASHES_FILE = "masks.sha256"
_DAMAGED = "its mask in the run is missing or damaged"


def read_mask(run: Location, stack_id: str, phase: str, grid: Grid | None, record: Record | None = None) -> LabelMap:
    """The model's, with the right ventricle if the run has it. Given its image's `grid`, one on another is refused."""
    record = record or read_record(run, stack_id)
    if not (left := model_file(run, stack_id, phase, record)):
        raise BadInput(_DAMAGED)
    return joined(left, model_file(run, stack_id, right_ventricle_of(phase), record), grid)


def model_file(run: Location, stack_id: str, name: str, record: Record | None) -> bytes | None:
    """The record's copy, which no editor touches. Else the file, unless the record's hash shows it to be another."""
    if record and name in record.masks:
        return base64.b64decode(record.masks[name])
    try:
        content = (run / mask_name(stack_id, name)).read_bytes()
    except FileNotFoundError:
        return None
    return None if record and record.mask_hashes and record.mask_hashes.get(name) != file_hash(content) else content


def joined(left: bytes, right: bytes | None, grid: Grid | None) -> LabelMap:
    """One map from a phase's files."""
    values = _values(left, grid)
    if right is None:
        return LabelMap(values)
    if (drawn := _values(right, grid)).shape != values.shape:
        raise BadInput(_DAMAGED)
    return LabelMap(np.where((drawn > 0) & (values == Label.BACKGROUND), np.uint8(Label.RIGHT_VENTRICLE), values))


def mask_files(masks: Mapping[str, LabelMap], grid: Grid) -> dict[str, bytes]:
    """The right ventricle has files of its own, since users' scripts take every label from 2 up as the left cavity."""
    files = {}
    for phase, labels in masks.items():
        files[phase] = encode_nifti(labels.values * labels.ventricle, grid)
        if "right_ventricle" in labels.schema:
            files[right_ventricle_of(phase)] = encode_nifti(labels.right_ventricle.view(np.uint8), grid)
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
    """(slice, row, column), after the frame if there are several."""
    stored, voxels = _parsed(content)
    if grid and not is_same_geometry(stored, grid):
        raise BadInput("its spacing or position isn't that which was curated")
    return np.moveaxis(voxels.T, -1 - (grid.slice_axis if grid else 2), -3).astype(np.uint8, copy=False)


def edited_files(run: Location, record: Record, corrections: Corrections) -> dict[str, str]:
    """The hash of each of a stack's files in masks/ that isn't as the model wrote it, by its path in the run.

    A record from before 0.3.0 has no hashes, so there an edit shows only in the slices' counts of voxels.
    """
    names = record.mask_hashes or dict.fromkeys(row["phase"] for row in record.slices)
    edited = dict[str, str]()
    for name in names:
        with suppress(FileNotFoundError):
            content = (run / mask_name(record.stack_id, name)).read_bytes()
            if record.mask_hashes:
                sound = record.mask_hashes[name] == file_hash(content)
            else:
                sound = _has_its_counts(run, record, name, content, corrections)
            edited |= {} if sound else {mask_name(record.stack_id, name): file_hash(content)}
    return edited


def _has_its_counts(run: Location, record: Record, phase: str, content: bytes, corrections: Corrections) -> bool:
    try:
        values = read_mask(run, record.stack_id, phase, grid_of_mask(content), record).values
    except InputError:
        return False
    rows = [row for row in record.slices if row["phase"] == phase]
    return len(values) == len(rows) and all(
        has_counts(row, corrections.labels(own), corrections) for row, own in zip(rows, values, strict=True)
    )


def has_counts(row: Row, labels: LabelMap, corrections: Corrections) -> bool:
    """Whether a slice's labels have the counts of voxels that its row gives."""
    return all(row.get(name, count) == count for name, count in corrections.count_voxels(labels).items())


def hash_lines(record: Record) -> list[str]:
    return [f"{digest}  {mask_name(record.stack_id, name)}\n" for name, digest in record.mask_hashes.items()]


def stacks_maybe_edited(run: Location) -> set[str]:
    """Those worth giving to `edited_files`. None on S3, where looking would fetch every mask."""
    if not isinstance(run, Path):
        return set()
    lines = (run / HASHES_FILE).read_text().splitlines() if (run / HASHES_FILE).exists() else []
    hashes, found = {name: digest for digest, _, name in (line.partition("  ") for line in lines)}, set()
    for name in names_in(run / "masks"):
        path, stack_id = run / "masks" / name, name.partition("_")[0]
        with suppress(OSError):
            if digest := hashes.get(f"masks/{name}"):
                suspect = digest != file_hash(path.read_bytes())
            else:
                suspect = path.stat().st_mtime_ns > (run / f"records/{stack_id}.json").stat().st_mtime_ns
            found |= {stack_id} if suspect else set()
    return found
