"""The cine pipeline: all that happens to a short-axis cine, from the archive to its rows of the tables."""

from cardiqc_ray.archive.dicom.selection import cine_stacks
from cardiqc_ray.cine.audit.run import audit_labels
from cardiqc_ray.cine.derived import derive_measures
from cardiqc_ray.cine.exams import add_infarct_measures, distrust_empty_exams, merit
from cardiqc_ray.cine.long_axis import place_views
from cardiqc_ray.cine.measures import measure_stack
from cardiqc_ray.cine.predictor import crop, detect, find_ed_and_es, segment
from cardiqc_ray.cine.prepare import align_slices, check_levels, enhance_stack, read_other_frames, skip_late_enhancement
from cardiqc_ray.cine.report.cohort import write_cine_report
from cardiqc_ray.cine.rows import CURVES, SEGMENTS, STRAIN, CineSlice, CineStack
from cardiqc_ray.cine.settings import CineSettings
from cardiqc_ray.cine.steps import (
    CineModels,
    CineRules,
    collect_masks,
    drop_unused_frames,
    judge_slices,
    make_masks,
    segment_all_frames,
)
from cardiqc_ray.cine.trust import judge_stack
from cardiqc_ray.cine.verdict.estimate import estimate_errors
from cardiqc_ray.cluster.resources import Costs
from cardiqc_ray.core.steps import Batched, steps
from cardiqc_ray.core.views import VIEWS
from cardiqc_ray.run.pipeline import Pipeline, Tables
from cardiqc_ray.study.calibration.columns import add_calibrated_measures

CINE = Pipeline(
    name="cine",
    command="cardiqc curate",
    task="Curating stacks",
    no_stack="it has no short-axis cine",
    section="curate",
    libraries=("ultralytics",),
    tables=Tables(
        CineStack, CineSlice, lambda row: "kept" if row["keep"] else "rejected", extra=[SEGMENTS, CURVES, STRAIN, VIEWS]
    ),
    select=cine_stacks,
    before_models=steps(read_other_frames, skip_late_enhancement, align_slices, enhance_stack, check_levels),
    load_models=CineModels,
    on_models=steps(find_ed_and_es, Batched(detect), crop, Batched(segment), segment_all_frames, drop_unused_frames),
    load_rules=CineRules,
    after_models=steps(make_masks, judge_slices, collect_masks),
    costs=Costs(before=0.21, networks=1.39, glue=0.1, after=0.3),
    place_views=place_views,  # Names the long-axis cines against the masks.
    read_settings=CineSettings.of_run,
    from_masks=steps(measure_stack),  # Volumes, EF, the wall's strain, and flags.
    from_measures=steps(derive_measures, estimate_errors, judge_stack),  # Stroke volumes, intervals, then `trusted`.
    merit=merit,
    per_exam=[distrust_empty_exams, add_infarct_measures, add_calibrated_measures],
    finish=audit_labels,
    report=write_cine_report,
)
