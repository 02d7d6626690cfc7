"""`cardiqc demo`: a synthetic archive, curated."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from cardiqc_ray.commands.curate import curate
from cardiqc_ray.core.progress import SILENT, Progress
from cardiqc_ray.phantom.archive import Truth, write_archive
from cardiqc_ray.run.execute import RunSummary
from cardiqc_ray.storage.folders import claim


@dataclass(frozen=True)
class MeasuredPhantom:
    """What the run found in one phantom, beside the truth. `measures` has the same names as the truth's."""

    stack_id: str
    truth: Truth
    measures: dict[str, float]
    # None if it is trusted.
    doubt: str | None


@dataclass(frozen=True)
class Demo:
    summary: RunSummary
    hearts: list[MeasuredPhantom]


def demo(out: Path, patients: int = 5, *, progress: Progress = SILENT) -> Demo:
    """Write a messy DICOM archive of phantoms to `out`/input, and curate it into `out`/run."""
    with claim(out, "demo"):
        truths = write_archive(out / "input", patients)
        summary = curate(out / "input", out / "run", progress=progress)
    stack_of = pd.read_parquet(out / "run/private/files").set_index("path")["stack_id"]
    stacks = pd.read_parquet(out / "run/tables/stacks").set_index("stack_id")
    hearts = []
    for truth in truths:
        stack_id = stack_of[truth.sample_file]
        measures = {name: stacks.loc[stack_id, name] for name in truth.measures}
        doubt = None if stacks.loc[stack_id, "trusted"] else str(stacks.loc[stack_id, "doubt"])
        hearts.append(MeasuredPhantom(stack_id, truth, measures, doubt))
    return Demo(summary, hearts)
