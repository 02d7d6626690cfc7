"""The rows and the scores that `train` and `evaluate` write for a cine bundle."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NotRequired, TypedDict

from cardiqc_ray.cine.rows import CineSlice
from cardiqc_ray.core.types import Json, Phase
from cardiqc_ray.learn.intervals import Figure, Figures

DiceColumn = Literal["cavity_dice", "myocardium_dice", "trabeculae_dice", "rv_dice"]


class ExamKey(TypedDict, total=False):
    """Which exam a row belongs to. `exam` is its place among the cases, and `fold` is known only out of fold."""

    patient: int
    exam: int
    other_convention: bool
    fold: int


class DiceScores(TypedDict, total=False):
    """Each structure's Dice. It is None if the reference doesn't label the structure, or the bundle doesn't know it."""

    cavity_dice: float | None
    myocardium_dice: float | None
    trabeculae_dice: float | None
    rv_dice: float | None


class ExamVerdict(TypedDict, total=False):
    """The columns of tables/stacks that say how far to trust an exam. An unscored measure has no interval here."""

    ef_low: float | None
    ef_high: float | None
    edv_low_ml: float | None
    edv_high_ml: float | None
    esv_low_ml: float | None
    esv_high_ml: float | None
    rv_ef_low: float | None
    rv_ef_high: float | None
    rv_edv_low_ml: float | None
    rv_edv_high_ml: float | None
    rv_esv_low_ml: float | None
    rv_esv_high_ml: float | None
    calibrated: bool | None
    uncertainty: float | None
    rv_uncertainty: float | None
    trusted: bool | None
    doubt: str | None
    rv_trusted: bool | None
    rv_doubt: str | None


class FoundFrames(TypedDict, total=False):
    """The frames that were found in a whole cine, beside the reference's. All are None where the files name them."""

    ed_frame: int | None
    reference_ed_frame: int | None
    es_frame: int | None
    reference_es_frame: int | None
    # How many frames apart the two are, the shorter way round the beat.
    ed_frames_off: int | None
    es_frames_off: int | None


class ScoredExam(ExamKey, DiceScores, ExamVerdict, FoundFrames, total=False):
    """A row of patients.parquet: one exam's measures beside the reference's. Dice is in 3D, averaged over phases."""

    group: str | None
    data_set: str | None
    # The phase that a lone frame is named.
    phase: Phase | None
    heart_found: bool
    beyond_ventricle: bool | None
    # The flags, parted by spaces.
    flags: str
    edv_ml: float | None
    reference_edv_ml: float | None
    esv_ml: float | None
    reference_esv_ml: float | None
    ef_percent: float | None
    reference_ef_percent: float | None
    cavity_ml: float | None
    reference_cavity_ml: float | None
    mass_g: float | None
    reference_mass_g: float | None
    tv_percent: float | None
    reference_tv_percent: float | None
    rv_edv_ml: float | None
    reference_rv_edv_ml: float | None
    rv_esv_ml: float | None
    reference_rv_esv_ml: float | None
    rv_ef_percent: float | None
    reference_rv_ef_percent: float | None


class ScoredSlice(CineSlice, ExamKey, DiceScores, total=False):
    """A row of slices.parquet: a slice as `curate` describes it, and how its mask compares with the reference.

    The Dice of trabeculae, or of the right ventricle, is also None where neither mask has any.
    """

    third: str
    both_empty: bool
    unreliable: bool
    rv_unreliable: bool | None
    open_ring: bool
    # A box's IoU is None where the reference has no such structure.
    lv_iou: float | None
    cavity_iou: float | None
    # The published quality label. Only slices that are drawn in the bundle's convention have one.
    label: str | None
    # Whether the slice was damaged on purpose, and how.
    damaged: bool
    damage: str
    # Each gate's verdict, whichever the config chose.
    risk_quality: str
    risk_keep: bool
    published_quality: str
    published_keep: bool
    cleaning_quality: str
    cleaning_keep: bool
    # Each baseline's chance and verdict. A bundle of format 1 has fitted no baselines, so they only rank the slices.
    random_risk: float
    random_keep: bool
    random_rank: float
    position_risk: float
    position_keep: bool
    position_rank: float
    size_risk: float
    size_keep: bool
    size_rank: float
    detector_risk: float
    detector_keep: bool
    detector_rank: float
    published_features_risk: float
    published_features_keep: bool
    published_risk: float
    cleaning_risk: float


class DataSetScores(TypedDict):
    """The scores of one data set, or of its lone frames of one `phase`."""

    name: str
    phase: Phase | None
    exams: int
    hearts_missed: int
    figures: Figures


class FlagCount(TypedDict):
    """How many exams have a flag, and how many of those were measured wrongly."""

    exams: int
    wrong: int


class FaultCount(TypedDict):
    """How many copies had one of the simulator's faults, and what became of them."""

    copies: int
    wrong: int
    trusted: int
    trusted_and_wrong: int


class Correlations(TypedDict):
    names: Sequence[str]
    matrix: list[list[float | None]]


class Change(TypedDict):
    """What adapting did to one figure: its mean over patients before and after, and the difference."""

    patients: int
    before: float
    after: float
    change: Figure
    finding: Literal["better", "worse", "can't tell"]


class GridScore(TypedDict):
    """The score of one classifier of the published grid. Only `fit-gate` scores it on a test table."""

    model: str
    settings: dict[str, object]
    cv_macro_f1: float
    test_macro_f1: NotRequired[float]
    chosen: NotRequired[bool]


class GateSettings(TypedDict, total=False):
    """How the slices were judged."""

    gate: str
    max_risk: float
    unreliable_dice: float


class CineScores(GateSettings, total=False):
    """The content of scores.json, and of `scores` and `development` in bundle.json."""

    patients: int
    patients_of_all_sets: int
    exams: int
    data_sets: list[DataSetScores]
    flags: dict[str, FlagCount]
    hearts_missed: int
    patients_without_ef: int
    exams_with_found_frames: int
    slices: int
    slices_unreliable: int
    slices_empty_in_both: int
    slices_without_trabeculae: int
    figures: Figures
    groups: dict[str, Figures]
    thirds: dict[str, Figures]
    confusion: dict[str, list[list[int]]]
    correlations: Correlations
    # `train` adds these to the scores out of fold.
    grid: list[GridScore]
    constant_ef_width: float | None
    faults: dict[str, FaultCount]
    quality_scale: Json
    # `train --from` adds this.
    change: dict[str, Change]
    # `evaluate` adds the bundle's hash, the number of patients left out, and the settings that weren't the defaults.
    bundle: str
    patients_seen: int
    curate: Json


@dataclass(frozen=True)
class Scored:
    """The rows of some exams and of their slices, and the scores that follow from them."""

    exams: list[ScoredExam]
    slices: list[ScoredSlice]
    scores: CineScores
