"""The one list of pipelines. The commands that take any run find its pipeline here."""

from dataclasses import dataclass

from cardiqc_ray.cine.pipeline import CINE
from cardiqc_ray.core.description import pipeline_name
from cardiqc_ray.core.errors import UsageError
from cardiqc_ray.export.cine import CINE_EXPORT
from cardiqc_ray.export.kind import ExportKind
from cardiqc_ray.export.lge import LGE_EXPORT
from cardiqc_ray.lge.pipeline import LGE
from cardiqc_ray.review.cine import CINE_REVIEW
from cardiqc_ray.review.kind import AnyReviewKind
from cardiqc_ray.review.lge import LGE_REVIEW
from cardiqc_ray.run.pipeline import AnyPipeline
from cardiqc_ray.run.tables import check_tabled
from cardiqc_ray.storage.locations import Location


@dataclass(frozen=True)
class Registration:
    """A pipeline, and how its runs are reviewed and their images exported, if they can be."""

    pipeline: AnyPipeline
    review: AnyReviewKind | None = None
    export: ExportKind | None = None


PIPELINES = {
    CINE.name: Registration(CINE, CINE_REVIEW, CINE_EXPORT),
    LGE.name: Registration(LGE, LGE_REVIEW, LGE_EXPORT),
}


def registration_of(run: Location) -> Registration:
    """Find the pipeline that made a run, and refuse a folder that isn't a run with tables."""
    if not (registered := PIPELINES.get(name := pipeline_name(check_tabled(run)))):
        raise UsageError(f"{run} is a run of the {name} pipeline, which this version lacks. Upgrade cardiqc.")
    return registered
