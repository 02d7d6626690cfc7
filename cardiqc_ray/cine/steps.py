"""The cine's last steps on the models, and those after them: the masks, a verdict on each slice, and the pictures."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from cardiqc_ray.cine.cycle import segment_frames
from cardiqc_ray.cine.flags import CineFlag, closes_beat
from cardiqc_ray.cine.gates.storage import load_gates
from cardiqc_ray.cine.labelling import Labelling, label_stack
from cardiqc_ray.cine.phased_stack import SegmentedStack
from cardiqc_ray.cine.phases import cavity_gap
from cardiqc_ray.cine.predictor import CinePredictor
from cardiqc_ray.cine.prepare import CineJob, Prepared
from cardiqc_ray.cine.report.preview import preview
from cardiqc_ray.cine.rows import ALL_FRAMES, CURVES, CineSlice, CineStack, CurvePoint, MaskedCine
from cardiqc_ray.cine.trabeculae import derive_in_frame
from cardiqc_ray.cine.types import Prediction
from cardiqc_ray.core.config import Config
from cardiqc_ray.core.errors import NotOurs
from cardiqc_ray.core.flags import Flag
from cardiqc_ray.core.labels import LabelMap
from cardiqc_ray.core.masked_stack import FrameMask, MaskedStack, ModelOutput
from cardiqc_ray.core.types import Grid, Phase, Stack, shift_slices
from cardiqc_ray.methods.contrast import is_unlike_cine
from cardiqc_ray.methods.levels import Levels


class CineModels(CinePredictor):
    """The context of the steps on models: a bundle's networks."""

    def __init__(self, job: CineJob, gpu: bool, threads: int) -> None:
        bundle, choices = job.bundle, job.choices
        self.all_frames = choices.all_frames
        screen = None if choices.segment_rejected else load_gates(bundle, choices.max_risk).worth_segmenting
        networks = bundle.networks if choices.gate == "cleaning" else replace(bundle.networks, cleaner=None)
        config = Config(curate=choices, resources=job.resources)
        super().__init__(bundle.index.recipe, networks, config, gpu, threads, screen)


class CineRules(Labelling):
    """The context of the steps after the models: how outputs become masks, and the bundle's gates."""

    def __init__(self, job: CineJob) -> None:
        bundle, choices = job.bundle, job.choices
        super().__init__(bundle.index.recipe, bundle.networks, screened=not choices.segment_rejected)
        self.gates, self.gate = load_gates(bundle, choices.max_risk, choices.gate != "risk"), choices.gate


class NetworkOutput(NamedTuple):
    """What leaves the models' stage. With `all_frames` it has a mask (frame, slice, row, column) of every frame.

    Those follow the masks of ED and ES, so the `prediction` has then been made already.
    """

    stack: SegmentedStack
    runtime: str
    prediction: Prediction | None = None
    all_frames: LabelMap | None = None


class LabelledStack(NamedTuple):
    """A stack with its masks."""

    prepared: Prepared
    prediction: Prediction
    runtime: str
    all_frames: LabelMap | None


class JudgedSlices(NamedTuple):
    """The same, with the model's verdicts on its slices."""

    labelled: LabelledStack
    phases: dict[Phase, FrameMask[CineSlice]]


def segment_all_frames(models: CineModels, stack: SegmentedStack) -> NetworkOutput:
    """Segment the other frames, with `all_frames`. ED and ES stay as they are, so the measures are the same without."""
    if not models.all_frames:
        return NetworkOutput(stack, str(models.runtime))
    prediction = label_stack(models, stack)
    all_frames = segment_frames(models, stack.prepared, prediction) if prediction.has_heart else None
    return NetworkOutput(stack, str(models.runtime), prediction, all_frames)


def drop_unused_frames(models: CineModels, output: NetworkOutput) -> NetworkOutput:
    """Drop the images that only the search for ED and ES needed, so that they don't travel to the next stage."""
    if not models.all_frames:
        for images in (output.stack.prepared.plain, output.stack.prepared.images):
            images.keep_only([frame.index for frame in output.stack.frames.values()])
    return output


def make_masks(rules: CineRules, output: NetworkOutput) -> LabelledStack:
    """Decide where each ventricle ends, put the masks on the source's grid, and derive the trabeculae."""
    prepared, prediction = output.stack.prepared, output.prediction or label_stack(rules, output.stack)
    if not prediction.has_heart:
        raise NotOurs("no left ventricle in short axis was found")
    if (beat := output.all_frames) and rules.derives_trabeculae:
        beat = replace(beat, values=np.stack([derive_in_frame(prepared, k, beat[k]).values for k in range(len(beat))]))
    return LabelledStack(prepared, prediction, output.runtime, beat)


