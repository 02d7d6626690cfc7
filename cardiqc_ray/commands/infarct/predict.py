"""`cardiqc infarct predict`: masks, sizes and a probability for every stack of late enhancement."""

from pathlib import Path

from cardiqc_ray.commands.runs import apply_review
from cardiqc_ray.core.progress import SILENT, Progress
from cardiqc_ray.lge.bundle import STARTER, open_infarct_bundle
from cardiqc_ray.lge.config import InfarctConfig
from cardiqc_ray.lge.pipeline import LGE
from cardiqc_ray.nets.bundle import check_recipe
from cardiqc_ray.run.bundles import bundle_of_run
from cardiqc_ray.run.execute import RunSummary, make_run
from cardiqc_ray.run.job import Job
from cardiqc_ray.storage.locations import Location, locate
from cardiqc_ray.storage.settings import read_settings, with_given_spacing


def predict(
    source: Location | str,
    out: Location | str,
    *,
    bundle: Location | str | None = None,
    config: Path | None = None,
    address: str | None = None,
    groups: Path | None = None,
    spacing: str | None = None,
    key_file: Path | None = None,
    retry_failed: bool = False,
    progress: Progress = SILENT,
) -> RunSummary:
    """Measure every stack under `source` into the run `out`. Run again, it does only what is new or changed."""
    models = open_infarct_bundle(bundle or bundle_of_run(locate(out), LGE, STARTER))
    settings = read_settings(config, InfarctConfig)
    check_recipe(settings, models.index.recipe)
    job = Job(locate(source), models, with_given_spacing(settings.predict, spacing), settings.resources)
    return make_run(LGE, job, locate(out), address, groups, key_file, retry_failed, progress, apply_review=apply_review)
