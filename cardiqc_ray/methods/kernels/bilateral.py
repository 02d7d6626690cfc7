"""A bilateral filter within one grey level of OpenCV's. It computes the weights that OpenCV looks up singly."""

import math
from functools import lru_cache
from typing import Any

import cv2
import numpy as np

from cardiqc_ray.core.types import Array
from cardiqc_ray.methods.kernels.jit import WIDEST, Kernel, Memory, Total, Value, aligned, kernel

# This many neighbouring pixels of a row are filtered together.
_RUN_PIXELS = 4 * WIDEST
# A float's bits, read as an integer, are about 2²³ · (127 + log₂ of it).
_EXPONENT_STEP = 2**23
_EXPONENT_BIAS = 127
# The factor by which `_power_of_two` is too large. It cancels in a weighted mean.
_GAIN = 2.0762


def bilateral(image: Array, diameter: int, sigma_colour: float, sigma_space: float) -> Array:
    """Filter an 8-bit image as `cv2.bilateralFilter` does.

    Two pixels have the same weight for each other, so the earlier computes it and keeps it for the later.
    """
    (rows, columns), radius = image.shape, max(1, diameter // 2)
    stride = -(-(columns + 2 * radius) // _RUN_PIXELS) * _RUN_PIXELS
    margins = 2 * radius + 1, radius + 1, radius, stride - columns - radius
    # In these units, a difference's square is what it takes off the bits of its weight.
    unit = math.sqrt(_EXPONENT_STEP * math.log2(math.e) / 2) / _bounded(sigma_colour)
    bordered = cv2.copyMakeBorder(image, *margins, cv2.BORDER_REFLECT_101)
    padded = cv2.addWeighted(bordered, unit, bordered, 0, 0, aligned(bordered.size).reshape(-1, stride), cv2.CV_32F)
    down, across, bits = later_neighbours(radius, sigma_space)
    # The weights of the last radius + 1 rows are kept, each row in its turn. One more row is a margin on either side.
    turns, count = np.arange(radius + 1)[:, None], len(bits)
    kept = aligned(((radius + 1) * count + 2) * stride)
    kept.fill(0)
    sources = ((turns - down) % (radius + 1) * count + np.arange(count) + 1) * stride - across
    out = np.empty((rows + radius, stride), np.uint8)
    places = down * stride + across
    _filter(
        padded,
        out,
        *out.shape,
        radius + 1,
        count,
        places,
        _EXPONENT_STEP * (_EXPONENT_BIAS + bits),
        kept,
        sources,
        1 / unit,
    )
    return np.ascontiguousarray(out[radius:, radius : radius + columns])


@lru_cache(maxsize=16)
def later_neighbours(radius: int, sigma_space: float) -> tuple[Array, Array, Array]:
    """List the neighbours that follow a pixel, which are half of its disc.

    The result is each one's offset in rows and in columns, and log₂ of the weight of its distance.
    """
    down, across = (axis[len(axis) // 2 + 1 :] - radius for axis in np.nonzero(np.ones((2 * radius + 1,) * 2)))
    inside = (squares := down**2 + across**2) <= radius**2
    bits = -squares[inside] * math.log2(math.e) / 2 / _bounded(sigma_space) ** 2
    return down[inside], across[inside], bits.astype(np.float32)


def _bounded(sigma: float) -> float:
    """Limit a sigma to the range beyond which it changes no pixel, and could overflow."""
    return min(max(sigma, 0.01), 1e6)


def _in_bounds(*arguments: Any) -> bool:
    padded, out, rows, stride, turns, count, places, bits, kept, sources, _ = arguments
    reach = np.abs(places).max()
    return bool(
        stride % _RUN_PIXELS == 0
        and (out.size, places.size, bits.size, sources.size) == (rows * stride, count, count, turns * count)
        and reach <= min(turns * stride, padded.size - (rows + turns) * stride)
        and sources.min() >= 0
        and max(sources.max(), turns * count * stride) + stride <= kept.size
    )


@kernel("float32[] uint8[] int64 int64 int64 int64 int64[] float32[] float32[] int64[] float32", _in_bounds, WIDEST)
def _filter(
    k: Kernel,
    padded: Memory,
    out: Memory,
    rows: Value,
    stride: Value,
    turns: Value,
    count: Value,
    places: Memory,
    bits: Memory,
    kept: Memory,
    sources: Memory,
    grey: Value,
) -> None:
    runs = range(0, _RUN_PIXELS, WIDEST)
    for row in k.range(rows):
        turn = row % turns * count
        for column in k.range(stride, _RUN_PIXELS):
            here = padded + ((row + turns) * stride + column)
            centres = [here.load(run) for run in runs]
            weights_here = kept + ((turn + 1) * stride + column)
            for neighbour in k.range(count):
                later, nearness = here + places[neighbour], bits[neighbour].spread()
                for run, centre in zip(runs, centres, strict=True):
                    difference = centre - later.load(run)
                    weights_here.store(neighbour * stride + run, _power_of_two(nearness - difference * difference))
            weights, sums = [Total(k.constant(_GAIN)) for _ in runs], [Total(centre * _GAIN) for centre in centres]
            for neighbour in k.range(count):
                later, earlier = here + places[neighbour], here + places[neighbour] * -1
                forwards, backwards = weights_here + neighbour * stride, kept + (sources[turn + neighbour] + column)
                for i, run in enumerate(runs):
                    ahead, behind = forwards.load(run), backwards.load(run)
                    weights[i] += ahead + behind
                    sums[i] += ahead * later.load(run)
                    sums[i] += behind * earlier.load(run)
            for run, weight, total in zip(runs, weights, sums, strict=True):
                out.store(row * stride + column + run, (total / weight * grey.spread()).to_byte())


def _power_of_two(bits: Value) -> Value:
    """Approximate `_GAIN` times the power of two that has these bits. It stays above 2⁻⁶⁴, as denormals are slow.

    Read as a float, the bits run straight from one power of two to the next. Half a step later, their error is the
    opposite, and the sum of both is within 0.76%: too little to move a weighted mean of bytes by a whole level.
    """
    whole = bits.at_least(_EXPONENT_STEP * (_EXPONENT_BIAS - 64)).to("int32")
    return whole.view("float32") + (whole + _EXPONENT_STEP // 2).view("float32") * 0.5**0.5
