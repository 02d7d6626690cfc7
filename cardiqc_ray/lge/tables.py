"""The columns of an infarct run's tables."""

import pyarrow as pa

from cardiqc_ray.core.manifest import Status
from cardiqc_ray.core.pipeline import Tables
from cardiqc_ray.lge.trust import trust
from cardiqc_ray.run.schemas import SLICE_COLUMNS, STACK_COLUMNS, columns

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
)
SLICES = pa.schema(
    SLICE_COLUMNS
    + columns(pa.bool_(), "has_infarct")
    + columns(pa.float64(), "infarct_percent no_reflow_percent agreement")
    + columns(pa.int32(), "cavity_voxels myocardium_voxels infarct_voxels no_reflow_voxels")
)
SEGMENTS = pa.schema(
    columns(pa.string(), "stack_id")
    + columns(pa.int32(), "segment")
    + columns(pa.string(), "name")
    + columns(pa.float64(), "infarct_percent transmurality")
)

TABLES = Tables(
    STACKS,
    SLICES,
    lambda row: "with infarct" if row["has_infarct"] else "without infarct",
    further={"segments": SEGMENTS},
    derived=lambda row: trust(row) if row["status"] == Status.OK else {},
    no_stack="it has no short-axis late enhancement",
)
