"""A run as its readers see it: the tables under the review log as it now stands."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import pyarrow as pa
import pyarrow.compute as pc

from cardiqc_ray.core.pipeline import Tables
from cardiqc_ray.core.types import Decision, Outlines, Row
from cardiqc_ray.review.corrected_stacks import CorrectedRecord, Corrector
from cardiqc_ray.review.corrections import corrections_among
from cardiqc_ray.review.decisions import applying, standing
from cardiqc_ray.review.log import read_decisions
from cardiqc_ray.review.verdicts import SET_BY_REVIEW
from cardiqc_ray.run.images import SourceImages
from cardiqc_ray.run.results import RunTables
from cardiqc_ray.run.tables import REPEATED_IMAGES, SLICES_FILE, STACKS_FILE, table_file
from cardiqc_ray.storage.atomic import write_json
from cardiqc_ray.storage.locations import Location
from cardiqc_ray.storage.tables import read_table, with_columns, write_table
from cardiqc_ray.study.exams import EXAMS_FILE, exam_table

_SLICE_ORDER = [(name, "ascending") for name in ("stack_id", "phase", "slice_index")]
_READ_BY_VERDICTS = ("phase", "slice_index", "model_keep", "model_reason")


class StackRows(NamedTuple):
    """A stack under some decisions. With `further`, its rows were made anew, from `corrected` or the model's record."""

    stack: Row
    slices: list[Row]
    further: dict[str, list[Row]] | None = None
    corrected: CorrectedRecord | None = None


