"""`cardiqc scan`: the inventory alone, with no model."""

from pathlib import Path

from cardiqc_ray.cine.pipeline import CINE
from cardiqc_ray.commands.runs import apply_review
from cardiqc_ray.core.progress import SILENT, Progress
from cardiqc_ray.run.execute import RunSummary, scan_run
from cardiqc_ray.storage.locations import Location, locate


def scan(
    source: Location | str,
    out: Location | str,
    *,
    address: str | None = None,
    groups: Path | None = None,
    key_file: Path | None = None,
    progress: Progress = SILENT,
) -> RunSummary:
    """List the files and stacks under `source` in the run `out`. Stacks that were curated stay so."""
    return scan_run(CINE, locate(source), locate(out), address, groups, key_file, progress, apply_review=apply_review)
