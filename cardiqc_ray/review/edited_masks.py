"""Telling which of the model's masks in masks/ somebody has changed by hand."""

from contextlib import suppress
from pathlib import Path

from cardiqc_ray.core.errors import InputError
from cardiqc_ray.core.labels import LabelMap
from cardiqc_ray.core.records import Record
from cardiqc_ray.core.rows import SliceRow
from cardiqc_ray.review.kind import AnyReviewKind
from cardiqc_ray.run.masks import HASHES_FILE, grid_of_mask, read_mask
from cardiqc_ray.run.stack_files import file_hash, mask_name, mask_names
from cardiqc_ray.storage.locations import Location, names_in


def edited_masks(run: Location, record: Record, kind: AnyReviewKind) -> dict[str, str]:
    """Return the hash of each of a stack's masks that isn't as the model wrote it, by its path in the run.

    A record from before 0.3.0 has no hashes, so there an edit shows only in the slices' counts of voxels.
    """
    edited = dict[str, str]()
    for name in mask_names(record):
        with suppress(FileNotFoundError):
            content = (run / mask_name(record.stack_id, name)).read_bytes()
            if record.mask_hashes:
                unchanged = record.mask_hashes[name] == file_hash(content)
            else:
                unchanged = _mask_has_counts(run, record, name, content, kind)
            if not unchanged:
                edited[mask_name(record.stack_id, name)] = file_hash(content)
    return edited


def _mask_has_counts(run: Location, record: Record, phase: str, content: bytes, kind: AnyReviewKind) -> bool:
    try:
        labels = kind.labels(read_mask(run, record.stack_id, phase, grid_of_mask(content), record).values)
    except InputError:
        return False
    rows = [row for row in record.slices if row["phase"] == phase]
    return len(labels) == len(rows) and all(has_counts(row, labels[index], kind) for index, row in enumerate(rows))


def has_counts(row: SliceRow, labels: LabelMap, kind: AnyReviewKind) -> bool:
    """Say whether a slice's labels have the counts of voxels that its row gives."""
    return all(row.get(name, count) == count for name, count in kind.count_voxels(labels).items())


def stacks_maybe_edited(run: Location) -> set[str]:
    """List the stacks that are worth giving to `edited_masks`. On S3, where that would fetch every mask, none is."""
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
