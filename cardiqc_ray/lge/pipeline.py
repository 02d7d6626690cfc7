"""The late-enhancement pipeline, from an archive to masks, infarct sizes and a probability."""

from cardiqc_ray.archive.dicom.selection import late_stacks
from cardiqc_ray.core.pipeline import Pipeline
from cardiqc_ray.lge.report.pages import write_lge_report
from cardiqc_ray.lge.steps import (
    LgeModels,
    count_abnormal,
    measure_stack,
    segment_and_classify,
    skip_cine,
    skip_cine_frame,
)
from cardiqc_ray.lge.tables import TABLES
from cardiqc_ray.run.steps import read

LGE = Pipeline(
    name="infarct",
    command="cardiqc infarct predict",
    task="Measuring stacks",
    section="predict",
    libraries=("timm",),
    select=late_stacks,
    on_cpu=[read, skip_cine],
    load_models=LgeModels,
    on_models=[segment_and_classify, skip_cine_frame, measure_stack],
    tables=TABLES,
    finish=count_abnormal,
    report=write_lge_report,
)
