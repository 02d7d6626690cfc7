"""What the networks make of a cine, and what the gates make of that."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from cardiqc_ray.cine.rows import CineSlice
from cardiqc_ray.core.labels import LabelMap
from cardiqc_ray.core.types import Array, Detection, Phase
from cardiqc_ray.methods.crop import Crop

# A ventricle, by the name of its region.
Ventricle = Literal["left_ventricle", "right_ventricle"]
# Each term of presence, by its name, with its value in each slice of a frame.
Terms = dict[str, Array]


@dataclass(frozen=True)
class Verdict:
    quality: str
    risk: float
    keep: bool
    reason: str | None


@dataclass(frozen=True)
class PhaseMask:
    """One phase on the native grid: its frame in the source, its mask, and each slice's features and boxes.

    `shown` are the indices of the slices that the segmenter saw. Training reads their `presence_terms`.
    """

    frame: int
    labels: LabelMap
    features: list[CineSlice]
    boxes: list[Detection]
    shown: Sequence[int] = ()
    presence_terms: dict[Ventricle, Terms] = field(default_factory=dict)


@dataclass(frozen=True)
class Prediction:
    """What the networks saw in a stack, before any verdict. `cavity_curve` is as in `Outlines`.

    `crops` are those of the first phase's slices. `base_first` says that the masks run from the base to the apex.
    """

    phases: dict[Phase, PhaseMask]
    has_heart: bool
    cavity_curve: list[float] | None = None
    crops: Sequence[Crop] = ()
    base_first: bool = True

    @property
    def stray_share(self) -> float:
        """The most cavity that was left out of a phase for lying apart from the rest, as a share of that rest."""
        return max(sum(row["stray_share"] for row in seen.features) for seen in self.phases.values())

    @property
    def blank_slices(self) -> set[int]:
        rows = (enumerate(seen.features) for seen in self.phases.values())
        return {index for numbered in rows for index, row in numbered if not row["rms_contrast_before"]}
