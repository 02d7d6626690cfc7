"""The columns that every run has. Their types are fixed, so that an empty or all-null table reads like any other."""

import pyarrow as pa


def columns(kind: pa.DataType, names: str) -> list[pa.Field]:
    return [pa.field(name, kind) for name in names.split()]


FILES = pa.schema(columns(pa.string(), "path stack_id status reason"))
MEMBERS = pa.schema(columns(pa.string(), "path member stack_id status reason"))
IDENTIFIERS = pa.schema(
    columns(pa.string(), "exam_id patient_id accession_number study_uid")
    + columns(pa.date32(), "study_date")
    + columns(pa.string(), "path")
)


# Each pipeline's tables start with these.
STACK_COLUMNS = (
    columns(pa.string(), "stack_id subject_id exam_id image_id status reason format runtime group vendor")
    + columns(pa.float64(), "field_strength_t")
    + columns(pa.int32(), "n_slices n_frames")
    + columns(pa.float64(), "slice_spacing_mm bsa_m2")
)
EXAM_COLUMNS = (
    columns(pa.string(), "exam_id subject_id")
    + columns(pa.int32(), "visit days_since_first")
    + columns(pa.float64(), "age_years")
    + columns(pa.string(), "sex")
    + columns(pa.float64(), "height_m weight_kg bsa_m2")
    + columns(pa.string(), "group stack_id status reason")
    + columns(pa.int32(), "n_stacks")
)
# Of a stack, in a pipeline whose runs can be reviewed.
REVIEW_COLUMNS = (
    columns(pa.string(), "review comment") + columns(pa.bool_(), "corrected") + columns(pa.string(), "correction")
)
SLICE_COLUMNS = columns(pa.string(), "stack_id phase") + columns(pa.int32(), "slice_index")
