"""Draws random batches for the locator and the segmenter, as other scanners might have shown the same hearts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from cardiqc_ray.core.types import Array
from cardiqc_ray.learn.augmentation import channel_shares, coil_shading, one_hot, random_rotation, random_run
from cardiqc_ray.lge.config import InfarctRecipe, Locator
from cardiqc_ray.lge.levels import Levels
from cardiqc_ray.lge.preparation import MIN_TISSUE_GREY, PUBLISHED_VIEWS, as_channels, grey_levels, standardised
from cardiqc_ray.lge.roi import Roi
from cardiqc_ray.lge.tissues import Tissue
from cardiqc_ray.lge.training.cases import LgeCase
from cardiqc_ray.lge.training.from_cine import with_late_contrast
from cardiqc_ray.lge.training.magnitude import as_magnitude
from cardiqc_ray.lge.training.scars import with_scar
from cardiqc_ray.methods.crop import translation
from cardiqc_ray.phantom.heart import smooth_field

_MIN_RUN_SLICES = 2
_MAX_RUN_SLICES = 6

# The shares of the segmenter's runs that come from a cine, where there are cines, and that become magnitude images.
_SEGMENTER_CINE_SHARE = 0.2
_SEGMENTER_MAGNITUDE_SHARE = 0.4
# The share of those cines that keep their contrast. The others get that of late enhancement.
_SEGMENTER_UNCHANGED_CINE_SHARE = 0.12
# The shares of the runs into which a scar is painted, by what they come from.
_SCAR_SHARE_OF_CINES = 0.7
_SCAR_SHARE_OF_NORMALS = 0.4
_SCAR_SHARE_OF_INFARCTS = 0.05

# The locator sees more cines, and more of them unchanged, since it must tell them from late enhancement.
_LOCATOR_CINE_SHARE = 0.45
_LOCATOR_UNCHANGED_CINE_SHARE = 0.6
_LOCATOR_MAGNITUDE_SHARE = 0.6
# The share of its close views that show an image which was cut around the heart.
_SMALL_FIELD_SHARE = 0.45
_LOW_RESOLUTION_SHARE = 0.25


@dataclass(frozen=True)
class Batch:
    """A batch of `images` (n, size, size, channel), and of each class's `shares` of each pixel (n, size, size, class).

    `lengths` gives the number of slices in each of its runs of neighbouring slices.
    """

    images: Array
    shares: Array
    lengths: list[int]


class _TrainingStack:
    """A case as the sampler needs it: grey levels, crops, and masks as channels that can be interpolated."""

    def __init__(self, case: LgeCase, recipe: InfarctRecipe, locating: bool) -> None:
        self.case = case
        self.images = grey_levels(case.pixels, None if locating else recipe.segmenter.clahe)
        self.levels = Levels.of(self.images, case.tissues)
        self.roi = Roi.whole(self.images.shape)
        if recipe.locator:
            self.roi = Roi.around(case.tissues.ventricle, 1 if locating else recipe.segmenter.margin)
        right = np.zeros_like(case.tissues.ventricle) if case.right_ventricle is None else case.right_ventricle
        self.ventricles = np.stack([case.tissues.ventricle, right], -1).view(np.uint8) * np.uint8(255)

    @cached_property
    def tissues(self) -> Array:
        return one_hot(self.case.tissues.values, len(Tissue))

    def cut(self, slices: Array, changes: Sequence[Array], size: int, interpolation: int) -> Array:
        """Cut these slices' images. Each crop is moved by its change, as in `Crop.to_image_after`."""
        pairs = zip(slices, changes, strict=True)
        return np.stack([self.roi.crop(k, size).cut(self.images[k], interpolation, change) for k, change in pairs])

    def shares(self, channels: Array, slices: Array, changes: Sequence[Array], size: int) -> Array:
        """Cut `ventricles` or `tissues` in the same way, as each channel's share of each pixel."""
        views = (self.roi.crop(k, size).to_image_after(change) for k, change in zip(slices, changes, strict=True))
        return np.stack([channel_shares(channels[k], view, size) for k, view in zip(slices, views, strict=True)])


