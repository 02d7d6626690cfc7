"""Makes a cine's pictures for the pages: for each phase, a row of raw slices and a row of enhanced ones.

Where every frame was segmented, a row for each frame follows.
"""

from dataclasses import replace

import numpy as np

from cardiqc_ray.cine.prepare import Prepared
from cardiqc_ray.cine.types import Prediction
from cardiqc_ray.core.labels import LabelMap
from cardiqc_ray.core.types import Array, Preview
from cardiqc_ray.methods.pixels import without_padding
from cardiqc_ray.report.preview import pack_preview, tile_crop, trace_contours

# The side of the tiles where they show both ventricles.
_BIVENTRICULAR_CROP_HEART_WIDTHS = 1.25


def preview(stack: Prepared, prediction: Prediction, cycle: LabelMap | None = None) -> Preview:
    """Make the sheet and its contours. Slices lie as in the source, with square pixels, and all have the same crop.

    `cycle` has the masks of every frame, if all were segmented.
    """
    undo, phases = stack.orientation.undo, prediction.phases
    shape = undo(np.empty(stack.images.shape[2:])).shape

    def unpadded(labels: LabelMap) -> LabelMap:
        return replace(labels, values=without_padding(labels.values, stack.padding))

    masks = {phase: unpadded(predicted.labels) for phase, predicted in phases.items()}
    heart = np.any([labels.values.any(0) for labels in masks.values()], axis=0)
    has_right = any(labels.right_ventricle.any() for labels in masks.values())
    crop, to_native = (
        tile_crop(heart, shape, _BIVENTRICULAR_CROP_HEART_WIDTHS) if has_right else tile_crop(heart, shape)
    )

    def tile_row(images: Array) -> Array:
        return np.hstack(list(map(crop.cut, undo(images))))

    rows, paths = [], {}
    for phase, predicted in phases.items():
        index = stack.frame_numbers.index(predicted.frame)
        rows += [tile_row(stack.plain[index]), tile_row(stack.images[index])]
        paths[phase.value] = trace_contours(
            _regions(masks[phase]) | {"trabeculae": masks[phase].region("trabeculae")}, to_native
        )
    frames = (
        [trace_contours(_regions(unpadded(cycle[index])), to_native) for index in range(len(cycle))] if cycle else []
    )
    rows += [tile_row(stack.plain[index]) for index in range(len(frames))]
    return pack_preview(rows, paths, prediction.base_first, prediction.cavity_curve, frames)


def _regions(labels: LabelMap) -> dict[str, Array]:
    return {"epicardium": labels.ventricle, "endocardium": labels.cavity, "right_ventricle": labels.right_ventricle}
