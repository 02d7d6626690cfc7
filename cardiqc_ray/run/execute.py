"""A run from its scan to its report, whichever pipeline its stacks go through."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from cardiqc_ray import __version__
from cardiqc_ray.archive.patients.table import read_patients, rows_of_exams
from cardiqc_ray.cluster.session import Session
from cardiqc_ray.core.errors import StorageError, UsageError
from cardiqc_ray.core.manifest import Manifest, Status
from cardiqc_ray.core.pipeline import Pipeline
from cardiqc_ray.core.progress import Progress
from cardiqc_ray.nets.bundle import copy_bundle, setting_differences
from cardiqc_ray.review.edited_files import edited_notes
from cardiqc_ray.review.log import read_decisions
from cardiqc_ray.run.bundles import KEPT_BUNDLE
from cardiqc_ray.run.copies import folder_for_copies
from cardiqc_ray.run.departed import count_departed
from cardiqc_ray.run.folder import RunFolder, description_of, open_run
from cardiqc_ray.run.job import Job
from cardiqc_ray.run.reassembly import ASSEMBLY
from cardiqc_ray.run.scan import check_folders, freeze_manifests, listed
from cardiqc_ray.run.stacks import process_stacks
from cardiqc_ray.run.tables import Counts, conclude
from cardiqc_ray.run.tally import in_stage
from cardiqc_ray.storage.atomic import write_bytes
from cardiqc_ray.storage.locations import Location
from cardiqc_ray.storage.store import UNREADABLE
from cardiqc_ray.study.exams import exams_of

_STOPPED_AT = "errors/stopped-at.txt"
_LIBRARIES = ("ray", "torch", "opencv-python", "scikit-learn", "numpy", "nibabel", "pydicom")


@dataclass(frozen=True)
class RunSummary:
    run: Location
    counts: Counts
    seconds: float
    notes: list[str] = field(default_factory=list)
    parts: "list[RunSummary]" = field(default_factory=list)

    @property
    def found_nothing(self) -> bool:
        return not any(one.counts.stacks[Status.OK] or one.counts.stacks[Status.PENDING] for one in (self, *self.parts))


def scan_run(
    pipeline: Pipeline,
    source: Location,
    out: Location,
    address: str | None,
    groups: Path | None,
    key_file: Path | None,
    progress: Progress,
) -> RunSummary:
    """The files and stacks alone, with no model. Stacks that have results keep them."""
    started, table = time.monotonic(), read_patients(groups) if groups else None
    check_folders(source, out)
    with (
        open_run(out, key_file, pipeline) as run,
        Session(address) as session,
        _naming_the_file(run),
        listed(source, run) as catalog,
    ):
        (manifest,) = freeze_manifests(source, catalog, [(run, pipeline.select)], session, progress)
        counts, notes = conclude(run, pipeline.tables, manifest, table or run.remembered_patients())
        pipeline.report(out)
    return RunSummary(out, counts, time.monotonic() - started, notes)


def make_run(
    pipeline: Pipeline,
    job: Job[Any, Any],
    out: Location,
    address: str | None,
    groups: Path | None,
    key_file: Path | None,
    retry_failed: bool,
    progress: Progress,
    parts: Sequence[tuple[Pipeline, Job[Any, Any]]] = (),
) -> RunSummary:
    """Scan, process the stacks, and write the tables and the report. Run again, it does only what is new.

    Each of `parts` is a run of another pipeline inside this one, from the same scan and with the same IDs.
    """
    started, table, source = time.monotonic(), read_patients(groups) if groups else None, job.source
    check_folders(source, out)
    with open_run(out, key_file, pipeline) as main, Session(address) as session, ExitStack() as held:
        runs = [_Run(pipeline, job, main)]
        runs += [_Run(other, its_job, held.enter_context(main.open_part(other))) for other, its_job in parts]
        for run in runs:
            _describe(run.folder, run.pipeline, run.job)
            copy_bundle(run.job.bundle, run.folder.private / KEPT_BUNDLE)
        table = table or main.remembered_patients()
        held.enter_context(_naming_the_file(main))
        catalog = held.enter_context(listed(source, main))
        copies = held.enter_context(folder_for_copies(source, main.private, catalog.count_unexamined()))
        # All that shapes the tables. While it stays the same, a finished run needs no second scan.
        inputs: list[object] = [__version__, ASSEMBLY, catalog.listing, table, *(run.settings() for run in runs)]
        summaries = [summary for run in runs if (summary := run.finished(inputs))]
        if len(summaries) == len(runs) and not retry_failed:
            progress.say("Nothing under INPUT has changed since this run was finished.")
            for run in reversed(runs):
                run.pipeline.report(run.folder.path)
        else:
            selections = [(run.folder, run.pipeline.select) for run in runs]
            scans = freeze_manifests(
                source, catalog, selections, session, progress, job.resources, retry_failed, copies
            )
            work = list(zip(runs, scans, strict=True))
            # An ambiguous table is refused now, and not after hours of work.
            for _, manifest in work:
                rows_of_exams(exams_of(manifest, manifest.stacks), table)
            try:
                for run, manifest in work:
                    its_job = replace(run.job, copies=copies)
                    process_stacks(run.pipeline, its_job, run.folder, manifest, session, retry_failed, progress)
            finally:
                # The parts come first, since the run's own tables and pages show theirs.
                ended = [conclude(run.folder, run.pipeline.tables, manifest, table) for run, manifest in work[::-1]]
            pairs = zip(work[::-1], ended, strict=True)
            summaries = [run.finish(manifest, *own, inputs, progress) for (run, manifest), own in pairs][::-1]
    for run, summary in zip(runs, summaries, strict=True):
        summary.notes.extend(edited_notes(run.folder.path, run.pipeline.tables.corrections))
    return replace(summaries[0], seconds=time.monotonic() - started, parts=summaries[1:])


@dataclass(frozen=True)
class _Run:
    pipeline: Pipeline
    job: Job[Any, Any]
    folder: RunFolder

    def settings(self) -> list[object]:
        job, description = self.job, description_of(self.folder.path)
        remembered = map(description.get, job.remembered)
        return [read_decisions(self.folder.path), job.bundle.hash, job.choices, job.resources, *remembered]

    def finished(self, inputs: list[object]) -> RunSummary | None:
        """If it was finished with these inputs, and has lost no file since."""
        description = description_of(self.folder.path)
        finished = description.get("finished")
        if not (finished and finished["fingerprint"] == self.folder.fingerprint(inputs)):
            return None
        return RunSummary(self.folder.path, Counts.from_json(description["counts"]), 0, finished["notes"])

    def finish(
        self, manifest: Manifest, counts: Counts, notes: list[str], inputs: list[object], progress: Progress
    ) -> RunSummary:
        pipeline, run = self.pipeline, self.folder
        with in_stage(run.path, "reporting"):
            notes += pipeline.finish(self.job, run, manifest, progress) if pipeline.finish else []
            pipeline.report(run.path)
        if (note := description_of(run.path)["bundle"]["note"]) and counts.stacks[Status.OK]:
            notes.append(note)
        # A file that couldn't be read may be readable next time, with nothing else about it changed.
        if not any(UNREADABLE in reason for reason in counts.reasons.get(Status.FAILED, ())):
            run.describe(finished={"fingerprint": run.fingerprint(inputs), "notes": notes})
        return RunSummary(run.path, counts, 0, notes)


@contextmanager
def _naming_the_file(run: RunFolder) -> Iterator[None]:
    """One bad sector stops every attempt, so the user must be able to find its file."""
    try:
        yield
    except StorageError as error:
        if not error.source:
            raise
        write_bytes(run.private / _STOPPED_AT, os.fsencode(error.source.name))
        raise StorageError(f"{error} If only one file is at fault, private/{_STOPPED_AT} names it.") from None


def _describe(run: RunFolder, pipeline: Pipeline, job: Job[Any, Any]) -> None:
    """Note how the run is made. Once it holds results, refuse to mix them with any made otherwise."""
    earlier, section, choices = description_of(run.path), pipeline.section, job.choices.model_dump(mode="json")
    if run.recorded_ids() or count_departed(run):
        before = type(job.choices)(**earlier.get("config", {}).get(section, {})).model_dump(mode="json")
        differences = setting_differences(
            {"bundle": job.bundle.hash[:12], section: choices},
            {"bundle": earlier.get("bundle", {}).get("hash", "")[:12], section: before},
        )
        if listed := "; ".join(differences):
            raise UsageError(f"{run.path} was curated otherwise: {listed}. Use the same again, or another --out.")
    config = job.bundle.index.recipe.model_dump(mode="json") | {
        section: choices,
        "resources": job.resources.model_dump(),
    }
    versions = {name: version(name) for name in (*_LIBRARIES, *pipeline.libraries)}
    bundle = {"hash": job.bundle.hash} | job.bundle.index.description
    given = {name: value for name, value in job.remembered.items() if value is not None}
    run.describe(config=config, bundle=bundle, versions={"cardiqc": __version__} | versions, **given)