class SliceSampler:
    """Draws batches for the locator if `locating`, and else for the segmenter."""

    def __init__(self, cases: Sequence[LgeCase], recipe: InfarctRecipe, locating: bool) -> None:
        self._recipe, self._locator = recipe, recipe.locator if locating else None
        # A phantom's chest has a cine's contrast in either form, so to the locator it is only ever a cine.
        cases = [case for case in cases if not (locating and case.is_phantom and not case.is_cine)]
        self._stacks = [_TrainingStack(case, recipe, locating) for case in cases]
        slices, cine = np.array([len(case.pixels) for case in cases]), np.array([case.is_cine for case in cases])
        share = _LOCATOR_CINE_SHARE if locating else _SEGMENTER_CINE_SHARE
        weights = np.where(cine, share / max(slices @ cine, 1), (1 - share) / max(slices @ ~cine, 1))
        self._chances = weights * slices / (weights @ slices)

    def __len__(self) -> int:
        return sum(len(stack.images) for stack in self._stacks)

    def draw(self, count: int, rng: np.random.Generator) -> Batch:
        runs, lengths = list[tuple[Array, Array]](), list[int]()
        while (room := count - sum(lengths)) > 0:
            stack = self._stacks[rng.choice(len(self._stacks), p=self._chances)]
            if self._locator:
                runs.append(_for_locator(stack, self._locator, rng))
            else:
                runs.append(_for_segmenter(stack, self._recipe, room, rng))
            lengths.append(len(runs[-1][0]))
        images, shares = (np.concatenate(parts) for parts in zip(*runs, strict=True))
        background = (1 - shares.sum(-1, keepdims=True)).clip(0)
        return Batch(images, np.concatenate([background, shares], -1), lengths)


def _for_locator(stack: _TrainingStack, config: Locator, rng: np.random.Generator) -> tuple[Array, Array]:
    """Draw one slice with the ventricle anywhere, at an eighth to two thirds of the side, and at times squeezed."""
    case, size, slices = stack.case, config.size, rng.integers(len(stack.images), size=1)
    zoom = rng.uniform(1.5, 4) if rng.random() < 0.45 else rng.uniform(3.5, 7.5)
    squeeze = math.exp(rng.uniform(-0.6, 0.6) if rng.random() < 0.4 else 0)
    placing = np.diag([zoom * squeeze, zoom / squeeze, 1])
    placing[:2, 2] = placing.diagonal()[:2] * rng.uniform(-0.3, 0.3, 2) * min(zoom / 4, 1)
    changes = [random_rotation(rng) @ placing]
    square = stack.cut(slices, changes, size, cv2.INTER_LINEAR)
    shares = stack.shares(stack.ventricles, slices, changes, size)
    stays_cine = case.is_phantom or (case.is_cine and rng.random() < _LOCATOR_UNCHANGED_CINE_SHARE)
    if case.is_cine or rng.random() < _LOCATOR_MAGNITUDE_SHARE:
        levels, air = stack.levels.scaled(square, slices)
        if case.is_cine and not stays_cine:
            levels = with_late_contrast(levels, air, shares.sum(-1), rng)
        in_image = cv2.erode((square[0] > (0 if case.is_cine else MIN_TISSUE_GREY)).view(np.uint8), np.ones((3, 3)))
        # Near a surface coil, the chest wall is several times as bright as the heart.
        coil = coil_shading((size, size), rng.uniform(0, 0.5), 3, rng)
        square = grey_levels(as_magnitude(levels, air, rng, not stays_cine) * in_image * coil, None)
    if zoom < 4 and rng.random() < _SMALL_FIELD_SHARE:
        square, shares = _in_a_small_field(square, shares, placing, rng)
    if rng.random() < _LOW_RESOLUTION_SHARE:
        square = cv2.GaussianBlur(square[0], (0, 0), rng.uniform(0.4, 1.3) * 3 / max(zoom, 3))[None]
    left, right = np.moveaxis(shares, -1, 0)
    classes = [left] if config.left_only else [left * (not stays_cine), right, left * stays_cine]
    return _as_another_scanner(square, None, rng)[..., None], np.stack(classes, -1)


