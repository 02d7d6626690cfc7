"""Draws random batches of single cine slices, as other scanners might have shown the same hearts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from cardiqc_ray.cine.training.slices import SlicePool, TrainingSlice, box_around, outline
from cardiqc_ray.core.config import Recipe, YoloAugmentation
from cardiqc_ray.core.labels import LEFT_VENTRICLE, Label
from cardiqc_ray.core.types import Array, Box
from cardiqc_ray.learn.augmentation import channel_shares, one_hot, random_rotation
from cardiqc_ray.methods.crop import Crop, sample, scaling, z_score
from cardiqc_ray.methods.enhancement import enhance, to_bytes
from cardiqc_ray.methods.shapes import is_open, opening
from cardiqc_ray.phantom import damage
from cardiqc_ray.phantom.decoy import decoy
from cardiqc_ray.phantom.heart import smooth_field

_NO_OUTLINE = np.empty((3, 0))
_OPENED_RING_SHARE = 0.3
# An image, and a row of (class, x, y, width, height) in shares of its side for each of its boxes.
_ImageWithBoxes = tuple[Array, list[list[float]]]


@dataclass(frozen=True)
class SegmenterBatch:
    """A batch of z-scored `crops` (n, size, size), and of each label's `shares` of each pixel (n, size, size, label).

    For each crop, `labelled` has the structures that its mask marks, and `other_convention` whether it was drawn by
    other rules than the bundle's. `lengths` says how many crops in a row are of one stack, and `systolic` which
    are of ES.
    """

    crops: Array
    shares: Array
    labelled: list[frozenset[Label]]
    other_convention: Array
    lengths: list[int]
    systolic: Array


def label_shares(values: Array, to_values: Array, size: int, classes: int) -> Array:
    """Return each label's share of each pixel of a crop, whose point p shows `values` at `to_values` · p."""
    shares = channel_shares(one_hot(values, classes), to_values, size)
    return np.dstack([(1 - shares @ np.ones(classes - 1, np.float32)).clip(0), shares])


def for_segmenter(pool: SlicePool, recipe: Recipe, count: int, rng: np.random.Generator) -> SegmenterBatch:
    """Draw a batch for networks that see one slice at a time, in a crop around the left ventricle."""
    crops, targets, items = [], [], pool.draw(count, rng)
    size, turn_chance = recipe.crop.size, recipe.segmenter.quarter_turns
    for item in items:
        if turn_chance is None:
            to_image, image, turns = _crop_view(item, recipe, size, rng), _as_another_scanner(item, recipe, rng), 0
        else:
            to_image = Crop.around(item.box, item.largest_side, recipe.crop).to_image
            image = without_augmentation(item, recipe)
            turns = int(rng.integers(1, 4)) if rng.random() < turn_chance else 0
        crops.append(np.rot90(z_score(sample(image, to_image, (size, size), cv2.INTER_CUBIC)), turns))
        to_native = scaling(item.shape, item.image.shape) @ to_image
        targets.append(np.rot90(label_shares(item.labels.values, to_native, size, LEFT_VENTRICLE.classes), turns))
    other_convention = np.array([item.other_convention for item in items])
    systolic = np.array([item.systolic for item in items])
    labelled = [item.labelled for item in items]
    return SegmenterBatch(np.stack(crops), np.stack(targets), labelled, other_convention, [1] * count, systolic)


def for_detector(
    pool: SlicePool, recipe: Recipe, count: int, rng: np.random.Generator, progress: float
) -> tuple[Array, Array]:
    """Draw windows in 0..1 (n, side, side), and rows of (image, class, x, y, width, height) in shares of a side."""
    if config := recipe.detector.published_augmentation:
        return _batch([_mosaic(pool, recipe, config, rng, progress) for _ in range(count)])
    return _batch([_detector_window(item, recipe, rng) for item in pool.draw(count, rng)])


def for_cleaner(
    pool: SlicePool, recipe: Recipe, count: int, rng: np.random.Generator, progress: float
) -> tuple[Array, Array]:
    """Draw crops with boxes, as `for_detector` does. Class 0 is a cavity in a closed ring, and 1 a ring's opening.

    Few masks have an open ring, so some closed ones, of patients and of phantoms, are opened.
    """
    examples, size = [], recipe.cleaning.size
    for item in pool.draw(count, rng):
        if rng.random() < _OPENED_RING_SHARE:
            image, labels = damage.opened(item.image.astype(np.float32), item.labels, rng.uniform(0.2, 0.9), rng)
            item = replace(item, image=image, labels=labels)
        outlines = (item.outlines[1], _NO_OUTLINE)
        if is_open(item.labels):
            outlines = (_NO_OUTLINE, outline(opening(item.labels), item.shape))
        examples.append(
            _resampled_with_boxes(
                _as_another_scanner(item, recipe, rng), outlines, _crop_view(item, recipe, size, rng), size
            )
        )
    return _batch(examples)


def without_augmentation(item: TrainingSlice, recipe: Recipe) -> Array:
    """Return the slice enhanced as for a prediction, with no augmentation."""
    return enhance(to_bytes(item.image.astype(np.float32), item.shape), recipe.enhancement)


def _batch(examples: Sequence[_ImageWithBoxes]) -> tuple[Array, Array]:
    rows = [[index, *row] for index, (_, boxes) in enumerate(examples) for row in boxes]
    images = np.stack([image for image, _ in examples])
    return images.astype(np.float32) / 255, np.array(rows, np.float32).reshape(-1, 6)


