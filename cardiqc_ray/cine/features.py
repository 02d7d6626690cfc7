"""What is known of a slice before and after it is segmented, as numbers for the gate and the tables."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from cardiqc_ray.cine.rows import CineSlice
from cardiqc_ray.core.labels import LabelMap, LabelSchema
from cardiqc_ray.core.types import Array, Box, Detection, EnsembleOutput
from cardiqc_ray.methods.crop import Crop
from cardiqc_ray.methods.image_metrics import entropy, rms_contrast, sharpness
from cardiqc_ray.methods.shapes import bounds, box_iou, dice, expected_dice, ring_closure, roundness, slice_areas


def detection_features(found: Detection, pixel_mm2: float | None, image_pixels: int) -> CineSlice:
    """Give a slice's boxes as confidences and areas, which are 0 for a miss. An area in mm² needs `pixel_mm2`."""
    ventricle, cavity = (box or Box(0, 0, 0.0, 0.0, confidence=0.0) for box in (found.ventricle, found.cavity))
    return CineSlice(
        lv_confidence=ventricle.confidence,
        lv_area=None if pixel_mm2 is None else ventricle.area * pixel_mm2,
        lv_area_share=ventricle.area / image_pixels,
        cavity_confidence=cavity.confidence,
        cavity_area=None if pixel_mm2 is None else cavity.area * pixel_mm2,
        cavity_area_share=cavity.area / image_pixels,
    )


def cleaning_features(valid: Box | None, opening: Box | None, pixel_share: float) -> CineSlice:
    """Describe the cleaning detector's boxes in a crop, one pixel of which covers `pixel_share` of the image."""
    return {
        "valid_cavity_confidence": valid.confidence if valid else 0.0,
        "open_ring_confidence": opening.confidence if opening else 0.0,
        "valid_cavity_area_share": valid.area * pixel_share if valid else 0.0,
    }


def crop_features(pixels: Array, output: EnsembleOutput, labels: LabelMap, crop: Crop, box: Box | None) -> CineSlice:
    """Describe a segmented slice, from its crop's pixels, the ensemble's output and the labels decoded from that."""
    wall, cavity = (labels.schema.probability(region, output.mean, -1) for region in ("wall", "cavity"))
    ventricle, myocardium, inside = labels.ventricle, labels.myocardium, labels.cavity
    # The cavity's outermost pixels are a blur of blood and muscle, whichever label the networks learnt to give them.
    core = labels.region("blood") & ndimage.binary_erosion(inside)
    blood, muscle, contrast = pixels[core if core.any() else labels.region("blood")], pixels[myocardium], 0.0
    if blood.size and muscle.size:
        contrast = float((blood.mean() - muscle.mean()) / np.sqrt(blood.var() + muscle.var() + 1))
    outer, inner = (np.sqrt(np.count_nonzero(region) / np.pi) for region in (ventricle, inside))
    drawn = bounds(ventricle)
    return _right_ventricle_features(output, labels) | CineSlice(
        expected_cavity_dice=expected_dice(cavity, inside),
        expected_myocardium_dice=expected_dice(wall, myocardium),
        view_agreement=output.agreement,
        peak_probability=float((wall + cavity).max()),
        ring_closure=ring_closure(labels),
        roundness=roundness(ventricle),
        wall_share=float((outer - inner) / outer) if outer else 0.0,
        box_agreement=box_iou(box, drawn and crop.in_image(drawn)),
        blood_contrast=contrast,
        entropy_crop=entropy(pixels),
        rms_contrast_crop=rms_contrast(pixels),
        sharpness_crop=sharpness(pixels),
    )


def _right_ventricle_features(output: EnsembleOutput, labels: LabelMap) -> CineSlice:
    if "right_ventricle" not in labels.schema:
        return {}
    right = labels.schema.probability("right_ventricle", output.mean, -1)
    return {
        "expected_rv_dice": expected_dice(right, labels.right_ventricle),
        "rv_view_agreement": output.rv_agreement,
        "rv_peak_probability": float(right.max()),
    }


def nothing_segmented(schema: LabelSchema) -> CineSlice:
    """Return the crop features of a slice that the segmenter didn't look at."""
    blank = np.zeros((1, 1), np.uint8)
    output = EnsembleOutput(np.zeros((1, 1, schema.classes)), 1.0)
    return crop_features(blank, output, LabelMap(blank, schema), Crop(0, 0, 1, 1), None)


def position(index: int, slices: int, base_first: bool) -> float:
    """Return a slice's position as k/N, with k counted from 0 at the base."""
    return (index if base_first else slices - 1 - index) / slices


def stack_features(labels: LabelMap, crop_rows: Sequence[CineSlice], base_first: bool) -> list[CineSlice]:
    """Describe each slice in relation to the others of its stack. `crop_rows` are the slices' `crop_features`."""
    ventricle = labels.ventricle
    areas, cavities = slice_areas(ventricle), slice_areas(labels.cavity)
    relative_sharpness = _relative([row["sharpness_crop"] for row in crop_rows], areas)
    relative_contrast = _relative([row["rms_contrast_crop"] for row in crop_rows], areas)
    rows, middle = [], np.flatnonzero(areas)[[0, -1]].mean() if areas.any() else 0
    for k, area in enumerate(areas):
        beside = [j for j in (k - 1, k + 1) if 0 <= j < len(areas) and areas[j]]
        rows.append(
            CineSlice(
                position=position(k, len(areas), base_first),
                towards_apex=bool((k - middle) * (1 if base_first else -1) > 0),
                segmented=bool(area),
                interior=bool(areas[:k].any() and areas[k + 1 :].any()),
                segmented_neighbours=len(beside),
                relative_size=float(area / max(areas.max(), 1)),
                relative_cavity=float(cavities[k] / max(cavities.max(), 1)),
                neighbour_agreement=max((dice(ventricle[k], ventricle[j]) for j in beside), default=0.0),
                neighbour_size=float(max(areas[beside], default=0) / max(areas.max(), 1)),
                size_jump=max(_jump(areas, k), _jump(cavities, k)) if len(beside) == 2 else 0.0,
                relative_sharpness=relative_sharpness[k],
                relative_rms_contrast=relative_contrast[k],
            )
        )
    if "right_ventricle" in labels.schema:
        return [
            row | right
            for row, right in zip(rows, _right_ventricle_stack_features(labels.right_ventricle), strict=True)
        ]
    return rows


def _relative(values: Sequence[float], areas: Array) -> list[float]:
    """Divide each slice's value by the median of the segmented slices, with 1 added to both.

    One spoilt slice differs from the rest of its stack, whatever the scanner.
    """
    median = np.median([value for value, area in zip(values, areas, strict=True) if area] or 0)
    return [float((value + 1) / (median + 1)) for value in values]


def _right_ventricle_stack_features(right: Array) -> list[CineSlice]:
    areas = slice_areas(right)
    around, largest = np.pad(areas, 1), max(areas.max(), 1)
    return [
        {
            "rv_interior": bool(areas[:k].any() and areas[k + 1 :].any()),
            "rv_relative_size": float(area / largest),
            "rv_neighbour_size": float(around[[k, k + 2]].max() / largest),
        }
        for k, area in enumerate(areas)
    ]


def _jump(areas: Array, k: int) -> float:
    """Return how far an area lies outside the range of its two neighbours' areas, as a share of the larger."""
    low, high = sorted(areas[[k - 1, k + 1]].tolist())
    return float(max(low - areas[k], areas[k] - high, 0) / max(high, areas[k], 1))
