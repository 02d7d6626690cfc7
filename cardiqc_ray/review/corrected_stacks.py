"""A run's corrected stacks: their masks and measures, derived from the model's records and the review log.

Measuring takes the images and some time, so the result is stored under review/, and used for as long as the stack's
record and corrections stay the same.
"""

import json
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace

from cardiqc_ray.core.corrections import RIGHT, CorrectedStack, Corrections, FrameMask
from cardiqc_ray.core.errors import BadInput, CardiqcError, InputError
from cardiqc_ray.core.labels import LabelMap, LabelSchema
from cardiqc_ray.core.records import Record
from cardiqc_ray.core.types import Action, Decision, Grid, Outlines, Phase, Preview, Row, Stack, frame_of
from cardiqc_ray.review.corrections import corrections_among, replay
from cardiqc_ray.review.decisions import applying
from cardiqc_ray.review.wording import summary
from cardiqc_ray.run.folder import (
    ALL_FRAMES,
    description_of,
    file_hash,
    mask_name,
    outlines_name,
    read_record,
    right_ventricle_of,
    set_aside,
    sheet_name,
)
from cardiqc_ray.run.images import SourceImages
from cardiqc_ray.run.masks import edited_files, grid_of_mask, has_counts, joined, mask_files, model_file, read_mask
from cardiqc_ray.run.steps import with_spacing
from cardiqc_ray.storage.atomic import write_bytes
from cardiqc_ray.storage.locations import Location, names_in

_RECORDS = "review/records"


def corrected_mask_name(stack_id: str, name: str) -> str:
    return f"review/{mask_name(stack_id, name)}"


@dataclass(frozen=True)
class CorrectedRecord:
    """What takes the place of the model's record. `key` stands for all that it was derived from.

    `with_images` says that the images could be read. `masks` are the files, for as long as they aren't stored.
    """

    key: str
    with_images: bool
    columns: Row
    slices: list[Row]
    further: dict[str, list[Row]]
    outlines: Row | None
    mask_hashes: dict[str, str]
    masks: dict[str, bytes] = field(default_factory=dict)


