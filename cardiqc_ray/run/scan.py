"""Scan INPUT for a run: list its files, read the new headers on the workers, and store the manifest."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice
from pathlib import Path

from cardiqc_ray.archive.assembly import Scan, assemble, assemble_manifest
from cardiqc_ray.archive.catalog import Catalog, open_catalog, temporary_catalog
from cardiqc_ray.archive.dicom.selection import SelectStacks
from cardiqc_ray.archive.survey import Survey
from cardiqc_ray.cluster.dataflow import across_cpus, on_this_machine
from cardiqc_ray.cluster.session import Session
from cardiqc_ray.core.config import Resources
from cardiqc_ray.core.errors import CardiqcError, UsageError
from cardiqc_ray.core.manifest import Failure, Manifest, Source, Status
from cardiqc_ray.core.progress import Progress
from cardiqc_ray.run.description import description_of
from cardiqc_ray.run.folder import RunFolder
from cardiqc_ray.run.manifests import save_manifest
from cardiqc_ray.run.reassembly import ASSEMBLY, count_reassembled
from cardiqc_ray.run.removed_stacks import set_removed_stacks_aside
from cardiqc_ray.run.tally import in_stage
from cardiqc_ray.storage.locations import Location, address_of, is_inside
from cardiqc_ray.storage.store import TAR_SUFFIXES, Store

_FILES_PER_TASK = 500
# A zip or tar file counts as this many files, since its finding lists all its members.
_FILES_PER_ARCHIVE = 50
# Ray takes all its tasks at once, so they go in rounds.
_TASKS_PER_ROUND = 400
# Fewer files are scanned here sooner than a cluster's actors start.
_FILES_WORTH_RAY = 20_000
# Every node must be able to read one of this many sample files.
_SAMPLE_FILES = 20
# A long scan saves what it knows this often.
_SECONDS_BETWEEN_SAVES = 60
# It waits longer if saving would take over this share of its time.
_MOST_SAVING_SHARE = 1 / 20
_DEFAULT_LIMITS = Resources()


def check_folders(source: Location, out: Location) -> None:
    if not source.exists():
        raise UsageError(f"INPUT {source} doesn't exist.")
    if is_inside(source, out):
        raise UsageError("INPUT lies inside --out. Choose another folder for --out.")


@contextmanager
def listed(source: Location, run: RunFolder) -> Iterator[Catalog]:
    """Open the run's catalog, and bring it up to date with the files that are under `source` now."""
    with open_catalog(run.private, run.pseudonym("k", address_of(source))) as catalog:
        catalog.take_listing(Store(source.absolute()).listing(run.path))
        yield catalog


def scan_for_runs(
    source: Location,
    catalog: Catalog,
    runs: Sequence[tuple[RunFolder, SelectStacks]],
    session: Session,
    progress: Progress,
    limits: Resources = _DEFAULT_LIMITS,
    retry_failed: bool = False,
    copies: Path | None = None,
) -> list[Scan]:
    """Make and store the manifest of each of `runs`: a run, and then the parts inside it.

    Only the headers of new and changed files are read.
    """
    main, reassembled, known = runs[0][0], list[int](), list[bool | None]()
    with in_stage(main.path, "scanning"):
        catalog.forget_doubtful(retry_failed)
        _examine(Survey(source.absolute(), copies), catalog, session, progress, limits)
        scans = assemble(catalog, source.absolute(), [select for _, select in runs], main.signature)
        for (run, _), scan in zip(runs, scans, strict=True):
            reassembled.append(count_reassembled(run, scan))
            renamed = bool(reassembled[-1] or description_of(run.path).get("reassembled"))
            known.append(run.knows_input(source, scan, renamed))
        # Another archive's like-named files would replace the results. A run and its parts share one archive.
        if False in known and True not in known:
            raise UsageError(
                f"None of the stacks in {main.path} is under INPUT, so the run was made from other input. "
                "Choose another folder for --out."
            )
        for run, _ in runs:
            run.note_input(source)
    catalog.save()
    for (run, _), scan, count in zip(runs, scans, reassembled, strict=True):
        run.describe(finished=None, assembly=ASSEMBLY)
        if count:
            run.describe(reassembled=count)
        save_manifest(run, scan)
        set_removed_stacks_aside(run, scan)
    return scans


def take_manifest(
    source: Location, leave_out: Location | None, select: SelectStacks, session: Session, progress: Progress
) -> Manifest:
    """Find the stacks that are under `source` now, reading headers on the workers. This writes nothing."""
    with temporary_catalog() as catalog:
        catalog.take_listing(Store(source.absolute()).listing(leave_out))
        _examine(Survey(source.absolute()), catalog, session, progress, _DEFAULT_LIMITS)
        return assemble_manifest(catalog, source.absolute(), select)


def _examine(survey: Survey, catalog: Catalog, session: Session, progress: Progress, limits: Resources) -> None:
    """Read the headers of the unexamined files, and then of the members of those that are zip or tar files."""
    save_at = time.monotonic() + _SECONDS_BETWEEN_SAVES
    session.use_scratch_folder()
    if sample := catalog.sample(_SAMPLE_FILES):
        session.require("INPUT", partial(Store(survey.root).reads_any, sample))
    while total := catalog.count_unexamined():
        done, tasks = 0, _in_tasks(catalog.unexamined())
        if total < _FILES_WORTH_RAY or session.may_skip_ray:
            outcomes = on_this_machine(tasks, survey, limits)
        else:
            rounds = iter(partial(_next_round, tasks), [])
            outcomes = chain.from_iterable(across_cpus(session, round_tasks, survey, limits) for round_tasks in rounds)
        try:
            for outcome in outcomes:
                if isinstance(outcome, Failure):
                    _one_by_one(outcome.item, catalog, survey, limits)
                else:
                    catalog.note(outcome)
                done += len(outcome.item if isinstance(outcome, Failure) else outcome)
                progress.count("Scanning files", done, total)
                if (began := time.monotonic()) > save_at:
                    catalog.save()
                    save_at = began + max(_SECONDS_BETWEEN_SAVES, (time.monotonic() - began) / _MOST_SAVING_SHARE)
        except CardiqcError:
            catalog.save()
            raise


def _in_tasks(sources: Iterable[Source]) -> Iterator[list[Source]]:
    task, files = list[Source](), 0
    for source in sources:
        task.append(source)
        files += _FILES_PER_ARCHIVE if source.name.lower().endswith((".zip", *TAR_SUFFIXES)) else 1
        if files >= _FILES_PER_TASK:
            yield task
            task, files = [], 0
    if task:
        yield task


def _next_round(tasks: Iterator[list[Source]]) -> list[list[Source]]:
    return list(islice(tasks, _TASKS_PER_ROUND))


def _one_by_one(sources: Sequence[Source], catalog: Catalog, survey: Survey, limits: Resources) -> None:
    """Examine the files of a task that crashed its process one at a time, so that only the culprit fails."""
    for found in on_this_machine([[source] for source in sources], survey, limits):
        if isinstance(found, Failure):
            catalog.note({found.item[0]: Failure(Status.FAILED, f"reading its header {found.reason}")}, doubtful=True)
        else:
            catalog.note(found)