def _resampled_with_boxes(image: Array, outlines: Sequence[Array], to_image: Array, side: int) -> _ImageWithBoxes:
    """Resample an image into a square, with a box around what is in view of each outline. Its index is its class."""
    inside = (np.linalg.solve(to_image, points) / side for points in outlines)
    boxes = [(kind, box_around(points.clip(0, 1))) for kind, points in enumerate(inside) if points.size]
    rows = [[kind, box.x, box.y, box.width, box.height] for kind, box in boxes if box.area]
    return sample(image, to_image, (side, side)), rows


def _crop_view(item: TrainingSlice, recipe: Recipe, size: int, rng: np.random.Generator) -> Array:
    """Draw a view of the ventricle with a detector's errors. A few views miss it altogether."""
    crop = Crop.around(replace(item.box, confidence=rng.uniform(0.7, 1)), item.largest_side, recipe.crop)
    x, y = (crop.x, crop.y) + crop.side * rng.normal(0, 0.045 if item.outlines[0].size else 0.08, 2)
    if rng.random() < 0.03:
        x, y = _place_beside(item.box, crop.side, rng)
    return _random_view(x, y, crop.side / size * math.exp(rng.normal(0.02, 0.11)), (size / 2, size / 2), rng)


def _detector_window(item: TrainingSlice, recipe: Recipe, rng: np.random.Generator) -> _ImageWithBoxes:
    """Draw a window at any zoom. A few show a decoy, and some only what lies beside the ventricle."""
    side = recipe.detector.training_window
    if rng.random() < 0.05:
        item = replace(item, image=decoy(item.shape, rng), outlines=(_NO_OUTLINE, _NO_OUTLINE))
    zoom = rng.uniform(1.3, 2.8) if rng.random() < 0.2 else rng.uniform(0.7, 1.35)
    step = recipe.enhancement.size / recipe.detector.size / zoom
    edge = min(0.5, 0.55 * item.box.side / step / side)
    place = side * rng.uniform(edge, 1 - edge, 2)
    if rng.random() < 0.1:
        place[0] = -0.8 * item.box.side / step
    to_image = _random_view(item.box.x, item.box.y, step, (place[0], place[1]), rng)
    return _resampled_with_boxes(_as_another_scanner(item, recipe, rng), item.outlines, to_image, side)


def _mosaic(
    pool: SlicePool, recipe: Recipe, config: YoloAugmentation, rng: np.random.Generator, progress: float
) -> _ImageWithBoxes:
    """Draw four slices that meet at a corner, or one alone, and scale, shift, flip and brighten them."""
    side = recipe.detector.training_window
    step = recipe.enhancement.size / recipe.detector.size / (1 + rng.uniform(-config.scale, config.scale))
    place = side * (0.5 + rng.uniform(-config.translate, config.translate, 2))
    flips = np.where(rng.random(2) < (config.flip_horizontal, config.flip_vertical), -1, 1)
    anchors = [(0.5, 0.5)]
    if progress < config.mosaic_until and rng.random() < config.mosaic:
        anchors, place = [(1, 1), (0, 1), (1, 0), (0, 0)], place + side * rng.uniform(-0.5, 0.5, 2)
    tiles = []
    for item, anchor in zip(pool.draw(len(anchors), rng), anchors, strict=True):
        to_image = np.diag([*(step * flips), 1])
        to_image[:2, 2] = np.multiply(anchor, item.shape[::-1]) - step * flips * place
        tiles.append(_resampled_with_boxes(without_augmentation(item, recipe), item.outlines, to_image, side))
    gain = 1 + rng.uniform(-config.brightness, config.brightness)
    canvas = np.max([image for image, _ in tiles], axis=0)
    return cv2.convertScaleAbs(canvas, alpha=gain), [row for _, boxes in tiles for row in boxes]


def _as_another_scanner(item: TrainingSlice, recipe: Recipe, rng: np.random.Generator) -> Array:
    """Give the slice another coil, contrast, dynamic range, sharpness and noise, and then enhance it."""
    image: Array = item.image.astype(np.float32)
    if rng.random() < 0.4:
        image *= cv2.exp(rng.uniform(0.05, 0.3) * smooth_field(image.shape, int(rng.integers(3, 7)), rng))
    if rng.random() < 0.6:
        image = cv2.pow(image, math.exp(rng.uniform(-0.5, 0.5)))
    if rng.random() < 0.15:  # Unclipped 16-bit data: the brightest tissue is several times brighter.
        image += rng.uniform(1, 6) * np.maximum(image - 0.85 * image.max(), 0)
    elif rng.random() < 0.15:
        image = np.minimum(image, rng.uniform(0.6, 1) * image.max())
    for kind, chance, max_strength in (
        (damage.ghosts, 0.05, 0.15),
        (damage.blur, 0.2, 0.17),
        (damage.noise, 0.3, 0.13),
    ):
        if rng.random() < chance:
            image = kind(image, item.labels, rng.uniform(0, max_strength), rng)
    return enhance(to_bytes(image, item.shape), recipe.enhancement)


def _random_view(x: float, y: float, step: float, place: tuple[float, float], rng: np.random.Generator) -> Array:
    """Draw a matrix from a sample to the image, with any rotation, flip and slight stretch. `place` shows (x, y)."""
    matrix = random_rotation(rng, max_log_stretch=0.08)
    matrix[:2, :2] *= step
    matrix[:2, 2] = (x, y) - matrix[:2, :2] @ place
    return matrix


def _place_beside(box: Box, side: float, rng: np.random.Generator) -> tuple[float, float]:
    angle, distance = rng.uniform(0, 2 * math.pi), side * rng.uniform(1, 1.5)
    return box.x + distance * math.cos(angle), box.y + distance * math.sin(angle)
