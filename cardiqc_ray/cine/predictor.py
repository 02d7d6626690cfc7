"""The steps from a cine's enhanced images to its masks. Training and scoring run these very steps."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice

import numpy as np

from cardiqc_ray.cine import features
from cardiqc_ray.cine.bundle import Networks
from cardiqc_ray.cine.masks import native_mask, without_strays
from cardiqc_ray.cine.phases import cavity_curve, find_phases, search_curve
from cardiqc_ray.cine.prepare import Prepared
from cardiqc_ray.cine.tracking import SURE, follow, heart_crop, place_crops, search_crops
from cardiqc_ray.cine.types import PhaseMask, Prediction
from cardiqc_ray.core.config import Config, Recipe
from cardiqc_ray.core.labels import LabelMap
from cardiqc_ray.core.steps import Batched, steps
from cardiqc_ray.core.types import Array, Box, Detection, EnsembleOutput, Phase, Row
from cardiqc_ray.methods.crop import Crop
from cardiqc_ray.methods.shapes import decode
from cardiqc_ray.methods.stack_shape import base_comes_first, bulk_comes_first

# Which slices are worth segmenting, by the features that the detector gives them.
Screen = Callable[[Sequence[Row]], Sequence[bool]]
# ED and ES of a cine are found on this many slices, those with the largest cavity.
_SLICES_FOR_PHASES = 7


class CinePredictor:
    """The networks that the steps use. Called, it runs the steps on one stack.

    The cleaning detector runs only where `networks` has one. Only an adapted bundle may have an `es_segmenter`.
    """

    def __init__(
        self, recipe: Recipe, networks: Networks, config: Config, gpu: bool, threads: int, screen: Screen | None = None
    ) -> None:
        # Only here, so that the process which plans a job is spared PyTorch.
        from cardiqc_ray.nets.runtime import Runtime, use_threads
        from cardiqc_ray.nets.weights import differs_at_es, load_detector, load_segmenter

        use_threads(threads)
        runtime = Runtime.for_curation(gpu, config.curate.precision, config.resources)
        # int8 is scaled by the whole stack, on which a network that sees single slices mustn't depend.
        self.runtime = runtime = replace(runtime, int8=runtime.int8 and recipe.segmenter.sees_stacks)
        self.recipe, self.phase_rule, self.screen = recipe, config.curate.phases, screen
        self.schema = networks.schema
        self.detector = load_detector(recipe.detector, networks.detector, runtime)
        self.cleaner = load_detector(recipe.cleaning, networks.cleaner, runtime) if networks.cleaner else None
        folds = networks.segmenters[: config.curate.folds]
        self.segmenter = load_segmenter(recipe, folds, runtime, schema=networks.schema)
        self.es_segmenter = None
        if any(differs_at_es(weights) for fold in folds for weights in fold):
            self.es_segmenter = load_segmenter(recipe, folds, runtime, schema=networks.schema, systolic=True)

    def __call__(self, stack: Prepared) -> Prediction:
        return steps(find_ed_and_es, Batched(detect), crop, Batched(segment))(self, stack)[1]


@dataclass(frozen=True)
class PhaseFrame:
    """One phase on its way to the segmenter. `index` is its place among the stack's frames.

    `detect` adds what was `found` in each slice. `crop` adds the rest: a crop and a row of features for each slice,
    and the `pixels` of those that are to be segmented.
    """

    index: int
    found: list[Detection] = field(default_factory=list)
    crops: list[Crop] | None = None
    rows: list[Row] = field(default_factory=list)
    pixels: dict[int, Array] = field(default_factory=dict)


@dataclass(frozen=True)
class PhasedStack:
    """A stack with the frames that are to be measured. `base_first` is as the detector's boxes have it."""

    prepared: Prepared
    frames: dict[Phase, PhaseFrame]
    cavity_curve: list[float] | None = None
    base_first: bool = True


