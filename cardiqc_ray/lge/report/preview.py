"""Makes the pictures of late enhancement for the pages: a row with Grad-CAM, and a plain row for the contours."""

import cv2
import numpy as np

from cardiqc_ray.core.types import Array, Phase, Preview, Stack
from cardiqc_ray.lge.preparation import grey_levels
from cardiqc_ray.lge.tissues import TissueMap
from cardiqc_ray.methods.crop import sample, scaling
from cardiqc_ray.methods.enhancement import working_shape
from cardiqc_ray.methods.stack_shape import bulk_comes_first
from cardiqc_ray.report.preview import pack_preview, tile_crop, trace_contours

_MAX_GRAD_CAM_OPACITY = 0.65


def preview(stack: Stack, tissues: TissueMap, attention: Array) -> Preview:
    """Make the sheet and its contours. `attention` is Grad-CAM, which is shown on one scale for the whole stack."""
    native = tissues.values.shape[1:]
    shape = working_shape(native, stack.grid.aspect, max(native))
    crop, to_outlines = tile_crop(tissues.ventricle.max(0), shape)
    to_native, size = scaling(shape, native) @ crop.to_image, (crop.size, crop.size)
    images = map(_windowed_to_ventricle, grey_levels(stack.pixels[0], None), tissues.ventricle)
    plain = np.hstack([sample(image, to_native, size, cv2.INTER_CUBIC) for image in images]).clip(0, 255)[..., None]
    heat = np.hstack([sample(weights, to_native, size) for weights in attention / (attention.max() or 1)])
    colours = cv2.applyColorMap(cv2.convertScaleAbs(heat, alpha=255), cv2.COLORMAP_INFERNO)
    opacity = _MAX_GRAD_CAM_OPACITY * heat[..., None] ** 0.5
    rows = [((1 - opacity) * plain + opacity * colours).astype(np.uint8), plain.repeat(3, -1).astype(np.uint8)]
    regions = {"epicardium": tissues.ventricle, "endocardium": tissues.cavity}
    paths = trace_contours(regions | {"infarct": tissues.infarct, "no-reflow": tissues.no_reflow}, to_outlines)
    return pack_preview(rows, {Phase.SINGLE.value: paths}, bulk_comes_first(tissues.ventricle.sum((1, 2))))


def _windowed_to_ventricle(image: Array, ventricle: Array) -> Array:
    """Spread the grey levels over the ventricle, which spans only a small part of a phase-sensitive image's range."""
    low, high = np.percentile(image[ventricle] if ventricle.any() else image, [1, 99])
    return (25 + 195 * (image - low) / ((high - low) or 1)).astype(np.float32)
