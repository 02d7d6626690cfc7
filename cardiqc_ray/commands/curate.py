"""`cardiqc curate`: the main job."""

from pathlib import Path

from cardiqc_ray.cine.audit.compare import describe_label_mapping
from cardiqc_ray.cine.bundle import STARTER, check_agrees, open_bundle
from cardiqc_ray.cine.pipeline import CINE
from cardiqc_ray.commands.runs import apply_review
from cardiqc_ray.core.description import RunDescription
from cardiqc_ray.core.progress import SILENT, Progress
from cardiqc_ray.labelled.label_maps import read_label_mapping
from cardiqc_ray.lge.bundle import STARTER as INFARCT_STARTER
from cardiqc_ray.lge.bundle import open_infarct_bundle
from cardiqc_ray.lge.config import PredictSettings
from cardiqc_ray.lge.pipeline import LGE, LGE_AMONG_CINES
from cardiqc_ray.run.bundles import bundle_of_run
from cardiqc_ray.run.description import description_of
from cardiqc_ray.run.execute import RunSummary, make_run
from cardiqc_ray.run.job import Job
from cardiqc_ray.storage.locations import Location, locate
from cardiqc_ray.storage.settings import read_config, with_given_spacing


def curate(
    source: Location | str,
    out: Location | str,
    *,
    bundle: Location | str | None = None,
    config: Path | None = None,
    address: str | None = None,
    groups: Path | None = None,
    labels: str | None = None,
    spacing: str | None = None,
    key_file: Path | None = None,
    retry_failed: bool = False,
    all_frames: bool = False,
    infarcts: bool = False,
    infarct_bundle: Location | str | None = None,
    progress: Progress = SILENT,
) -> RunSummary:
    """Curate every stack under `source` into the run `out`. Run again, it does only what is new or changed.

    With `labels`, the reference masks under `source` are audited. The map holds for the run until another is given.
    With `all_frames`, every frame of a cine is segmented. With `infarcts`, the late enhancement is measured too, into
    the run's folder `infarct`. Both hold when the run is resumed.
    """
    models, settings = open_bundle(bundle or bundle_of_run(locate(out), CINE, STARTER)), read_config(config)
    remembered = (
        RunDescription(labels=describe_label_mapping(read_label_mapping(labels))) if labels else RunDescription()
    )
    check_agrees(settings, models)
    out, choices, parts = locate(out), with_given_spacing(settings.curate, spacing), []
    if all_frames or (description_of(out).get("config", {}).get("curate", {}).get("all_frames")):
        choices = choices.model_copy(update={"all_frames": True})
    job = Job(locate(source), models, choices, settings.resources, remembered)
    if infarcts or infarct_bundle or description_of(out / LGE.name).get("part"):
        scars = open_infarct_bundle(infarct_bundle or bundle_of_run(out / LGE.name, LGE, INFARCT_STARTER))
        parts.append((LGE_AMONG_CINES, Job(job.source, scars, PredictSettings(spacing=choices.spacing), job.resources)))
    if not models.index.gate.verdict:
        progress.say(
            "The bundle has no fitted verdict, so it trusts no stack that nobody has accepted. "
            "Use today's starter, or give the bundle one with cardiqc train --from or --networks."
        )
    return make_run(CINE, job, out, address, groups, key_file, retry_failed, progress, parts, apply_review=apply_review)
