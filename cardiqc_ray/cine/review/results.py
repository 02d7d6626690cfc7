"""A cine run under its review log as it now stands."""

from pathlib import Path

from cardiqc_ray.cine.tables import TABLES
from cardiqc_ray.core.errors import UsageError
from cardiqc_ray.core.pipeline import pipeline_name
from cardiqc_ray.review.reviewed_run import ReviewedRun
from cardiqc_ray.run.results import check_tabled
from cardiqc_ray.storage.locations import Location


class CuratedRun(ReviewedRun):
    @property
    def max_risk(self) -> float | None:
        """The threshold that gave the model's verdicts. A run that was only scanned has none, nor has another gate."""
        curation = self.description.get("config", {}).get("curate", {})
        if curation.get("gate", "risk") != "risk":
            return None
        chosen = curation.get("max_risk")
        return self.description.get("bundle", {}).get("max_risk") if chosen is None else chosen


def open_curated(path: Location, source: Location | str | None = None, key_file: Path | None = None) -> CuratedRun:
    if (name := pipeline_name(check_tabled(path))) != "cine":
        raise UsageError(f"{path} is an {name} run, and this takes a run of cardiqc curate.")
    return CuratedRun.under_review(path, TABLES, source, key_file)
