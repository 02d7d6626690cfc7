"""The review of a cine run."""

import threading
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from cardiqc_ray.cine.bundle import EARLIER_STARTER, STARTER, Bundle, open_bundle
from cardiqc_ray.cine.pipeline import CINE
from cardiqc_ray.cine.report.layout import MEASURES, WORDS
from cardiqc_ray.cine.review.corrections import outlined
from cardiqc_ray.cine.review.results import open_curated
from cardiqc_ray.cine.review.verdicts import urgency
from cardiqc_ray.core.config import Curation, Resources
from cardiqc_ray.core.corrections import FrameMask
from cardiqc_ray.core.errors import CardiqcError
from cardiqc_ray.core.types import Phase, Row
from cardiqc_ray.review.labelled import only_phases
from cardiqc_ray.review.page.layout import ReviewLayout
from cardiqc_ray.review.reviewed_run import ReviewedRun
from cardiqc_ray.run.bundles import bundle_of_run
from cardiqc_ray.run.folder import right_ventricle_of
from cardiqc_ray.run.job import Job
from cardiqc_ray.run.masks import joined
from cardiqc_ray.run.steps import LoadedStack, run_steps
from cardiqc_ray.storage.locations import Location

_ONE_AT_A_TIME = threading.Lock()
_HEADLINE = ("ef_percent", "edv_ml", "esv_ml", "cavity_ml", "mass_g", "rv_ef_percent")


def segment_frames(run: ReviewedRun, row: Row, frames: Mapping[Phase, int]) -> dict[Phase, FrameMask]:
    """By the steps of `curate`, as if the source had named these frames ED and ES."""
    if not (place := bundle_of_run(run.path, CINE, STARTER, EARLIER_STARTER)):
        raise CardiqcError("Another frame is segmented by the run's bundle, and private/bundle is missing.")
    stack = only_phases(run.corrector.images.stack(row), dict(frames))
    choices = Curation(**run.description["config"]["curate"] | {"all_frames": False})
    with _ONE_AT_A_TIME:
        job, models = _loaded(place, choices.model_dump_json())
        loaded = run_steps(CINE.on_cpu[1:], job, LoadedStack(row["stack_id"], stack, (), "", row["format"]))
        found = run_steps(CINE.on_models, models, loaded.stack)
    return {
        phase: FrameMask(
            frame,
            joined(found.masks[phase], found.masks.get(right_ventricle_of(phase)), stack.grid),
            [one for one in found.slices if one["phase"] == phase],
        )
        for phase, frame in frames.items()
    }


@lru_cache(1)
def _loaded(bundle: Location, choices: str) -> tuple[Job[Bundle, Curation], Any]:
    job = Job(bundle, open_bundle(bundle), Curation.model_validate_json(choices), Resources())
    return job, CINE.load_models(job, False, 1)


CINE_REVIEW = ReviewLayout(
    open_curated,
    urgency,
    lambda slices: slices["risk"].to_numpy(),
    outlined,
    WORDS | {"headline": [[name, *MEASURES[name]] for name in _HEADLINE]},
    ("risk", "rv_keep", "rv_voxels", "segmented"),
    segment_frames,
)
