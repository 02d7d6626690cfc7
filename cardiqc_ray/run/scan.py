"""The scan: which files and stacks are under INPUT."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from cardiqc_ray.cluster.dataflow import across_cpus, on_this_machine
from cardiqc_ray.cluster.session import Session
from cardiqc_ray.core.config import Resources
from cardiqc_ray.core.errors import UsageError
from cardiqc_ray.core.manifest import Failure, Manifest, Source, Status
from cardiqc_ray.core.progress import Progress
from cardiqc_ray.io.dicom.selection import SelectStacks
from cardiqc_ray.io.inventory import Findings, take_inventory
from cardiqc_ray.io.locations import Location, is_inside
from cardiqc_ray.io.store import Store
from cardiqc_ray.io.survey import Finding, Survey
from cardiqc_ray.run.departed import set_departed_aside
from cardiqc_ray.run.folder import RunFolder, description_of
from cardiqc_ray.run.manifests import save_manifest
from cardiqc_ray.run.reassembly import ASSEMBLY, count_reassembled
from cardiqc_ray.run.tally import in_stage

_FILES_PER_TASK = 500
# Fewer files are scanned sooner than Ray starts.
_FILES_WORTH_RAY = 5000
_FILES_TO_SEE = 20
_LIMITS = Resources()


def check_folders(source: Location, out: Location) -> None:
    if not source.exists():
        raise UsageError(f"INPUT {source} doesn't exist.")
    if is_inside(source, out):
        raise UsageError("INPUT lies inside --out. Choose another folder for --out.")


def freeze_manifests(
    source: Location,
    runs: Sequence[tuple[RunFolder, SelectStacks]],
    session: Session,
    progress: Progress,
    limits: Resources = _LIMITS,
) -> list[Manifest]:
    """Of a run and then its parts, from one reading of each header."""
    out, known, scanned = runs[0][0].path, Findings(), []
    with in_stage(out, "scanning"):
        for run, select in runs:
            manifest = take_manifest(source, out, select, session, progress, limits, known)
            reassembled = count_reassembled(run, manifest)
            run.check_input(source, manifest, bool(reassembled or description_of(run.path).get("reassembled")))
            scanned.append((run, manifest, reassembled))
    for run, manifest, reassembled in scanned:
        run.describe(finished=None, assembly=ASSEMBLY, **({"reassembled": reassembled} if reassembled else {}))
        save_manifest(run, manifest)
        set_departed_aside(run, manifest)
    return [manifest for _, manifest, _ in scanned]


def take_manifest(
    source: Location,
    leave_out: Location | None,
    select: SelectStacks,
    session: Session,
    progress: Progress,
    limits: Resources = _LIMITS,
    known: Findings | None = None,
) -> Manifest:
    """What is under `source` now. This writes nothing. Files that are `known` aren't read, and the others join them."""
    survey, known = Survey(source.absolute()), {} if known is None else known
    store = Store(survey.root)
    worth_ray = _FILES_WORTH_RAY if isinstance(source, Path) else _FILES_PER_TASK

    def examine(sources: Sequence[Source]) -> Iterator[Findings]:
        yield {source: known[source] for source in sources if source in known}
        sources = [source for source in sources if source not in known]
        if sources and not sources[0].member:
            session.require("INPUT", partial(store.reads_any, sources[:: 1 + len(sources) // _FILES_TO_SEE]))
        tasks = [sources[start : start + _FILES_PER_TASK] for start in range(0, len(sources), _FILES_PER_TASK)]
        done, spread = 0, partial(across_cpus, session) if len(sources) >= worth_ray else on_this_machine
        for findings in spread(tasks, survey, limits):
            if isinstance(findings, Failure):
                findings = dict(one_by_one(findings.item))
            done += len(findings)
            known.update(findings)
            progress.count("Scanning files", done, len(sources))
            yield findings

    def one_by_one(sources: Sequence[Source]) -> Iterator[tuple[Source, Finding]]:
        for found in on_this_machine([[source] for source in sources], survey, limits):
            if isinstance(found, Failure):
                found = {found.item[0]: Failure(Status.FAILED, f"reading its header {found.reason}")}
            yield from found.items()

    return take_inventory(survey.root, leave_out, examine, select)
