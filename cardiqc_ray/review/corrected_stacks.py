"""A run's corrected stacks: their masks and measures, derived from the model's records and the review log.

Measuring takes the images and some time, so the result is stored under review/, and used for as long as the stack's
record and corrections stay the same.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from typing import cast

from cardiqc_ray.core.errors import BadInput, CardiqcError, InputError
from cardiqc_ray.core.flags import Flag
from cardiqc_ray.core.labels import LabelMap, LabelSchema
from cardiqc_ray.core.masked_stack import RIGHT, ExtraRows, FrameMask
from cardiqc_ray.core.records import Record
from cardiqc_ray.core.rows import SliceRow, StackRow, frame_of
from cardiqc_ray.core.types import Grid, Outlines, Phase, Preview, Stack
from cardiqc_ray.review.corrections import CorrectedStack, corrections_among, effective, replay
from cardiqc_ray.review.decisions import Action, Decision, applying
from cardiqc_ray.review.edited_masks import edited_masks, has_counts
from cardiqc_ray.review.kind import AnyReviewKind
from cardiqc_ray.review.wording import summary
from cardiqc_ray.run.images import SourceImages
from cardiqc_ray.run.masks import grid_of_mask, joined, mask_files, model_file, read_mask
from cardiqc_ray.run.stack_files import (
    file_hash,
    mask_name,
    phase_mask_names,
    read_outlines,
    read_record,
    record_json,
    right_ventricle_of,
    set_aside,
    sheet_name,
)
from cardiqc_ray.run.steps import with_spacing
from cardiqc_ray.run.tables import RunTables
from cardiqc_ray.storage.atomic import write_bytes
from cardiqc_ray.storage.locations import Location, names_in

_RECORDS = "review/records"


def corrected_mask_name(stack_id: str, name: str) -> str:
    return f"review/{mask_name(stack_id, name)}"


@dataclass(frozen=True)
class CorrectedRecord:
    """The rows, outlines and masks that take the place of the model's."""

    # Stands for all that it was derived from.
    key: str
    # Whether the images could be read.
    with_images: bool
    columns: StackRow
    slices: Sequence[SliceRow]
    extra_rows: ExtraRows
    outlines: Outlines | None
    mask_hashes: dict[str, str]
    # The masks' files, for as long as they aren't stored.
    masks: dict[str, bytes] = field(default_factory=dict)
    # Up to 0.3.0, a volume curve was cut off at a phase that had been moved.
    has_whole_curves: bool = False


def read_corrected(run: Location, stack_id: str) -> CorrectedRecord | None:
    """Read a stack's corrected record. One that is missing or damaged is None, and can be derived again."""
    try:
        stored = json.loads((run / _RECORDS / f"{stack_id}.json").read_bytes())
        outlines = stored.pop("outlines")
        return CorrectedRecord(extra_rows=stored.pop("further"), outlines=outlines and Outlines(**outlines), **stored)
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None


def _corrected_json(corrected: CorrectedRecord) -> bytes:
    stored = asdict(replace(corrected, masks={}))
    stored["further"] = stored.pop("extra_rows")
    return json.dumps(stored, allow_nan=False).encode()


def corrected_stacks(run: Location) -> set[str]:
    """List the IDs of the stacks that have a corrected record stored."""
    return {name.removesuffix(".json") for name in names_in(run / _RECORDS) if name.endswith(".json")}


