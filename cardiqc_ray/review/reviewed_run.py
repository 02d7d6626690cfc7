"""A run as its readers see it: the tables under the review log as it now stands."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Self, cast

import pyarrow as pa
import pyarrow.compute as pc

from cardiqc_ray.core.flags import Flag
from cardiqc_ray.core.masked_stack import JudgedRows, StackRows
from cardiqc_ray.core.records import Record
from cardiqc_ray.core.rows import ShownDecision, StackRow
from cardiqc_ray.core.types import Outlines
from cardiqc_ray.review.corrected_stacks import CorrectedRecord, Corrector, corrected_stacks
from cardiqc_ray.review.corrections import corrections_among
from cardiqc_ray.review.decisions import Decision, applying, standing, without_comments
from cardiqc_ray.review.edited_files import edited_notes
from cardiqc_ray.review.kind import AnyReviewKind
from cardiqc_ray.review.log import read_decisions
from cardiqc_ray.review.marks import with_marks
from cardiqc_ray.review.stored_verdicts import StoredVerdicts
from cardiqc_ray.review.unaccepted import is_accepted, unaccepted_verdict
from cardiqc_ray.review.wording import shown
from cardiqc_ray.run.images import SourceImages
from cardiqc_ray.run.tables import RunTables


@dataclass(frozen=True)
class ReviewedRows:
    """A stack's `rows` under some decisions.

    They were `remade` if they come from its record, or from the `corrected` one, and not from the tables.
    """

    rows: JudgedRows
    remade: bool = False
    corrected: CorrectedRecord | None = None


@dataclass(frozen=True)
class ReviewedRun(RunTables):
    kind: AnyReviewKind
    corrector: Corrector
    # Each stack's decisions that no undo has withdrawn.
    decisions: Mapping[str, Sequence[Decision]]
    # The stacks whose rows are made from their records, each with its corrected record if it has one.
    remade: Mapping[str, CorrectedRecord | None]
    stored_verdicts: StoredVerdicts

    @classmethod
    def of(cls, tables: RunTables, kind: AnyReviewKind, images: SourceImages) -> Self:
        """Make every stack agree with the log, as a server that was killed may not have. This writes nothing."""
        log, corrector = read_decisions(tables.path), Corrector(tables, kind, images)
        ever_corrected = corrected_stacks(tables.path) | {decision.stack_id for decision in corrections_among(log)}
        inherited = {field.name: getattr(tables, field.name) for field in fields(RunTables)}
        decisions, remade = standing(log), dict.fromkeys(ever_corrected)
        stored = StoredVerdicts.read(tables, kind, decisions)
        run = cls(**inherited, kind=kind, corrector=corrector, decisions={}, remade=remade, stored_verdicts=stored)
        marked = pc.field("review").is_valid() | pc.field("comment").is_valid() | pc.field("corrected")
        touched = {decision.stack_id for decision in log}.union(
            stored.stacks_that_differ(run),
            *(table.filter(marked)["stack_id"].to_pylist() for table in (run.stacks, run.slices)),
        )
        return run.with_decisions({stack_id: decisions.get(stack_id, []) for stack_id in touched}) if touched else run

    def with_decisions(self, decisions: Mapping[str, Sequence[Decision]]) -> Self:
        """Return the run with the named stacks under just these decisions, and the others as they are."""
        named, remade = pc.field("stack_id").isin(pa.array(list(decisions), pa.string())), dict(self.remade)

        def judged(stack: StackRow) -> JudgedRows:
            reviewed = self.rows_under(stack, decisions[stack["stack_id"]])
            if reviewed.remade:
                remade[stack["stack_id"]] = reviewed.corrected
            return reviewed.rows

        changed = self.with_rows(map(judged, self.stacks.filter(named).to_pylist()))
        return replace(changed, decisions={**self.decisions, **decisions}, remade=remade)

    def rows_under(self, stack: StackRow, decisions: Sequence[Decision]) -> ReviewedRows:
        """Work out a stack's rows under these decisions, by the pipeline's steps from masks to verdicts."""
        stack_id, decisions = stack["stack_id"], applying(stack, decisions)
        ever_corrected = corrections_among(decisions) or stack["corrected"] or stack_id in self.remade
        if not (stack_id in self.spans and ever_corrected):
            rows = StackRows(stack, self.slices_of(stack_id))
            return ReviewedRows(self._judged(rows, decisions, rows))
        record = self.corrector.model_record(stack)
        corrected = self.corrector.corrected(stack, decisions, record)
        rows, models = self._measured_rows(stack, corrected or record), self._measured_rows(stack, record)
        return ReviewedRows(self._judged(rows, decisions, models), True, corrected)

    def save(self) -> Self:
        """Store an earlier release's verdicts, the corrected masks and the tables. The caller holds the run's claim."""
        verdicts = self.stored_verdicts.save(self.path)
        for stack_id, corrected in self.remade.items():
            self.corrector.store(stack_id, corrected)
        stored = {stack_id: replace(corrected, masks={}) for stack_id, corrected in self.remade.items() if corrected}
        return replace(super().save(), remade=stored, stored_verdicts=verdicts)

    def outlines(self, stack_id: str) -> Outlines:
        return self.outlines_under(stack_id, self.remade.get(stack_id))

    def outlines_under(self, stack_id: str, corrected: CorrectedRecord | None) -> Outlines:
        """Return the contours of a corrected record, or else the model's."""
        if not corrected:
            return super().outlines(stack_id)
        if not corrected.outlines:
            raise FileNotFoundError
        return corrected.outlines

    def decisions_of(self, stack: StackRow) -> list[ShownDecision]:
        return list(map(shown, applying(stack, self.decisions.get(stack["stack_id"], ()))))

    def count_lapsed_decisions(self) -> int:
        stacks = self.stacks.select(["stack_id", "image_id"]).to_pylist() if self.decisions else []
        held = sum(len(applying(stack, self.decisions.get(stack["stack_id"], ()))) for stack in stacks)
        return sum(map(len, self.decisions.values())) - held

    def review_notes(self) -> list[str]:
        return self.lapsed_notes() + edited_notes(self.path, self.kind)

    def _measured_rows(self, stack: StackRow, measured: Record | CorrectedRecord) -> StackRows:
        """Put a record's measures in place of those in a stack's row."""
        forgotten = ["corrected", "correction", *self.kind.optional_columns, *self.kind.estimates]
        # No record has this flag, since it takes all the stacks to tell.
        repeated = [Flag.REPEATED_IMAGES] if Flag.REPEATED_IMAGES in stack["flags"] else []
        stack = stack | cast(StackRow, dict.fromkeys(forgotten)) | measured.columns
        slices = sorted(measured.slices, key=lambda row: (row["phase"], row["slice_index"]))
        return StackRows(stack | {"flags": [*measured.columns["flags"], *repeated]}, slices, measured.extra_rows)

    def _judged(self, rows: StackRows, decisions: Sequence[Decision], models: StackRows) -> JudgedRows:
        """Judge a stack's `rows` under its decisions. `models` are its rows before any correction."""
        judged = self.derive_and_judge(with_marks(rows, decisions))
        if stored := self.stored_verdicts.verdict_on(judged, decisions):
            return replace(judged, stack=judged.stack | stored)
        if not (judged.slices and without_comments(decisions)) or is_accepted(judged, decisions):
            return judged
        unreviewed, stack = self.derive_and_judge(with_marks(models, [])), judged.stack
        earlier = self.stored_verdicts.verdict_on(unreviewed, [])
        for verdict in self.kind.verdicts:
            stack = stack | unaccepted_verdict(verdict, judged, decisions, unreviewed, earlier)
        return replace(judged, stack=stack)
