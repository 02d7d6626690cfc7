"""The steps from a cine's enhanced images to its masks. Training and scoring run these very steps."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from cardiqc_ray.cine import features
from cardiqc_ray.cine.boxes import cavity_evidence, follow, place_crops, ventricle_evidence
from cardiqc_ray.cine.bundle import Networks
from cardiqc_ray.cine.labelling import Labelling, label_stack
from cardiqc_ray.cine.phased_stack import CroppedStack, DetectedStack, PhasedStack, PhaseFrame, SegmentedStack
from cardiqc_ray.cine.phases import SEARCHED_SLICES, cavity_curve, find_phases, search_curve
from cardiqc_ray.cine.prepare import Prepared
from cardiqc_ray.cine.rows import CineSlice
from cardiqc_ray.cine.types import Prediction
from cardiqc_ray.core.config import Config, Recipe
from cardiqc_ray.core.steps import Batched, steps
from cardiqc_ray.core.types import Array, Detection, EnsembleOutput, Phase
from cardiqc_ray.methods.crop import Crop
from cardiqc_ray.methods.stack_shape import bulk_comes_first

# Says which slices are worth segmenting, from the features that the detector gives them.
Screen = Callable[[Sequence[CineSlice]], Sequence[bool]]


class CinePredictor(Labelling):
    """The networks that the steps use. Calling it runs the steps on one stack.

    The cleaning detector runs only where `networks` has one. Only an adapted bundle may have an `es_segmenter`.
    """

    def __init__(
        self, recipe: Recipe, networks: Networks, config: Config, gpu: bool, threads: int, screen: Screen | None = None
    ) -> None:
        # These are imported late, so that the process which plans a job needn't load PyTorch.
        from cardiqc_ray.nets.runtime import Runtime, use_threads
        from cardiqc_ray.nets.weights import differs_at_es, load_detector, load_segmenter

        super().__init__(recipe, networks, screened=bool(screen))
        use_threads(threads)
        runtime = Runtime.for_curation(gpu, config.curate.precision, config.resources)
        # int8 is scaled by the whole stack, which must not affect a network that sees single slices.
        self.runtime = runtime = replace(runtime, int8=runtime.int8 and recipe.segmenter.sees_stacks)
        self.recipe, self.phase_rule, self.screen = recipe, config.curate.phases, screen
        self.detector = load_detector(recipe.detector, networks.detector, runtime)
        self.cleaner = load_detector(recipe.cleaning, networks.cleaner, runtime) if networks.cleaner else None
        folds = networks.segmenters[: config.curate.folds]
        self.segmenter = load_segmenter(recipe, folds, runtime, schema=networks.schema)
        self.es_segmenter = None
        if any(differs_at_es(weights) for fold in folds for weights in fold):
            self.es_segmenter = load_segmenter(recipe, folds, runtime, schema=networks.schema, systolic=True)

    def __call__(self, stack: Prepared) -> Prediction:
        return label_stack(self, steps(find_ed_and_es, Batched(detect), crop, Batched(segment))(self, stack))


def find_ed_and_es(models: CinePredictor, stack: Prepared) -> PhasedStack:
    """Take the frames that the source names as ED and ES, or else find those with the fullest and emptiest cavity."""
    phases, curve, known = stack.phases or {Phase.SINGLE: 0}, None, dict[int, PhaseFrame]()
    if not stack.phases and len(stack.images) > 1:
        fullness, known = (_curve_of_boxes if models.phase_rule == "cavity_box" else _curve_of_masks)(models, stack)
        phases, curve = find_phases(fullness), fullness.round(4).tolist()
    return PhasedStack(stack, {phase: known.get(index, PhaseFrame(index)) for phase, index in phases.items()}, curve)


def detect(models: CinePredictor, stacks: Sequence[PhasedStack]) -> list[DetectedStack]:
    """Find the boxes of the ventricle and its cavity in each slice, unless the search for ED and ES already has."""
    volumes = [
        stack.prepared.images[frame.index]
        for stack in stacks
        for frame in stack.frames.values()
        if not frame.detections
    ]
    found = iter(_detect_frames(models, volumes))

    def detected(frames: dict[Phase, PhaseFrame]) -> dict[Phase, PhaseFrame]:
        return {phase: replace(frame, detections=frame.detections or next(found)) for phase, frame in frames.items()}

    return [DetectedStack(stack.prepared, detected(stack.frames), stack.cavity_curve) for stack in stacks]


def crop(models: CinePredictor, stack: DetectedStack) -> CroppedStack:
    """Cut out the squares that the segmenter sees, and give each slice the detector's features."""
    crops, first_crops = dict[Phase, list[Crop] | None](), None
    for phase, frame in stack.frames.items():
        if not (first_crops and models.cropping.shares_crops):
            images = stack.prepared.images[frame.index]
            crops[phase] = frame.crops or models.cropping.find_crops(models.segmenter, images, frame.detections)[0]
            first_crops = first_crops or crops[phase]
    # The published gate judges before there is a mask, so the boxes must say which end is the base.
    evidence = [list(map(ventricle_evidence, frame.detections)) for frame in stack.frames.values()]
    base_first = bulk_comes_first(np.sum(evidence, axis=0))
    frames = {
        phase: _crop_frame(models, stack.prepared, frame, crops.get(phase) or first_crops, base_first)
        for phase, frame in stack.frames.items()
    }
    return CroppedStack(stack.prepared, frames, stack.cavity_curve, base_first)


