"""Images with no heart in them, which a detector must learn to leave alone."""

import cv2
import numpy as np

from cardiqc_ray.core.types import Array
from cardiqc_ray.phantom.heart import smooth_field


def decoy(shape: tuple[int, int], rng: np.random.Generator) -> Array:
    """Draw a slice in 0..1 of noise, clouds or folds, sometimes inside a bright shell as in a head or a limb."""
    image = smooth_field(shape, int(np.exp(rng.uniform(1.5, 5.3))), rng)
    if rng.random() < 0.5:
        image = np.tanh(rng.uniform(1, 6) * (np.abs(image) - rng.uniform(0.2, 1.2)))
    image = (image - image.min()) / np.ptp(image)
    if rng.random() < 0.6:
        rows, columns = np.indices(shape)
        radius = np.hypot((rows / shape[0] - 0.5), (columns / shape[1] - 0.5) * rng.uniform(0.8, 1.3))
        radius /= rng.uniform(0.28, 0.48)
        image = rng.uniform(0.1, 0.4) + rng.uniform(0.1, 0.6) * image
        image[radius > 0.86] = 0.08
        image[radius > 0.93] = rng.uniform(0.3, 1)
        image[radius > 1] = 0
    return cv2.GaussianBlur(image.astype(np.float32), (0, 0), rng.uniform(0.3, 1))