def find_ed_and_es(models: CinePredictor, stack: Prepared) -> PhasedStack:
    """The frames that the source names, or else those with the fullest and the emptiest cavity."""
    phases, curve, seen = stack.phases or {Phase.SINGLE: 0}, None, dict[int, PhaseFrame]()
    if not stack.phases and len(stack.images) > 1:
        fullness, seen = (_curve_of_boxes if models.phase_rule == "cavity_box" else _curve_of_masks)(models, stack)
        phases, curve = find_phases(fullness), fullness.round(4).tolist()
    return PhasedStack(stack, {phase: seen.get(index, PhaseFrame(index)) for phase, index in phases.items()}, curve)


def detect(models: CinePredictor, stacks: Sequence[PhasedStack]) -> list[PhasedStack]:
    """The boxes of the ventricle and its cavity in each slice, unless the search for ED and ES has found them."""
    volumes = [one.prepared.images[frame.index] for one in stacks for frame in one.frames.values() if not frame.found]
    found = iter(_detect_frames(models, volumes))
    return [
        replace(one, frames={name: replace(own, found=own.found or next(found)) for name, own in one.frames.items()})
        for one in stacks
    ]


def crop(models: CinePredictor, stack: PhasedStack) -> PhasedStack:
    """The squares that the segmenter sees. A phase takes the first one's if it has none, or for whole stacks."""
    crops = list[list[Crop] | None]()
    for frame in stack.frames.values():
        shared, images = models.recipe.segmenter.sees_stacks and any(crops), stack.prepared.images[frame.index]
        crops.append(None if shared else frame.crops or find_crops(models, images, frame.found)[0])
    any_crops = next(filter(None, crops), None)
    # The published gate judges before there is a mask, so the boxes say which end is the base.
    evidence = [list(map(_ventricle_evidence, frame.found)) for frame in stack.frames.values()]
    base_first = bulk_comes_first(np.sum(evidence, axis=0))
    frames = {
        phase: _crop_frame(models, stack.prepared, frame, own or any_crops, base_first)
        for (phase, frame), own in zip(stack.frames.items(), crops, strict=True)
    }
    return replace(stack, frames=frames, base_first=base_first)


def segment(models: CinePredictor, stacks: Sequence[PhasedStack]) -> list[tuple[Prepared, Prediction]]:
    """Masks on the native grid, and the features by which each slice will be judged."""
    cropped = [
        (models.es_segmenter if phase == Phase.ES and models.es_segmenter else models.segmenter, frame.pixels)
        for stack in stacks
        for phase, frame in stack.frames.items()
        if frame.pixels
    ]
    results = {
        segmenter: iter(segmenter.segment([np.stack(list(own.values())) for one, own in cropped if one is segmenter]))
        for segmenter in dict.fromkeys(one for one, _ in cropped)
    }
    outputs = chain.from_iterable(next(results[segmenter]) for segmenter, _ in cropped)
    return [(stack.prepared, _prediction(models, stack, outputs)) for stack in stacks]


def cleaned(models: CinePredictor, outputs: Iterable[EnsembleOutput], systolic: bool = False) -> Array:
    """A frame's probabilities (slice, row, column, label). Under one crop, what lies apart from the heart goes."""
    means, config = np.stack([output.mean for output in outputs]), models.recipe.segmenter
    return without_strays(means, models.schema, config.basal_ring_in(systolic)) if config.sees_stacks else means


def _detect_frames(models: CinePredictor, frames: Sequence[Array]) -> list[list[Detection]]:
    images = [image for frame in frames for image in frame]
    found = iter(models.detector.candidates(images, models.recipe.detector) if images else ())
    return [follow(list(islice(found, len(frame)))) for frame in frames]


def find_crops(models: CinePredictor, images: Array, found: list[Detection]) -> tuple[list[Crop] | None, Array]:
    """Each slice's own around the left ventricle, or one for all around both, which a first quick look finds.

    With them comes each slice's size of cavity. That look tells an atrium from a ventricle, and the detector doesn't.
    """
    config = models.recipe.crop
    if not models.recipe.segmenter.sees_stacks:
        return place_crops(found, config), np.array(list(map(_cavity_evidence, found)))
    searches = search_crops(found, images.shape[1:], config.size)
    looks = zip(
        searches, *models.segmenter.glance([np.stack(list(map(one.cut, images))) for one in searches]), strict=True
    )
    search, sizes, heart = max(looks, key=lambda look: look[0].side ** 2 * look[2].sum())
    return [heart_crop(search, heart, config.heart_margin)] * len(images), sizes


