"""The files for a paper from a cine run. Each sentence of its methods is written only if the run bears it out."""

from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from cardiqc_ray.cine.exams import SCARS
from cardiqc_ray.cine.report.agreement import agreement_charts, agreement_table
from cardiqc_ray.cine.report.exams import cine_measures
from cardiqc_ray.cine.verdict.model import VerdictModel
from cardiqc_ray.core.types import MUSCLE_G_PER_ML
from cardiqc_ray.core.verdicts import Review
from cardiqc_ray.export.paper import acquisition, counts
from cardiqc_ray.export.paper.agreement import calibration_and_agreement
from cardiqc_ray.export.paper.lge import part_paragraph
from cardiqc_ray.export.paper.prose import paragraph
from cardiqc_ray.export.paper.software import TrainingData, release
from cardiqc_ray.export.paper.study import Agreement, Methods, PaperKind, Study
from cardiqc_ray.report.pages import counted

_IMAGES = "a short-axis cine"
_NAME_THE_DATA = (
    "Say whose the locally labelled scans were, and who outlined them. The settings `data.name` and `data.credit` of "
    "`cardiqc train` put that into the next bundle."
)
_CURATE_AGAIN = (
    "An earlier release made the run's tables, without pixel sizes or scanner models. Repeat `cardiqc curate` to add "
    "what the files state."
)
_STATE_THE_CONVENTION = (
    "cardiqc can't tell whether the masks that the bundle learnt from have the papillary muscles in the cavity or in "
    "the myocardium. State which."
)


def _methods(study: Study) -> Methods:
    run, exams, training = study.run, study.measured, TrainingData.of(study.run)
    sentences = [
        f"Short-axis cine images were analysed with {release(run)}.",
        training.sentence(),
        counts.found_and_measured(study, "short-axis cine images"),
    ]
    if len(exams):
        sentences += [
            acquisition.scanners(exams),
            acquisition.voxel_sizes(run, exams),
            acquisition.frames(exams),
            *_volumes(study, training),
            *_further_measures(study),
            counts.review(run, exams),
            *_trust(study),
            counts.baseline_and_follow_up(study, _IMAGES),
            *calibration_and_agreement(study),
        ]
    scars = [
        part_paragraph(Study(part, part.exams, _scars_of(exams, part.exams)))
        for part in study.parts
        if part.pipeline.name == SCARS and part.exams is not None
    ]
    to_add = {
        _NAME_THE_DATA: training.is_unnamed,
        _STATE_THE_CONVENTION: not training.is_public,
        _CURATE_AGAIN: study.has("slice_spacing_mm") and not study.has("pixel_spacing_mm"),
    }
    return Methods([paragraph(*sentences), *scars], [remark for remark, applies in to_add.items() if applies])


def _scars_of(exams: pa.Table, scars: pa.Table) -> pa.Table:
    """Select the exams of the late enhancement's run whose measures stand beside those of these `exams`."""
    shown = exams["infarct_stack_id"].drop_null().to_pylist() if "infarct_stack_id" in exams.column_names else []
    return scars.filter(pc.field("stack_id").isin(pa.array(shown, pa.string())))


def _volumes(study: Study, training: TrainingData) -> Iterator[str]:
    beating = study.measured.filter(pc.field("ed_frame").is_valid())
    if len(beating):
        yield f"End-diastole and end-systole were {_phase_rule(beating['format'].to_pylist())}."
    has_right = study.has("rv_ef_percent") or study.has("rv_cavity_ml")
    right = ", and the right ventricle's cavity" if has_right else ""
    yield f"The software outlined the left ventricle's cavity and myocardium{right}."
    if study.has("mass_g"):
        when = "at end-diastole" if len(beating) == len(study.measured) else "at end-diastole or in the single frame"
        yield f"Volumes were summed over all slices, and mass was the myocardium {when} × {MUSCLE_G_PER_ML} g/mL."
    if study.has("ef_percent"):
        yield "Ejection fraction (EF) came from the end-diastolic and end-systolic volumes (EDV, ESV)."
    if training.is_public:
        yield "Papillary muscles and trabeculae were included in the cavity, and excluded from the mass."
    else:
        yield "Papillary muscles were treated as in the training masks, and any marked trabeculae counted as cavity."


def _phase_rule(formats: Sequence[str]) -> str:
    """Say how ED and ES were chosen in stacks of these formats. ACDC's layout names them."""
    named, by_size = formats.count("acdc"), "the frames with the largest and the smallest cavity"
    if named == len(formats):
        return "the frames that the files named"
    return f"the frames that the files named in {counted(named, 'exam')}, and otherwise {by_size}" if named else by_size


def _further_measures(study: Study) -> Iterator[str]:
    if study.has("edv_ml_m2"):
        yield "Indexed values were divided by the body surface area (Mosteller 1987)."
    if study.has("tv_percent"):
        is_derived = study.run.description["bundle"].get("trabeculae") == "derived"
        source = "the networks, which learnt from experts' outlines"
        if is_derived:
            source = "an intensity rule, not from experts' outlines, and include any papillary muscle in the cavity"
        yield f"For their share of all myocardium (TV%), trabeculae came from {source}."
    if study.has("fractal_dimension"):
        yield "The endocardial fractal dimension came from a modified box-counting method (Captur et al. 2013)."
    if study.has("gcs_percent"):
        yield "Global circumferential and radial strain (GCS, GRS) came from optical flow, scaled to the contours."


def _trust(study: Study) -> Iterator[str]:
    exams, stored = study.measured, study.run.description["bundle"].get("verdict")
    test = "it passed the software's automatic checks"
    if stored and study.has("uncertainty"):
        limits = VerdictModel.model_validate(stored).ventricles["left"].limits
        ef, edv = limits["ef"], limits["edv"]
        test = (
            f"the software estimated a chance of at most {100 * ef.chance:g}% that its EF was off by over {ef.reach:g} "
            f"points and of at most {100 * edv.chance:g}% that its EDV was off by over {edv.reach:g}%"
        )
    if Review.KEEP in exams["review"].to_pylist():
        test = f"either {test}, or a reader accepted it"
    yield f"An exam was trusted if no fault was found in the scan and {test}."
    trusted = exams.filter(exams["trusted"])
    text = f"This held for {counts.exams_of_patients(study, trusted)}"
    if study.has("rv_ef_percent") and trusted["rv_trusted"].null_count < len(trusted):
        right = counts.count_true(trusted["rv_trusted"].fill_null(True))
        text += f", and the right ventricle, which was judged separately, counted in {right:,} of them"
    yield f"{text}."


def _agreement(study: Study) -> Agreement:
    return Agreement(agreement_table(study.comparisons), agreement_charts(study.comparisons))


CINE_PAPER = PaperKind(cine_measures, _methods, _agreement)
