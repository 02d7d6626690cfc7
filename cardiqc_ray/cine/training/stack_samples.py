"""Draws random batches for a segmenter that sees whole stacks: runs of neighbouring slices, each under one crop.

Most runs get further empty slices beyond their ends, such as the patient's own atrial slices from ES.

Hospitals agree on the middle of the ventricle at ED, and differ at its ends and at ES. There, a set with
`other_convention` is taught together with a marker, which is left off in prediction.
"""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from cardiqc_ray.cine.training.cases import Case
from cardiqc_ray.cine.training.samples import SegmenterBatch, label_shares
from cardiqc_ray.cine.training.slices import Selection, outline
from cardiqc_ray.core.config import Recipe
from cardiqc_ray.core.errors import CardiqcError
from cardiqc_ray.core.labels import Label
from cardiqc_ray.core.types import Array
from cardiqc_ray.learn.augmentation import coil_shading, random_run
from cardiqc_ray.methods.crop import Crop, rotation, sample, scaling, translation, z_score
from cardiqc_ray.methods.enhancement import enhance, to_bytes, working_shape

# A frame and a slice.
_Place = tuple[int, int]
_SHORTEST_RUN_SLICES = 4
_LONGEST_RUN_SLICES = 7
_PHANTOM_WEIGHT = 1.2
# The weight of a stack whose every slice is drawn by another convention.
_OTHER_CONVENTION_WEIGHT = 0.3
_SHARE_EXTENDED = 0.7


class TrainingStack:
    """A case's images on the working grid, and its labels cut down to where anything is drawn."""

    def __init__(self, case: Case, recipe: Recipe, selected: Array | None = None) -> None:
        config = recipe.enhancement
        frames = [case.framed(frame, config) for frame in range(len(case.labels))]
        self.shape = working_shape(frames[0][0].shape, case.stack.grid.aspect, config.size)
        self.plain = np.array([[to_bytes(image, self.shape) for image in volume] for volume, _ in frames])
        self.images = np.array([[enhance(image, config) for image in frame] for frame in self.plain])
        values = np.stack([labels.values for _, labels in frames])
        drawn, filled = np.max(values > 0, (0, 1)), np.max(values > 0, (2, 3))
        left, top, width, height = cv2.boundingRect(drawn.view(np.uint8))
        self.labels = values[..., top : top + height, left : left + width].copy()
        self.to_labels = translation(-left, -top) @ scaling(self.shape, drawn.shape)
        self.hull, self.reach, self.labelled = outline(drawn, self.shape), _reach(case), case.labelled_in
        selected = np.ones_like(filled) if selected is None else selected
        self.frames = [[(f, int(k)) for k in np.flatnonzero(row)] for f, row in enumerate(selected) if row.any()]
        # The empty slices beyond either end, of any frame. At ES, those at the base show the atria.
        before, after = (~np.logical_or.accumulate(order, 1) for order in (filled, filled[:, ::-1]))
        self.beyond = [list(map(tuple, np.argwhere(end & selected).tolist())) for end in (before, after[:, ::-1])]
        # Hospitals agree on the middle of the ventricle at ED, and differ at its ends and at ES.
        around = np.pad(filled, ((0, 0), (1, 1)))
        disputed = ~(around[:, :-2] & filled & around[:, 2:]) | np.array(case.systolic)[:, None]
        self.other_convention, self.systolic = disputed & case.other_convention, case.systolic
        weight = _PHANTOM_WEIGHT if case.synthetic else _OTHER_CONVENTION_WEIGHT if self.other_convention.all() else 1
        self.weight = case.weight * weight * len(self.frames)

    def crop(self, recipe: Recipe) -> Crop:
        """Return the crop around both ventricles, as the reference masks place them."""
        low, high = self.hull[:2].min(1), self.hull[:2].max(1)
        side = recipe.crop.heart_margin * self.reach * float((high - low).max())
        x, y = ((low + high) / 2).tolist()
        return Crop(x, y, side, recipe.crop.size)


def _reach(case: Case) -> float:
    """Return how much wider both ventricles are at ED than what the case has drawn, as is usual in ACDC."""
    values = np.stack([labels.values for labels in case.labels])
    wall, cavity, right = (
        (values == label.value).any() for label in (Label.COMPACT, Label.CAVITY, Label.RIGHT_VENTRICLE)
    )
    reach = 1 if right and cavity else 1.2 if right else 1.45 if wall else 1.8
    return reach * (1.2 if all(case.systolic) else 1)


class StackPool:
    """The stacks from which batches are drawn. A case that `selection` doesn't name is used whole."""

    def __init__(self, cases: Sequence[Case], recipe: Recipe, selection: Selection) -> None:
        self._stacks, self._recipe = [TrainingStack(case, recipe, selection.get(case.name)) for case in cases], recipe
        weights = np.array([stack.weight for stack in self._stacks])
        if not weights.any():
            raise CardiqcError("no slice is left to learn from")
        self._chances = weights / weights.sum()

    def __len__(self) -> int:
        return sum(len(frame) for stack in self._stacks for frame in stack.frames)

    def batch(self, count: int, classes: int, rng: np.random.Generator) -> SegmenterBatch:
        crops, shares, labelled, other, systolic, lengths = list[Array](), [], [], [], [], list[int]()
        while sum(lengths) < count:
            stack = self._stacks[rng.choice(len(self._stacks), p=self._chances)]
            frame = stack.frames[rng.integers(len(stack.frames))]
            length = int(rng.integers(_SHORTEST_RUN_SLICES, _LONGEST_RUN_SLICES + 1))
            places = _run(stack, frame, min(length, count - sum(lengths)), rng)
            images, run_shares = _augmented(stack, places, self._recipe, classes, rng)
            crops += map(z_score, images)
            shares += list(run_shares)
            labelled += [stack.labelled[f] for f, _ in places]
            other += [stack.other_convention[place] for place in places]
            systolic += [stack.systolic[f] for f, _ in places]
            lengths.append(len(places))
        return SegmenterBatch(np.stack(crops), np.stack(shares), labelled, np.array(other), lengths, np.array(systolic))


