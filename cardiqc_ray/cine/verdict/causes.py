"""The ways in which a ventricle's measures may be wrong, each with what is at stake.

A cause has one or more places, such as the slices. At each, it would move EDV and ESV by a *stake*, with some chance.
The networks give that chance for doubts about the masks. For harm to the stack, it is fitted from signs.py.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cardiqc_ray.cine.flags import CineFlag
from cardiqc_ray.cine.verdict import signs
from cardiqc_ray.cine.verdict.exam import ED, ES, Exam, VentricleSlices
from cardiqc_ray.cine.verdict.signs import Signs
from cardiqc_ray.core.harms import Harm
from cardiqc_ray.core.types import Array


class Stakes(NamedTuple):
    """How far a cause would move EDV and ESV at each of its places, in shares of EDV.

    `slices` gives the slice of each place, counted from the base, unless the place is the whole stack.
    """

    edv: Array | float
    esv: Array | float
    chance: Array | float = 1
    slices: Array | None = None


@dataclass(frozen=True)
class Cause:
    """A cause in words, with its stakes. The prior of its fitted weights is log-normal around `weight`.

    A cause of one `phase` names that too. One that has `signs` gets its chances from a detector.
    """

    wording: str
    stakes: Callable[[Exam, VentricleSlices], Stakes]
    weight: float = 1
    weight_log_sd: float = 0.35
    phase: int | None = None
    signs: Callable[[Exam], Signs] | None = None


def _in_phase(phase: int, stakes: Array, chance: Array) -> Stakes:
    return Stakes(stakes[ED] * (phase == ED), stakes[ES] * (phase == ES), chance[phase], np.arange(stakes.shape[1]))


def _end_slice(phase: int) -> Callable[[Exam, VentricleSlices], Stakes]:
    return lambda exam, heart: _in_phase(phase, heart.candidates, heart.misplaced * heart.at_an_end)


def _poor_end(phase: int) -> Callable[[Exam, VentricleSlices], Stakes]:
    return lambda exam, heart: _in_phase(phase, heart.candidates, heart.risk * heart.at_an_end)


def _poor_slice(exam: Exam, heart: VentricleSlices) -> Stakes:
    ed, es = heart.filled
    return Stakes(ed, -es / 2, slices=np.arange(len(ed)))


def _hole(exam: Exam, heart: VentricleSlices) -> Stakes:
    """A slice inside the ventricle that has no cavity is certainly wrong."""
    ed, es = heart.filled * (heart.sizes == 0)
    return Stakes(ed, es, slices=np.arange(len(ed)))


def _outlines(exam: Exam, heart: VentricleSlices) -> Stakes:
    """Outlines tend to be too wide or too narrow in both phases alike, which moves EF less than it moves a volume."""
    ed, es = (heart.sizes * heart.blur).sum(1)
    return Stakes(np.array([ed, 0]), np.array([es, es / 2]))


def _constant(exam: Exam, heart: VentricleSlices) -> Stakes:
    """EF is least sure in a ventricle that empties well, since its trabeculae then pack together at ES."""
    return Stakes(np.array([0.02, 0]), np.array([0.02 * heart.remaining, 0.02 * max(1.25 - heart.remaining, 0.25)]))


def _missing_slice(exam: Exam, heart: VentricleSlices) -> Stakes:
    """A missing slice may be like either neighbour, or a tenth off the mean of the two."""
    around = np.pad(heart.sizes, ((0, 0), (1, 1)))
    ed, es = np.abs(around[:, 2:] - around[:, :-2]) / 2 + heart.sizes / 10
    return Stakes(ed, -es, exam.column("interpolated")[ED] > 0, np.arange(len(ed)))


def _stroke_volumes(exam: Exam, heart: VentricleSlices) -> Stakes:
    """Both ventricles pump the same, unless a valve leaks. So a difference is weak evidence of a wrong contour."""
    left, right = exam.left, exam.right or exam.left
    apart = left.edv_voxels * (1 - left.remaining) - right.edv_voxels * (1 - right.remaining)
    return Stakes(*np.eye(2) * apart / heart.edv_voxels)


def _lost_end(end: int) -> Callable[[Exam, VentricleSlices], Stakes]:
    def stakes(exam: Exam, heart: VentricleSlices) -> Stakes:
        # Whether a lost basal slice was still ventricle at ES can't be known.
        ed, es = heart.sizes[:, end]
        return Stakes(np.array([ed]), np.array([es / 2]), slices=np.array([end]))

    return stakes


def _level(exam: Exam, heart: VentricleSlices) -> Stakes:
    ed, es = (heart.sizes[:, 1:] + heart.sizes[:, :-1]) / 2
    return Stakes(ed, es, slices=np.arange(len(ed)) + 1)


def _late_slice(exam: Exam, heart: VentricleSlices) -> Stakes:
    ed = heart.filled[ED]
    return Stakes(-ed / 4, ed / 2, slices=np.arange(len(ed)))


def _whole_stack(edv: float, esv: float) -> Callable[[Exam, VentricleSlices], Stakes]:
    return lambda exam, heart: Stakes(edv, esv * heart.remaining)


_END_SLICE = "An end slice may or may not be ventricle"
_POOR_END = "An end slice's mask is unreliable"
# Bundles store their weights by these names.
CAUSES: dict[str, Cause] = {
    "constant": Cause("No one slice is to blame", _constant, 2, weight_log_sd=1),
    "outlines": Cause("The networks are unsure of the outline in many slices", _outlines, 0.4),
    # A slice that is won or lost moves a volume by just its stake.
    "end_at_ed": Cause(_END_SLICE, _end_slice(ED), weight_log_sd=0.1, phase=ED),
    "end_at_es": Cause(_END_SLICE, _end_slice(ES), weight_log_sd=0.1, phase=ES),
    "poor_end_at_ed": Cause(_POOR_END, _poor_end(ED), 0.25, phase=ED),
    "poor_end_at_es": Cause(_POOR_END, _poor_end(ES), 0.25, phase=ES),
    "hole": Cause("No cavity was found in a slice inside the ventricle", _hole, weight_log_sd=0.1),
    "missing_slice": Cause("A slice is missing, and its neighbours stand in for it", _missing_slice),
    "stroke_volumes": Cause(CineFlag.STROKE_VOLUMES_DIFFER.wording, _stroke_volumes, 0.03),
    Harm.BASE_LOST: Cause(CineFlag.BASE_NOT_COVERED.wording, _lost_end(0), signs=signs.base_lost),
    Harm.APEX_LOST: Cause(CineFlag.APEX_NOT_COVERED.wording, _lost_end(-1), signs=signs.apex_lost),
    Harm.LEVEL_TWICE: Cause("Two slices seem to show the same level", _level, signs=signs.level_twice),
    Harm.LEVEL_SKIPPED: Cause("A level seems to be skipped", _level, signs=signs.level_skipped),
    Harm.OUT_OF_TIME: Cause(CineFlag.OUT_OF_TIME.wording, _late_slice, signs=signs.out_of_time),
    Harm.PART_OF_BEAT: Cause("The frames seem to miss ED or ES", _whole_stack(-0.15, 0.1), signs=signs.part_of_beat),
    Harm.POOR_SLICE: Cause("A slice's image is poor", _poor_slice, signs=signs.poor_slice),
    Harm.AXES_MIXED: Cause(
        "The slices seem to be out of order, or mixed up with frames", _whole_stack(0.5, 0.25), signs=signs.axes_mixed
    ),
    Harm.UNLIKE_HEART: Cause(
        "The images are unlike a cine of a beating heart", _whole_stack(0.3, -0.3), signs=signs.unlike_heart
    ),
    Harm.WRONG_SIZE: Cause(
        "The heart's size doesn't fit the patient's, so the spacing may be wrong",
        _whole_stack(0.7, 0.4),
        signs=signs.wrong_size,
    ),
}
