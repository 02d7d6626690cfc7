"""Turning the networks' outputs into a `Prediction`: masks on the source's grid, and each slice's features."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from cardiqc_ray.cine import features
from cardiqc_ray.cine.boxes import SURE_CONFIDENCE
from cardiqc_ray.cine.masks import CropSegmentation, native_mask
from cardiqc_ray.cine.phased_stack import CroppedStack, PhaseFrame
from cardiqc_ray.cine.prepare import Prepared
from cardiqc_ray.cine.presence.decision import Decision
from cardiqc_ray.cine.rows import CineSlice
from cardiqc_ray.cine.types import PhaseMask, Prediction, Terms, Ventricle
from cardiqc_ray.core.labels import LabelMap
from cardiqc_ray.core.types import Box, Detection, EnsembleOutput, Phase
from cardiqc_ray.methods.stack_shape import base_comes_first


class LabelledFrame(NamedTuple):
    """A phase's mask on the source's grid, and the features that each of its slices has by itself.

    `presence_terms` is as in `PhaseMask`.
    """

    labels: LabelMap
    rows: list[CineSlice]
    presence_terms: dict[Ventricle, Terms]


def label_frame(
    stack: Prepared,
    frame: PhaseFrame,
    outputs: Sequence[EnsembleOutput],
    raw: CropSegmentation,
    clean: CropSegmentation,
    decision: Decision,
) -> LabelledFrame:
    """Make a phase's mask and features from the ensemble's `outputs`, which has one for each slice of `frame.pixels`.

    `raw` is the outputs' segmentation, and `clean` what the `decision` on presence leaves of it.
    """
    rows, crops = list(frame.rows), frame.crops or []
    raw_areas, clean_areas = raw.cavity_areas(), clean.cavity_areas()
    for place, (index, pixels) in enumerate(frame.pixels.items()):
        box = frame.detections[index].ventricle
        row = rows[index] | features.crop_features(pixels, outputs[place], clean.labels[place], crops[index], box)
        # Cavity that is removed right beside the ventricle is doubt about its end, which presence already weighs.
        if not clean_areas[max(0, place - 1) : place + 2].any():
            row["stray_share"] = int(raw_areas[place]) / max(int(clean_areas.sum()), 1)
        rows[index] = row
    mask = native_mask(stack, crops, list(frame.pixels), clean)
    rows = [row | presence for row, presence in zip(rows, decision.columns(stack, crops, mask), strict=True)]
    return LabelledFrame(mask, rows, decision.terms)


def assemble_prediction(
    phased: CroppedStack, labelled: Mapping[Phase, LabelledFrame], screened: bool, trusts_rings: bool
) -> Prediction:
    """Add the features that compare a slice with its stack, and decide whether the stack shows a heart at all.

    Slices that were `screened` keep the base at the end that the boxes showed, since they were judged by that.
    """
    stack, masks = phased.prepared, dict[Phase, PhaseMask]()
    base_first = base_comes_first([frame.labels for frame in labelled.values()])
    for phase, frame in phased.frames.items():
        labels, rows, terms = labelled[phase]
        in_stack = features.stack_features(labels, rows, phased.base_first if screened else base_first)
        parts = zip(rows, in_stack, stack.metrics_of(frame.index), strict=True)
        rows = [row | relative | metrics for row, relative, metrics in parts]
        boxes = [
            Detection(_on_source_grid(found.ventricle, stack), _on_source_grid(found.cavity, stack))
            for found in frame.detections
        ]
        masks[phase] = PhaseMask(stack.frame_numbers[frame.index], labels, rows, boxes, list(frame.pixels), terms)
    has_heart = any(_shows_heart(mask.features, trusts_rings) for mask in masks.values())
    first_crops = next(iter(phased.frames.values())).crops or ()
    return Prediction(masks, has_heart, phased.cavity_curve, first_crops, base_first)


def _on_source_grid(box: Box | None, stack: Prepared) -> Box | None:
    if not box:
        return None
    down, across = (
        native / working for native, working in zip(stack.native_shape, stack.images.shape[2:], strict=True)
    )
    scaled = Box(box.x * across, box.y * down, box.width * across, box.height * down, box.confidence)
    upright, ((top, _), (left, _)) = stack.orientation.undo_box(scaled, stack.native_shape), stack.padding
    return replace(upright, x=upright.x + left, y=upright.y + top)


def _shows_heart(rows: Sequence[CineSlice], trusts_rings: bool) -> bool:
    """Return whether the networks are sure of a ventricle in at least two slices (one of two) and a sixth of all.

    Either the detector is sure and the segmenter agrees, or the segmenter is sure of a ring by itself.
    """

    def is_detected(row: CineSlice) -> bool:
        return row["lv_confidence"] >= SURE_CONFIDENCE and row["box_agreement"] >= 0.6 and row["view_agreement"] >= 0.75

    def is_ring(row: CineSlice) -> bool:
        clear = row["expected_cavity_dice"] >= 0.85 and row["blood_contrast"] >= 1.5 and row["roundness"] >= 0.75
        return clear and row["view_agreement"] >= 0.7 and row["ring_closure"] >= 0.85

    sure = sum(row["relative_cavity"] > 0 and (is_detected(row) or (trusts_rings and is_ring(row))) for row in rows)
    looked_at = max(1, sum(not row["screened_out"] for row in rows))
    return sure >= max(min(2, looked_at / 2), looked_at / 6)