def segment(models: CinePredictor, stacks: Sequence[CroppedStack]) -> list[SegmentedStack]:
    """Run the segmenters on the crops, and the cleaning detector if there is one."""
    outputs, segmented = _run_segmenters(models, stacks), []
    for number, stack in enumerate(stacks):
        shown = {phase: outputs[number, phase] for phase, frame in stack.frames.items() if frame.pixels}
        frames = stack.frames
        if models.cleaner:
            frames = {phase: _with_cleaning_features(models, stack.prepared, frame) for phase, frame in frames.items()}
        segmented.append(SegmentedStack(stack.prepared, frames, stack.cavity_curve, stack.base_first, shown))
    return segmented


def _detect_frames(models: CinePredictor, frames: Sequence[Array | Sequence[Array]]) -> list[list[Detection]]:
    """Detect the ventricle in all the frames' slices at once, and then follow it through each frame."""
    images = [image for frame in frames for image in frame]
    candidates = iter(models.detector.candidates(images, models.recipe.detector) if images else ())
    return [follow(list(islice(candidates, len(frame)))) for frame in frames]


def _curve_of_boxes(models: CinePredictor, stack: Prepared) -> tuple[Array, dict[int, PhaseFrame]]:
    """Measure the cavity's curve by the detector's boxes. Also return each frame, by its index, with those boxes."""
    frames = _detect_frames(models, list(stack.images))
    areas = np.array([[found.cavity.area if found.cavity else 0 for found in detections] for detections in frames])
    return cavity_curve(areas), {index: PhaseFrame(index, detections) for index, detections in enumerate(frames)}


def _curve_of_masks(models: CinePredictor, stack: Prepared) -> tuple[Array, dict[int, PhaseFrame]]:
    """Measure the cavity's curve by one network's masks. Also return the frame whose crops were used, by its index.

    That is the fullest of three frames, as the detector's boxes on every third slice show.
    """
    cine = stack.images
    sampled = sorted({0, len(cine) // 3, 2 * len(cine) // 3})
    sampled_boxes = _detect_frames(models, [cine.slices(frame, range(0, cine.shape[1], 3)) for frame in sampled])
    full = sampled[np.argmax([sum(map(cavity_evidence, detections)) for detections in sampled_boxes])]
    (detections,) = _detect_frames(models, [cine[full]])
    crops, sizes = models.cropping.find_crops(models.segmenter, cine[full], detections)
    known = {full: PhaseFrame(full, detections, crops)}
    if not crops:
        return np.zeros(len(cine)), known
    largest = np.sort(np.argsort(-sizes)[:SEARCHED_SLICES]).tolist()
    searched = [crops[k] for k in largest]

    def areas_in(frames: Sequence[int]) -> Array:
        pixels = [np.stack(list(map(Crop.cut, searched, cine.slices(frame, largest)))) for frame in frames]
        return models.segmenter.segment_roughly(pixels)[0] * [square.side**2 for square in searched]

    return search_curve(areas_in, len(cine)), known


def _crop_frame(
    models: CinePredictor, stack: Prepared, frame: PhaseFrame, crops: list[Crop] | None, base_first: bool
) -> PhaseFrame:
    images, spacing = stack.images[frame.index], stack.grid.spacing
    pixel_mm2 = spacing.pixel_mm2 * float(np.prod(stack.native_shape)) / images[0].size if spacing else None
    unsegmented = features.nothing_segmented(models.schema)
    rows = [
        features.detection_features(found, pixel_mm2, images[0].size)
        | unsegmented
        | CineSlice(position=features.position(k, len(images), base_first))
        for k, found in enumerate(frame.detections)
    ]
    wanted = models.screen(rows) if models.screen else [True] * len(rows)
    for k, row in enumerate(rows):
        row.update(CineSlice(screened_out=not wanted[k], interpolated=k in stack.missing_slices, stray_share=0.0))
    # A blank slice shows nothing, and would mislead a network about its neighbours.
    shown = [k for k in range(len(rows)) if wanted[k] and np.ptp(images[k])]
    pixels = {k: crops[k].cut(images[k]) for k in shown} if crops else {}
    return replace(frame, crops=crops, rows=rows, pixels=pixels)


def _run_segmenters(
    models: CinePredictor, stacks: Sequence[CroppedStack]
) -> dict[tuple[int, Phase], list[EnsembleOutput]]:
    """Segment all the stacks' crops in shared batches. The result is keyed by a stack's number and a phase."""
    volumes = {
        (number, phase): np.stack(list(frame.pixels.values()))
        for number, stack in enumerate(stacks)
        for phase, frame in stack.frames.items()
        if frame.pixels
    }
    outputs = dict[tuple[int, Phase], list[EnsembleOutput]]()
    if models.es_segmenter:
        systolic = {key: volumes.pop(key) for key in list(volumes) if key[1] == Phase.ES}
        outputs.update(zip(systolic, models.es_segmenter.segment(list(systolic.values())), strict=True))
    outputs.update(zip(volumes, models.segmenter.segment(list(volumes.values())), strict=True))
    return outputs


def _with_cleaning_features(models: CinePredictor, stack: Prepared, frame: PhaseFrame) -> PhaseFrame:
    cleaning = _cleaning_features(models, stack.images[frame.index], frame.detections)
    return replace(frame, rows=[row | more for row, more in zip(frame.rows, cleaning, strict=True)])


def _cleaning_features(models: CinePredictor, images: Array, detections: Sequence[Detection]) -> list[CineSlice]:
    """Run the cleaning detector on a crop around each slice's left ventricle."""
    if not (models.cleaner and (crops := place_crops(detections, models.recipe.crop))):
        return [features.cleaning_features(None, None, 0)] * len(images)
    size = models.recipe.cleaning.size
    small = [replace(square, size=size).cut(image) for square, image in zip(crops, images, strict=True)]
    return [
        features.cleaning_features(valid, opening, (square.side / size) ** 2 / images[0].size)
        for square, (valid, opening) in zip(crops, models.cleaner.best_of_each(np.stack(small)), strict=True)
    ]
