"""The exams that a paper's files describe, and what a pipeline must say about them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from cardiqc_ray.core.description import RunDescription
from cardiqc_ray.core.manifest import Status
from cardiqc_ray.report.baseline import StudyMeasure
from cardiqc_ray.report.charts import Chart
from cardiqc_ray.review.reviewed_run import ReviewedRun
from cardiqc_ray.review.second_reading.readings import current_readings
from cardiqc_ray.run.tables import RunTables
from cardiqc_ray.study.agreement_rows import Comparison, compare_readers, compare_with_lab
from cardiqc_ray.study.calibration.pairs import Pairs, pairs_of
from cardiqc_ray.study.people import People
from cardiqc_ray.study.readings import Reading


@dataclass(frozen=True)
class Study:
    """The exams of an export. Of all that were `found` in the run, the filter `where` left those that are `chosen`."""

    run: RunTables
    found: pa.Table
    chosen: pa.Table
    where: str | None = None
    # The runs of other pipelines that lie inside this one.
    parts: Sequence[RunTables] = ()

    @cached_property
    def measured(self) -> pa.Table:
        """The chosen exams that have measures, trusted or not, without the copies of other exams."""
        return measured_exams(self.chosen)

    @cached_property
    def people(self) -> People:
        return People.in_table(self.found)

    @cached_property
    def lab_pairs(self) -> list[Pairs]:
        """The whole run's pairs of our values and a lab's, for each measure that has any."""
        return [pairs for pairs in pairs_of(self.found) if len(pairs.ours)]

    @cached_property
    def readings(self) -> list[Reading]:
        """The whole run's second reading, as its logs now make it."""
        return current_readings(self.run) if isinstance(self.run, ReviewedRun) else []

    @cached_property
    def comparisons(self) -> list[Comparison]:
        """The whole run's comparisons with the lab's values, and then those of the readers."""
        with_lab = [comparison for pairs in self.lab_pairs for comparison in compare_with_lab(pairs)]
        return [*with_lab, *compare_readers(self.readings)]

    def has(self, column: str) -> bool:
        """Say whether any of the measured exams has a value in a column."""
        return column in self.measured.column_names and self.measured[column].null_count < len(self.measured)


def measured_exams(exams: pa.Table) -> pa.Table:
    return exams.filter((pc.field("status") == Status.OK.value) & pc.field("duplicate_of").is_null())


@dataclass(frozen=True)
class Methods:
    """The `paragraphs` of methods.md, in Markdown, and what their author must add that cardiqc can't know."""

    paragraphs: Sequence[str]
    to_add: Sequence[str] = ()


@dataclass(frozen=True)
class Agreement:
    """The rows of agreement.csv, and the plots by the names of their files."""

    table: pa.Table
    charts: Mapping[str, Chart] = field(default_factory=dict)


@dataclass(frozen=True)
class PaperKind:
    """The ways in which one pipeline's files for a paper differ from another's."""

    measures: Callable[[pa.Table, RunDescription], list[StudyMeasure]]
    methods: Callable[[Study], Methods]
    agreement: Callable[[Study], Agreement] | None = None
