"""The rows of a cine run's tables. docs/outputs.md says what each column means."""

from typing import Annotated

from cardiqc_ray.core.masked_stack import ExtraTable, MaskedStack, StackRows
from cardiqc_ray.core.rows import NOT_A_COLUMN, ExtraRow, SliceKey, StackFacts


class CineStack(StackFacts, total=False):
    """A row of tables/stacks. Its columns also stand in tables/exams, for each exam's best stack."""

    ed_frame: int | None
    es_frame: int | None
    edv_ml: float | None
    esv_ml: float | None
    ef_percent: float | None
    cavity_ml: float | None
    mass_g: float | None
    tv_percent: float | None
    tv_percent_kept: float | None
    coverage: float | None
    ef_low: float | None
    ef_high: float | None
    edv_low_ml: float | None
    edv_high_ml: float | None
    esv_low_ml: float | None
    esv_high_ml: float | None
    rv_edv_ml: float | None
    rv_esv_ml: float | None
    rv_ef_percent: float | None
    rv_ef_low: float | None
    rv_ef_high: float | None
    rv_edv_low_ml: float | None
    rv_edv_high_ml: float | None
    rv_esv_low_ml: float | None
    rv_esv_high_ml: float | None
    rv_cavity_ml: float | None
    stroke_volume_ml: float | None
    rv_stroke_volume_ml: float | None
    heart_rate_bpm: float | None
    cardiac_output_l_min: float | None
    edv_ml_m2: float | None
    esv_ml_m2: float | None
    stroke_volume_ml_m2: float | None
    mass_g_m2: float | None
    rv_edv_ml_m2: float | None
    rv_esv_ml_m2: float | None
    cardiac_output_l_min_m2: float | None
    max_wall_mm: float | None
    fractal_dimension: float | None
    fractal_dimension_apical_max: float | None
    peak_ejection_ml_s: float | None
    peak_filling_ml_s: float | None
    rv_peak_ejection_ml_s: float | None
    rv_peak_filling_ml_s: float | None
    early_filling_ml_s: float | None
    atrial_filling_ml_s: float | None
    gcs_percent: float | None
    grs_percent: float | None
    beat_gap: float | None
    cavity_gap: float | None
    # Each slice's `timing_agreement`, which stays the same when a reviewer moves ED or ES.
    timing_agreements: Annotated[list[float], NOT_A_COLUMN]
    lvnc: bool | None
    calibrated: bool | None
    uncertainty: float | None
    rv_uncertainty: float | None
    model_doubt: str | None
    rv_model_doubt: str | None
    trusted: bool | None
    doubt: str | None
    rv_trusted: bool | None
    rv_doubt: str | None
    doubt_slice: int | None
    flags: list[str]
    n_kept: int | None
    review: str | None
    comment: str | None
    corrected: bool | None
    correction: str | None


class CineSlice(SliceKey, total=False):
    """A row of tables/slices: one slice in one phase. The `rv_` columns need a bundle that knows that ventricle."""

    frame: int
    # The verdicts.
    quality: str
    risk: float
    keep: bool
    reason: str | None
    model_keep: bool
    model_reason: str | None
    review: str | None
    comment: str | None
    corrected: bool
    # Whether each ventricle reaches this slice, and the voxels of cavity that it has here if it does.
    lv_presence: float
    rv_presence: float
    lv_candidate_voxels: int
    rv_candidate_voxels: int
    # The mask.
    compact_voxels: int
    blood_voxels: int
    trabeculae_voxels: int
    rv_voxels: int
    rv_keep: bool
    rv_interior: bool
    segmented: bool
    screened_out: bool
    interpolated: bool
    interior: bool
    towards_apex: bool
    segmented_neighbours: int
    fractal_dimension: float | None
    # Its motion through the beat.
    circumferential_percent: float | None
    timing_agreement: float | None
    size_agreement: float | None
    # Its level in the chest.
    previous_likeness: float | None
    previous_steps: float | None
    frame_likeness: float | None
    # The features by which the gates judge it.
    position: float
    lv_confidence: float
    cavity_confidence: float
    lv_area: float | None
    cavity_area: float | None
    lv_area_share: float
    cavity_area_share: float
    expected_cavity_dice: float
    expected_myocardium_dice: float
    view_agreement: float
    peak_probability: float
    ring_closure: float
    box_agreement: float
    roundness: float
    wall_share: float
    blood_contrast: float
    relative_size: float
    relative_cavity: float
    neighbour_agreement: float
    neighbour_size: float
    size_jump: float
    stray_share: float
    rv_risk: float
    expected_rv_dice: float
    rv_view_agreement: float
    rv_peak_probability: float
    rv_relative_size: float
    rv_neighbour_size: float
    valid_cavity_confidence: float
    open_ring_confidence: float
    valid_cavity_area_share: float
    # The image's quality: in the segmenter's crop, and in the whole slice before and after enhancement.
    entropy_crop: float
    rms_contrast_crop: float
    sharpness_crop: float
    relative_rms_contrast: float
    relative_sharpness: float
    entropy_before: float
    entropy_after: float
    rms_contrast_before: float
    rms_contrast_after: float
    sharpness_before: float
    sharpness_after: float


class WallSegment(ExtraRow, total=False):
    """A row of tables/segments: one of the 16 AHA segments."""

    segment: int
    name: str
    wall_ed_mm: float | None
    wall_es_mm: float | None
    circumferential_percent: float | None
    radial_percent: float | None
    time_to_peak_ms: float | None


class CurvePoint(ExtraRow, total=False):
    """A row of tables/curves: both ventricles' volumes in one frame."""

    frame: int
    time_ms: float | None
    lv_ml: float | None
    rv_ml: float | None


class StrainPoint(ExtraRow, total=False):
    """A row of tables/strain: the whole ventricle's strain in one frame."""

    frame: int
    time_ms: float | None
    gcs_percent: float
    grs_percent: float | None


SEGMENTS = ExtraTable("segments", WallSegment)
CURVES = ExtraTable("curves", CurvePoint)
STRAIN = ExtraTable("strain", StrainPoint)
# The name of the extra mask that holds every frame, with `all_frames`.
ALL_FRAMES = "4d"

MaskedCine = MaskedStack[CineStack, CineSlice]
CineRows = StackRows[CineStack, CineSlice]
