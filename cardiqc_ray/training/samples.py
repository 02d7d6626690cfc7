"""Random batches for the detector and the segmenter, as other scanners might have shown the same hearts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from cardiqc_ray.core.config import Recipe
from cardiqc_ray.core.types import Array, Box, Label, LabelMap
from cardiqc_ray.methods.crop import Crop, sample, scaling, z_score
from cardiqc_ray.methods.enhancement import enhance, to_bytes, window, working_shape
from cardiqc_ray.phantom import damage
from cardiqc_ray.phantom.decoy import decoy
from cardiqc_ray.phantom.heart import smooth_field
from cardiqc_ray.training.cases import Case

# The first and last slices of a ventricle, and their empty neighbours, decide most of the error in a volume.
_END_SLICE_WEIGHT = 2.0
_PHANTOM_WEIGHT = 0.2
_HALF_STEPS = np.array([[0.5, 0], [-0.5, 0], [0, 0.5], [0, -0.5]], np.float32)
_ONE_HOT = np.eye(len(Label), dtype=np.uint8) * 255


@dataclass(frozen=True)
class _Slice:
    """Image and labels are on the native grid. Outlines and boxes are on the working grid, of `shape`."""

    image: Array
    labels: LabelMap
    shape: tuple[int, int]
    outlines: tuple[Array, Array]
    box: Box
    largest_side: float


class Samples:
    """The slices of some cases. An empty slice has the box of the nearest one that shows the ventricle."""

    def __init__(self, cases: Sequence[Case], recipe: Recipe) -> None:
        self._recipe = recipe
        self._slices: list[_Slice] = []
        weights = []
        for case in cases:
            for volume, labels in zip(case.stack.pixels, case.labels, strict=True):
                shape = working_shape(volume.shape, case.stack.grid.aspect, recipe.enhancement.size)
                outlines = [
                    (_outline(labels[k].ventricle, shape), _outline(labels[k].cavity, shape))
                    for k in range(len(labels))
                ]
                boxes = {k: _bounds(outer) for k, (outer, _) in enumerate(outlines) if outer.size}
                largest = max(box.side for box in boxes.values())
                for k, image in enumerate(window(volume, recipe.enhancement.clip_percentile).astype(np.float16)):
                    nearest = boxes[min(boxes, key=lambda other: abs(other - k))]
                    self._slices.append(_Slice(image, labels[k], shape, outlines[k], nearest, largest))
                    end = k <= min(boxes) or k >= max(boxes)
                    weights.append((_END_SLICE_WEIGHT if end else 1) * (_PHANTOM_WEIGHT if case.synthetic else 1))
        self._chances = np.array(weights) / sum(weights)

    def for_segmenter(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Z-scored crops (n, size, size), and each label's share of each pixel (n, size, size, 4)."""
        crops, targets = [], []
        size = self._recipe.crop.size
        for item in self._draw(count, rng):
            box = replace(item.box, confidence=rng.uniform(0.7, 1))
            crop = Crop.around(box, item.largest_side, self._recipe.crop)
            x, y = (crop.x, crop.y) + crop.side * rng.normal(0, 0.045 if item.outlines[0].size else 0.08, 2)
            if rng.random() < 0.03:
                x, y = _elsewhere(item.box, crop.side, rng)
            to_image = _view(x, y, crop.side / size * math.exp(rng.normal(0.02, 0.11)), (size / 2, size / 2), rng)
            pixels = sample(self._acquire(item, rng), to_image, (size, size), cv2.INTER_CUBIC)
            crops.append(z_score(pixels))
            to_native = scaling(item.shape, item.image.shape) @ to_image
            shares = sample(_ONE_HOT[item.labels.values], to_native, (size, size)).astype(np.float32) / 255
            shares[..., Label.BACKGROUND] = (1 - shares[..., 1:].sum(-1)).clip(0)
            targets.append(shares)
        return np.stack(crops), np.stack(targets)

    def for_detector(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Windows in 0..1 (n, side, side), and rows of (image, class, x, y, width, height) in shares of a side."""
        images, rows = [], []
        config = self._recipe.detector
        side = config.training_window
        for index, item in enumerate(self._draw(count, rng)):
            if rng.random() < 0.05:
                item = replace(item, image=decoy(item.shape, rng), outlines=(np.empty((3, 0)),) * 2)
            zoom = rng.uniform(1.3, 2.8) if rng.random() < 0.2 else rng.uniform(0.7, 1.35)
            step = self._recipe.enhancement.size / config.size / zoom
            edge = min(0.5, 0.55 * item.box.side / step / side)
            place = side * rng.uniform(edge, 1 - edge, 2)
            if rng.random() < 0.1:
                place[0] = -0.8 * item.box.side / step
            to_image = _view(item.box.x, item.box.y, step, (place[0], place[1]), rng)
            images.append(sample(self._acquire(item, rng), to_image, (side, side)))
            for kind, outline in enumerate(item.outlines):
                if outline.size:
                    box = _bounds((np.linalg.solve(to_image, outline) / side).clip(0, 1))
                    if box.area:
                        rows.append([index, kind, box.x, box.y, box.width, box.height])
        return np.stack(images).astype(np.float32) / 255, np.array(rows, np.float32).reshape(-1, 6)

    def _draw(self, count: int, rng: np.random.Generator) -> list[_Slice]:
        return [self._slices[k] for k in rng.choice(len(self._slices), count, p=self._chances)]

    def _acquire(self, item: _Slice, rng: np.random.Generator) -> Array:
        """The slice with another coil, contrast, dynamic range, sharpness and noise, then enhanced."""
        image: Array = item.image.astype(np.float32)
        if rng.random() < 0.4:
            image *= cv2.exp(rng.uniform(0.05, 0.3) * smooth_field(image.shape, int(rng.integers(3, 7)), rng))
        if rng.random() < 0.6:
            image = cv2.pow(image, math.exp(rng.uniform(-0.5, 0.5)))
        if rng.random() < 0.15:  # Unclipped 16-bit data: the brightest tissue is several times brighter.
            image += rng.uniform(1, 6) * np.maximum(image - 0.85 * image.max(), 0)
        elif rng.random() < 0.15:
            image = np.minimum(image, rng.uniform(0.6, 1) * image.max())
        for kind, chance, most in ((damage.ghosts, 0.05, 0.15), (damage.blur, 0.2, 0.17), (damage.noise, 0.3, 0.13)):
            if rng.random() < chance:
                image = kind(image, item.labels, rng.uniform(0, most), rng)
        return enhance(to_bytes(image, item.shape), self._recipe.enhancement)


def _view(x: float, y: float, step: float, place: tuple[float, float], rng: np.random.Generator) -> Array:
    """A matrix from a sample to the image: (x, y) lands at `place`, with any rotation and flip, a little stretched."""
    angle = rng.uniform(0, 2 * math.pi)
    rotation = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
    stretch = math.exp(rng.uniform(-0.08, 0.08))
    matrix = np.eye(3)
    matrix[:2, :2] = step * rotation @ np.diag([stretch * rng.choice([-1, 1]), 1 / stretch])
    matrix[:2, 2] = (x, y) - matrix[:2, :2] @ place
    return matrix


def _elsewhere(box: Box, side: float, rng: np.random.Generator) -> tuple[float, float]:
    angle, distance = rng.uniform(0, 2 * math.pi), side * rng.uniform(1, 1.5)
    return box.x + distance * math.cos(angle), box.y + distance * math.sin(angle)


def _outline(region: Array, shape: tuple[int, int]) -> Array:
    """The corners (3, n) of a region's convex hull, on the working grid."""
    centres = np.argwhere(region)[:, ::-1].astype(np.float32) + 0.5
    if not len(centres):
        return np.empty((3, 0))
    tips = np.concatenate([centres + offset for offset in _HALF_STEPS])
    hull = cv2.convexHull(np.ascontiguousarray(tips)).reshape(-1, 2)
    return scaling(region.shape, shape) @ np.vstack([hull.T, np.ones(len(hull))])


def _bounds(points: Array) -> Box:
    low, high = points[:2].min(1), points[:2].max(1)
    return Box(*((low + high) / 2).tolist(), *(high - low).tolist())
