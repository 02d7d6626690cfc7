"""Detect, crop and segment: the work of the model actors, up to the verdict."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from cardiqc_ray.core.config import Config, Recipe
from cardiqc_ray.core.types import Array, Box, Detection, LabelMap, Observation, Phase, PhaseMask, Row
from cardiqc_ray.methods import features
from cardiqc_ray.methods.crop import Crop
from cardiqc_ray.methods.phases import cavity_curve, find_phases
from cardiqc_ray.methods.shapes import decode
from cardiqc_ray.methods.tracking import follow, place_crops
from cardiqc_ray.models.bundle import Networks
from cardiqc_ray.models.runtime import Runtime, use_threads
from cardiqc_ray.models.weights import load_detector, load_segmenter
from cardiqc_ray.pipelines.prepare import Prepared

# Which slices are worth segmenting, by the features that the detector gives them.
Screen = Callable[[Sequence[Row]], Sequence[bool]]
# ED and ES of a cine are found on this many slices, those with the largest cavity.
_SLICES_FOR_PHASES = 7
_SURE = 0.6


@dataclass(frozen=True)
class _Frame:
    labels: LabelMap
    features: list[Row]


class Observer:
    """The cleaning detector runs only where `networks` has one."""

    def __init__(
        self, recipe: Recipe, networks: Networks, config: Config, gpu: bool, threads: int, screen: Screen | None = None
    ) -> None:
        use_threads(threads)
        self.runtime = runtime = Runtime.choose(gpu, config.curate.precision, config.resources.batch)
        self._recipe, self._phase_rule, self._screen = recipe, config.curate.phases, screen
        self._detector = load_detector(recipe.detector, networks.detector, runtime)
        self._cleaner = load_detector(recipe.cleaning, networks.cleaner, runtime) if networks.cleaner else None
        self._segment = load_segmenter(recipe, networks.segmenters, runtime)

    def __call__(self, stack: Prepared) -> Observation:
        phases, curve = (stack.phases, None) if stack.phases else self._find_phases(stack.images)
        found = self._detect_frames(stack.images[list(phases.values())])
        crops = [place_crops(detections, self._recipe.crop) for detections in found]
        any_crops = next(filter(None, crops), None)
        # The published gate judges before there is a mask, so the boxes say which end is the base.
        base_first = features.bulk_comes_first(np.sum([list(map(_ventricle_evidence, one)) for one in found], axis=0))
        frames = [
            self._segment_frame(stack, index, detections, own or any_crops, base_first)
            for index, detections, own in zip(phases.values(), found, crops, strict=True)
        ]
        if not self._screen:
            base_first = features.base_comes_first([frame.labels for frame in frames])
        masks = {}
        for (phase, index), frame, detections in zip(phases.items(), frames, found, strict=True):
            among = features.stack_features(frame.labels, frame.features, base_first)
            parts = zip(frame.features, among, stack.metrics[index], strict=True)
            rows = [own | others | metrics for own, others, metrics in parts]
            boxes = [Detection(_in_source(one.ventricle, stack), _in_source(one.cavity, stack)) for one in detections]
            masks[phase] = PhaseMask(stack.frame_numbers[index], frame.labels, rows, boxes)
        return Observation(masks, any(_shows_heart(mask.features) for mask in masks.values()), curve)

    def _detect_frames(self, frames: Array) -> list[list[Detection]]:
        found = self._detector.candidates(frames.reshape(-1, *frames.shape[2:]), self._recipe.detector)
        slices = frames.shape[1]
        return [follow(found[start : start + slices]) for start in range(0, len(found), slices)]

    def _find_phases(self, cine: Array) -> tuple[dict[Phase, int], list[float] | None]:
        if len(cine) == 1:
            return {Phase.SINGLE: 0}, None
        curve = cavity_curve(self._cavity_boxes(cine) if self._phase_rule == "cavity_box" else self._cavity_areas(cine))
        return find_phases(curve), curve.round(4).tolist()

    def _cavity_boxes(self, cine: Array) -> Array:
        return np.array(
            [[one.cavity.area if one.cavity else 0 for one in found] for found in self._detect_frames(cine)]
        )

    def _cavity_areas(self, cine: Array) -> Array:
        """The cavity (frame, slice), in one view, under crops that stand still. The detector sees only three frames."""
        sampled = self._detect_frames(cine[sorted({0, len(cine) // 3, 2 * len(cine) // 3})])
        found = max(sampled, key=lambda detections: sum(map(_cavity_evidence, detections)))
        crops, areas = place_crops(found, self._recipe.crop), np.zeros(cine.shape[:2])
        if crops:
            for k in np.argsort([-_cavity_evidence(one) for one in found])[:_SLICES_FOR_PHASES]:
                pixels = np.stack([crops[k].cut(image) for image in cine[:, k]])
                areas[:, k] = self._segment.cavity_areas(pixels) * crops[k].side ** 2
        return areas

    def _segment_frame(
        self, stack: Prepared, index: int, found: list[Detection], crops: list[Crop] | None, base_first: bool
    ) -> _Frame:
        images, spacing = stack.images[index], stack.grid.spacing
        pixel_mm2 = spacing.pixel_mm2 * float(np.prod(stack.native_shape)) / images[0].size if spacing else None
        rows = [
            features.detection_features(one, pixel_mm2, images[0].size)
            | features.NOTHING_SEGMENTED
            | {"position": features.position(k, len(found), base_first)}
            for k, one in enumerate(found)
        ]
        for row, wanted in zip(rows, self._screen(rows) if self._screen else [True] * len(rows), strict=True):
            row["screened_out"] = not wanted
        values = np.zeros((len(images), *stack.native_shape), np.uint8)
        chosen = [k for k, row in enumerate(rows) if not row["screened_out"]]
        if crops and chosen:
            pixels = np.stack([crops[k].cut(images[k]) for k in chosen])
            for k, crop, opinion in zip(chosen, pixels, self._segment(pixels), strict=True):
                rows[k] |= features.crop_features(crop, opinion, decode(opinion.mean), crops[k], found[k].ventricle)
                values[k] = decode(crops[k].paste(opinion.mean, images[k].shape, stack.native_shape)).values
        if self._cleaner:
            for row, own in zip(rows, self._cleaning_features(images, crops), strict=True):
                row |= own
        return _Frame(LabelMap(stack.orientation.undo(values)), rows)

    def _cleaning_features(self, images: Array, crops: list[Crop] | None) -> list[Row]:
        if not (crops and self._cleaner):
            return [features.cleaning_features(None, None, 0)] * len(images)
        size = self._recipe.cleaning.size
        small = [Crop(crop.x, crop.y, crop.side, size).cut(image) for crop, image in zip(crops, images, strict=True)]
        return [
            features.cleaning_features(valid, opening, (crop.side / size) ** 2 / images[0].size)
            for crop, (valid, opening) in zip(crops, self._cleaner.best_of_each(np.stack(small)), strict=True)
        ]


def _in_source(box: Box | None, stack: Prepared) -> Box | None:
    if not box:
        return None
    down, across = (np.array(stack.native_shape) / stack.images.shape[2:]).tolist()
    scaled = Box(box.x * across, box.y * down, box.width * across, box.height * down, box.confidence)
    return stack.orientation.undo_box(scaled, stack.native_shape)


def _ventricle_evidence(found: Detection) -> float:
    return found.ventricle.area if found.ventricle and found.ventricle.confidence >= _SURE else 0.0


def _cavity_evidence(found: Detection) -> float:
    return found.cavity.area * found.cavity.confidence if found.cavity else 0.0


def _shows_heart(rows: list[Row]) -> bool:
    """Both networks must be sure of the same ventricle: in two slices at least, or in one of only two."""
    sure = sum(
        row["lv_confidence"] >= _SURE
        and row["box_agreement"] >= 0.6
        and row["view_agreement"] >= 0.75
        and row["relative_cavity"] > 0
        for row in rows
    )
    looked_at = max(1, sum(not row["screened_out"] for row in rows))
    return sure >= max(min(2, looked_at / 2), looked_at / 6)
