"""Holds the single slices that training draws from, each with the box that its reference mask gives."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from cardiqc_ray.cine.training.cases import Case
from cardiqc_ray.core.config import Enhancement
from cardiqc_ray.core.errors import CardiqcError
from cardiqc_ray.core.labels import Label, LabelMap
from cardiqc_ray.core.types import Array, Box
from cardiqc_ray.methods.crop import scaling
from cardiqc_ray.methods.enhancement import working_shape

# Maps a case's name to a boolean array (frame, slice) of the slices to learn from.
Selection = Mapping[str, Array]
# The first and last slices of a ventricle, and their empty neighbours, decide most of the error in a volume.
_END_SLICE_WEIGHT = 2.0
_PHANTOM_WEIGHT = 0.2
_TO_PIXEL_EDGES = np.array([[0.5, 0], [-0.5, 0], [0, 0.5], [0, -0.5]], np.float32)


@dataclass(frozen=True)
class TrainingSlice:
    """One labelled slice. Image and labels are on the native grid, and outlines and boxes on the working `shape`.

    The outlines are the ventricle's and the cavity's. An empty slice has the box of the nearest one that isn't empty.
    """

    image: Array
    labels: LabelMap
    shape: tuple[int, int]
    outlines: tuple[Array, Array]
    box: Box
    largest_side: float
    at_an_end: bool
    labelled: frozenset[Label]
    other_convention: bool
    systolic: bool


def slices_of(case: Case, frame: int, enhancement: Enhancement) -> Iterator[TrainingSlice]:
    volume, labels = case.framed(frame, enhancement)
    shape = working_shape(volume.shape, case.stack.grid.aspect, enhancement.size)
    outlines = [(outline(labels[k].ventricle, shape), outline(labels[k].cavity, shape)) for k in range(len(labels))]
    boxes = {k: box_around(outer) for k, (outer, _) in enumerate(outlines) if outer.size}
    largest = max(box.side for box in boxes.values())
    for k, image in enumerate(volume.astype(np.float16)):
        nearest = boxes[min(boxes, key=lambda drawn: abs(drawn - k))]
        at_an_end = not min(boxes) < k < max(boxes)
        other_convention = case.other_convention and (at_an_end or case.systolic[frame])
        yield TrainingSlice(
            image,
            labels[k],
            shape,
            outlines[k],
            nearest,
            largest,
            at_an_end,
            case.labelled_in[frame],
            other_convention,
            case.systolic[frame],
        )


class SlicePool:
    """Draws slices at random. Those at a ventricle's ends come more often, unless they are drawn `evenly`.

    A case that `selection` doesn't name is used whole. A case with no left ventricle drawn is left out.
    """

    def __init__(self, cases: Sequence[Case], enhancement: Enhancement, selection: Selection, evenly: bool) -> None:
        self._slices, weights = [], []
        for case in (case for case in cases if Label.CAVITY in case.labelled):
            for frame in range(len(case.labels)):
                for k, item in enumerate(slices_of(case, frame, enhancement)):
                    if case.name not in selection or selection[case.name][frame, k]:
                        self._slices.append(item)
                        weight = _END_SLICE_WEIGHT if item.at_an_end and not evenly else 1
                        weights.append(case.weight * weight * (_PHANTOM_WEIGHT if case.synthetic else 1))
        if not weights:
            raise CardiqcError("no slice is left to learn from")
        self._chances = np.array(weights) / sum(weights)

    def __len__(self) -> int:
        return len(self._slices)

    def draw(self, count: int, rng: np.random.Generator) -> list[TrainingSlice]:
        return [self._slices[k] for k in rng.choice(len(self._slices), count, p=self._chances)]


def outline(region: Array, shape: tuple[int, int]) -> Array:
    """Return the corners (3, n) of a region's convex hull, on the working grid of `shape`."""
    centres = np.argwhere(region)[:, ::-1].astype(np.float32) + 0.5
    if not len(centres):
        return np.empty((3, 0))
    tips = np.concatenate([centres + offset for offset in _TO_PIXEL_EDGES])
    hull = cv2.convexHull(np.ascontiguousarray(tips)).reshape(-1, 2)
    return scaling(region.shape, shape) @ np.vstack([hull.T, np.ones(len(hull))])


def box_around(points: Array) -> Box:
    low, high = points[:2].min(1), points[:2].max(1)
    return Box(*((low + high) / 2).tolist(), *(high - low).tolist())