def _read_corrected(run: Location, stack_id: str) -> CorrectedRecord | None:
    try:
        return CorrectedRecord(**json.loads((run / _RECORDS / f"{stack_id}.json").read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):
        return None


def corrected_stacks(run: Location) -> set[str]:
    return {name.removesuffix(".json") for name in names_in(run / _RECORDS) if name.endswith(".json")}


def edited_corrections(run: Location, stack_id: str) -> dict[str, str]:
    """The hash of each of a stack's files in review/masks/ that isn't as it was written, by its path in the run."""
    stored, edited = _read_corrected(run, stack_id), {}
    for name, written in stored.mask_hashes.items() if stored else ():
        with suppress(FileNotFoundError):
            if (found := file_hash((run / (path := corrected_mask_name(stack_id, name))).read_bytes())) != written:
                edited[path] = found
    return edited


class Corrector:
    """Its methods take a stack's row of the table, and its standing decisions."""

    def __init__(self, path: Location, corrections: Corrections, images: SourceImages) -> None:
        self.path, self.corrections, self.images = path, corrections, images
        self._description, self._latest = description_of(path), dict[str, CorrectedRecord]()

    def model_record(self, stack: Row) -> Record:
        record = read_record(self.path, stack["stack_id"])
        if not record or record.digest != stack["image_id"]:
            raise CardiqcError(f"Stack {stack['stack_id']} lacks its file in records/. Curate the run again.")
        return record

    def masks(
        self, stack: Row, decisions: Sequence[Decision], record: Record | None = None, to_replace: bool = False
    ) -> CorrectedStack:
        """Without the images, which are slow to read. Masks that are only `to_replace` needn't be the model's."""
        record, decisions = record or self.model_record(stack), applying(stack, decisions)
        try:
            grid = self._grid(stack, record)
            model = {phase: self._model_mask(record, phase, grid) for phase in _phases_of(record)}
            if not (record.mask_hashes or to_replace):
                self._check_not_lost(record, decisions)
            phases = replay(model, decisions)
        except InputError as error:
            raise CardiqcError(f"Stack {record.stack_id} can't be corrected: {error}.") from error
        grid = grid if stack["format"] != "pictures" else Grid(grid.spacing)
        return CorrectedStack(phases, model, grid, record.columns, record.further, self._description)

    def corrected(self, stack: Row, decisions: Sequence[Decision], record: Record) -> CorrectedRecord | None:
        """None for a stack that has no correction. This writes nothing."""
        if not (corrections := corrections_among(applying(stack, decisions))):
            return None
        key = file_hash(json.dumps([asdict(record), list(map(asdict, corrections))]).encode())
        for known in (self._latest.get(record.stack_id), self._stored(record.stack_id)):
            if known and known.key == key and (known.with_images or not self.images.stack_if_any(stack)):
                return known
        made = self._measured(stack, corrections, record, key)
        self._latest = {record.stack_id: made}
        return made

    def store(self, stack_id: str, corrected: CorrectedRecord | None) -> None:
        """With None, the stack's files go. The caller holds the run's claim."""
        if corrected and not corrected.masks:
            return
        earlier, path = self._stored(stack_id, whole=False), self.path / _RECORDS / f"{stack_id}.json"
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
            write_bytes(path, json.dumps(vars(corrected) | {"masks": {}}, allow_nan=False).encode())
        else:
            path.unlink(missing_ok=True)

    def keep_only(self, stack_ids: Collection[str]) -> None:
        for stack_id in corrected_stacks(self.path).difference(stack_ids):
            self.store(stack_id, None)

    def _stored(self, stack_id: str, whole: bool = True) -> CorrectedRecord | None:
        """`whole` asks that its masks be there too."""
        if not (stored := _read_corrected(self.path, stack_id)):
            return None
        masks = (self.path / corrected_mask_name(stack_id, name) for name in stored.mask_hashes)
        return stored if not whole or all(path.exists() for path in masks) else None

    def _measured(self, stack: Row, corrections: list[Decision], record: Record, key: str) -> CorrectedRecord:
        edited, source = self.masks(stack, corrections, record), self.images.stack_if_any(stack)
        if source and not {one.frame for one in edited.phases.values()} <= {*source.frame_numbers}:
            source = None  # The frames are numbered otherwise than when the stack was curated.
        grid = source.grid if source else edited.grid
        edited = replace(edited, source=source, grid=grid, cycle=self._cycle(record, edited.grid))
        columns, slices, further = self.corrections.measure(edited)
        # A stack that an earlier release curated gains no columns or tables that the others lack.
        columns = {name: own for name, own in columns.items() if name in {*record.columns, *self.corrections.optional}}
        frames = {phase: one.frame for phase, one in edited.phases.items()}
        columns |= {f"{phase.lower()}_frame": frame for phase, frame in frames.items() if phase != Phase.SINGLE}
        files = mask_files({phase.value: one.labels for phase, one in edited.phases.items()}, grid)
        what = summary(corrections, frames)
        return CorrectedRecord(
            key,
            source is not None,
            record.columns | columns | {"corrected": bool(what), "correction": what or None},
            slices,
            {name: further.get(name, rows) for name, rows in record.further.items()},
            self._outlines(record.stack_id, edited),
            {name: file_hash(content) for name, content in files.items()},
            files,
        )

    def _grid(self, stack: Row, record: Record) -> Grid:
        if not (content := model_file(self.path, record.stack_id, record.slices[0]["phase"], record)):
            raise BadInput("its mask in the run is missing. Curate the run again")
        grid = grid_of_mask(content)
        if "no_spacing" in record.columns["flags"]:
            return replace(grid, spacing=None)
        return with_spacing(Stack(joined(content, None, grid).values, grid, ()), self.images.spacing).grid

    def _model_mask(self, record: Record, phase: Phase, grid: Grid) -> FrameMask:
        rows = [row for row in record.slices if row["phase"] == phase]
        labels = self.corrections.labels(read_mask(self.path, record.stack_id, phase, grid, record).values)
        if "rv_voxels" not in rows[0]:  # Its bundle knows only the left ventricle.
            regions = {name: values for name, values in labels.schema.regions.items() if name != RIGHT}
            labels = replace(labels, schema=LabelSchema(regions))
        if not record.mask_hashes and len(labels) == len(rows):
            rows = [row | {"edited": not has_counts(row, labels[k], self.corrections)} for k, row in enumerate(rows)]
        return FrameMask(frame_of(record.columns, phase), labels, rows)

    def _check_not_lost(self, record: Record, decisions: Sequence[Decision]) -> None:
        """A record from before 0.3.0 has no copy of the masks, so one that was edited in place is gone."""
        replaced = {mask_name(record.stack_id, one.phase or "") for one in decisions if one.action == Action.REPLACE}
        if lost := sorted(edited_files(self.path, record, self.corrections).keys() - replaced):
            raise BadInput(
                f"{lost[0]} was changed by hand. Take it in with cardiqc correct, or move it away and curate again"
            )

    def _cycle(self, record: Record, grid: Grid) -> LabelMap | None:
        if "curves" not in record.further:
            return None
        left, right = (
            model_file(self.path, record.stack_id, name, record)
            for name in (ALL_FRAMES, right_ventricle_of(ALL_FRAMES))
        )
        return joined(left, right, grid if grid.nifti_header else None) if left else None

    def _outlines(self, stack_id: str, edited: CorrectedStack) -> Row | None:
        try:
            outlines = Outlines(**json.loads((self.path / outlines_name(stack_id)).read_bytes()))
            preview = Preview((self.path / sheet_name(stack_id)).read_bytes(), outlines)
        except (FileNotFoundError, ValueError, TypeError):
            return None
        return asdict(self.corrections.redraw(edited, preview))


def _phases_of(record: Record) -> list[Phase]:
    return list(dict.fromkeys(Phase(row["phase"]) for row in record.slices))
