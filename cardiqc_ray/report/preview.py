"""Makes the pictures and contours of a stack that the pages show, while its pixels are in memory.

They show only the heart's surroundings, which leaves out any text that was burnt into an image's margins.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from cardiqc_ray.core.types import Array, Outlines, Preview
from cardiqc_ray.methods.crop import Crop, sample, scaling
from cardiqc_ray.methods.shapes import bounds

_TILE_PX = 128
# Contours are traced on a finer grid than the tile's, or they would show its steps.
_TRACING_PX = 2 * _TILE_PX
_JPEG_QUALITY = 85


def tile_crop(ventricle: Array, shape: tuple[int, ...], margin: float = 1.6) -> tuple[Crop, Array]:
    """Choose the square that the tiles show, `margin` times as wide as the mask `ventricle`.

    Return it as a crop of slices that are resized to `shape`, with the matrix from contours to the native grid.
    """
    box = bounds(cv2.resize(ventricle.astype(np.uint8), shape[::-1], interpolation=cv2.INTER_NEAREST))
    assert box, "only a stack with a heart gets a preview"
    crop = Crop(box.x, box.y, margin * box.side, _TILE_PX)
    return crop, scaling(shape, ventricle.shape) @ Crop(crop.x, crop.y, crop.side, _TRACING_PX).to_image


def trace_contours(regions: dict[str, Array], to_native: Array) -> list[dict[str, str]]:
    """Trace each region's contour in each slice, as SVG path data by the region's name."""
    return [
        {name: _svg_path(mask, to_native) for name, mask in zip(regions, masks, strict=True)}
        for masks in zip(*regions.values(), strict=True)
    ]


def pack_preview(
    rows: list[Array],
    paths: dict[str, list[dict[str, str]]],
    base_first: bool,
    curve: list[float] | None = None,
    frames: Sequence[list[dict[str, str]]] = (),
) -> Preview:
    """Join rows of tiles into one JPEG sheet. The other arguments are those of `Outlines`."""
    sheet = cv2.imencode(".jpg", np.vstack(rows), [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])[1].tobytes()
    return Preview(sheet, Outlines(_TILE_PX, _TRACING_PX, base_first, paths, curve, frames))


def _svg_path(region: Array, to_native: Array) -> str:
    if not region.any():
        return ""
    fine = sample(region.astype(np.uint8) * 255, to_native, (_TRACING_PX,) * 2) > 127
    contours, _ = cv2.findContours(fine.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    corners = (cv2.approxPolyDP(contour, 0.9, True).ravel().tolist() for contour in contours)
    return "".join(f"M{' '.join(map(str, points))}Z" for points in corners if len(points) >= 6)
