"""Random batches for the locator and the segmenter, as other scanners might have shown the same hearts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from cardiqc_ray.core.types import Array
from cardiqc_ray.lge.config import InfarctRecipe
from cardiqc_ray.lge.levels import Levels
from cardiqc_ray.lge.preparation import FLOOR, PUBLISHED_VIEWS, as_channels, grey_levels, standardised
from cardiqc_ray.lge.roi import Roi
from cardiqc_ray.lge.tissues import Tissue
from cardiqc_ray.lge.training.cases import LgeCase
from cardiqc_ray.lge.training.from_cine import with_late_contrast
from cardiqc_ray.lge.training.magnitude import as_magnitude
from cardiqc_ray.lge.training.scars import with_scar
from cardiqc_ray.methods.crop import rotation
from cardiqc_ray.phantom.heart import smooth_field

_ONE_HOT = np.eye(len(Tissue), dtype=np.uint8)[:, 1:] * 255
_RUN_LENGTHS = 2, 7
# How often a run is from a cine where there are both kinds, and how often it becomes a magnitude image.
_CINE_SHARE, _MAGNITUDE_SHARE = 0.2, 0.4
# The locator sees more cines, and many of them as they are, to tell them from late enhancement.
_CINE_SHARE_FROM_AFAR, _PLAIN_FROM_AFAR, _PLAIN_CLOSE_UP = 0.45, 0.6, 0.12
# How often its close view is of an image that was cut around the heart, and any view is of low resolution.
_SMALL_FIELD_SHARE, _BLURRED_SHARE = 0.45, 0.25
# How often a scar is painted into a cine, a normal heart and an infarcted one.
_PAINTED_IN_CINE, _PAINTED_IN_NORMAL, _PAINTED_IN_ABNORMAL = 0.7, 0.4, 0.05


@dataclass(frozen=True)
class Batch:
    """`images` (n, size, size, channel), and each class's share of each pixel (n, size, size, class).

    `lengths` are those of its runs of neighbouring slices.
    """

    images: Array
    shares: Array
    lengths: list[int]


class _TrainingStack:
    def __init__(self, case: LgeCase, recipe: InfarctRecipe, locating: bool) -> None:
        self.case, self.images = case, grey_levels(case.pixels, None if locating else recipe.segmenter.clahe)
        self.levels, self.roi = Levels.of(self.images, case.tissues), Roi.whole(self.images.shape)
        if recipe.locator:
            self.roi = Roi.around(case.tissues.ventricle, 1 if locating else recipe.segmenter.margin)
        right = np.zeros_like(case.tissues.ventricle) if case.right_ventricle is None else case.right_ventricle
        self.ventricles = np.stack([case.tissues.ventricle, right], -1).view(np.uint8) * np.uint8(255)
        self.tissues = None if locating else _ONE_HOT[case.tissues.values]
        self.ends = np.flatnonzero(case.tissues.ventricle.any((1, 2)))[[0, -1]]

    def cut(self, images: Array, slices: Array, changes: Sequence[Array], size: int, how: int) -> Array:
        return np.stack([self.roi.crop(k, size).cut(images[k], how, c) for k, c in zip(slices, changes, strict=True)])

    def shares(self, regions: Array, slices: Array, changes: Sequence[Array], size: int) -> Array:
        return self.cut(regions, slices, changes, size, cv2.INTER_LINEAR) / np.float32(255)


class SliceSampler:
    """Draws for the locator if `locating`, and else for the segmenter."""

    def __init__(self, cases: Sequence[LgeCase], recipe: InfarctRecipe, locating: bool) -> None:
        self._recipe, self._locating = recipe, locating
        # A phantom's chest has a cine's contrast in either form, so to the locator it is only ever a cine.
        cases = [case for case in cases if not (locating and case.is_phantom and not case.is_cine)]
        self._stacks = [_TrainingStack(case, recipe, locating) for case in cases]
        slices, cine = (np.array(own) for own in zip(*((len(c.pixels), c.is_cine) for c in cases), strict=True))
        share = _CINE_SHARE_FROM_AFAR if locating else _CINE_SHARE
        weights = np.where(cine, share / max(slices @ cine, 1), (1 - share) / max(slices @ ~cine, 1))
        self._chances = weights * slices / (weights @ slices)

    def __len__(self) -> int:
        return sum(len(stack.images) for stack in self._stacks)

    def draw(self, count: int, rng: np.random.Generator) -> Batch:
        runs, lengths = list[tuple[Array, Array]](), list[int]()
        while (room := count - sum(lengths)) > 0:
            stack = self._stacks[rng.choice(len(self._stacks), p=self._chances)]
            runs.append(self._from_afar(stack, rng) if self._locating else self._close_up(stack, room, rng))
            lengths.append(len(runs[-1][0]))
        images, shares = (np.concatenate(own) for own in zip(*runs, strict=True))
        return Batch(images, np.concatenate([(1 - shares.sum(-1, keepdims=True)).clip(0), shares], -1), lengths)

    def _from_afar(self, stack: _TrainingStack, rng: np.random.Generator) -> tuple[Array, Array]:
        """One slice, with the ventricle anywhere, at an eighth to two thirds of the side, and at times squeezed."""
        assert self._recipe.locator
        size, slices = self._recipe.locator.size, rng.integers(len(stack.images), size=1)
        zoom = rng.uniform(1.5, 4) if rng.random() < 0.45 else rng.uniform(3.5, 7.5)
        squeeze = math.exp(rng.uniform(-0.6, 0.6) if rng.random() < 0.4 else 0)
        placing = np.diag([zoom * squeeze, zoom / squeeze, 1])
        placing[:2, 2] = placing.diagonal()[:2] * rng.uniform(-0.3, 0.3, 2) * min(zoom / 4, 1)
        changes = [_turned(rng) @ placing]
        square = stack.cut(stack.images, slices, changes, size, cv2.INTER_LINEAR)
        shares = stack.shares(stack.ventricles, slices, changes, size)
        plain = stack.case.is_phantom or (stack.case.is_cine and rng.random() < _PLAIN_FROM_AFAR)
        if stack.case.is_cine or rng.random() < 1.5 * _MAGNITUDE_SHARE:
            levels, air = stack.levels.scaled(square, slices)
            if stack.case.is_cine and not plain:
                levels = with_late_contrast(levels, air, shares.sum(-1), rng)
            shown = cv2.erode((square[0] > (0 if stack.case.is_cine else FLOOR)).view(np.uint8), np.ones((3, 3)))
            # Near a surface coil, the chest wall is several times as bright as the heart.
            coil = np.exp(rng.uniform(0, 0.5) * smooth_field((size, size), 3, rng))
            square = grey_levels(as_magnitude(levels, air, rng, not plain) * shown * coil, None)
        if zoom < 4 and rng.random() < _SMALL_FIELD_SHARE:
            square, shares = _in_a_small_field(square, shares, placing, rng)
        if rng.random() < _BLURRED_SHARE:
            square = cv2.GaussianBlur(square[0], (0, 0), rng.uniform(0.4, 1.3) * 3 / max(zoom, 3))[None]
        left, right = np.moveaxis(shares, -1, 0)
        classes = [left] if self._recipe.locator.left_only else [left * (not plain), right, left * plain]
        return _acquired(square, None, rng)[..., None], np.stack(classes, -1)

    def _close_up(self, stack: _TrainingStack, room: int, rng: np.random.Generator) -> tuple[Array, Array]:
        config, case = self._recipe.segmenter, stack.case
        size, margin = config.size, config.margin if self._recipe.locator else None
        length = min(int(rng.integers(*_RUN_LENGTHS)), room) if config.neighbours or config.network.context else 1
        slices, published = _run(len(stack.images), length, rng), config.augmentation == "published"
        if published:
            changes = [PUBLISHED_VIEWS[rng.integers(len(PUBLISHED_VIEWS))]] * len(slices)
        else:
            view = _turned(rng) @ _misplaced(rng)
            changes = [view @ _shifted(rng.normal(0, 0.01, 2)) for _ in slices]
        assert stack.tissues is not None
        squares = stack.cut(stack.images, slices, changes, size, cv2.INTER_CUBIC)
        shares = stack.shares(stack.tissues, slices, changes, size)
        if published:
            images = np.stack([standardised(square, margin) for square in squares])
        else:
            levels, air = stack.levels.scaled(squares, slices)
            if case.is_cine and rng.random() >= _PLAIN_CLOSE_UP:
                heart = stack.shares(stack.ventricles, slices, changes, size).sum(-1)
                levels = with_late_contrast(levels, air, heart, rng)
            if not case.is_cine and margin and len(slices) > 1 and rng.random() < 0.15:
                levels, shares = _past_the_apex(levels, shares, rng)
            chance = _PAINTED_IN_CINE if case.is_cine else _PAINTED_IN_ABNORMAL if case.abnormal else _PAINTED_IN_NORMAL
            if margin and rng.random() < chance:
                levels, shares = with_scar(levels, shares, rng)
            if rng.random() < _MAGNITUDE_SHARE:
                levels = as_magnitude(levels, air, rng)
            images, shares = _warped(_acquired(100 * levels + 2 * FLOOR, margin, rng), shares, rng)
        return np.moveaxis(as_channels(images, config.neighbours), 1, -1), shares


def _run(slices: int, length: int, rng: np.random.Generator) -> Array:
    """Slices in a row, or at times twice as far apart. Those at the ends are drawn as often as the others."""
    places = np.arange(slices)[rng.integers(min(2, slices)) :: 2] if rng.random() < 0.15 else np.arange(slices)
    spare = max(0, len(places) - length)
    start = int(np.clip(rng.integers(1 - length, spare + length), 0, spare))
    return places[start : start + length]


def _in_a_small_field(square: Array, shares: Array, placing: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Black beyond a rectangle of 1.6 to 3.6 ventricles a side, and with grey levels by what is left."""
    size = square.shape[-1]
    places = placing.diagonal()[:2, None] * ((np.arange(size) + 0.5) / size - 0.5) + placing[:2, 2:]
    before, after = rng.uniform(0.8, 1.8, (2, 2, 1))
    across, down = (places > -before) & (places < after)
    field = down[:, None] & across
    if np.count_nonzero(field) < size:
        return square, shares
    return grey_levels(np.where(field, square, square[0, field].min()), None), shares * field[..., None]


