"""Detect, crop and segment: the work of the model actors, up to the verdict."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from cardiqc_ray.core.config import Config, Recipe
from cardiqc_ray.core.types import Array, Detection, Label, LabelMap, Observation, Phase, PhaseMask, Row
from cardiqc_ray.methods import features
from cardiqc_ray.methods.crop import Crop
from cardiqc_ray.methods.phases import cavity_curve, find_phases
from cardiqc_ray.methods.shapes import decode
from cardiqc_ray.methods.tracking import follow, place_crops
from cardiqc_ray.models.runtime import Runtime, use_threads
from cardiqc_ray.models.weights import load_detector, load_segmenter
from cardiqc_ray.pipelines.prepare import Prepared

# ED and ES of a cine are found on this many slices, those with the largest cavity.
_SLICES_FOR_PHASES = 7
_SURE = 0.6


@dataclass(frozen=True)
class _Frame:
    labels: LabelMap
    features: list[Row]


class Observer:
    def __init__(self, recipe: Recipe, files: Mapping[str, bytes], config: Config, gpu: bool, threads: int) -> None:
        use_threads(threads)
        self.runtime = runtime = Runtime.choose(gpu, config.curate.precision, config.resources.batch)
        self._recipe, self._phase_rule = recipe, config.curate.phases
        self._detect = load_detector(recipe, files, runtime)
        self._segment = load_segmenter(recipe, files, runtime)

    def __call__(self, stack: Prepared) -> Observation:
        phases, curve = (stack.phases, None) if stack.phases else self._find_phases(stack.images)
        found = self._detect_frames(stack.images[list(phases.values())])
        crops = [place_crops(detections, self._recipe.crop) for detections in found]
        any_crops = next(filter(None, crops), None)
        frames = [
            self._segment_frame(stack, index, detections, own or any_crops)
            for index, detections, own in zip(phases.values(), found, crops, strict=True)
        ]
        base_first = features.base_comes_first([frame.labels for frame in frames])
        masks = {}
        for (phase, index), frame in zip(phases.items(), frames, strict=True):
            parts = zip(
                frame.features, features.stack_features(frame.labels, base_first), stack.metrics[index], strict=True
            )
            rows = [own | among | metrics for own, among, metrics in parts]
            masks[phase] = PhaseMask(stack.frame_numbers[index], frame.labels, rows)
        return Observation(masks, any(_shows_heart(mask.features) for mask in masks.values()), curve)

    def _detect_frames(self, frames: Array) -> list[list[Detection]]:
        found, slices = self._detect(frames.reshape(-1, *frames.shape[2:])), frames.shape[1]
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
                probabilities = self._segment(np.stack([crops[k].cut(image) for image in cine[:, k]]), views=1)
                areas[:, k] = probabilities[:, 0, ..., Label.CAVITY :].sum((1, 2, 3)) * crops[k].side ** 2
        return areas

    def _segment_frame(self, stack: Prepared, index: int, found: list[Detection], crops: list[Crop] | None) -> _Frame:
        images, spacing = stack.images[index], stack.grid.spacing
        pixel_mm2 = spacing.pixel_mm2 * float(np.prod(stack.native_shape)) / images[0].size if spacing else None
        rows = [
            features.detection_features(one, pixel_mm2, images[0].size) | features.NOTHING_SEGMENTED for one in found
        ]
        values = np.zeros((len(images), *stack.native_shape), np.uint8)
        if crops:
            pixels = np.stack([crop.cut(image) for crop, image in zip(crops, images, strict=True)])
            for k, views in enumerate(self._segment(pixels, self._recipe.segmenter.views)):
                mean = np.ascontiguousarray(views.mean(0))
                rows[k] |= features.crop_features(pixels[k], views, decode(mean), crops[k], found[k].ventricle)
                values[k] = decode(crops[k].paste(mean, images[k].shape, stack.native_shape)).values
        return _Frame(LabelMap(stack.orientation.undo(values)), rows)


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
    return sure >= max(min(2, len(rows) / 2), len(rows) / 6)