def _for_segmenter(
    stack: _TrainingStack, recipe: InfarctRecipe, max_slices: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Draw a run of slices in crops around the ventricle, or one slice for a network that looks at no others."""
    config, case = recipe.segmenter, stack.case
    size, margin = config.size, config.margin if recipe.locator else None
    length = 1
    if config.neighbours or config.network.context:
        length = min(int(rng.integers(_MIN_RUN_SLICES, _MAX_RUN_SLICES + 1)), max_slices)
    slices, published = _run(len(stack.images), length, rng), config.augmentation == "published"
    if published:
        changes = [PUBLISHED_VIEWS[rng.integers(len(PUBLISHED_VIEWS))]] * len(slices)
    else:
        view = random_rotation(rng) @ _placing_error(rng)
        changes = [view @ translation(*rng.normal(0, 0.01, 2)) for _ in slices]
    squares = stack.cut(slices, changes, size, cv2.INTER_CUBIC)
    shares = stack.shares(stack.tissues, slices, changes, size)
    if published:
        images = np.stack([standardised(square, margin) for square in squares])
    else:
        levels, air = stack.levels.scaled(squares, slices)
        if case.is_cine and rng.random() >= _SEGMENTER_UNCHANGED_CINE_SHARE:
            heart = stack.shares(stack.ventricles, slices, changes, size).sum(-1)
            levels = with_late_contrast(levels, air, heart, rng)
        if not case.is_cine and margin and len(slices) > 1 and rng.random() < 0.15:
            levels, shares = _past_the_apex(levels, shares, rng)
        if margin and rng.random() < _scar_share(case):
            levels, shares = with_scar(levels, shares, rng)
        if rng.random() < _SEGMENTER_MAGNITUDE_SHARE:
            levels = as_magnitude(levels, air, rng)
        images, shares = _warped(_as_another_scanner(100 * levels + 2 * MIN_TISSUE_GREY, margin, rng), shares, rng)
    return np.moveaxis(as_channels(images, config.neighbours), 1, -1), shares


def _scar_share(case: LgeCase) -> float:
    if case.is_cine:
        return _SCAR_SHARE_OF_CINES
    return _SCAR_SHARE_OF_INFARCTS if case.abnormal else _SCAR_SHARE_OF_NORMALS


def _run(n_slices: int, length: int, rng: np.random.Generator) -> Array:
    """Draw slices in a row, or at times every second one. Those at the ends are drawn as often as the others."""
    slices = np.arange(n_slices)
    if rng.random() < 0.15:
        slices = slices[rng.integers(min(2, n_slices)) :: 2]
    return slices[random_run(len(slices), length, length - 1, rng)]


def _in_a_small_field(square: Array, shares: Array, placing: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Blacken all beyond a rectangle of 1.6 to 3.6 ventricles a side, and scale the grey levels to what is left."""
    size = square.shape[-1]
    places = placing.diagonal()[:2, None] * ((np.arange(size) + 0.5) / size - 0.5) + placing[:2, 2:]
    before, after = rng.uniform(0.8, 1.8, (2, 2, 1))
    across, down = (places > -before) & (places < after)
    field = down[:, None] & across
    if np.count_nonzero(field) < size:
        return square, shares
    return grey_levels(np.where(field, square, square[0, field].min()), None), shares * field[..., None]


def _placing_error(rng: np.random.Generator) -> Array:
    """Draw an error in placing a crop: mostly a segmenter's, at times a locator's, and rarely a miss."""
    error = 2.5 if rng.random() < 0.1 else 1
    zoom, stretch = np.exp(error * rng.normal(0, (0.065, 0.03)))
    change = np.diag([zoom * stretch, zoom / stretch, 1])
    change[:2, 2] = (rng.uniform(0.9, 1.5), 0) if rng.random() < 0.015 else error * rng.normal(0, 0.015, 2)
    return change


def _past_the_apex(levels: Array, shares: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Invent a slice beyond the run's narrower end, and drop the slice at its other end.

    The new slice is the narrow one again, with the surroundings drawn in over the ventricle.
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


def _as_another_scanner(squares: Array, margin: float | None, rng: np.random.Generator) -> Array:
    """Z-score one stack's slices, and give them another scanner's shading, contrast, sharpness and noise."""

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
    """Deform half of the runs by a smooth random field."""
    if rng.random() < 0.5:
        return images, shares
    size = images.shape[-1]
    y, x = (axis + 0.012 * size * smooth_field((size, size), 4, rng) for axis in np.mgrid[:size, :size].astype("f"))

    def warp(slices: Array) -> Array:
        return np.stack([cv2.remap(image, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE) for image in slices])

    return warp(images), warp(shares)
