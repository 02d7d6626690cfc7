"""`cardiqc review`: a local page on which people accept, reject, correct and comment."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from cardiqc_ray.cine.pipeline import CINE
from cardiqc_ray.commands.runs import catch_up, on_disk, open_reviewed
from cardiqc_ray.core.errors import CardiqcError, UsageError
from cardiqc_ray.core.progress import SILENT, Progress
from cardiqc_ray.report.pages import counted
from cardiqc_ray.report.server import serving
from cardiqc_ray.review.decisions import reviewer_name
from cardiqc_ray.review.page.blinded import BlindedSession
from cardiqc_ray.review.page.routes import review_routes
from cardiqc_ray.review.page.session import ReviewSession
from cardiqc_ray.review.reviewed_run import ReviewedRun
from cardiqc_ray.review.second_reading.readings import update_readings
from cardiqc_ray.review.second_reading.sample import draw_sample, read_samples
from cardiqc_ray.run.folder import claim_run
from cardiqc_ray.run.tables import check_tabled
from cardiqc_ray.storage.locations import Location, locate
from cardiqc_ray.study.agreement_rows import read_twice
from cardiqc_ray.study.readings import READINGS_FILE, SECOND, read_readings

_SECONDS_BETWEEN_SAVES = 0.5


@contextmanager
def review(
    run: Location | str,
    *,
    who: str | None = None,
    sample: int | None = None,
    seed: int | None = None,
    port: int = 0,
    source: Location | str | None = None,
    key_file: Path | None = None,
    progress: Progress = SILENT,
) -> Iterator[str]:
    """Serve the page for as long as the `with` block lasts, and give its address. Then write the report.

    `who` is the name that the page offers. `source` is where INPUT is, if it has moved. With `sample`, it is a
    blinded second reading of that many exams, which `seed` draws.
    """
    if seed is not None and sample is None:
        raise UsageError("--seed draws the exams of a second reading, so it needs --sample.")
    if sample is not None and sample < 1:
        raise UsageError("--sample takes the number of exams to read again, which is at least 1.")
    folder, name = on_disk(run, "review"), reviewer_name(who)
    check_tabled(folder)
    with claim_run(folder):
        reviewed = open_reviewed(folder, source, key_file)
        if not reviewed.spans:
            raise CardiqcError(f"{folder} has no curated stack to review. cardiqc status says why.")
        if source or key_file:
            reviewed.corrector.images.check()
        if sample is None:
            session = ReviewSession(reviewed.save(), folder)  # The last server may have been killed.
        else:
            session = BlindedSession(reviewed, folder, _draw(reviewed, sample, seed or 0, progress))
        with (
            _saving_tables(session) as warning,
            serving(review_routes(session, name, warning), port) as address,
        ):
            yield address
        catch_up(folder, source, key_file)


def notes_on_readings(run: Location | str) -> list[str]:
    """Say how far a second reading has come, and what keeps it from comparing two readers."""
    readings = read_readings(locate(run))
    second, (between, repeated) = {row["stack_id"] for row in readings if row["reader"] == SECOND}, read_twice(readings)
    notes = [f"The second reading has {counted(len(second), 'accepted exam')}."]
    if lacking := len(second - between - repeated):
        notes.append(
            f"To compare two readers, {lacking:,} of them must still be accepted in cardiqc review. "
            f"Their IDs are in {READINGS_FILE}."
        )
    if repeats := len(repeated):
        notes.append(f"One person did both readings of {repeats:,} of them, which shows repeatability, not agreement.")
    return notes


def _draw(run: ReviewedRun, size: int, seed: int, progress: Progress) -> list[str]:
    """Draw the sample of a second reading, and say how it differs from what was asked for, or from the last."""
    if run.pipeline.name != CINE.name:
        raise UsageError(f"A second reading compares the volumes of cines, and {run.path} holds none. Omit --sample.")
    earlier, sample = read_samples(run.path), draw_sample(run, size, seed)
    if len(sample) < size:
        progress.say(f"The run has only {counted(len(sample), 'exam')} with ED and ES, so the sample is all of them.")
    if earlier and earlier.current != sample:
        shared = len({*earlier.current} & {*sample})
        progress.say(
            f"The last sample had {counted(len(earlier.current), 'exam')}, and this one has {shared:,} of those. "
            "What was read before is kept, and still counts in the agreement."
        )
    update_readings(run)
    return sample


@contextmanager
def _saving_tables(session: ReviewSession) -> Iterator[Callable[[], str | None]]:
    """Keep saving the tables in the background, since a large run's take longer than a reviewer would wait."""
    ended, warning = threading.Event(), None

    def keep_saving() -> None:
        nonlocal warning
        while not ended.wait(_SECONDS_BETWEEN_SAVES):
            try:
                session.save_tables()
                warning = None
            except (OSError, CardiqcError) as error:
                cause = error.strerror if isinstance(error, OSError) else error
                warning = f"Your decisions are in the log, but the tables can't be updated: {cause}."

    saver = threading.Thread(target=keep_saving, daemon=True)
    saver.start()
    try:
        yield lambda: warning
    finally:
        session.close()
        ended.set()
        saver.join()
        session.save_tables()
