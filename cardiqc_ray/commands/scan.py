"""`cardiqc scan`: the inventory alone, with no model."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from cardiqc_ray.cluster.dataflow import across_cpus
from cardiqc_ray.cluster.session import Session
from cardiqc_ray.commands.progress import SILENT, Progress
from cardiqc_ray.core.errors import UsageError
from cardiqc_ray.core.manifest import Manifest, Source, Status
from cardiqc_ray.io.decisions import read_decisions
from cardiqc_ray.io.groups import read_groups
from cardiqc_ray.io.inventory import Findings, take_inventory
from cardiqc_ray.io.run_folder import RunFolder, open_run
from cardiqc_ray.io.survey import Survey
from cardiqc_ray.io.tables import Counts, group_of, write_tables
from cardiqc_ray.methods.review import reviewed, standing

_FILES_PER_TASK = 500
# Fewer files are scanned sooner than Ray starts.
_FILES_WORTH_RAY = 5000


@dataclass(frozen=True)
class RunSummary:
    run: Path
    counts: Counts
    seconds: float
    notes: list[str] = field(default_factory=list)

    @property
    def found_nothing(self) -> bool:
        return not (self.counts.stacks[Status.OK] or self.counts.stacks[Status.PENDING])


def scan(
    source: Path,
    out: Path,
    *,
    address: str | None = None,
    groups: Path | None = None,
    key_file: Path | None = None,
    progress: Progress = SILENT,
) -> RunSummary:
    """List the files and stacks under `source` in the run `out`. Stacks that were curated stay so."""
    started, table = time.monotonic(), read_groups(groups) if groups else None
    check_folders(source, out)
    with open_run(out, key_file) as run, Session(address) as session:
        manifest = freeze_manifest(source, run, session, progress)
        counts, notes = conclude(run, manifest, table)
    return RunSummary(out, counts, time.monotonic() - started, notes)


def check_folders(source: Path, out: Path) -> None:
    if not source.exists():
        raise UsageError(f"INPUT {source} doesn't exist.")
    if source.resolve().is_relative_to(out.resolve()):
        raise UsageError("INPUT lies inside --out. Choose another folder for --out.")


def freeze_manifest(source: Path, run: RunFolder, session: Session, progress: Progress) -> Manifest:
    manifest = take_manifest(source, run, session, progress)
    run.check_input(source, manifest)
    return manifest


def take_manifest(source: Path, run: RunFolder, session: Session, progress: Progress) -> Manifest:
    """What is under `source` now. This writes nothing."""
    survey = Survey(source.absolute())

    def examine(sources: Sequence[Source]) -> Iterator[Findings]:
        tasks = [sources[start : start + _FILES_PER_TASK] for start in range(0, len(sources), _FILES_PER_TASK)]
        done = 0
        for findings in across_cpus(session, tasks, survey) if len(sources) >= _FILES_WORTH_RAY else map(survey, tasks):
            done += len(findings)
            progress.count("Scanning files", done, len(sources))
            yield findings

    return take_inventory(survey.root, run.path, examine)


def conclude(run: RunFolder, manifest: Manifest, groups: Mapping[str, str] | None) -> tuple[Counts, list[str]]:
    """Write the tables and the counts. Groups given once hold until others are given."""
    groups = run.remember_groups(groups)
    decisions, notes = standing(read_decisions(run.path)), []
    counts = write_tables(
        run, manifest, groups, lambda stack, slices: reviewed(stack, slices, decisions.get(stack["stack_id"], []))
    )
    run.describe(counts=vars(counts))
    if gone := len(run.recorded_ids() - set(map(run.stack_id, manifest.stacks))):
        notes.append(f"{gone:,} earlier stacks are no longer under INPUT. They left the tables; their masks remain.")
    if groups and (unmatched := sum(group_of(ref, groups) is None for ref in manifest.stacks)):
        notes.append(f"{unmatched:,} of {len(manifest.stacks):,} stacks have no row in the table of groups.")
    return counts, notes
