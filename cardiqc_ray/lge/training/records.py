"""The rows and the scores that `infarct train` and `infarct evaluate` write.

A decider is a way to call a patient abnormal: by the size of the segmented infarct, by a classifier, or always.
"""

from typing import NotRequired, TypedDict

from cardiqc_ray.learn.intervals import Figures
from cardiqc_ray.learn.statistics import FriedmanTest


class Comparison(TypedDict, total=False):
    """How a patient's mask, or one slice's, compares with the reference."""

    patient: int
    cavity_dice: float
    myocardium_dice: float
    infarct_dice: float
    no_reflow_dice: float
    mean_iou: float | None
    reference_abnormal: bool
    # Each decider's probability of an infarct. In a table, each is a column under the decider's name.
    probabilities: dict[str, float]


class ScoredPatient(Comparison, total=False):
    """A row of patients.parquet. The shares are 0 where no ventricle was `found`."""

    found: bool
    agreement: float
    infarct_percent: float
    no_reflow_percent: float
    infarct_percent_fwhm: float
    infarct_percent_5sd: float
    reference_infarct_percent: float | None
    reference_no_reflow_percent: float | None
    unsure_percent: float
    infarct_low: float | None
    infarct_high: float | None
    # Whether `predict` would take the stack for late enhancement if it had no header.
    taken: bool
    trusted: bool


class ScoredInfarctSlice(Comparison, total=False):
    """A row of slices.parquet."""

    slice_index: int
    has_infarct: bool


class DeciderSummary(TypedDict):
    """One decider's figures for patients and for slices, where it looks, and what it costs."""

    patients: Figures
    slices: Figures
    attention: Figures
    parameters: int
    ms_per_image: float


class DeciderRanks(FriedmanTest):
    """Friedman's test of the deciders. `of` names the loss, and `block` what the blocks are."""

    of: str
    block: str


class InfarctScores(TypedDict):
    """The content of scores.json, and of `scores` and `development` in bundle.json."""

    patients: int
    abnormal: int
    slices: int
    missed: int
    decider: str
    segmentation: Figures
    deciders: dict[str, DeciderSummary]
    friedman: DeciderRanks | None
    # `train` adds these to the scores out of fold. `magnitude` scores the same patients as magnitude images.
    ablation: NotRequired[dict[str, Figures]]
    magnitude: NotRequired["InfarctScores"]
    cine_patients: NotRequired[int]
    cine_licence: NotRequired[str]
    # `evaluate` adds the bundle's hash, and the number of patients left out.
    bundle: NotRequired[str]
    patients_seen: NotRequired[int]
