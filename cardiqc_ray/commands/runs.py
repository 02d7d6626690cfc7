"""The kinds of run, for the commands that take any."""

from pathlib import Path
from typing import NamedTuple

from cardiqc_ray.cine.pipeline import CINE
from cardiqc_ray.cine.review.layout import CINE_REVIEW
from cardiqc_ray.core.errors import UsageError
from cardiqc_ray.core.pipeline import Pipeline, pipeline_name
from cardiqc_ray.lge.pipeline import LGE
from cardiqc_ray.lge.review.layout import LGE_REVIEW
from cardiqc_ray.review.edited_files import edited_notes
from cardiqc_ray.review.page.layout import ReviewLayout
from cardiqc_ray.run.folder import claim_run, description_of, outermost
from cardiqc_ray.run.results import check_tabled
from cardiqc_ray.run.tables import STACKS_FILE
from cardiqc_ray.storage.folders import is_claimed
from cardiqc_ray.storage.locations import Location, locate


class Kind(NamedTuple):
    pipeline: Pipeline
    review: ReviewLayout


KINDS = {kind.pipeline.name: kind for kind in (Kind(CINE, CINE_REVIEW), Kind(LGE, LGE_REVIEW))}


def kind_of(run: Location) -> Kind:
    if not (kind := KINDS.get(name := pipeline_name(check_tabled(run)))):
        raise UsageError(f"{run} is a run of the {name} pipeline, which this version lacks. Upgrade cardiqc.")
    return kind


def on_disk(run: Location | str, command: str) -> Path:
    if not isinstance(folder := locate(run), Path):
        raise UsageError(f"{command} needs a run on a disk or mount, to append to its log. Copy the run here first.")
    return folder


def notes_on_edits(run: Location | str) -> list[str]:
    """Of masks that were changed by hand."""
    return edited_notes(folder := locate(run), kind_of(folder).pipeline.tables.corrections)


def parts_of(run: Location) -> list[Location]:
    return [run / name for name in KINDS if description_of(run / name).get("part")]


def catch_up(run: Location, source: Location | str | None = None, key_file: Path | None = None) -> Location:
    """Bring the tables and the report up to date with the review log, and give the report's first page.

    The caller holds the run's claim. A run shows its parts' measures, so those come first, and a part is followed by
    the run around it. Either is passed over while another command holds it: that one does the same as it ends.
    """
    for part in parts_of(run):
        _catch_up_if_free(part)
    page = _write(run, source, key_file)
    if (whole := outermost(run)) != run:
        _catch_up_if_free(whole)
    return page


def _catch_up_if_free(run: Location) -> None:
    if (run / STACKS_FILE).exists() and not is_claimed(run, "run"):
        with claim_run(run):
            _write(run, None, None)


def _write(run: Location, source: Location | str | None, key_file: Path | None) -> Location:
    pipeline, review = kind_of(run)
    review.open(run, source, key_file).save_tables()
    return pipeline.report(run)
