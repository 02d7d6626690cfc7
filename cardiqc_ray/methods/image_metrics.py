"""Numbers that describe an 8-bit image."""

import cv2
import numpy as np

from cardiqc_ray.core.types import Array


def entropy(image: Array) -> float:
    """Return the Shannon entropy in bits: −Σ p log₂ p over the 256 grey levels."""
    counts = cv2.calcHist([image], [0], None, [256], [0, 256]).ravel()
    shares = counts[counts > 0] / image.size
    return abs(float((shares * np.log2(shares)).sum()))


def rms_contrast(image: Array) -> float:
    """Return the standard deviation of the grey levels."""
    return float(cv2.meanStdDev(image)[1].item())


def sharpness(image: Array) -> float:
    """Return the mean of √(Gx² + Gy²), with 3 × 3 Sobel gradients."""
    across, down = cv2.Sobel(image, cv2.CV_32F, 1, 0), cv2.Sobel(image, cv2.CV_32F, 0, 1)
    # Not cv2.magnitude, whose last digit changes from call to call: a resumed run must equal an undisturbed one.
    squares = np.add(np.square(across, across), np.square(down, down), across)
    return float(np.sqrt(squares, squares).mean(dtype=np.float64))


METRICS = {metric.__name__: metric for metric in (entropy, rms_contrast, sharpness)}
