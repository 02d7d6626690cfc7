"""From a scanner's intensities to the 8-bit images that the networks see."""

import cv2
import numpy as np

from cardiqc_ray.core.config import Enhancement
from cardiqc_ray.core.types import Array


def window(volume: Array, percentile: float) -> Array:
    """One frame's slices in 0..1, clipped at `percentile` and at 100 − `percentile`.

    This is what makes a heart look the same in 8 bits, in 16 bits with bright fat, and in floats.
    """
    low, high = np.percentile(volume, [100 - percentile, percentile])
    if high <= low:
        low, high = float(volume.min()), float(volume.max())
    return np.clip((volume - low) / ((high - low) or 1), 0, 1).astype(np.float32)


def working_shape(shape: tuple[int, ...], aspect: float, size: int) -> tuple[int, int]:
    """The rows and columns that give square pixels and a longest side of `size`."""
    height, width = shape[-2] * aspect, shape[-1]
    scale = size / max(height, width)
    return max(1, round(height * scale)), max(1, round(width * scale))


def resize(image: Array, shape: tuple[int, int]) -> Array:
    """Bicubic, or by area where the image shrinks, since bicubic would alias."""
    shrinks = shape[0] < image.shape[0] and shape[1] < image.shape[1]
    return cv2.resize(image, shape[::-1], interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_CUBIC)


def to_bytes(image: Array, shape: tuple[int, int]) -> Array:
    """A slice resized to `shape` and min–max rescaled to 8 bits."""
    resized = resize(image, shape)
    low, high = float(resized.min()), float(resized.max())
    scale = 255 / (high - low) if high - low > 1e-6 else 0
    return cv2.convertScaleAbs(resized, alpha=scale, beta=-low * scale)


def enhance(image: Array, config: Enhancement) -> Array:
    """The bilateral filter, then CLAHE, on an 8-bit slice."""
    if not config.filters:
        return image
    smooth = cv2.bilateralFilter(image, config.bilateral_diameter, config.sigma_colour, config.sigma_space)
    return cv2.createCLAHE(config.clahe_clip, (config.clahe_tiles, config.clahe_tiles)).apply(smooth)
