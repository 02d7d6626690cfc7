"""The stacks of a run that people accepted or corrected, as labelled data."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from cardiqc_ray.cine.review.corrections import CORRECTIONS
from cardiqc_ray.cine.review.results import open_curated
from cardiqc_ray.core.corrections import LEFT
from cardiqc_ray.core.labels import Label, LabelMap
from cardiqc_ray.core.manifest import Status
from cardiqc_ray.core.types import Action, Array, Phase, Row, Stack
from cardiqc_ray.methods.stack_shape import lacks_wall
from cardiqc_ray.review.decisions import standing
from cardiqc_ray.review.edited_files import refuse_edits
from cardiqc_ray.review.log import read_decisions
from cardiqc_ray.storage.locations import Location


@dataclass(frozen=True)
class ReviewedStack:
    """`row` is of the stacks table, and `image` has the phases' frames alone. `masks` are the final ones.

    `labelled` has the structures that each mask marks: one from a file may lack some. By slice, `rejected` says that
    it isn't kept, and `vouched` that a person accepted, kept or drew it.
    """

    row: Row
    image: Stack
    masks: dict[Phase, LabelMap]
    labelled: dict[Phase, frozenset[Label]]
    rejected: dict[Phase, Array]
    vouched: dict[Phase, Array]


def reviewed_stacks(
    run: Location, source: Location | str | None = None, key_file: Path | None = None
) -> Iterator[ReviewedStack]:
    """Without those that were rejected whole. The images are read from INPUT, or `source` if that has moved."""
    curated, log = open_curated(run, source, key_file), standing(read_decisions(run))
    for row in curated.stacks.to_pylist():
        wanted = row["review"] == Action.KEEP or (row["corrected"] and row["review"] is None)
        if not (wanted and row["status"] == Status.OK):
            continue
        decisions = log[row["stack_id"]]
        refuse_edits(run, row["stack_id"], CORRECTIONS, decisions)
        phases, slices = curated.corrector.masks(row, decisions).phases, curated.rows_under(row, decisions).slices
        rows = {phase: [one for one in slices if one["phase"] == phase] for phase in phases}
        yield ReviewedStack(
            row,
            only_phases(curated.corrector.images.stack(row), {phase: one.frame for phase, one in phases.items()}),
            {phase: one.labels for phase, one in phases.items()},
            {phase: _structures(one.labels) for phase, one in phases.items()},
            {phase: np.array([not one["keep"] for one in own]) for phase, own in rows.items()},
            {phase: np.array(list(map(_is_vouched, own))) for phase, own in rows.items()},
        )


def only_phases(stack: Stack, frames: dict[Phase, int]) -> Stack:
    """With just the `frames` of these numbers, named as phases."""
    places = [stack.frame_numbers.index(frame) for frame in frames.values()]
    return replace(
        stack,
        pixels=stack.pixels[places],
        frame_numbers=tuple(frames.values()),
        phases={phase: k for k, phase in enumerate(frames)},
        missing_images=tuple((places.index(frame), k) for frame, k in stack.missing_images if frame in places),
        times_ms=(),
    )


def _structures(labels: LabelMap) -> frozenset[Label]:
    """A wall that is drawn in only some slices would teach that the others have none."""
    unlabelled = {Label.COMPACT, Label.TRABECULAE} if lacks_wall(labels) else set()
    return frozenset(map(Label, np.unique(labels.values))) - {Label.BACKGROUND} - unlabelled


def _is_vouched(row: Row) -> bool:
    return row["keep"] and (row["review"] == Action.KEEP or LEFT in row.get("drawn", ()))
