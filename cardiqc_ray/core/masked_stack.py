"""A stack on its way from masks to rows. The model's masks, a reviewer's and a reference all take this one way."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, cast

from typing_extensions import TypeVar

from cardiqc_ray.core.labels import LabelMap
from cardiqc_ray.core.rows import ExtraRow, SliceRow, StackRow
from cardiqc_ray.core.types import Animation, Array, Grid, Phase, Preview, Stack

# The names of the two ventricles' regions in a `LabelSchema`.
LEFT, RIGHT = "left_ventricle", "right_ventricle"

AnyStackRow = TypeVar("AnyStackRow", bound=StackRow, default=StackRow, covariant=True)
AnySliceRow = TypeVar("AnySliceRow", bound=SliceRow, default=SliceRow, covariant=True)
AnyExtraRow = TypeVar("AnyExtraRow", bound=ExtraRow)
# Maps the name of each extra table, such as `curves`, to one stack's rows of it.
ExtraRows = Mapping[str, Sequence[ExtraRow]]


@dataclass(frozen=True)
class ExtraTable(Generic[AnyExtraRow]):
    """A table of a pipeline's own under tables/, which has any number of rows for a stack."""

    name: str
    row_type: type[AnyExtraRow]

    def holding(self, rows: Sequence[AnyExtraRow]) -> dict[str, Sequence[ExtraRow]]:
        """Give a stack these rows of this table."""
        return {self.name: rows}

    def rows_in(self, extra_rows: ExtraRows) -> Sequence[AnyExtraRow]:
        return cast(Sequence[AnyExtraRow], extra_rows.get(self.name, ()))


@dataclass(frozen=True)
class FrameMask(Generic[AnySliceRow]):
    """The mask of one frame, with what the networks said about each of its slices."""

    frame: int
    labels: LabelMap
    slices: Sequence[AnySliceRow]


@dataclass(frozen=True)
class MaskedStack(Generic[AnyStackRow, AnySliceRow]):
    """A stack's masks, with all else that measuring them takes.

    `columns` and `extra_rows` hold what the scan and the networks found. `source` is None where the images can't be
    read. `extra_masks` are masks of no single phase, by the end of their file's name. `corrected` says that a person
    has changed the masks.
    """

    phases: Mapping[Phase, FrameMask[AnySliceRow]]
    grid: Grid
    columns: AnyStackRow
    source: Stack | None = None
    extra_masks: Mapping[str, LabelMap] = field(default_factory=dict)
    extra_rows: ExtraRows = field(default_factory=dict)
    corrected: bool = False

    @property
    def masks(self) -> dict[Phase, LabelMap]:
        return {phase: mask.labels for phase, mask in self.phases.items()}

    def image(self, phase: Phase) -> Array | None:
        """Return the source's pixels in the frame of this phase, if they can be read."""
        if not self.source:
            return None
        return self.source.pixels[self.source.frame_numbers.index(self.phases[phase].frame)]


@dataclass(frozen=True)
class ModelOutput(Generic[AnyStackRow, AnySliceRow]):
    """What a pipeline's networks make of a stack: its masks, and its pictures for the pages."""

    stack: MaskedStack[AnyStackRow, AnySliceRow]
    preview: Preview


@dataclass(frozen=True)
class StackRows(Generic[AnyStackRow, AnySliceRow]):
    """One stack's rows of all tables, and the `animation` for its page that measuring it may have made."""

    stack: AnyStackRow
    slices: Sequence[AnySliceRow]
    extra_rows: ExtraRows = field(default_factory=dict)
    animation: Animation | None = None


@dataclass(frozen=True)
class JudgedRows(StackRows[AnyStackRow, AnySliceRow]):
    """A stack's rows with their verdicts. Only such rows go into the tables."""