class Corrector:
    """Applies corrections to stacks. Its methods take a stack's row of the table, and its standing decisions."""

    def __init__(self, run: RunTables, kind: AnyReviewKind, images: SourceImages) -> None:
        self.path, self.kind, self.images = run.path, kind, images
        self._pipeline, self._description, self._latest = run.pipeline, run.description, dict[str, CorrectedRecord]()

    def model_record(self, stack: StackRow) -> Record:
        record = read_record(self.path, stack["stack_id"])
        if not record or record.digest != stack["image_id"]:
            raise CardiqcError(f"Stack {stack['stack_id']} lacks its file in records/. Curate the run again.")
        return record

    def masks(
        self, stack: StackRow, decisions: Sequence[Decision], record: Record | None = None, to_replace: bool = False
    ) -> CorrectedStack:
        """Return a stack's corrected masks, without the images, which are slow to read.

        If the caller is only going `to_replace` them, the model's masks may have been lost to an edit by hand.
        """
        record, decisions = record or self.model_record(stack), applying(stack, decisions)
        try:
            grid = self._grid(record)
            phases = dict.fromkeys(Phase(row["phase"]) for row in record.slices)
            model = {phase: self._model_mask(record, phase, grid) for phase in phases}
            if not (record.mask_hashes or to_replace):
                self._check_not_lost(record, decisions)
            corrected = replay(model, decisions)
        except InputError as error:
            raise CardiqcError(f"Stack {record.stack_id} can't be corrected: {error}.") from error
        grid = grid if stack["format"] != "pictures" else Grid(grid.spacing)
        # The record's intervals are of the model's masks.
        columns = record.columns | cast(StackRow, dict.fromkeys(self.kind.estimates))
        cleaned = {phase: self.kind.without_specks(mask) for phase, mask in corrected.items()}
        return CorrectedStack(
            cleaned, grid, columns, extra_rows=record.extra_rows, corrected=True, model=model, before_cleaning=corrected
        )

    def corrected(self, stack: StackRow, decisions: Sequence[Decision], record: Record) -> CorrectedRecord | None:
        """Return the stack's corrected record, or None if it has no correction. This writes nothing."""
        if not (corrections := corrections_among(applying(stack, decisions))):
            return None
        made = [{name: value for name, value in asdict(one).items() if name != "after"} for one in corrections]
        key = file_hash(json.dumps([record_json(record), made]).encode())
        for known in (self._latest.get(record.stack_id), self._stored_whole(record.stack_id)):
            if not known or known.key != key or self.kind.has_specks(known.slices):
                continue
            is_cut_off = not known.has_whole_curves and any(row.get("moved") for row in known.slices)
            # Without the images, measuring again would lose what was measured in them.
            if (known.with_images and not is_cut_off) or not self.images.stack_if_any(stack):
                return known
        measured = self._measure(stack, corrections, record, key)
        self._latest = {record.stack_id: measured}
        return measured

    def store(self, stack_id: str, corrected: CorrectedRecord | None) -> None:
        """Write a stack's files under review/, or with None remove them. The caller holds the run's claim."""
        if corrected and not corrected.masks:
            return
        earlier, path = read_corrected(self.path, stack_id), self.path / _RECORDS / f"{stack_id}.json"
        known, masks = earlier.mask_hashes if earlier else {}, corrected.masks if corrected else {}
        hashes = corrected.mask_hashes if corrected else {}
        for name in {*known, *masks}:
            target = self.path / corrected_mask_name(stack_id, name)
            if name in known and known[name] == hashes.get(name) and target.exists():
                continue  # It may have been edited, and nothing has to take its place.
            with suppress(FileNotFoundError):
                if (found := target.read_bytes()) != masks.get(name) and file_hash(found) != known.get(name):
                    set_aside(self.path, target.name, found)
            if name in masks:
                write_bytes(target, masks[name])
            else:
                target.unlink(missing_ok=True)
        if corrected:
            write_bytes(path, _corrected_json(corrected))
        else:
            path.unlink(missing_ok=True)

    def _stored_whole(self, stack_id: str) -> CorrectedRecord | None:
        """Read the stored record, if its masks are there too."""
        if not (stored := read_corrected(self.path, stack_id)):
            return None
        masks = (self.path / corrected_mask_name(stack_id, name) for name in stored.mask_hashes)
        return stored if all(path.exists() for path in masks) else None

    def _measure(self, stack: StackRow, corrections: list[Decision], record: Record, key: str) -> CorrectedRecord:
        """Run the pipeline's steps `from_masks` on the corrected masks."""
        masked, source = self.masks(stack, corrections, record), self.images.stack_if_any(stack)
        frames = {phase: mask.frame for phase, mask in masked.phases.items()}
        if source and not {*frames.values()} <= {*source.frame_numbers}:
            source = None  # The frames are numbered otherwise than when the stack was curated.
        extra_masks = self._extra_masks(record, masked.grid)
        masked = replace(masked, source=source, grid=source.grid if source else masked.grid, extra_masks=extra_masks)
        rows = self._pipeline.from_masks(self._pipeline.read_settings(self._description), masked)
        # A stack that an earlier release curated gains no column of tables/stacks, and no table, that the others lack.
        known = {*record.columns, *self.kind.optional_columns, *self.kind.estimates}
        columns = cast(StackRow, {name: value for name, value in rows.stack.items() if name in known})
        files = mask_files({phase.value: labels for phase, labels in masked.masks.items()}, masked.grid)
        what, outlines = summary(effective(corrections, masked.phases), frames), self._outlines(record.stack_id, masked)
        return CorrectedRecord(
            key,
            source is not None,
            columns | {"corrected": bool(what), "correction": what or None},
            rows.slices,
            {name: rows.extra_rows.get(name, earlier) for name, earlier in record.extra_rows.items()},
            outlines and replace(outlines, animation=rows.animation),
            {name: file_hash(content) for name, content in files.items()},
            files,
            has_whole_curves=True,
        )

    def _grid(self, record: Record) -> Grid:
        if not (content := model_file(self.path, record.stack_id, record.slices[0]["phase"], record)):
            raise BadInput("its mask in the run is missing. Curate the run again")
        grid = grid_of_mask(content)
        if Flag.NO_SPACING in record.columns["flags"]:
            return replace(grid, spacing=None)
        return with_spacing(Stack(joined(content, None, grid).values, grid, ()), self.images.spacing).grid

    def _model_mask(self, record: Record, phase: Phase, grid: Grid) -> FrameMask:
        rows = [row for row in record.slices if row["phase"] == phase]
        labels = self.kind.labels(read_mask(self.path, record.stack_id, phase, grid, record).values)
        if "rv_voxels" not in rows[0]:  # Its bundle knows only the left ventricle.
            regions = {name: values for name, values in labels.schema.regions.items() if name != RIGHT}
            labels = replace(labels, schema=LabelSchema(regions))
        if not record.mask_hashes and len(labels) == len(rows):
            rows = [row | {"edited": not has_counts(row, labels[index], self.kind)} for index, row in enumerate(rows)]
        return FrameMask(frame_of(record.columns, phase), labels, rows)

    def _check_not_lost(self, record: Record, decisions: Sequence[Decision]) -> None:
        """Refuse a mask that was edited in place. A record from before 0.3.0 has no copy, so the model's is gone."""
        replaced = {
            mask_name(record.stack_id, decision.phase or "")
            for decision in decisions
            if decision.action == Action.REPLACE
        }
        if lost := sorted(edited_masks(self.path, record, self.kind).keys() - replaced):
            raise BadInput(
                f"{lost[0]} was changed by hand. Take it in with cardiqc correct, or move it away and curate again"
            )

    def _extra_masks(self, record: Record, grid: Grid) -> dict[str, LabelMap]:
        """Read those of the model's masks that are of no single phase, and whose files are as it wrote them."""
        names = record.mask_hashes.keys() - {*phase_mask_names(), *map(right_ventricle_of, record.mask_hashes)}
        return {
            name: read_mask(self.path, record.stack_id, name, grid if grid.nifti_header else None, record)
            for name in names
            if model_file(self.path, record.stack_id, name, record)
        }

    def _outlines(self, stack_id: str, stack: CorrectedStack) -> Outlines | None:
        try:
            preview = Preview((self.path / sheet_name(stack_id)).read_bytes(), read_outlines(self.path, stack_id))
        except (FileNotFoundError, ValueError, TypeError):
            return None
        return self.kind.redraw(stack, preview, self._description)
