"""A run's tables, read back."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc

from cardiqc_ray.core.errors import UsageError
from cardiqc_ray.core.types import Outlines, Row
from cardiqc_ray.run.folder import check_run, outlines_name
from cardiqc_ray.run.tables import SLICES_FILE, STACKS_FILE, table_file
from cardiqc_ray.storage.locations import Location
from cardiqc_ray.storage.tables import read_table

_SLICE_ORDER = [(name, "ascending") for name in ("stack_id", "phase", "slice_index")]


@dataclass(frozen=True)
class RunTables:
    """`description` is run.json. `slices` is in order of stack, phase and index."""

    path: Location
    description: dict[str, Any]
    stacks: pa.Table
    slices: pa.Table

    @classmethod
    def open(cls, path: Location) -> Self:
        description, slices = check_tabled(path), read_table(path / SLICES_FILE).sort_by(_SLICE_ORDER)
        return cls(path, description, read_table(path / STACKS_FILE), slices)

    @cached_property
    def spans(self) -> dict[str, range]:
        """Which rows of `slices` each stack has."""
        return spans_of(self.slices)

    def slices_of(self, stack_id: str, columns: Sequence[str]) -> list[Row]:
        span = self.spans.get(stack_id, range(0))
        return self.slices.select(columns).slice(span.start, len(span)).to_pylist()

    def further(self, name: str) -> pa.Table | None:
        """One of the pipeline's further tables, in order of stack. None for a run of a release that lacked it."""
        return read_table(path) if (path := self.path / table_file(name)).exists() else None

    def outlines(self, stack_id: str) -> Outlines:
        return Outlines(**json.loads((self.path / outlines_name(stack_id)).read_bytes()))


def spans_of(table: pa.Table) -> dict[str, range]:
    """Which rows each stack has, in a table that keeps them together."""
    spans, start = {}, 0
    for entry in pc.value_counts(table["stack_id"]).to_pylist():
        spans[entry["values"]] = range(start, start := start + entry["counts"])
    return spans


def check_tabled(path: Location) -> dict[str, Any]:
    """The content of run.json, if `path` is a run with tables."""
    description = check_run(path)
    if not ((path / STACKS_FILE).exists() and (path / SLICES_FILE).exists()):
        raise UsageError(f"{path} has no tables yet. Let the command that makes it finish, or run it again.")
    return description
