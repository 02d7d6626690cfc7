"""Turning the networks' probabilities in crops into a phase's mask on the source's grid."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import ndimage

from cardiqc_ray.cine.prepare import Prepared
from cardiqc_ray.cine.types import Ventricle
from cardiqc_ray.core.labels import Label, LabelMap, LabelSchema
from cardiqc_ray.core.types import Array, EnsembleOutput
from cardiqc_ray.methods.crop import Crop
from cardiqc_ray.methods.shapes import between, bounds, decode, slice_areas, stray_pieces

# Between pixels that are all this likely to be background, no resampling finds a ventricle.
_SURE_BACKGROUND_PROBABILITY = 0.51
# A faint outline is divided by its peak probability, but by no less than this: a lower peak outlines nothing.
_LEAST_PEAK = 0.05


@dataclass(frozen=True)
class CropSegmentation:
    """A frame's segmented crops: the `probabilities` (slice, row, column, label), and the `labels` that they give."""

    probabilities: Array
    labels: LabelMap

    @classmethod
    def of_probabilities(cls, probabilities: Array, schema: LabelSchema) -> Self:
        values = np.stack([decode(in_slice, schema).values for in_slice in probabilities])
        return cls(probabilities, LabelMap(values, schema))

    @classmethod
    def of_outputs(cls, outputs: Sequence[EnsembleOutput], schema: LabelSchema) -> Self:
        return cls.of_probabilities(np.stack([output.mean for output in outputs]), schema)

    def cavity_areas(self) -> Array:
        """Count each slice's pixels that are probably cavity, even in the small pieces that `labels` leaves out."""
        return slice_areas(self.labels.schema.probability("cavity", self.probabilities, -1) > 0.5)

    def where_present(self, present: Mapping[Ventricle, Array]) -> Self:
        """Return the segmentation given that each ventricle is in these slices, and in no others.

        A pixel's probability is that of the slice being ventricle, times that of the pixel if it is. Where the first
        is so low that most of the outline is lost, it is divided out.
        """
        schema, probabilities, values = self.labels.schema, self.probabilities.copy(), self.labels.values.copy()
        gains = np.ones((len(values), schema.classes), probabilities.dtype)
        for ventricle, slices in present.items():
            whole = schema.probability(ventricle, probabilities, -1)
            peaks = whole.max((1, 2)).clip(_LEAST_PEAK)
            faint = 2 * slice_areas(whole > 0.5) < slice_areas(whole > peaks[:, None, None] / 2)
            gains[:, schema.regions[ventricle]] = (slices * np.where(faint, 1 / peaks, 1))[:, None]
        for k in np.flatnonzero((gains != 1).any(1)):
            structures = probabilities[k, ..., 1:] * gains[k, 1:]
            total = structures.sum(-1, keepdims=True)
            probabilities[k] = np.dstack([1 - np.minimum(total, 1), structures / np.maximum(total, 1)])
            values[k] = decode(probabilities[k], schema).values
        return type(self)(probabilities, LabelMap(values, schema))

    def without(self, region: Array) -> Self:
        """Return a copy in which `region` is certainly background."""
        schema, probabilities, values = self.labels.schema, self.probabilities.copy(), self.labels.values.copy()
        probabilities[region] = np.eye(schema.classes)[Label.BACKGROUND]
        for k in np.flatnonzero(region.any((1, 2))):
            values[k] = decode(probabilities[k], schema).values
        return type(self)(probabilities, LabelMap(values, schema))


def without_strays(segmentation: CropSegmentation) -> CropSegmentation:
    """Turn the pieces that lie apart from the heart into background. All slices must be under the same crop."""
    labels = segmentation.labels
    stray = stray_pieces(labels.ventricle) | stray_pieces(labels.right_ventricle)
    if not stray.any():
        return segmentation
    widened = ndimage.binary_dilation(stray, np.ones((1, 3, 3), bool))
    return segmentation.without(widened & (stray | (labels.values == Label.BACKGROUND)))


def empty_mask(stack: Prepared, schema: LabelSchema) -> LabelMap:
    """Return a mask on the source's grid for a frame in which nothing was segmented."""
    return LabelMap(np.zeros(stack.source.shape[1:], np.uint8), schema)


def native_mask(
    stack: Prepared, crops: Sequence[Crop], segmented: Sequence[int], segmentation: CropSegmentation
) -> LabelMap:
    """Resample a segmentation from its crops to the source's grid. `segmented` are the indices of its slices."""
    values = np.zeros((stack.images.shape[1], *stack.native_shape), np.uint8)
    shapes, schema = (stack.images.shape[2:], stack.native_shape), segmentation.labels.schema
    for k, probabilities in zip(segmented, segmentation.probabilities, strict=True):
        if likely := bounds(probabilities[..., Label.BACKGROUND] < _SURE_BACKGROUND_PROBABILITY):
            within = crops[k].footprint(likely, *shapes)
            values[k][within] = decode(crops[k].paste(probabilities, *shapes, within), schema).values
    for k in stack.missing_slices:
        values[k] = _interpolated(LabelMap(values[k - 1], schema), LabelMap(values[k + 1], schema))
    return LabelMap(stack.on_source_grid(values), schema)


def _interpolated(before: LabelMap, after: LabelMap) -> Array:
    """Interpolate the labels of a slice that is missing between these two. Its cavity is all blood."""
    values = np.zeros_like(before.values)
    values[between(before.right_ventricle, after.right_ventricle)] = Label.RIGHT_VENTRICLE
    values[between(before.ventricle, after.ventricle)] = Label.COMPACT
    values[between(before.cavity, after.cavity)] = Label.CAVITY
    return values
