"""Derives trabeculae for label sets that don't mark them."""

import numpy as np

from cardiqc_ray.core.labels import Label, LabelMap
from cardiqc_ray.core.types import Array


def derive_trabeculae(volume: Array, labels: LabelMap) -> LabelMap:
    """Relabel the cavity's pixels that are darker than halfway between muscle and blood.

    In each slice, muscle is the myocardium's median and blood the cavity's 75th percentile.
    The rule can't tell papillary muscle from trabeculae.
    """
    values = labels.values.copy()
    for index, image in enumerate(volume):
        cavity, myocardium = labels[index].cavity, labels[index].myocardium
        if cavity.any() and myocardium.any():
            midpoint = (np.median(image[myocardium]) + np.percentile(image[cavity], 75)) / 2
            values[index][cavity & (image < midpoint)] = Label.TRABECULAE
    return LabelMap(values)
