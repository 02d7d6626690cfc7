"""A reviewed run as labelled data: the masks that a person accepted or corrected."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cardiqc_ray.cine.training.cases import Case
from cardiqc_ray.cine.training.dataset import PARTLY_LABELLED, Dataset
from cardiqc_ray.core.errors import CardiqcError, UsageError
from cardiqc_ray.core.labels import Label
from cardiqc_ray.core.types import Array, Phase, Stack
from cardiqc_ray.review.labelled import ReviewedStack, reviewed_stacks
from cardiqc_ray.run.folder import description_of
from cardiqc_ray.storage.folders import marker
from cardiqc_ray.storage.locations import Location


class RunImages(NamedTuple):
    """What it takes to read a run's images: its INPUT if that has moved, and the key that it was curated with."""

    source: Location | str | None = None
    key_file: Path | None = None


AS_CURATED = RunImages()


def is_run(folder: Location) -> bool:
    return marker(folder, "run").exists()


def read_reviewed(run: Location, groups: Mapping[str, str] | None, images: RunImages) -> Dataset:
    """Exams go by their `stack_id`, and patients by their `subject_id`. A run knows what its masks' values mean."""
    if groups:
        raise UsageError("A run has its own groups: give the table to cardiqc curate.")
    expert, left_aside = description_of(run)["bundle"].get("trabeculae") == "labelled", Counter[str]()
    cases = [case for stack in reviewed_stacks(run, *images) for case in _cases(stack, expert, left_aside)]
    if not cases:
        raise CardiqcError(f"No reviewer has accepted or corrected a mask of {run}. Do that in cardiqc review first.")
    return Dataset(cases, ["reviewed run"], left_aside)


def _cases(reviewed: ReviewedStack, expert_trabeculae: bool, left_aside: Counter[str]) -> Iterator[Case]:
    """One case, if every slice is usable and the phases mark the same structures. Else one for each phase."""
    image, name = reviewed.image, reviewed.row["stack_id"]
    labelled = {
        phase: own if expert_trabeculae else own - {Label.TRABECULAE} for phase, own in reviewed.labelled.items()
    }
    kept = {phase: np.flatnonzero(_usable(reviewed, phase)) for phase in image.phases}
    if unused := sum(image.pixels.shape[1] - len(own) for own in kept.values()):
        left_aside["slices that no reviewer vouched for"] += unused
    together = not unused and len(set(labelled.values())) == 1
    for phases in [list(image.phases)] if together else [[phase] for phase in image.phases]:
        slices, frames, own = kept[phases[0]], [image.phases[phase] for phase in phases], labelled[phases[0]]
        stack = Stack(
            image.pixels[frames][:, slices],
            image.grid,
            tuple(image.frame_numbers[frame] for frame in frames),
            {phase: k for k, phase in enumerate(phases)} if together else {Phase.SINGLE: 0},
            () if len(slices) == image.pixels.shape[1] else (PARTLY_LABELLED,),
        )
        masks = tuple(reviewed.masks[phase][slices] for phase in phases)
        case = Case(name, reviewed.row["subject_id"], reviewed.row["group"], stack, masks, reviewed=True)
        case = replace(case.teaching(own), labelled=own)
        if all(labels.cavity.any() for labels in case.labels):
            named = None if Phase.SINGLE in phases else phases[0]
            yield case if together else replace(case, name=f"{name}/{phases[0]}", named=named)


def _usable(reviewed: ReviewedStack, phase: Phase) -> Array:
    """A reviewer who mended one slice had the whole phase in view. Pixels that were filled in are no images."""
    image = reviewed.image
    filled = [*image.missing_slices, *(k for frame, k in image.missing_images if frame == image.phases[phase])]
    return (
        reviewed.vouched[phase].any() & ~reviewed.rejected[phase] & ~np.isin(np.arange(image.pixels.shape[1]), filled)
    )
