"""What is known of a slice before and after it is segmented, as numbers for the gate and the tables."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from cardiqc_ray.core.types import Array, Box, Detection, Label, LabelMap, Row
from cardiqc_ray.methods.crop import Crop
from cardiqc_ray.methods.shapes import bounds, box_iou, dice, expected_dice, ring_closure


def detection_features(found: Detection, pixel_mm2: float | None, image_pixels: int) -> Row:
    """Confidences and box areas, 0 for a miss. Areas are in mm² where known, and as a share of the image."""
    features: Row = {}
    for name, box in (("lv", found.ventricle), ("cavity", found.cavity)):
        area = box.area if box else 0.0
        features[f"{name}_confidence"] = box.confidence if box else 0.0
        features[f"{name}_area"] = None if pixel_mm2 is None else area * pixel_mm2
        features[f"{name}_area_share"] = area / image_pixels
    return features


def crop_features(pixels: Array, views: Array, labels: LabelMap, crop: Crop, box: Box | None) -> Row:
    """From a crop, its probabilities under each view (view, row, column, label), and their decoded mean."""
    wall, cavity = views[..., Label.COMPACT], views[..., Label.CAVITY :].sum(-1)
    contrast = 0.0
    if labels.count(Label.CAVITY) and labels.count(Label.COMPACT):
        blood, muscle = pixels[labels.values == Label.CAVITY], pixels[labels.myocardium]
        contrast = float((blood.mean() - muscle.mean()) / np.sqrt(blood.var() + muscle.var() + 1))
    return {
        "expected_cavity_dice": expected_dice(cavity.mean(0), labels.cavity),
        "expected_myocardium_dice": expected_dice(wall.mean(0), labels.myocardium),
        "view_agreement": min(
            float(np.mean([dice(one, other) for one, other in combinations(part > 0.5, 2)])) for part in (wall, cavity)
        ),
        "peak_probability": float((wall + cavity).mean(0).max()),
        "ring_closure": ring_closure(labels),
        "box_agreement": box_iou(box, _in_image(bounds(labels.ventricle), crop)),
        "blood_contrast": contrast,
    }


def _in_image(box: Box | None, crop: Crop) -> Box | None:
    if not box:
        return None
    x, y, _ = (crop.to_image @ (box.x, box.y, 1)).tolist()
    step = crop.side / crop.size
    return replace(box, x=x, y=y, width=box.width * step, height=box.height * step)


# For a stack in which the detector gave the segmenter nowhere to look.
NOTHING_SEGMENTED = crop_features(
    np.zeros((1, 1)), np.zeros((2, 1, 1, len(Label))), LabelMap(np.zeros((1, 1), np.uint8)), Crop(0, 0, 1, 1), None
)


def stack_features(labels: LabelMap, base_first: bool) -> list[Row]:
    """Each slice among the others. `position` is k/N, with k counted from 0 at the base."""
    ventricle = labels.ventricle
    areas, cavities = ventricle.sum((1, 2)), labels.cavity.sum((1, 2))
    rows = []
    for k, area in enumerate(areas):
        beside = [j for j in (k - 1, k + 1) if 0 <= j < len(areas) and areas[j]]
        rows.append(
            {
                "position": (k if base_first else len(areas) - 1 - k) / len(areas),
                "segmented": bool(area),
                "interior": bool(areas[:k].any() and areas[k + 1 :].any()),
                "segmented_neighbours": len(beside),
                "relative_size": float(area / max(areas.max(), 1)),
                "relative_cavity": float(cavities[k] / max(cavities.max(), 1)),
                "neighbour_agreement": max((dice(ventricle[k], ventricle[j]) for j in beside), default=0.0),
            }
        )
    return rows


def base_comes_first(phases: Sequence[LabelMap]) -> bool:
    """The ventricle narrows towards the apex, so its bulk lies nearer to the base."""
    areas = sum(labels.ventricle.sum((1, 2)) for labels in phases)
    segmented = np.flatnonzero(areas)
    if not len(segmented):
        return True
    return bool(np.average(np.arange(len(phases[0])), weights=areas) <= (segmented[0] + segmented[-1]) / 2)