def judge_slices(rules: CineRules, labelled: LabelledStack) -> JudgedSlices:
    """Keep or reject each slice, by the gate that the config chose. The default one is in gates/risk.py."""
    masks = labelled.prediction.phases
    right = iter(rules.gates.judge_right([row for mask in masks.values() for row in mask.features]))
    phases = dict[Phase, FrameMask[CineSlice]]()
    for phase, mask in masks.items():
        rows = [row | next(right) for row in rules.gates.with_verdicts(mask.features, rules.gate)]
        phases[phase] = FrameMask(mask.frame, mask.labels, rows)
    return JudgedSlices(labelled, phases)


class CineFacts(NamedTuple):
    """What only a stack's images can tell: some of its columns, and some of each slice's, which hold in every phase."""

    grid: Grid
    columns: CineStack
    slices: Sequence[CineSlice]

    def with_masks(self, phases: Mapping[Phase, FrameMask[CineSlice]], source: Stack | None = None) -> MaskedCine:
        """Join the facts to the masks, ready for measuring."""
        joined = {
            phase: replace(mask, slices=[row | facts for row, facts in zip(mask.slices, self.slices, strict=True)])
            for phase, mask in phases.items()
        }
        return MaskedStack(joined, self.grid, self.columns, source)


def gather_facts(runtime: str, prepared: Prepared, prediction: Prediction) -> CineFacts:
    """Gather the facts that only the images can tell. Training and scoring take them from here too."""
    spacing, timing, n_slices = prepared.grid.spacing, prepared.timing, prepared.images.shape[1]
    shifts, beat_gap = (timing.shifts.tolist(), timing.beat_gap) if timing else ([], None)
    gap = cavity_gap(prediction.cavity_curve or ())
    flags = {
        # A source that names its ED and ES has an EF even from a part of the beat.
        Flag.PARTIAL_CYCLE: gap is not None and not (closes_beat(gap) and closes_beat(beat_gap)),
        CineFlag.RETIMED_SLICES: any(shifts),
        CineFlag.NOT_CINE_CONTRAST: prediction.has_heart and _may_be_another_sequence(prepared, prediction),
    }
    columns = CineStack(
        n_slices=n_slices,
        n_frames=len(prepared.images),
        slice_spacing_mm=spacing.slice if spacing else None,
        runtime=runtime,
        beat_gap=beat_gap,
        cavity_gap=gap,
        frame_shifts=shifts if any(shifts) else [],
        timing_agreements=timing.agreement.tolist() if timing else [],
        flags=[*prepared.flags, *(flag for flag, raised in flags.items() if raised)],
    )
    return CineFacts(prepared.grid, columns, _level_rows(prepared.levels) if prepared.levels else [{}] * n_slices)


def _level_rows(levels: Levels) -> list[CineSlice]:
    values = np.column_stack([levels.likeness, levels.steps, levels.frame_likeness])
    return [
        CineSlice(previous_likeness=likeness, previous_steps=steps, frame_likeness=frame_likeness)
        for likeness, steps, frame_likeness in np.where(np.isnan(values), np.array(None), values.round(4)).tolist()
    ]


def collect_masks(rules: CineRules, judged: JudgedSlices) -> ModelOutput[CineStack, CineSlice]:
    """Gather the masks, the facts that only the images can tell, and the pictures for the pages."""
    (prepared, prediction, runtime, all_frames), phases = judged
    frames = prepared.frame_numbers
    source = Stack(
        prepared.source, prepared.grid, frames, missing_images=prepared.missing_images, times_ms=prepared.times_ms
    )
    stack = gather_facts(runtime, prepared, prediction).with_masks(phases, source)
    if all_frames:
        times = prepared.times_ms or [None] * len(frames)
        points = [CurvePoint(frame=frame, time_ms=time) for frame, time in zip(frames, times, strict=True)]
        # Its file overlays the source, in which each slice has its frames as they were recorded.
        shifts_back = [-shift for shift in stack.columns["frame_shifts"]]
        as_recorded = replace(all_frames, values=shift_slices(all_frames.values, shifts_back))
        stack = replace(stack, extra_masks={ALL_FRAMES: as_recorded}, extra_rows=CURVES.holding(points))
    return ModelOutput(stack, preview(prepared, prediction, all_frames))


def _may_be_another_sequence(stack: Prepared, prediction: Prediction) -> bool:
    """Say whether a still stack looks like late enhancement or T2. One with several frames is a cine."""
    if len(stack.plain) > 1:
        return False
    size, labels = stack.native_shape[::-1], next(iter(prediction.phases.values())).labels
    volume = stack.on_source_grid(np.array([cv2.resize(image, size) for image in stack.plain[0]]))
    return is_unlike_cine(volume, labels.cavity, labels.myocardium)