def _curve_of_boxes(models: CinePredictor, stack: Prepared) -> tuple[Array, dict[int, PhaseFrame]]:
    """With the curve come the frames of which something is known by then."""
    found = _detect_frames(models, list(stack.images))
    areas = np.array([[one.cavity.area if one.cavity else 0 for one in own] for own in found])
    return cavity_curve(areas), {frame: PhaseFrame(frame, own) for frame, own in enumerate(found)}


def _curve_of_masks(models: CinePredictor, stack: Prepared) -> tuple[Array, dict[int, PhaseFrame]]:
    """By one network, under the crops of the fullest of three frames. Every third slice shows which that is."""
    cine = stack.images
    sampled = sorted({0, len(cine) // 3, 2 * len(cine) // 3})
    glimpses = _detect_frames(models, [cine[frame][::3] for frame in sampled])
    full = sampled[np.argmax([sum(map(_cavity_evidence, own)) for own in glimpses])]
    (found,) = _detect_frames(models, [cine[full]])
    crops, sizes = find_crops(models, cine[full], found)
    seen = {full: PhaseFrame(full, found, crops)}
    if not crops:
        return np.zeros(len(cine)), seen
    largest = np.sort(np.argsort(-sizes)[:_SLICES_FOR_PHASES])

    def areas_in(frames: Sequence[int]) -> Array:
        pixels = [np.stack([crops[k].cut(cine[frame][k]) for k in largest]) for frame in frames]
        return models.segmenter.glance(pixels)[0] * [crops[k].side ** 2 for k in largest]

    return search_curve(areas_in, len(cine)), seen


def _crop_frame(
    models: CinePredictor, stack: Prepared, frame: PhaseFrame, crops: list[Crop] | None, base_first: bool
) -> PhaseFrame:
    images, spacing = stack.images[frame.index], stack.grid.spacing
    pixel_mm2 = spacing.pixel_mm2 * float(np.prod(stack.native_shape)) / images[0].size if spacing else None
    nothing = features.nothing_segmented(models.schema)
    rows = [
        features.detection_features(one, pixel_mm2, images[0].size)
        | nothing
        | {"position": features.position(k, len(images), base_first)}
        for k, one in enumerate(frame.found)
    ]
    for row, wanted in zip(rows, models.screen(rows) if models.screen else [True] * len(rows), strict=True):
        row["screened_out"] = not wanted
    for k, row in enumerate(rows):
        row |= {"interpolated": k in stack.missing_slices, "stray_share": 0.0}
    # A blank slice shows nothing, and would mislead a network about its neighbours.
    shown = [k for k, row in enumerate(rows) if not row["screened_out"] and np.ptp(images[k])]
    pixels = {k: crops[k].cut(images[k]) for k in shown} if crops else {}
    return replace(frame, crops=crops, rows=rows, pixels=pixels)


def _prediction(models: CinePredictor, phased: PhasedStack, outputs: Iterator[EnsembleOutput]) -> Prediction:
    stack, masks = phased.prepared, {}
    labelled = [
        _label_frame(models, stack, frame, outputs, phase == Phase.ES) for phase, frame in phased.frames.items()
    ]
    base_first = phased.base_first if models.screen else base_comes_first(labelled)
    for (phase, frame), labels in zip(phased.frames.items(), labelled, strict=True):
        among = features.stack_features(labels, frame.rows, base_first)
        parts = zip(frame.rows, among, stack.metrics_of(frame.index), strict=True)
        rows = [own | others | metrics for own, others, metrics in parts]
        boxes = [Detection(_in_source(one.ventricle, stack), _in_source(one.cavity, stack)) for one in frame.found]
        masks[phase] = PhaseMask(stack.frame_numbers[frame.index], labels, rows, boxes)
    has_heart = any(_shows_heart(mask.features, models.recipe.segmenter.sees_stacks) for mask in masks.values())
    return Prediction(masks, has_heart, phased.cavity_curve, next(iter(phased.frames.values())).crops or ())


def _label_frame(
    models: CinePredictor, stack: Prepared, frame: PhaseFrame, outputs: Iterator[EnsembleOutput], systolic: bool
) -> LabelMap:
    """Takes the frame's own `outputs`, and completes its rows."""
    images, rows, schema = stack.images[frame.index], frame.rows, models.schema
    own, crops = {k: next(outputs) for k in frame.pixels}, frame.crops or []
    probabilities = dict(zip(own, cleaned(models, own.values(), systolic) if own else (), strict=True))
    before, after = (
        np.array([np.count_nonzero(schema.probability("cavity", one, -1) > 0.5) for one in each], int)
        for each in ([output.mean for output in own.values()], probabilities.values())
    )
    # What is dropped right beside the ventricle is doubt about its end, which `risk` already weighs.
    for place, k in enumerate(own):
        if not after[max(0, place - 1) : place + 2].any():
            rows[k]["stray_share"] = int(before[place]) / max(int(after.sum()), 1)
    for k, output in own.items():
        labels, box = decode(probabilities[k], schema), frame.found[k].ventricle
        rows[k] |= features.crop_features(frame.pixels[k], output, labels, crops[k], box)
    if models.cleaner:
        around_ventricle = place_crops(frame.found, models.recipe.crop)
        for row, cleaning in zip(rows, _cleaning_features(models, images, around_ventricle), strict=True):
            row |= cleaning
    return native_mask(stack, crops, probabilities, schema)


def _cleaning_features(models: CinePredictor, images: Array, crops: list[Crop] | None) -> list[Row]:
    if not (crops and models.cleaner):
        return [features.cleaning_features(None, None, 0)] * len(images)
    size = models.recipe.cleaning.size
    small = [replace(square, size=size).cut(image) for square, image in zip(crops, images, strict=True)]
    return [
        features.cleaning_features(valid, opening, (square.side / size) ** 2 / images[0].size)
        for square, (valid, opening) in zip(crops, models.cleaner.best_of_each(np.stack(small)), strict=True)
    ]


def _in_source(box: Box | None, stack: Prepared) -> Box | None:
    if not box:
        return None
    down, across = (np.array(stack.native_shape) / stack.images.shape[2:]).tolist()
    scaled = Box(box.x * across, box.y * down, box.width * across, box.height * down, box.confidence)
    upright, ((top, _), (left, _)) = stack.orientation.undo_box(scaled, stack.native_shape), stack.padding
    return replace(upright, x=upright.x + left, y=upright.y + top)


def _ventricle_evidence(found: Detection) -> float:
    return found.ventricle.area if found.ventricle and found.ventricle.confidence >= SURE else 0.0


def _cavity_evidence(found: Detection) -> float:
    return found.cavity.area * found.cavity.confidence if found.cavity else 0.0


def _shows_heart(rows: list[Row], by_ring: bool) -> bool:
    """The networks must be sure of a ventricle: in two slices at least, or in one of only two.

    Either the detector is sure and the segmenter agrees, or the segmenter is sure of a ring by itself.
    """

    def detected(row: Row) -> bool:
        return row["lv_confidence"] >= SURE and row["box_agreement"] >= 0.6 and row["view_agreement"] >= 0.75

    def ringed(row: Row) -> bool:
        clear = row["expected_cavity_dice"] >= 0.85 and row["blood_contrast"] >= 1.5 and row["roundness"] >= 0.75
        return clear and row["view_agreement"] >= 0.7 and row["ring_closure"] >= 0.85

    sure = sum(row["relative_cavity"] > 0 and (detected(row) or (by_ring and ringed(row))) for row in rows)
    looked_at = max(1, sum(not row["screened_out"] for row in rows))
    return sure >= max(min(2, looked_at / 2), looked_at / 6)
