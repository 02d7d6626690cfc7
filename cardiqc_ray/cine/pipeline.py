"""The cine pipeline, from an archive to masks, verdicts and measures."""

from cardiqc_ray.archive.dicom.selection import cine_stacks
from cardiqc_ray.cine.audit.run import audit_labels
from cardiqc_ray.cine.predictor import crop, detect, find_ed_and_es, segment
from cardiqc_ray.cine.prepare import enhance_stack, read_other_frames, skip_late_enhancement
from cardiqc_ray.cine.report.cohort import write_cine_report
from cardiqc_ray.cine.steps import CineModels, judge, measure_stack, segment_all_frames
from cardiqc_ray.cine.tables import TABLES
from cardiqc_ray.core.pipeline import Batched, Pipeline
from cardiqc_ray.run.steps import read

CINE = Pipeline(
    name="cine",
    command="cardiqc curate",
    task="Curating stacks",
    section="curate",
    libraries=("ultralytics",),
    select=cine_stacks,
    on_cpu=[read, read_other_frames, skip_late_enhancement, enhance_stack],
    load_models=CineModels,
    on_models=[find_ed_and_es, Batched(detect), crop, Batched(segment), judge, segment_all_frames, measure_stack],
    tables=TABLES,
    finish=audit_labels,
    report=write_cine_report,
)
