"""Simulates a magnitude reconstruction of late enhancement from the phase-sensitive one.

A phase-sensitive image holds the signal with its sign. The magnitude is its distance from zero, so what lies below
zero comes out bright, and noise is Rician. Here intensities are levels: healthy muscle is 0 and blood is 1.
"""

from dataclasses import replace

import cv2
import numpy as np

from cardiqc_ray.core.types import Array
from cardiqc_ray.learn.augmentation import coil_shading
from cardiqc_ray.lge.levels import Levels
from cardiqc_ray.lge.preparation import MIN_TISSUE_GREY, grey_levels
from cardiqc_ray.lge.training.cases import LgeCase


def as_magnitude(levels: Array, air: Array, rng: np.random.Generator, inverted: bool = True) -> Array:
    """Return one stack's slices as magnitudes, with air at 0, for a random inversion time, noise and coil.

    The muscle is left grey where the nulling is late, and passes through zero where it is early.
    A cine isn't `inverted`, and has no nulling.
    """
    signal, muscle = levels - air, -air
    nulling = rng.uniform(-0.1, 0.3) if rng.random() < 0.7 else 0
    shift = np.maximum(muscle - nulling, 0) * (rng.random() < 0.8 and inverted)
    # An earlier inversion time lowers all tissue alike, but air has no signal to lose. A scanner that
    # misjudges the phase moves the null point of everything.
    tissue = (signal / np.maximum(shift, 0.3)).clip(0, 1) if rng.random() < 0.75 else 1
    real, imaginary = rng.uniform(0.01, 0.16) * rng.standard_normal((2, *levels.shape), np.float32)
    coil = coil_shading(levels.shape[1:], rng.uniform(0, 0.25), 3, rng)
    return np.hypot(coil * (signal - shift * tissue) + real, imaginary).astype(np.float32)


def magnitude_copy(case: LgeCase) -> LgeCase:
    """Return the case as a magnitude image, the same on every call. A phase-sensitive image's padding stays black."""
    images = grey_levels(case.pixels, None)
    levels, air = Levels.of(images, case.tissues).scaled(images, np.arange(len(images)))
    in_image = np.stack(
        [cv2.erode((image > MIN_TISSUE_GREY).view(np.uint8), np.ones((5, 5), np.uint8)) for image in images]
    )
    return replace(case, pixels=as_magnitude(levels, air, np.random.default_rng(int(case.key, 16))) * in_image)
