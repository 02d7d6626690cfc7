"""`cardiqc check` reads and checks labelled data as `train` does, and stops there. It needs neither Ray nor a model."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from cardiqc_ray.cine.training.data_sets import read_sets
from cardiqc_ray.cine.training.repeats import without_repeats
from cardiqc_ray.core.types import Phase
from cardiqc_ray.review.labelled import ReviewedRunReader
from cardiqc_ray.storage.locations import Location, locate
from cardiqc_ray.storage.settings import read_config


@dataclass(frozen=True)
class DataSummary:
    """What training would use. Repeats are in none of the counts. `patients` maps each to the names of their exams."""

    layouts: list[str]
    patients: dict[str, list[str]]
    exams_with_both_phases: int
    exams_without_spacing: int
    slices: int
    slices_with_ventricle: int
    groups: Counter[str | None]
    repeats: dict[str, str]
    left_aside: Counter[str]


def check(
    data: Location | str,
    labels: str | None,
    *,
    groups: Path | None = None,
    config: Path | None = None,
    source: Location | str | None = None,
    key_file: Path | None = None,
) -> DataSummary:
    """Count what the labelled data holds, or raise one error that names every file at fault."""
    dataset = read_sets(
        locate(data), labels, read_config(config).data.sets, groups, read_run=ReviewedRunReader(source, key_file)
    )
    cases, repeats = without_repeats(dataset.cases)
    patients: dict[str, list[str]] = {}
    for case in cases:
        patients.setdefault(case.patient, []).append(case.name)
    masks = [mask for case in cases for mask in case.labels]
    return DataSummary(
        layouts=dataset.layouts,
        patients=patients,
        exams_with_both_phases=sum(Phase.ED in case.stack.phases for case in cases),
        exams_without_spacing=sum(case.stack.grid.spacing is None for case in cases),
        slices=sum(map(len, masks)),
        slices_with_ventricle=sum(int(mask.values.any((1, 2)).sum()) for mask in masks),
        groups=Counter({case.patient: case.group for case in cases}.values()),
        repeats=repeats,
        left_aside=dataset.left_aside,
    )
