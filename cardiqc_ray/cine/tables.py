"""The columns of a cine run's tables."""

import pyarrow as pa

from cardiqc_ray.cine.derived import INDEXED, derived_measures
from cardiqc_ray.cine.exams import cine_exams
from cardiqc_ray.cine.review.corrections import CORRECTIONS
from cardiqc_ray.cine.review.verdicts import reviewed
from cardiqc_ray.core.pipeline import Tables
from cardiqc_ray.run.schemas import REVIEW_COLUMNS, SLICE_COLUMNS, STACK_COLUMNS, columns

STACKS = pa.schema(
    STACK_COLUMNS
    + columns(pa.int32(), "ed_frame es_frame")
    + columns(pa.float64(), "edv_ml esv_ml ef_percent cavity_ml mass_g tv_percent tv_percent_kept coverage")
    + columns(pa.float64(), "ef_low ef_high rv_edv_ml rv_esv_ml rv_ef_percent rv_cavity_ml")
    + columns(pa.float64(), "stroke_volume_ml rv_stroke_volume_ml heart_rate_bpm cardiac_output_l_min")
    + columns(pa.float64(), " ".join(f"{name}_m2" for name in INDEXED))
    + columns(pa.float64(), "max_wall_mm fractal_dimension fractal_dimension_apical_max")
    + columns(pa.float64(), "peak_ejection_ml_s peak_filling_ml_s rv_peak_ejection_ml_s rv_peak_filling_ml_s")
    + columns(pa.bool_(), "lvnc calibrated trusted")
    + columns(pa.string(), "doubt")
    + columns(pa.list_(pa.string()), "flags")
    + columns(pa.int32(), "n_kept")
    + REVIEW_COLUMNS
)
SLICES = pa.schema(
    SLICE_COLUMNS
    + columns(pa.string(), "quality")
    + columns(pa.float64(), "risk")
    + columns(pa.bool_(), "keep")
    + columns(pa.string(), "reason")
    + columns(pa.bool_(), "model_keep")
    + columns(pa.string(), "model_reason review comment")
    + columns(pa.bool_(), "corrected")
    + columns(pa.int32(), "compact_voxels blood_voxels trabeculae_voxels rv_voxels")
    + columns(pa.bool_(), "rv_keep rv_interior")
    + columns(pa.bool_(), "segmented screened_out interpolated interior towards_apex")
    + columns(pa.int32(), "segmented_neighbours")
    + columns(
        pa.float64(),
        """
        fractal_dimension
        position lv_confidence cavity_confidence lv_area cavity_area lv_area_share cavity_area_share
        expected_cavity_dice expected_myocardium_dice view_agreement peak_probability ring_closure box_agreement
        roundness wall_share blood_contrast relative_size relative_cavity neighbour_agreement neighbour_size size_jump
        stray_share
        rv_risk expected_rv_dice rv_view_agreement rv_peak_probability rv_relative_size rv_neighbour_size
        valid_cavity_confidence open_ring_confidence valid_cavity_area_share
        entropy_crop rms_contrast_crop sharpness_crop relative_rms_contrast relative_sharpness
        entropy_before entropy_after rms_contrast_before rms_contrast_after sharpness_before sharpness_after
        """,
    )
)
SEGMENTS = pa.schema(
    columns(pa.string(), "stack_id")
    + columns(pa.int32(), "segment")
    + columns(pa.string(), "name")
    + columns(pa.float64(), "wall_ed_mm wall_es_mm")
)
CURVES = pa.schema(
    columns(pa.string(), "stack_id") + columns(pa.int32(), "frame") + columns(pa.float64(), "time_ms lv_ml rv_ml")
)

TABLES = Tables(
    STACKS,
    SLICES,
    lambda row: "kept" if row["keep"] else "rejected",
    reviewed,
    further={"segments": SEGMENTS, "curves": CURVES},
    no_stack="it has no short-axis cine",
    derived=derived_measures,
    exams=cine_exams,
    corrections=CORRECTIONS,
)
