"""All the labelled data of a command: one folder with its label map, or the several sets that a config names."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from cardiqc_ray.archive.patients.groups import read_groups
from cardiqc_ray.cine.training.cases import Case
from cardiqc_ray.cine.training.dataset import Dataset, read_dataset
from cardiqc_ray.cine.training.repeats import without_repeats
from cardiqc_ray.cine.training.reviewed import AS_CURATED, RunImages, is_run, read_reviewed
from cardiqc_ray.core.config import DataSet
from cardiqc_ray.core.errors import CardiqcError, UsageError
from cardiqc_ray.core.labels import Label
from cardiqc_ray.core.progress import Progress
from cardiqc_ray.labelled.label_maps import read_label_mapping
from cardiqc_ray.storage.locations import Location


class LabelledData(NamedTuple):
    """Each exam once. `repeats` is {repeat: the exam that it repeats}, and `fingerprints` has each patient's.

    Where no set has `expert_trabeculae`, those of the cases were derived. `misfits` is as in `Dataset`.
    """

    cases: list[Case]
    repeats: dict[str, str]
    fingerprints: dict[str, set[str]]
    expert_trabeculae: bool
    misfits: list[str]


def read_sets(
    data: Location,
    labels: str | None,
    sets: Sequence[DataSet],
    groups: Path | None,
    without_misfits: bool = False,
    images: RunImages = AS_CURATED,
) -> Dataset:
    """With the masks as drawn. A set's patients and exams are named after its folder too."""
    if any(images) and not any(map(is_run, [data / one.folder.strip("/") for one in sets] or [data])):
        raise UsageError(f"--input and --key-file are for a reviewed run, and {data} is none.")
    if is_run(data) and not sets:
        return read_reviewed(data, read_groups(groups) if groups else None, images)
    if bool(labels) == bool(sets):
        raise UsageError(
            "Say what the masks' values mean with --labels, or name data.sets in the config, but not both."
        )
    if labels:
        return read_dataset(
            data, read_label_mapping(labels), read_groups(groups) if groups else None, "*", without_misfits
        )
    if groups:
        raise UsageError("With data.sets, give each set its own groups in the config, in place of --groups.")
    if len({one.name for one in sets}) < len(sets):
        raise UsageError("Give each of data.sets a name of its own.")
    parts = [_read_set(data, one, without_misfits, images) for one in sets]
    cases = [case for part in parts for case in part.cases]
    if twice := [name for name, count in Counter(case.name for case in cases).items() if count > 1]:
        raise UsageError(f"{twice[0]} is in two of data.sets. Part them with `files`.")
    layouts = sorted({layout for part in parts for layout in part.layouts})
    return Dataset(
        cases,
        layouts,
        sum((part.left_aside for part in parts), Counter[str]()),
        [one for part in parts for one in part.misfits],
    )


def _read_set(data: Location, given: DataSet, without_misfits: bool, images: RunImages) -> Dataset:
    mapping, folder = read_label_mapping(given.labels, given.name), given.folder.strip("/")
    try:
        groups = read_groups(data / given.groups) if given.groups else None
        if is_run(data / folder):
            part = read_reviewed(data / folder, groups, images)
        else:
            part = read_dataset(data / folder, mapping, groups, given.files, without_misfits)
    except CardiqcError as error:
        raise type(error)(f'In the data set "{given.name}":\n{error}') from error
    cases = [
        replace(
            case,
            name=f"{folder}/{case.name}",
            patient=f"{folder}/{case.patient}",
            data_set=given.name,
            weight=given.weight,
            other_convention=given.other_convention,
        )
        for case in part.cases
    ]
    return replace(part, cases=cases)


def read_labelled(
    data: Location,
    labels: str | None,
    sets: Sequence[DataSet],
    groups: Path | None,
    progress: Progress,
    without_misfits: bool = False,
    images: RunImages = AS_CURATED,
) -> LabelledData:
    dataset = read_sets(data, labels, sets, groups, without_misfits, images)
    every = dataset.cases
    for line in dataset.misfits:
        progress.say(f"Left out: {line}")
    if not (expert := any(Label.TRABECULAE in case.labelled for case in every)):
        every = [case.with_derived_trabeculae() for case in every]
    cases, repeats = without_repeats(every)
    for repeat, first in repeats.items():
        progress.say(f"{repeat} holds the same images as {first}, and was left out.")
    patients, fingerprints = {case.name: case.patient for case in cases}, defaultdict[str, set[str]](set)
    for case in every:
        name = case.name
        while name in repeats:
            name = repeats[name]
        fingerprints[patients[name]] |= case.all_fingerprints
    return LabelledData(cases, repeats, fingerprints, expert, dataset.misfits)
