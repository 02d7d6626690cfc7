"""What a pipeline gives so that people can correct its masks, and what it is given to measure them anew."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from cardiqc_ray.core.labels import LabelMap
from cardiqc_ray.core.types import Array, Grid, Outlines, Phase, Preview, Row, Stack

LEFT, RIGHT = "left_ventricle", "right_ventricle"


@dataclass(frozen=True)
class FrameMask:
    """One frame's mask, and the rows of its slices.

    A row's `drawn` has the ventricles that a person set there, each with the IDs of the corrections that did. It is
    `edited` where the model's own outline is lost, since its only file was changed by hand.
    """

    frame: int
    labels: LabelMap
    slices: list[Row]


@dataclass(frozen=True)
class CorrectedStack:
    """A stack's `phases` under its corrections, beside the `model`'s. `columns` and `further` are the model's too.

    `source` is None where the images can't be read. `cycle` is the model's mask of every frame, where the run has
    one. `description` is run.json.
    """

    phases: dict[Phase, FrameMask]
    model: dict[Phase, FrameMask]
    grid: Grid
    columns: Row
    further: Mapping[str, list[Row]]
    description: Row
    source: Stack | None = None
    cycle: LabelMap | None = None

    def image(self, phase: Phase) -> Array | None:
        if not self.source:
            return None
        return self.source.pixels[self.source.frame_numbers.index(self.phases[phase].frame)]


class Measured(NamedTuple):
    """A stack's own columns, and its rows of the slices table and of the further ones."""

    columns: Row
    slices: list[Row]
    further: dict[str, list[Row]]


class Brush(NamedTuple):
    """Paints `value`, except over the values that it `spares`. `outline` names its colour in the pages."""

    title: str
    value: int
    outline: str
    spares: tuple[int, ...] = ()


@dataclass(frozen=True)
class Corrections:
    """`labels` makes the pipeline's kind of mask from its values, and `count_voxels` gives a slice's counts.

    `measure` gives all that follows from the masks. The `optional` columns are those that it may give though the
    model's record lacks them. `redraw` gives the outlines that take the place of the model's preview.
    `section` is the part of the run's config that may hold a spacing.
    """

    labels: Callable[[Array], LabelMap]
    count_voxels: Callable[[LabelMap], Row]
    measure: Callable[[CorrectedStack], Measured]
    redraw: Callable[[CorrectedStack, Preview], Outlines]
    section: str
    brushes: Mapping[str, Brush] = field(default_factory=dict)
    optional: tuple[str, ...] = ()
