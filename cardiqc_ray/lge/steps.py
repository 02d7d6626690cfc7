"""The steps of the late-enhancement pipeline."""

from dataclasses import replace
from typing import NamedTuple

from cardiqc_ray.archive.volumes.nifti import encode_nifti
from cardiqc_ray.core.errors import NotLate, NotOurs
from cardiqc_ray.core.manifest import Manifest
from cardiqc_ray.core.pipeline import Analysis
from cardiqc_ray.core.progress import Progress
from cardiqc_ray.core.types import Phase, Row, Stack
from cardiqc_ray.lge.attention import share_inside
from cardiqc_ray.lge.bundle import InfarctBundle
from cardiqc_ray.lge.config import PredictSettings
from cardiqc_ray.lge.contrast import looks_late
from cardiqc_ray.lge.decision import decide
from cardiqc_ray.lge.measures import has_ventricle, measure, slice_measures, stack_flags
from cardiqc_ray.lge.preparation import usable_still
from cardiqc_ray.lge.report.preview import preview
from cardiqc_ray.lge.segments import landmark_columns, segment_rows
from cardiqc_ray.lge.thresholds import standard_sizes
from cardiqc_ray.lge.tissues import LgePrediction
from cardiqc_ray.methods.contrast import may_be_phase_sensitive
from cardiqc_ray.run.folder import RunFolder
from cardiqc_ray.run.job import Job
from cardiqc_ray.run.steps import LoadedStack
from cardiqc_ray.run.tables import STACKS_FILE
from cardiqc_ray.storage.tables import read_table

LgeJob = Job[InfarctBundle, PredictSettings]
_ADVICE = "cardiqc curate is for cine, and the setting predict.magnitude says that such images are late enhancement"
_MAGNITUDE = f"a magnitude image, since its air is black, and the bundle knows only phase-sensitive ones. {_ADVICE}"
_CINE_FRAME = f"a frame of a cine, by its contrast. {_ADVICE}"


class Still(NamedTuple):
    """A stack of one frame. It is `vouched` for where DICOM or the user says that it is late enhancement."""

    stack: Stack
    vouched: bool


def skip_cine(job: LgeJob, loaded: LoadedStack) -> LoadedStack:
    """A bundle that is `phase_sensitive` can't outline a magnitude image well enough to tell what it is."""
    if len(loaded.stack.pixels) > 1:
        raise NotLate
    stack, vouched = usable_still(loaded.stack), loaded.format == "dicom" or job.choices.magnitude
    if job.bundle.index.phase_sensitive and not may_be_phase_sensitive(stack.pixels[0]):
        if not vouched:
            raise NotOurs(_MAGNITUDE)
        stack = replace(stack, flags=(*stack.flags, "unfamiliar_contrast"))
    return replace(loaded, stack=Still(stack, vouched))


class LgeModels:
    """The context of the steps on models: a bundle's networks, and the calibration of its way to decide."""

    def __init__(self, job: LgeJob, gpu: bool, threads: int) -> None:
        from cardiqc_ray.lge.predictor import LgePredictor  # The process that plans a job is spared PyTorch.

        index = job.bundle.index
        classifier = index.classifier if index.classifier and index.classifier.name == index.decider else None
        folds = range(index.recipe.data.folds)
        self.predict = LgePredictor(index.recipe, job.bundle.files, classifier, job.resources, folds, gpu, threads)
        self.decider, self.calibration = index.decider, index.calibrations[index.decider]
        self.interval, self.widest_interval = index.interval, index.recipe.widest_interval
        self.contrasts = index.contrasts


def segment_and_classify(models: LgeModels, still: Still) -> tuple[Still, LgePrediction]:
    found = models.predict(still.stack.pixels[0], still.stack.grid.aspect)
    if not has_ventricle(found):
        raise NotOurs("no left ventricle in short axis was found")
    return still, found


def skip_cine_frame(models: LgeModels, segmented: tuple[Still, LgePrediction]) -> tuple[Stack, LgePrediction]:
    """One frame of a cine is told from late enhancement by the ventricle's contrast, so that has to be found first."""
    (stack, vouched), found = segmented
    if "unfamiliar_contrast" in stack.flags or looks_late(stack.pixels[0], found, models.contrasts):
        return stack, found
    if not vouched:
        raise NotOurs(_CINE_FRAME)
    return replace(stack, flags=(*stack.flags, "not_late_contrast")), found


def measure_stack(models: LgeModels, segmented: tuple[Stack, LgePrediction]) -> Analysis:
    """What is infarct is from decision.py, the sizes and flags from measures.py and thresholds.py."""
    stack, found = segmented
    image, spacing, scores = stack.pixels[0], stack.grid.spacing, found.classifications[models.decider]
    finding = decide(found.tissues, scores.score, scores.slice_scores, models.calibration)
    tissues, looks = finding.tissues, share_inside(scores, found.tissues.ventricle)
    columns: Row = measure(tissues, spacing) | standard_sizes(image, tissues)
    columns |= landmark_columns(image, tissues, found.right_ventricle, stack.grid)
    columns |= {
        "abnormal": finding.probability >= 0.5,
        "abnormal_probability": finding.probability,
        "n_slices": len(tissues),
        "n_frames": 1,
        "slice_spacing_mm": spacing.slice if spacing else None,
        "runtime": str(models.predict.runtime),
        "agreement": found.agreement,
        "unsure_percent": found.unsure_percent,
        "attention_in_heart": looks[0],
        "attention_by_chance": looks[1],
    }
    columns |= models.interval.around(columns) if models.interval else {}
    columns["flags"] = [*stack.flags, *stack_flags(found, spacing, columns, models.widest_interval)]
    slices = [
        {"phase": Phase.SINGLE, "slice_index": k, "agreement": own} | slice_measures(tissues[k])
        for k, own in enumerate(found.slice_agreements.tolist())
    ]
    masks = {Phase.SINGLE.value: encode_nifti(tissues.values, stack.grid)}
    further = {"segments": segment_rows(tissues, spacing, columns)}
    return Analysis(columns, slices, masks, preview(stack, tissues, scores.attention), further)


def count_abnormal(job: LgeJob, run: RunFolder, manifest: Manifest, progress: Progress) -> list[str]:
    """Notes for the summary."""
    stacks = [row for row in read_table(run.path / STACKS_FILE).to_pylist() if row["abnormal"] is not None]
    notes = [f"{sum(row['abnormal'] for row in stacks):,} of {len(stacks):,} stacks are abnormal."] if stacks else []
    if further := len(stacks) - len({row["subject_id"] for row in stacks}):
        notes.append(f"{further:,} stacks are of a patient who has another too. Each has its own probability.")
    return notes
