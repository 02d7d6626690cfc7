"""The parts of a random training sample that both pipelines use. What imitates one contrast is in its pipeline."""

import math

import numpy as np

from cardiqc_ray.core.types import Array
from cardiqc_ray.methods.crop import rotation, sample
from cardiqc_ray.phantom.heart import smooth_field


def one_hot(values: Array, classes: int) -> Array:
    """Give each label but the background a channel that is 0 or 255, so that a mask can be interpolated."""
    return np.take(255 * np.eye(classes, dtype=np.uint8)[:, 1:], values, axis=0)


def channel_shares(channels: Array, to_image: Array, size: int) -> Array:
    """Resample `one_hot` channels into a crop, as each label's share of each pixel. `to_image` is as in `sample`."""
    return sample(channels, to_image, (size, size)) / np.float32(255)


def random_rotation(rng: np.random.Generator, max_log_stretch: float = 0) -> Array:
    """Draw a matrix that turns by any angle, flips half the time, and may stretch one axis at the other's cost."""
    angle = rng.uniform(0, 2 * math.pi)
    stretch = math.exp(rng.uniform(-max_log_stretch, max_log_stretch)) if max_log_stretch else 1
    return rotation(angle, rng.choice([-1, 1])) @ np.diag([stretch, 1 / stretch, 1])


def random_run(n_slices: int, length: int, overhang: int, rng: np.random.Generator) -> slice:
    """Draw `length` slices in a row, or all if there are fewer.

    A run may start up to `overhang` slices too early or too late, and is then moved inside. That draws the ends of the
    stack more often, which otherwise only one run would reach.
    """
    last_start = max(0, n_slices - length)
    start = int(np.clip(rng.integers(-overhang, last_start + overhang + 1), 0, last_start))
    return slice(start, start + length)


def coil_shading(shape: tuple[int, ...], log_strength: float, cells: int, rng: np.random.Generator) -> Array:
    """Draw a receive coil's smooth gain, which changes about `cells` times across the image."""
    return np.exp(log_strength * smooth_field(shape, cells, rng))