def _run(stack: TrainingStack, places: list[_Place], length: int, rng: np.random.Generator) -> list[_Place]:
    """Choose neighbouring slices of a frame, more often at its ends. Many runs go beyond the ventricle, as scans do."""
    if rng.random() < 0.08:  # Slices twice as far apart.
        places = places[rng.integers(2) :: 2] or places
    before, after = (
        sorted((empty[k] for k in rng.integers(len(empty), size=rng.integers(1, 4))), key=lambda place: place[1])
        if empty and rng.random() < _SHARE_EXTENDED
        else []
        for empty in stack.beyond
    )
    places = [*before, *places, *after]
    return places[random_run(len(places), length, 2, rng)]


def _augmented(
    stack: TrainingStack, places: Sequence[_Place], recipe: Recipe, classes: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return the run's augmented crops in 0..255, and each label's share of each of their pixels."""
    size, turning = recipe.crop.size, recipe.segmenter.quarter_turns
    if turning is None:
        view, source = _view(stack, recipe, rng), stack.plain if rng.random() < 0.25 else stack.images
        # Each slice has a breath-hold of its own.
        drift = rng.uniform(0, 2) if rng.random() < 0.4 else 0
        shifts = [rng.normal(0, drift + (places.count(place) > 1), 2) for place in places]
        views = [translation(x, y) @ view for x, y in shifts]
    else:
        views, source = [stack.crop(recipe).to_image] * len(places), stack.images
    pairs = list(zip(places, views, strict=True))
    images = np.stack([sample(source[at], view, (size, size), cv2.INTER_CUBIC) for at, view in pairs])
    shares = np.stack([label_shares(stack.labels[at], stack.to_labels @ view, size, classes) for at, view in pairs])
    if turning is not None:
        turns = int(rng.integers(1, 4)) if rng.random() < turning else 0
        return np.rot90(images, turns, (1, 2)), np.rot90(shares, turns, (1, 2))
    images = 255 * _as_another_scanner(images.transpose(1, 2, 0) / np.float32(255), rng).transpose(2, 0, 1)
    if rng.random() < 0.08:  # A field of view that ends close to the heart.
        top, bottom, left, right = rng.integers(size // 5, size=4)
        outside = np.ones((size, size), bool)
        outside[top : size - bottom, left : size - right] = False
        images[:, outside], shares[:, outside] = 0, np.eye(classes)[Label.BACKGROUND]
    return images, shares


def _view(stack: TrainingStack, recipe: Recipe, rng: np.random.Generator) -> Array:
    """Draw a matrix from a crop to the image, with any rotation and flip. Some are as wide as the heart's search."""
    stretch = math.exp(rng.uniform(-0.1, 0.1))
    turn = rotation(rng.uniform(0, 2 * math.pi))[:2, :2] @ np.diag([stretch * rng.choice([-1, 1]), 1 / stretch])
    corners = np.linalg.solve(turn, stack.hull[:2])
    low, high = corners.min(1), corners.max(1)
    side = recipe.crop.heart_margin * stack.reach * (high - low).max() * math.exp(rng.normal(0, 0.08))
    off_centre = 0.035 if stack.reach == 1 else 0.08
    if rng.random() < 0.12:
        side, off_centre = side * rng.uniform(1.1, 1.7), 0.1
    matrix = np.eye(3)
    matrix[:2, :2] = turn * side / recipe.crop.size
    matrix[:2, 2] = turn @ ((low + high) / 2 + side * rng.normal(0, off_centre, 2) - side / 2)
    return matrix


def _as_another_scanner(run: Array, rng: np.random.Generator) -> Array:
    """Give crops (row, column, slice) in 0..1 another scanner's resolution, sharpness, coil, contrast and noise."""
    run, shape = np.ascontiguousarray(run), run.shape
    if rng.random() < 0.15:
        coarse = cv2.resize(run, (int(len(run) * rng.uniform(0.65, 0.9)),) * 2)
        run = cv2.resize(coarse, shape[:2], interpolation=cv2.INTER_CUBIC).reshape(shape)
    if rng.random() < 0.4:
        run = run + rng.uniform(-1, 1.5) * (run - cv2.GaussianBlur(run, (0, 0), rng.uniform(0.6, 1.3)).reshape(shape))
    run = run.clip(0)
    if rng.random() < 0.5:
        run = run * coil_shading(shape, rng.uniform(0.05, 0.3), int(rng.integers(2, 5)), rng)[..., None]
    if rng.random() < 0.2:
        run = np.minimum(run, np.percentile(run[::4, ::4], rng.uniform(88, 99)))
    run = run / max(float(run.max()), 1e-3)
    if rng.random() < 0.7:
        run = run ** math.exp(rng.uniform(-0.55, 0.55))
    if rng.random() < 0.3:
        run = run + rng.uniform(-0.1, 0.1) * np.sin(2 * math.pi * run)
    if rng.random() < 0.35:
        run = np.abs(run + rng.uniform(0, 0.07) * rng.standard_normal(shape, dtype=np.float32))
    return run