@dataclass(frozen=True)
class ReviewedRun(RunTables):
    """`remade` has the stacks whose rows may differ from the stored ones in more than their verdicts."""

    tables: Tables
    corrector: Corrector
    remade: Mapping[str, StackRows] = field(default_factory=dict)

    @classmethod
    def under_review(
        cls, path: Location, tables: Tables, source: Location | str | None = None, key_file: Path | None = None
    ) -> Self:
        """With every stack made to agree with the log: a server that was killed may not have. This writes nothing.

        The tables of an earlier release get today's further columns, as nulls.
        """
        assert tables.corrections
        stored, images = RunTables.open(path), SourceImages(path, tables.corrections.section, source, key_file)
        stacks, slices = (
            _with_defaults(with_columns(table, schema))
            for table, schema in ((stored.stacks, tables.stacks), (stored.slices, tables.slices))
        )
        run = cls(path, stored.description, stacks, slices, tables, Corrector(path, tables.corrections, images))
        log = read_decisions(path)
        marked = pc.field("review").is_valid() | pc.field("comment").is_valid() | pc.field("corrected")
        named = {decision.stack_id for decision in log}.union(
            *(table.filter(marked)["stack_id"].to_pylist() for table in (stacks, slices))
        )
        if not named:
            return run
        decisions, touched = standing(log), {decision.stack_id for decision in corrections_among(log)}
        return run.with_decisions({stack_id: decisions.get(stack_id, []) for stack_id in named}, touched)

    @property
    def max_risk(self) -> float | None:
        """The threshold that gave the model's verdicts, for a run that has one."""
        return None

    @cached_property
    def exams(self) -> pa.Table | None:
        """With the best stacks as `stacks` now has them. None for a run of a release that had no exams."""
        if not (stored := self.path / EXAMS_FILE).exists():
            return None
        rows = read_table(stored).to_pylist()
        return self.tables.exams(self.path, rows, self.stacks) if self.tables.exams else exam_table(rows, self.stacks)

    def further(self, name: str) -> pa.Table | None:
        if (table := super().further(name)) is None:
            return None
        rows = {stack_id: (own.further or {}).get(name, []) for stack_id, own in self.remade.items()}
        return _with_rows(table, rows).sort_by("stack_id") if rows else table

    def outlines(self, stack_id: str) -> Outlines:
        return self.outlines_under(stack_id, self.remade.get(stack_id))

    def outlines_under(self, stack_id: str, rows: StackRows | None) -> Outlines:
        if rows and rows.corrected:
            if not rows.corrected.outlines:
                raise FileNotFoundError
            return Outlines(**rows.corrected.outlines)
        return super().outlines(stack_id)

    def rows_under(
        self, stack: Row, decisions: Sequence[Decision], columns: Iterable[str] = (), anew: bool = False
    ) -> StackRows:
        """For a row of `stacks`. Slices that aren't made anew have only `columns`, and what verdicts need."""
        tables, stack_id = self.tables, stack["stack_id"]
        assert tables.reviewed
        if stack_id not in self.spans or not (
            anew or stack["corrected"] or stack_id in self.remade or corrections_among(applying(stack, decisions))
        ):
            read = (name for name in self.slices.column_names if name in _READ_BY_VERDICTS or name.endswith("_voxels"))
            slices = self.slices_of(stack_id, list(dict.fromkeys([*read, *columns])))
            return StackRows(*tables.reviewed(stack, slices, decisions))
        record = self.corrector.model_record(stack)
        corrected = self.corrector.corrected(stack, decisions, record)
        own, flags = corrected or record, {REPEATED_IMAGES} & {*stack["flags"]}
        stack = stack | dict.fromkeys(["corrected", "correction", *self.corrector.corrections.optional]) | own.columns
        slices = sorted(own.slices, key=lambda row: (row["phase"], row["slice_index"]))
        stack, slices = tables.reviewed(stack | {"flags": [*stack["flags"], *flags]}, slices, decisions)
        return StackRows(stack | (tables.derived(stack) if tables.derived else {}), slices, own.further, corrected)

    def with_decisions(self, decisions: Mapping[str, Sequence[Decision]], anew: Collection[str] = ()) -> Self:
        """With the stacks that are named under just these decisions, and the others as they are."""
        named = pa.array(list(decisions), pa.string())
        changed = {
            row["stack_id"]: self.rows_under(row, decisions[row["stack_id"]], anew=row["stack_id"] in anew)
            for row in self.stacks.filter(pc.is_in(self.stacks["stack_id"], named)).sort_by("stack_id").to_pylist()
        }
        slices, theirs = self.slices, pc.is_in(self.slices["stack_id"], named).combine_chunks()
        for name in SET_BY_REVIEW:
            column = pa.array([row[name] for own in changed.values() for row in own.slices], slices[name].type)
            new = pc.replace_with_mask(slices[name].combine_chunks(), theirs, column)
            slices = slices.set_column(slices.schema.get_field_index(name), name, new)
        if remade := {stack_id: own for stack_id, own in changed.items() if own.further is not None}:
            slices = _with_rows(slices, {stack_id: own.slices for stack_id, own in remade.items()})
            slices = slices.sort_by(_SLICE_ORDER)
        stacks = _with_rows(self.stacks, {stack_id: [own.stack] for stack_id, own in changed.items()})
        return replace(self, stacks=stacks.sort_by("stack_id"), slices=slices, remade={**self.remade, **remade})

    def is_stored(self) -> bool:
        """Whether the exams on disk are these."""
        return self.exams is None or self.exams.equals(read_table(self.path / EXAMS_FILE))

    def save_tables(self) -> Self:
        """With the corrected masks, and the counts in run.json. The caller holds the run's claim.

        It gives the run as it is then stored, to go on from.
        """
        for stack_id, own in self.remade.items():
            self.corrector.store(stack_id, own.corrected)
        for name in self.tables.further if self.remade else ():
            if (table := self.further(name)) is not None:
                write_table(self.path / table_file(name), table)
        write_table(self.path / SLICES_FILE, self.slices)
        write_table(self.path / STACKS_FILE, self.stacks)
        if self.exams is not None:
            write_table(self.path / EXAMS_FILE, self.exams)
        counts = self.description.get("counts", {}) | {
            "slices": self._outcomes(),
            "flags": Counter(pc.list_flatten(self.stacks["flags"]).to_pylist()),
        }
        write_json(self.path / "run.json", self.description | {"counts": counts})
        return replace(self, remade={})

    def _outcomes(self) -> Counter[str]:
        """A slice's outcome follows from its yes-or-no columns, so each set of those is asked about once."""
        names = [column.name for column in self.slices.schema if column.type == pa.bool_()]
        outcomes = Counter[str]()
        for row in self.slices.group_by(names, use_threads=False).aggregate([([], "count_all")]).to_pylist():
            outcomes[self.tables.outcome(row)] += row["count_all"]
        return outcomes


def _with_defaults(table: pa.Table) -> pa.Table:
    """In the tables of a release that lacked the columns, nothing was corrected, and no slice rejected."""
    for name, default in (("corrected", False), ("keep", True)):
        if name in table.column_names:
            table = table.set_column(table.column_names.index(name), name, table[name].fill_null(default))
    return table


def _with_rows(table: pa.Table, rows: Mapping[str, list[dict[str, Any]]]) -> pa.Table:
    """With these in place of the stacks' rows, at its end."""
    others = table.filter(pc.invert(pc.is_in(table["stack_id"], pa.array(list(rows), pa.string()))))
    new = [row | {"stack_id": stack_id} for stack_id, own in rows.items() for row in own]
    return pa.concat_tables([others, pa.Table.from_pylist(new, table.schema)])
