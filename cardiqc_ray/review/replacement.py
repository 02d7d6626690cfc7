"""A whole mask from a file, checked for the mistakes that would give a plausible wrong number."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from cardiqc_ray.core.corrections import LEFT, RIGHT, Brush, FrameMask
from cardiqc_ray.core.errors import UsageError
from cardiqc_ray.core.labels import LabelMap
from cardiqc_ray.core.types import Grid, Phase, Row
from cardiqc_ray.io.drawn_masks import read_drawn_mask
from cardiqc_ray.methods.shapes import dice
from cardiqc_ray.review.corrections import only_region, pack

_ALIKE_FROM_DICE = 0.5


def replacement(
    now: FrameMask, grid: Grid, brushes: Mapping[str, Brush], mask: Path, rv: Path | None = None
) -> tuple[LabelMap, Row, list[str]]:
    """The labels in the files, the decision's `region` and `labels`, and notes. A segment may be named as a brush."""
    schema, shape, notes = now.labels.schema, now.labels.values.shape, []
    names = {name: own[0] for name, own in schema.regions.items() if len(own) == 1}
    names |= {name: int(brush.value) for key, brush in brushes.items() for name in (key, brush.title)}
    titles = {value: name.lower() for name, value in names.items() if value < schema.classes}
    meanings = ", ".join(f"{value} {title}" for value, title in sorted(titles.items()))
    values = read_drawn_mask(mask, grid, shape, names)
    if (largest := int(values.max())) >= schema.classes:
        raise UsageError(f"{mask} has the value {largest}. The run's labels are {meanings}.")
    labels = replace(now.labels, values=values.astype(np.uint8))
    if not labels.cavity.any():
        raise UsageError(f"{mask} has no cavity. The run's labels are {meanings}.")
    if (value := _value_outside_the_wall(labels)) is not None:
        raise UsageError(f"{mask} has other labels: its {value} lies outside its myocardium. The run's are {meanings}.")
    if rv:
        if RIGHT not in schema:
            raise UsageError("This run's masks have no right ventricle, so leave out --rv.")
        if len(np.unique((right := read_drawn_mask(rv, grid, shape, {}))[right > 0])) > 1:
            raise UsageError(f"{rv} has several labels. --rv takes the right ventricle alone, as 0 and 1.")
        if both := np.count_nonzero((right > 0) & labels.ventricle):
            if both > np.count_nonzero(right) / 2:
                raise UsageError(f"{rv} lies mostly in the left ventricle. --rv takes the right one.")
            notes.append(f"{both:,} voxels are in both files, and count as left ventricle.")
        values = np.where(labels.ventricle, labels.values, np.uint8(schema.regions[RIGHT][0]) * (right > 0))
        labels = replace(labels, values=values)
    if rv or labels.right_ventricle.any():
        return labels, {"labels": pack(labels.values)}, notes
    return labels, {"region": LEFT, "labels": pack(only_region(labels, LEFT))}, notes


def _value_outside_the_wall(labels: LabelMap) -> int | None:
    """A label of the cavity that lies mostly outside the wall's convex hull, in the slices that have a wall."""
    walled = labels[np.flatnonzero(labels.myocardium.any((1, 2)))]
    hulls = np.zeros(walled.values.shape, np.uint8)
    for hull, wall in zip(hulls, walled.myocardium, strict=True):
        cv2.fillConvexPoly(hull, cv2.convexHull(np.argwhere(wall)[:, ::-1].astype(np.int32)), 1)
    inside = {value: hulls[walled.values == value] for value in labels.schema.regions["cavity"]}
    return next((value for value, own in inside.items() if own.size and own.mean() < 0.5), None)


def doubts_about(labels: LabelMap, phase: Phase, before: Mapping[Phase, FrameMask]) -> list[str]:
    """No reason to refuse it, since the mask that it replaces may be the wrong one."""
    alike = {own: dice(labels.cavity, mask.labels.cavity) for own, mask in before.items()}
    if (likest := max(alike, key=lambda own: (alike[own], own == phase))) != phase:
        return [f"Its cavity is more like the stack's {likest} than its {phase}. Check --phase."]
    if alike[phase] < _ALIKE_FROM_DICE:
        return [f"Its cavity hardly meets the earlier one (Dice {alike[phase]:.2f}). Look at it in cardiqc review."]
    return []
