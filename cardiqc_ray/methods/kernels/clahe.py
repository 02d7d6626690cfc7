"""Contrast-limited adaptive histogram equalisation of an 8-bit image, as OpenCV defines it."""

from functools import lru_cache
from typing import Any

import cv2
import numpy as np

from cardiqc_ray.core.types import Array
from cardiqc_ray.methods.kernels.jit import WIDEST, Kernel, Memory, Value, kernel, vector

_LEVELS = np.arange(256)


def clahe(image: Array, clip: float, tiles: int) -> Array:
    (rows, columns), (height, width) = image.shape, tile_shape(image.shape, tiles)
    stride = -(-width * tiles // WIDEST) * WIDEST
    padded = cv2.copyMakeBorder(image, 0, height * tiles - rows, 0, stride - columns, cv2.BORDER_REFLECT_101)
    counts = [
        cv2.calcHist([padded[top : top + height, left : left + width]], [0], None, [256], [0, 256])
        for top in range(0, height * tiles, height)
        for left in range(0, width * tiles, width)
    ]
    curves = tone_curves(np.array(counts, np.int64).reshape(tiles, tiles, 256), clip)
    # Between four tiles' centres, one 32-bit word for each grey level holds what all four make of it.
    near = np.clip(np.arange(tiles + 1)[:, None] + (-1, 0), 0, tiles - 1)
    words = np.ascontiguousarray(np.moveaxis(curves[near[:, None, :, None], near[:, None, :]], 4, 2)).reshape(-1, 4)
    (bands, down), (cells, across) = between_centres(rows, height, tiles), between_centres(stride, width, tiles)
    out = np.empty((rows, stride), np.uint8)
    _blend(padded, out, rows, stride, words.view(np.int32), bands * 256 * (tiles + 1), down, cells * 256, across)
    return np.ascontiguousarray(out[:, :columns])


def tile_shape(shape: tuple[int, ...], tiles: int) -> tuple[int, int]:
    """Return a tile's rows and columns. Where the tiles don't divide one side evenly, OpenCV lengthens both sides."""
    uneven = bool(shape[-2] % tiles or shape[-1] % tiles)
    return shape[-2] // tiles + uneven, shape[-1] // tiles + uneven


def tone_curves(counts: Array, clip: float) -> Array:
    """Turn each tile's histogram (..., 256) into its lookup table. Counts above the limit are shared by all levels."""
    pixels = int(counts.reshape(-1, 256)[0].sum())
    clipped = np.minimum(counts, max(1, int(min(clip, 256) * pixels / 256)))
    each, rest = np.divmod(pixels - clipped.sum(-1, keepdims=True), 256)
    step = 256 // np.maximum(rest, 1)
    totals = clipped.cumsum(-1) + each * (_LEVELS + 1) + np.minimum(_LEVELS // step + 1, rest)
    return np.rint(totals.astype(np.float32) * (np.float32(255) / np.float32(pixels))).astype(np.uint8)


@lru_cache(maxsize=64)
def between_centres(length: int, tile: int, tiles: int) -> tuple[Array, Array]:
    """Return, for each row or column, how many tiles' centres it has passed, and the weight of the next tile."""
    place = np.arange(length, dtype=np.float32) * (np.float32(1) / np.float32(tile)) - np.float32(0.5)
    return np.minimum(np.floor(place).astype(np.int64) + 1, tiles), place - np.floor(place)


def _in_bounds(*arguments: Any) -> bool:
    image, out, rows, columns, words, bands, down, cells, across = arguments
    return bool(
        columns % WIDEST == 0
        and min(image.size, out.size) >= rows * columns
        and (bands.size, down.size, cells.size, across.size) == (rows, rows, columns, columns)
        and min(bands.min(), cells.min()) >= 0
        and bands.max() + cells.max() + 256 <= words.size
    )


@kernel("uint8[] uint8[] int64 int64 int32[] int64[] float32[] int64[] float32[]", _in_bounds, WIDEST)
def _blend(
    k: Kernel,
    image: Memory,
    out: Memory,
    rows: Value,
    columns: Value,
    words: Memory,
    bands: Memory,
    down: Memory,
    cells: Memory,
    across: Memory,
) -> None:
    def mix(first: Value, second: Value, share: Value) -> Value:
        return first * (k.constant(1) - share) + second * share

    for row in k.range(rows):
        band, below = words + bands[row], down[row].spread()
        for column in k.range(columns, WIDEST):
            at, right = row * columns + column, across.load(column)
            word = vector([band[cells[column + lane] + image[at + lane].to("int64")] for lane in range(WIDEST)])
            a, b, c, d = ((word >> shift & 255).to("float32") for shift in (0, 8, 16, 24))
            out.store(at, mix(mix(a, b, right), mix(c, d, right), below).to_byte())
