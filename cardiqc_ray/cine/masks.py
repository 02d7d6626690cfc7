"""From the networks' probabilities in crops to a phase's mask on the source's grid."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import ndimage

from cardiqc_ray.cine.prepare import Prepared
from cardiqc_ray.core.labels import Label, LabelMap, LabelSchema
from cardiqc_ray.core.types import Array
from cardiqc_ray.methods.crop import Crop
from cardiqc_ray.methods.shapes import between, bounds, decode, ring_closure, stray_pieces
from cardiqc_ray.methods.stack_shape import bulk_comes_first

# Between pixels that are all this likely to be background, no resampling finds a ventricle.
_SURELY_BACKGROUND = 0.51
_SPECK_SHARE = 0.1


def without_strays(probabilities: Array, schema: LabelSchema, basal_ring: float) -> Array:
    """For (slice, row, column, label) under one crop: stray pieces, specks and an open base become background.

    The base is open if muscle surrounds less than `basal_ring` of its blood.
    """
    labels = LabelMap(np.stack([decode(one, schema).values for one in probabilities]), schema)
    stray = stray_pieces(labels.ventricle) | stray_pieces(labels.right_ventricle)
    # Where the networks can't tell whether a slice is still ventricle, they leave a speck.
    areas = np.count_nonzero(labels.ventricle & ~stray, (1, 2))
    if len(drawn := np.flatnonzero(areas)) > 1:
        ends = [end for end, beside in (drawn[:2], drawn[:-3:-1]) if areas[end] < _SPECK_SHARE * areas[beside]]
        base = labels[k := int(drawn[0 if bulk_comes_first(areas) else -1])]
        if labels.myocardium.any() and not (base.cavity.any() and ring_closure(base) >= basal_ring):
            ends.append(k)
        for end in ends:  # With the slice's smaller pieces, which `decode` has hidden.
            stray[end] |= schema.probability("left_ventricle", probabilities[end], -1) > 0.5
    if not stray.any():
        return probabilities
    stray = ndimage.binary_dilation(stray, np.ones((1, 3, 3), bool)) & (stray | (labels.values == Label.BACKGROUND))
    return np.where(stray[..., None], np.eye(schema.classes, dtype=probabilities.dtype)[0], probabilities)


def native_mask(
    stack: Prepared, crops: Sequence[Crop], probabilities: Mapping[int, Array], schema: LabelSchema
) -> LabelMap:
    """`probabilities` has those of the slices that were segmented, each in its crop."""
    values = np.zeros((stack.images.shape[1], *stack.native_shape), np.uint8)
    shapes = stack.images.shape[2:], stack.native_shape
    for k, own in probabilities.items():
        if likely := bounds(own[..., Label.BACKGROUND] < _SURELY_BACKGROUND):
            within = crops[k].footprint(likely, *shapes)
            values[k][within] = decode(crops[k].paste(own, *shapes, within), schema).values
    for k in stack.missing_slices:
        values[k] = _interpolated(LabelMap(values[k - 1], schema), LabelMap(values[k + 1], schema))
    return LabelMap(stack.on_source_grid(values), schema)


def _interpolated(before: LabelMap, after: LabelMap) -> Array:
    """The labels of a slice that is missing between these two. Its cavity is all blood."""
    values = np.zeros_like(before.values)
    values[between(before.right_ventricle, after.right_ventricle)] = Label.RIGHT_VENTRICLE
    values[between(before.ventricle, after.ventricle)] = Label.COMPACT
    values[between(before.cavity, after.cavity)] = Label.CAVITY
    return values