def _turned(rng: np.random.Generator) -> Array:
    return rotation(rng.uniform(0, 2 * math.pi), rng.choice([-1, 1]))


def _shifted(by: Array) -> Array:
    return np.array([[1, 0, by[0]], [0, 1, by[1]], [0, 0, 1]])


def _misplaced(rng: np.random.Generator) -> Array:
    """Mostly as a segmenter's own mask would place the crop, at times as the locator would, and rarely beside it."""
    error = 2.5 if rng.random() < 0.1 else 1
    zoom, stretch = np.exp(error * rng.normal(0, (0.065, 0.03)))
    change = np.diag([zoom * stretch, zoom / stretch, 1])
    change[:2, 2] = (rng.uniform(0.9, 1.5), 0) if rng.random() < 0.015 else error * rng.normal(0, 0.015, 2)
    return change


def _past_the_apex(levels: Array, shares: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """If the run narrows towards an end, the slice at the other gives way to one beyond it.

    That is the narrow slice again, with the surroundings drawn in over the ventricle.
    """
    areas, size = shares.sum((1, 2, 3)), levels.shape[-1]
    order = slice(None, None, -1 if areas[0] < areas[-1] else 1)
    levels, shares, radius = levels[order], shares[order], math.sqrt(areas[order][-1] / math.pi)
    if not 0 < radius < 0.3 * size:
        return levels, shares
    offsets = np.mgrid[:size, :size].astype(np.float32) - (size - 1) / 2
    away = np.hypot(*offsets)
    y, x = offsets * np.hypot(away, rng.uniform(0.85, 1.25) * radius) / away + (size - 1) / 2
    beyond = cv2.remap(
        levels[-1], x.astype(np.float32), y.astype(np.float32), cv2.INTER_LINEAR, None, cv2.BORDER_REFLECT
    )
    beyond = cv2.GaussianBlur(beyond, (0, 0), 1.5) + (levels[-1] - cv2.GaussianBlur(levels[-1], (0, 0), 0.8))
    return np.concatenate([levels[1:], beyond[None]]), np.concatenate([shares[1:], np.zeros_like(shares[:1])])


def _acquired(squares: Array, margin: float | None, rng: np.random.Generator) -> Array:
    """Z-scores of one stack's slices, with another scanner's shading, contrast, sharpness and noise."""

    def sometimes(chance: float, low: float, high: float) -> float:
        return rng.uniform(low, high) if rng.random() < chance else 0

    size = squares.shape[-1]
    shading = sometimes(0.3, 0, 0.2) * smooth_field((size, size), 3, rng)
    curve, blur, noise = sometimes(0.6, -0.25, 0.25), sometimes(0.4, -1, 1), sometimes(0.3, 0, 0.22)
    acquired = []
    for square in squares:
        scores = standardised(square, margin)
        scores += curve * (np.sqrt(1 + scores**2) - 1.3) + shading
        scores += blur * (cv2.GaussianBlur(scores, (0, 0), 0.9) - scores)
        if noise:
            coarse = rng.standard_normal((size * 2 // 3,) * 2, np.float32)
            scores += noise * cv2.resize(coarse, (size, size), interpolation=cv2.INTER_CUBIC)
        acquired.append(scores * math.exp(rng.normal(0, 0.1)) + rng.normal(0, 0.1))
    return np.stack(acquired)


def _warped(images: Array, shares: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    if rng.random() < 0.5:
        return images, shares
    size = images.shape[-1]
    y, x = (axis + 0.012 * size * smooth_field((size, size), 4, rng) for axis in np.mgrid[:size, :size].astype("f"))

    def warp(slices: Array) -> Array:
        return np.stack([cv2.remap(own, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE) for own in slices])

    return warp(images), warp(shares)
