"""`cardiqc compare`: segmenters trained on raw, enhanced, and filtered slices, and on as many drawn at random."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cardiqc_ray.cine.bundle import open_bundle
from cardiqc_ray.cine.published.experiment import pair_up, run_arms
from cardiqc_ray.cine.report.comparison import write_comparison_page
from cardiqc_ray.cine.training.cases import Case
from cardiqc_ray.cine.training.data_sets import read_labelled
from cardiqc_ray.commands.train import OUT_OF_FOLD, TEST, train
from cardiqc_ray.core.config import GateKind
from cardiqc_ray.core.errors import CardiqcError, UsageError
from cardiqc_ray.core.progress import SILENT, Progress
from cardiqc_ray.core.types import Array, Row
from cardiqc_ray.learn.outputs import training_into
from cardiqc_ray.nets.bundle import INDEX
from cardiqc_ray.review.labelled import ReviewedRunReader
from cardiqc_ray.storage.locations import Location, locate
from cardiqc_ray.storage.settings import read_config
from cardiqc_ray.storage.tables import read_table, write_table


@dataclass(frozen=True)
class Comparison:
    folder: Location
    basis: str
    pairs: list[Row]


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
    """The split and the verdicts are those of a bundle trained on `data`. Without one, it is trained first."""
    settings, out = read_config(config), locate(out)
    read_run = ReviewedRunReader(source, key_file)
    with training_into(out, "comparison", "DIR", address, settings.resources, progress) as (private, workers):
        cases = read_labelled(locate(data), labels, settings.data.sets, groups, progress, read_run=read_run).cases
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
        (training, kept), (test, retained) = (
            _verdicts(trained, name, cases, settings.curate.gate) for name in (OUT_OF_FOLD, TEST)
        )
        shown = [
            retained[c.name][frame] & own.ventricle.any((1, 2)) for c in test for frame, own in enumerate(c.labels)
        ]
        if not any(own.any() for own in kept.values()) or sum(own.sum() for own in shown) < 2:
            raise CardiqcError(f"The {settings.curate.gate} gate keeps too few slices to train and to compare on.")
        rows = run_arms(training, test, kept | retained, settings, private / "checkpoints", workers)
        pairs = pair_up(rows)
        verdicts = np.concatenate([own.ravel() for own in kept.values()])
        basis = (
            f"Each arm was trained {settings.compare.repeats} times on {len({case.patient for case in training})} "
            f"patients. The {settings.curate.gate} gate, out of fold, rejected {(~verdicts).sum():,} of their "
            f"{len(verdicts):,} slices, and the control dropped as many at random, among slices with a ventricle and "
            "among those without. Dice is compared on the slices "
            f"with a ventricle that the gate keeps in {len({case.patient for case in test})} other patients."
        )
        write_table(out / "slices.parquet", rows)
        write_table(out / "pairs.parquet", pairs)
        write_comparison_page(out, basis, pairs, rows)
    return Comparison(out, basis, pairs)


def _verdicts(
    bundle: Location, name: str, cases: Sequence[Case], gate: GateKind
) -> tuple[list[Case], dict[str, Array]]:
    """The cases that one of the bundle's tables holds, and which of their (frame, slice) the gate keeps."""
    if not (bundle / name).exists():
        raise UsageError(f"{bundle} has no {name}. Give the folder that cardiqc train wrote, or leave out --bundle.")
    by_content, kept = {case.content_hash: case for case in cases}, dict[str, Array]()
    for row in read_table(bundle / name).to_pylist():
        if not (case := by_content.get(row["content"])):
            raise UsageError(f"{bundle} was trained on other scans or labels: DATA has no such {row['exam']}.")
        own = kept.setdefault(case.name, np.zeros(case.stack.pixels.shape[:2], bool))
        own[case.stack.phases[row["phase"]], row["slice_index"]] = row[f"{gate}_keep"]
    return [case for case in cases if case.name in kept], kept
