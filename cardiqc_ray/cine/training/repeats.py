"""Finds labelled cines that have the same images, even if flipped, resized or in another format."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import cv2
import numpy as np

from cardiqc_ray.cine.training.cases import Case
from cardiqc_ray.core.types import Array
from cardiqc_ray.learn.repeats import find_repeats
from cardiqc_ray.methods.orientation import VIEWS
from cardiqc_ray.methods.shapes import slice_areas

_SKETCH_PIXELS = 32
_SLICES_PER_BATCH = 100
_MIN_CORRELATION = 0.95


def without_repeats(cases: Sequence[Case]) -> tuple[list[Case], dict[str, str]]:
    """Return each exam once, and a map from the name of each repeat to that of the exam whose images it repeats."""
    originals, patients = find_repeats(cases, _alike_pairs(cases))
    # The same images with another ventricle drawn on them teach something new.
    originals = {k: original for k, original in originals.items() if cases[k].labelled & cases[original].labelled}
    distinct = [replace(case, patient=patients[k]) for k, case in enumerate(cases) if k not in originals]
    return distinct, {cases[k].name: cases[original].name for k, original in originals.items()}


def _alike_pairs(cases: Sequence[Case]) -> Iterator[tuple[int, int]]:
    """Seek each frame's fullest slice among the slices of other patients, flipped and turned in every way."""
    sketches, case_of_sketch, sought = list[Array](), list[int](), list[int]()
    for index, case in enumerate(cases):
        for volume, labels in zip(case.stack.pixels, case.labels, strict=True):
            sought.append(len(sketches) + int(slice_areas(labels.values).argmax()))
            sketches += map(_sketch, volume)
            case_of_sketch += [index] * len(volume)
    vectors = np.reshape(sketches, (-1, _SKETCH_PIXELS**2))
    for start in range(0, len(sought), _SLICES_PER_BATCH):
        batch = sought[start : start + _SLICES_PER_BATCH]
        turned = np.array([view.apply(sketches[k]).ravel() for k in batch for view in VIEWS])
        for row, match in np.argwhere(turned @ vectors.T >= _MIN_CORRELATION):
            earlier, later = sorted((case_of_sketch[batch[row // len(VIEWS)]], case_of_sketch[match]))
            if cases[earlier].patient != cases[later].patient:
                yield later, earlier


def _sketch(image: Array) -> Array:
    """Reduce a slice to a unit vector of its detail, which ignores size, brightness and the shape of any chest."""
    small = cv2.resize(image.astype(np.float32), (_SKETCH_PIXELS, _SKETCH_PIXELS), interpolation=cv2.INTER_AREA)
    if np.ptp(small) <= 1e-4 * np.abs(small).max():
        return np.zeros_like(small)
    # A copy may have had its highlights clipped.
    small = np.minimum(small, np.sort(small, None)[int(0.85 * small.size)])
    detail = small - cv2.GaussianBlur(small, (0, 0), 1)
    return detail / (np.linalg.norm(detail) + 1e-12)
