"""The columns of an infarct run's tables."""

import pyarrow as pa

from cardiqc_ray.core.pipeline import Tables
from cardiqc_ray.core.types import Action, Row
from cardiqc_ray.lge.review.corrections import CORRECTIONS, reviewed
from cardiqc_ray.run.schemas import REVIEW_COLUMNS, SLICE_COLUMNS, STACK_COLUMNS, columns
from cardiqc_ray.study.exams import exam_table

STACKS = pa.schema(
    STACK_COLUMNS
    + columns(pa.bool_(), "abnormal")
    + columns(pa.float64(), "abnormal_probability infarct_percent no_reflow_percent infarct_ml no_reflow_ml")
    + columns(pa.float64(), "cavity_ml mass_g agreement attention_in_heart attention_by_chance")
    + columns(pa.float64(), "infarct_low infarct_high infarct_percent_fwhm infarct_percent_5sd unsure_percent")
    + columns(pa.float64(), "septum_degrees")
    + columns(pa.int32(), "anterior_side")
    + columns(pa.bool_(), "trusted")
    + columns(pa.string(), "doubt")
    + columns(pa.list_(pa.string()), "flags")
    + REVIEW_COLUMNS
)
SLICES = pa.schema(
    SLICE_COLUMNS
    + columns(pa.bool_(), "has_infarct")
    + columns(pa.float64(), "infarct_percent no_reflow_percent agreement")
    + columns(pa.int32(), "cavity_voxels myocardium_voxels infarct_voxels no_reflow_voxels")
    + columns(pa.bool_(), "keep corrected")
    + columns(pa.string(), "reason review comment")
)
SEGMENTS = pa.schema(
    columns(pa.string(), "stack_id")
    + columns(pa.int32(), "segment")
    + columns(pa.string(), "name")
    + columns(pa.float64(), "infarct_percent transmurality")
)


def _merit(stack: Row) -> tuple[float, ...]:
    return stack["review"] != Action.REJECT, stack["review"] == Action.KEEP, stack["n_slices"] or 0


TABLES = Tables(
    STACKS,
    SLICES,
    lambda row: "with infarct" if row["has_infarct"] else "without infarct",
    reviewed,
    further={"segments": SEGMENTS},
    no_stack="it has no short-axis late enhancement",
    exams=lambda run, exams, stacks: exam_table(exams, stacks, _merit),
    corrections=CORRECTIONS,
)
