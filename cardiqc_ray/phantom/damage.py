"""Simulations of what goes wrong in real scans.

Each function takes a slice in 0..1, its labels and a strength, where 1 ruins most slices.
"""

import math
from collections.abc import Callable

import cv2
import numpy as np

from cardiqc_ray.core.labels import Label, LabelMap
from cardiqc_ray.core.types import Array

Damage = Callable[[Array, LabelMap, float, np.random.Generator], Array]


def noise(image: Array, labels: LabelMap, strength: float, rng: np.random.Generator) -> Array:
    """Add Rician noise: take the magnitude of a signal with Gaussian noise on both of its channels."""
    real, imaginary = 0.6 * strength * rng.standard_normal((2, *image.shape), dtype=np.float32)
    return cv2.magnitude(image + real, imaginary)


def ghosts(image: Array, labels: LabelMap, strength: float, rng: np.random.Generator) -> Array:
    """Simulate motion during the scan: lines of k-space see a displaced body, which smears copies along one axis."""
    axis = int(rng.integers(2))
    lines = image.shape[axis]
    breathing = np.sin(2 * math.pi * np.arange(lines) / rng.uniform(3, 12) + rng.uniform(0, 2 * math.pi))
    displacement = 0.08 * lines * strength * (breathing + 0.3 * rng.standard_normal(lines))
    ramp = np.expand_dims(np.exp(-2j * math.pi * np.fft.fftfreq(lines) * displacement), 1 - axis)
    return np.abs(np.fft.ifft(np.fft.fft(image, axis=axis) * ramp, axis=axis)).astype(np.float32)


def blur(image: Array, labels: LabelMap, strength: float, rng: np.random.Generator) -> Array:
    """Blur the slice, as too coarse a matrix or failed gating would."""
    return cv2.GaussianBlur(image, (0, 0), 0.1 + 0.03 * max(image.shape) * strength)


def dropout(image: Array, labels: LabelMap, strength: float, rng: np.random.Generator) -> Array:
    """Put a signal void over part of the ventricle, as a wire or a valve would."""
    x, y, radius = _about_ventricle(labels)
    angle = rng.uniform(0, 2 * math.pi)
    distance = np.hypot(x - 0.6 * radius * math.cos(angle), y - 0.6 * radius * math.sin(angle))
    return (image * (1 - np.exp(-((distance / (1.2 * radius * strength + 1)) ** 4)))).astype(np.float32)


def open_ring(image: Array, labels: LabelMap, strength: float, rng: np.random.Generator) -> Array:
    """Replace a sector of the wall with blood, as where a slice cuts the outflow tract."""
    return opened(image, labels, strength, rng)[0]


def opened(image: Array, labels: LabelMap, strength: float, rng: np.random.Generator) -> tuple[Array, LabelMap]:
    """Do what `open_ring` does, and also return the labels that the slice then has."""
    if not labels.cavity.any():
        return image, labels
    x, y, radius = _about_ventricle(labels)
    bearing = np.angle((x + 1j * y) * np.exp(1j * rng.uniform(0, 2 * math.pi)))
    sector = (np.abs(bearing) < 1.3 * strength) & (np.hypot(x, y) < 1.6 * radius)
    blend = cv2.GaussianBlur(sector.astype(np.float32), (0, 0), 1)
    blood = np.percentile(image[labels.cavity], 70) + rng.normal(0, 0.02, image.shape)
    values = np.where(sector & labels.myocardium, Label.BACKGROUND, labels.values).astype(np.uint8)
    return (image * (1 - blend) + blood * blend).astype(np.float32), LabelMap(values)


def _about_ventricle(labels: LabelMap) -> tuple[Array, Array, float]:
    """Return each pixel's x and y from the ventricle's centre (or else the image's), and the ventricle's radius."""
    rows, columns = np.mgrid[: len(labels), : labels.values.shape[1]]
    inside = labels.ventricle
    if not inside.any():
        return columns - columns.mean(), rows - rows.mean(), len(rows) / 10
    return columns - columns[inside].mean(), rows - rows[inside].mean(), math.sqrt(inside.sum() / math.pi)


DAMAGES: dict[str, Damage] = {kind.__name__: kind for kind in (noise, ghosts, blur, dropout, open_ring)}
