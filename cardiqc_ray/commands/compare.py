"""`cardiqc compare` trains segmenters on raw, enhanced, filtered and randomly dropped slices, and compares them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cardiqc_ray.cine.bundle import open_bundle
from cardiqc_ray.cine.published.arms import ArmPair, compare_arms
from cardiqc_ray.cine.published.experiment import describe_experiment, run_arms
from cardiqc_ray.cine.report.comparison import write_comparison_page
from cardiqc_ray.cine.training.cases import Case
from cardiqc_ray.cine.training.data_sets import distinct_cases, read_sets
from cardiqc_ray.commands.train import OUT_OF_FOLD, TEST, train
from cardiqc_ray.core.config import GateKind
from cardiqc_ray.core.errors import UsageError
from cardiqc_ray.core.progress import SILENT, Progress
from cardiqc_ray.core.types import Array
from cardiqc_ray.learn.outputs import training_into, write_rows
from cardiqc_ray.nets.bundle import INDEX
from cardiqc_ray.review.labelled import ReviewedRunReader
from cardiqc_ray.storage.locations import Location, locate
from cardiqc_ray.storage.settings import read_config
from cardiqc_ray.storage.tables import read_table


@dataclass(frozen=True)
class Comparison:
    """What `compare` returns. `basis` says in words what the arms were trained and compared on."""

    folder: Location
    basis: str
    pairs: list[ArmPair]


def compare(
    data: Location | str,
    labels: str | None,
    out: Location | str,
    *,
    bundle: Location | str | None = None,
    config: Path | None = None,
    groups: Path | None = None,
    source: Location | str | None = None,
    key_file: Path | None = None,
    address: str | None = None,
    progress: Progress = SILENT,
) -> Comparison:
    """Run the experiment with the split and verdicts of a `bundle` trained on `data`. Without one, train it first."""
    settings, out = read_config(config), locate(out)
    read_run = ReviewedRunReader(source, key_file)
    with training_into(out, "comparison", "DIR", address, settings.resources, progress) as (private, workers):
        dataset = read_sets(locate(data), labels, settings.data.sets, groups, read_run=read_run)
        cases = distinct_cases(dataset, progress).cases
        trained = locate(bundle) if bundle else private / "bundle"
        if not bundle and not (trained / INDEX).exists():
            workers.session.start()
            train(
                data,
                labels,
                trained,
                config=config,
                groups=groups,
                source=source,
                key_file=key_file,
                address=address,
                progress=progress,
            )
        if not bundle and open_bundle(trained).index.recipe.model_dump() != settings.recipe.model_dump():
            raise UsageError(f"{out} was begun with other settings. Use the same again, or another --out.")
        training, kept_in_training = _read_verdicts(trained, OUT_OF_FOLD, cases, settings.curate.gate)
        test, kept_in_test = _read_verdicts(trained, TEST, cases, settings.curate.gate)
        kept = kept_in_training | kept_in_test
        rows = run_arms(training, test, kept, settings, private / "checkpoints", workers)
        pairs, basis = compare_arms(rows), describe_experiment(training, test, kept, settings)
        write_rows(out / "slices.parquet", rows)
        write_rows(out / "pairs.parquet", pairs)
        write_comparison_page(out, basis, pairs, rows)
    return Comparison(out, basis, pairs)


def _read_verdicts(
    bundle: Location, name: str, cases: Sequence[Case], gate: GateKind
) -> tuple[list[Case], dict[str, Array]]:
    """Find the cases that the bundle's table `name` holds, and mark each (frame, slice) that the gate keeps."""
    if not (bundle / name).exists():
        raise UsageError(f"{bundle} has no {name}. Give the folder that cardiqc train wrote, or leave out --bundle.")
    by_content, kept = {case.content_hash: case for case in cases}, dict[str, Array]()
    for row in read_table(bundle / name).to_pylist():
        if not (case := by_content.get(row["content"])):
            raise UsageError(f"{bundle} was trained on other scans or labels: DATA has no such {row['exam']}.")
        verdicts = kept.setdefault(case.name, np.zeros(case.stack.pixels.shape[:2], bool))
        verdicts[case.stack.phases[row["phase"]], row["slice_index"]] = row[f"{gate}_keep"]
    return [case for case in cases if case.name in kept], kept
