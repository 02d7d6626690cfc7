"""`cardiqc demo`: a synthetic archive, curated."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from cardiqc_ray.commands.curate import curate
from cardiqc_ray.core.progress import SILENT, Progress
from cardiqc_ray.core.types import Row
from cardiqc_ray.phantom.archive import write_archive
from cardiqc_ray.run.execute import RunSummary
from cardiqc_ray.storage.folders import claim


@dataclass(frozen=True)
class Demo:
    """`hearts` sets each phantom's known measures beside those that the run found."""

    summary: RunSummary
    hearts: list[Row]


def demo(out: Path, patients: int = 5, *, progress: Progress = SILENT) -> Demo:
    """Write a messy DICOM archive of phantoms to `out`/input, and curate it into `out`/run."""
    with claim(out, "demo"):
        truths = write_archive(out / "input", patients)
        summary = curate(out / "input", out / "run", progress=progress)
    stack_of = pd.read_parquet(out / "run/private/files").set_index("path")["stack_id"]
    stacks = pd.read_parquet(out / "run/tables/stacks").set_index("stack_id")
    slices = pd.read_parquet(out / "run/tables/slices")
    hearts = []
    for truth in truths:
        stack_id = stack_of[truth.a_file]
        rejected = slices[(slices["stack_id"] == stack_id) & ~slices["keep"]]
        hearts.append(
            {"stack_id": stack_id, "damage": truth.damage, "damaged_slice": truth.damaged_slice}
            | {"rejected_slices": sorted(set(rejected["slice_index"])), "gap": "gap" in stacks.loc[stack_id, "flags"]}
            | {f"true_{name}": value for name, value in truth.measures.items()}
            | {name: stacks.loc[stack_id, name] for name in truth.measures}
        )
    return Demo(summary, hearts)
