"""A run as its readers see it: the tables under the review log as it now stands."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from cardiqc_ray.core.errors import UsageError
from cardiqc_ray.core.types import Outlines
from cardiqc_ray.io.decisions import read_decisions
from cardiqc_ray.io.run_folder import description_of, outlines_name
from cardiqc_ray.io.tables import SLICES_FILE, STACKS_FILE, read_table, write_table
from cardiqc_ray.methods.review import reviewed, standing

_SLICE_ORDER = [(name, "ascending") for name in ("stack_id", "phase", "slice_index")]


@dataclass(frozen=True)
class Curated:
    """`description` is run.json."""

    path: Path
    description: dict[str, Any]
    stacks: pa.Table
    slices: pa.Table

    def outlines(self, stack_id: str) -> Outlines:
        return Outlines(**json.loads((self.path / outlines_name(stack_id)).read_bytes()))

    def under_review(self) -> "Curated":
        """With every stack that the log names made to agree with it. A server that was killed may not have."""
        log = read_decisions(self.path)
        if not log:
            return self
        decisions = standing(log)
        named = pc.field("stack_id").isin(list({decision.stack_id for decision in log}))
        own: dict[str, list[dict[str, Any]]] = {}
        for row in self.slices.filter(named).to_pylist():
            own.setdefault(row["stack_id"], []).append(row)
        changed = [
            reviewed(row, own.get(row["stack_id"], []), decisions.get(row["stack_id"], []))
            for row in self.stacks.filter(named).to_pylist()
        ]

        def merged(table: pa.Table, rows: list[dict[str, Any]]) -> pa.Table:
            return pa.concat_tables([table.filter(~named), pa.Table.from_pylist(rows, table.schema)])

        return replace(
            self,
            stacks=merged(self.stacks, [stack for stack, _ in changed]).sort_by("stack_id"),
            slices=merged(self.slices, [row for _, rows in changed for row in rows]).sort_by(_SLICE_ORDER),
        )

    def save_tables(self) -> None:
        """The caller holds the run's claim."""
        write_table(self.path / SLICES_FILE, self.slices)
        write_table(self.path / STACKS_FILE, self.stacks)


def open_curated(path: Path) -> Curated:
    if not (description := description_of(path)):
        raise UsageError(f"{path} isn't a run: it has no run.json. Give the folder that was curate's --out.")
    if not ((path / STACKS_FILE).exists() and (path / SLICES_FILE).exists()):
        raise UsageError(f"{path} has no tables yet. Let cardiqc curate finish, or run it again.")
    return Curated(path, description, read_table(path / STACKS_FILE), read_table(path / SLICES_FILE)).under_review()
