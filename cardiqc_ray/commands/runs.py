"""Opening a run of any pipeline under its review log, for the commands that share this."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from cardiqc_ray.commands.pipelines import PIPELINES, registration_of
from cardiqc_ray.core.errors import CardiqcError, UsageError
from cardiqc_ray.review.edited_files import edited_notes
from cardiqc_ray.review.reviewed_run import ReviewedRun
from cardiqc_ray.run.description import description_of, outermost
from cardiqc_ray.run.folder import claim_run
from cardiqc_ray.run.images import SourceImages
from cardiqc_ray.run.tabled_logs import hash_of_logs, is_behind_log
from cardiqc_ray.run.tables import STACKS_FILE, RunTables
from cardiqc_ray.storage.folders import is_claimed
from cardiqc_ray.storage.locations import Location, locate


def apply_review(tables: RunTables, images: SourceImages) -> RunTables:
    """Bring tables into line with their run's review log, if their pipeline can be reviewed."""
    registered = PIPELINES.get(tables.pipeline.name)
    tables = replace(tables, description=tables.description | {"tabled_logs": hash_of_logs(tables.path)})
    return ReviewedRun.of(tables, registered.review, images) if registered and registered.review else tables


def open_tables(run: Location, source: Location | str | None = None, key_file: Path | None = None) -> RunTables:
    """Read a run's tables as its review log now makes them. `source` is where INPUT is, if it has moved."""
    pipeline = registration_of(run).pipeline
    return apply_review(RunTables.open(run, pipeline), SourceImages(run, pipeline.section, source, key_file))


def open_reviewed(run: Location, source: Location | str | None = None, key_file: Path | None = None) -> ReviewedRun:
    """Do the same for a command that works on people's decisions."""
    if not isinstance(tables := open_tables(run, source, key_file), ReviewedRun):
        raise UsageError(f"{run} is a run of {tables.pipeline.command}, whose masks can't be reviewed.")
    return tables


def on_disk(run: Location | str, command: str) -> Path:
    """Refuse a run on S3, for a command that appends to the review log."""
    if not isinstance(folder := locate(run), Path):
        raise UsageError(f"{command} needs a run on a disk or mount, to append to its log. Copy the run here first.")
    return folder


def notes_on_edits(run: Location | str) -> list[str]:
    """Return notes on the run's masks that were changed by hand."""
    kind = registration_of(folder := locate(run)).review
    return edited_notes(folder, kind) if kind else []


def parts_of(run: Location) -> list[Location]:
    """List the runs of other pipelines that lie inside this one."""
    return [run / name for name in PIPELINES if description_of(run / name).get("part")]


def catch_up(
    run: Location, source: Location | str | None = None, key_file: Path | None = None, opened: RunTables | None = None
) -> Location:
    """Bring the tables and the report up to date with the review log, and return the report's first page.

    The caller holds the run's claim. A run shows its parts' measures, so those come first, and a part is followed by
    the run around it. Either is passed over while another command holds it: that one does the same as it ends.
    `opened` are the run's tables, if the caller has opened them and has logged nothing since.
    """
    for part in parts_of(run):
        _catch_up_if_free(part)
    # A copy has no cached table of exams, which would lack what has changed in the parts or the lab's values.
    page = _write(replace(opened) if opened else open_tables(run, source, key_file))
    if (whole := outermost(run)) != run:
        _catch_up_if_free(whole)
    return page


def catch_up_if_behind(run: Location, source: Location | str | None = None, key_file: Path | None = None) -> None:
    """Do the same if a killed command or a merge has left the tables behind a log. The caller holds no claim.

    If that fails, as on a read-only disk, `open_tables` still applies the log, or reports what is wrong with it.
    """
    if is_behind_log(run) and not is_claimed(run, "run"):
        with suppress(OSError, CardiqcError):
            # An earlier release's tables don't say which log they were made under, and a reader leaves them if it can.
            whole = outermost(run)
            if "tabled_logs" in description_of(whole) or not all(map(_shows_its_log, [whole, *parts_of(whole)])):
                with claim_run(run):
                    catch_up(run, source, key_file)


def _shows_its_log(run: Location) -> bool:
    now = open_tables(run)
    stored, marks = RunTables.open(run, now.pipeline), ["review", "comment", "corrected"]
    same_stacks = now.stacks.select([*marks, "correction"]).equals(stored.stacks.select([*marks, "correction"]))
    return bool(same_stacks and now.slices.select(marks).equals(stored.slices.select(marks)))


def _catch_up_if_free(run: Location) -> None:
    if (run / STACKS_FILE).exists() and not is_claimed(run, "run"):
        with claim_run(run):
            _write(open_tables(run))


def _write(tables: RunTables) -> Location:
    return tables.save().write_report()
