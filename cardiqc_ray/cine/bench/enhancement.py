"""Times the published enhancement on one core, with our kernels and with OpenCV's."""

import time
from collections.abc import Callable, Sequence
from itertools import cycle

import cv2
import numpy as np

from cardiqc_ray.cine.bench.figures import EnhancementTimes
from cardiqc_ray.core.config import Enhancement
from cardiqc_ray.core.types import Array
from cardiqc_ray.methods.enhancement import enhance, enhance_with_opencv, to_bytes
from cardiqc_ray.methods.kernels.bilateral import bilateral


def in_plain_opencv(image: Array, config: Enhancement) -> Array:
    resized = cv2.resize(image, (config.size, config.size), interpolation=cv2.INTER_CUBIC)
    rescaled = cv2.normalize(resized, np.empty(resized.shape, np.uint8), 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)
    return enhance_with_opencv(rescaled, config)


def _with_kernels(image: Array, config: Enhancement) -> Array:
    return enhance(to_bytes(image, (config.size, config.size)), config)


def time_enhancement(images: Sequence[Array], config: Enhancement, seconds: float) -> EnhancementTimes:
    """Measure the median time of resize, rescale, bilateral filter and CLAHE, for about `seconds` in all.

    The two implementations take turns, so that both meet the same load.
    """

    def ms(way: Callable[[Array, Enhancement], Array], image: Array) -> float:
        started = time.perf_counter()
        way(image, config)
        return 1000 * (time.perf_counter() - started)

    def difference(image: Array) -> int:
        arguments = (
            to_bytes(image, (config.size,) * 2),
            config.bilateral_diameter,
            config.sigma_colour,
            config.sigma_space,
        )
        return int(cv2.absdiff(bilateral(*arguments), cv2.bilateralFilter(*arguments)).max())

    cv2.setNumThreads(1)
    _with_kernels(images[0], config)
    largest, times, deadline = max(map(difference, images)), [], time.monotonic() + seconds
    for image in cycle(images):
        times.append([ms(way, image) for way in (_with_kernels, in_plain_opencv)])
        if time.monotonic() > deadline:
            break
    kernels, opencv = np.median(times, 0).tolist()
    return {"size": config.size, "ms": kernels, "opencv_ms": opencv, "largest_bilateral_difference": largest}
