"""A whole mask from a file, checked for the mistakes that would give a plausible wrong number."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from cardiqc_ray.core.corrections import LEFT, RIGHT, Brush, FrameMask
from cardiqc_ray.core.errors import UsageError
from cardiqc_ray.core.labels import LabelMap
from cardiqc_ray.core.types import Array, Grid, Phase, Row
from cardiqc_ray.methods.shapes import dice
from cardiqc_ray.methods.stack_shape import lacks_wall
from cardiqc_ray.review.corrections import only_region, pack
from cardiqc_ray.review.drawn_masks import read_drawn_mask

_ALIKE_FROM_DICE = 0.5
# A right ventricle has at least these shares of the left cavity's slices, and of its volume.
_RIGHT_SLICES, _RIGHT_VOLUME = 0.4, 0.05


def replacement(
    now: FrameMask, grid: Grid, brushes: Mapping[str, Brush], mask: Path | None, rv: Path | None
) -> tuple[LabelMap, Row, list[str]]:
    """The labels with those of the files, the decision's `region` and `labels`, and notes."""
    labels, notes = _read_mask(mask, now.labels, grid, brushes) if mask else now.labels, []
    if rv:
        if RIGHT not in labels.schema:
            raise UsageError("This run's masks have no right ventricle, so leave out --rv.")
        if len(np.unique((right := read_drawn_mask(rv, grid, labels.values.shape, {}))[right > 0])) > 1:
            raise UsageError(f"{rv} has several labels. --rv takes the right ventricle alone, as 0 and 1.")
        if both := np.count_nonzero((right > 0) & labels.ventricle):
            if both > np.count_nonzero(right) / 2:
                raise UsageError(f"{rv} lies mostly in the left ventricle. --rv takes the right one.")
            notes.append(f"{both:,} voxels are in both ventricles, and count as the left.")
        values = np.where(labels.ventricle, labels.values, np.uint8(labels.schema.regions[RIGHT][0]) * (right > 0))
        labels = replace(labels, values=values)
    if mask and (rv or labels.right_ventricle.any()):
        return labels, {"labels": pack(labels.values)}, notes
    region = LEFT if mask else RIGHT
    return labels, {"region": region, "labels": pack(only_region(labels, region))}, notes


def _read_mask(mask: Path, now: LabelMap, grid: Grid, brushes: Mapping[str, Brush]) -> LabelMap:
    """A segment may be named as a brush."""
    schema = now.schema
    names = {name: own[0] for name, own in schema.regions.items() if len(own) == 1}
    names |= {name: int(brush.value) for key, brush in brushes.items() for name in (key, brush.title)}
    titles = {value: name.lower() for name, value in names.items() if value < schema.classes}
    meanings = ", ".join(f"{value} {title}" for value, title in sorted(titles.items()))
    values = read_drawn_mask(mask, grid, now.values.shape, names)
    if (largest := int(values.max())) >= schema.classes:
        raise UsageError(f"{mask} has the value {largest}. The run's labels are {meanings}.")
    labels = replace(now, values=values.astype(np.uint8))
    if not labels.cavity.any():
        raise UsageError(f"{mask} has no cavity. The run's labels are {meanings}.")
    if "infarct" in schema and lacks_wall(labels):
        raise UsageError(f"{mask} has slices with a cavity and no myocardium, and an infarct is a share of all of it.")
    if (value := _value_outside_the_wall(labels)) is not None:
        raise UsageError(f"{mask} has other labels: its {value} lies outside its myocardium. The run's are {meanings}.")
    if _has_stray_trabeculae(labels):
        raise UsageError(
            f"{mask} has a {schema.regions['trabeculae'][0]} with no myocardium around it, which can't be trabeculae. "
            f"The run's labels are {meanings}. Give a right ventricle in a file of its own, with --rv."
        )
    if labels.right_ventricle.any() and (fault := _unlike_a_right_ventricle(labels, now)):
        raise UsageError(
            f"{mask} has a {schema.regions[RIGHT][0]} that would replace the whole right ventricle, but {fault}. "
            f"3D Slicer gives a new segment that value. The run's labels are {meanings}. "
            "If it is the right ventricle, give it in a file of its own, with --rv."
        )
    return labels


def _within_the_wall(labels: LabelMap) -> Array:
    """The wall's convex hull in each slice."""
    hulls = np.zeros(labels.values.shape, np.uint8)
    for hull, wall in zip(hulls, labels.myocardium, strict=True):
        if wall.any():
            cv2.fillConvexPoly(hull, cv2.convexHull(np.argwhere(wall)[:, ::-1].astype(np.int32)), 1)
    return hulls > 0


def _value_outside_the_wall(labels: LabelMap) -> int | None:
    """A label of the cavity that lies mostly outside the wall, in the slices that have a wall."""
    walled = labels[np.flatnonzero(labels.myocardium.any((1, 2)))]
    hulls = _within_the_wall(walled)
    inside = {value: hulls[walled.values == value] for value in labels.schema.regions["cavity"]}
    return next((value for value, own in inside.items() if own.size and own.mean() < 0.5), None)


def _has_stray_trabeculae(labels: LabelMap) -> bool:
    """Most lie in slices with no wall, where they can't be told from the right ventricle of an export's numbering."""
    if "trabeculae" not in labels.schema:
        return False
    areas = np.count_nonzero(labels.region("trabeculae"), (1, 2))
    walled = labels.myocardium.any((1, 2))
    return bool(areas[~walled].sum() > areas[walled].sum())


def _unlike_a_right_ventricle(labels: LabelMap, before: LabelMap) -> str | None:
    right, hulls = labels.right_ventricle, _within_the_wall(labels)
    areas, inside, cavities = (np.count_nonzero(own, (1, 2)) for own in (right, right & hulls, labels.cavity))
    # The hull of an open ring may take in a sliver of a true one.
    if inside.sum() > areas.sum() / 2 or (inside > np.count_nonzero(hulls, (1, 2)) / 4).any():
        return "it lies inside the myocardium"
    if np.count_nonzero(right & before.ventricle) > areas.sum() / 2:
        return "it lies where the left ventricle was"
    if np.count_nonzero(areas) < _RIGHT_SLICES * np.count_nonzero(cavities):
        return f"it is in only {np.count_nonzero(areas)} of the slices"
    if areas.sum() < _RIGHT_VOLUME * cavities.sum():
        return "it is far too small for one"
    away = cv2.distanceTransform(np.asarray(~labels.ventricle.any(0), np.uint8), cv2.DIST_L2, 3)
    return "it lies far from the left one" if away[right.any(0)].min() > np.sqrt(cavities.max()) else None


def check_origin(labels: LabelMap, now: FrameMask, model: FrameMask, start_from: str) -> list[str]:
    """For a file that was edited from the model's mask, although that had since been corrected."""
    left = only_region(labels, LEFT)
    as_model, as_now = ((left == only_region(own.labels, LEFT)).all((1, 2)) for own in (model, now))
    undone = np.flatnonzero(as_model & ~as_now).tolist()
    if not (undone and model.labels.cavity[as_model].any()):
        return []
    if now.frame != model.frame:
        raise UsageError(
            f"That is the model's mask of frame {model.frame}, but a reviewer moved the phase to frame {now.frame}. "
            f"Edit a copy of {start_from}."
        )
    return [
        f"It puts the model's outline back in the corrected slices {', '.join(map(str, undone))}. To keep those "
        f"corrections, undo this in cardiqc review, and edit a copy of {start_from}."
    ]


def doubts_about(labels: LabelMap, phase: Phase, before: Mapping[Phase, FrameMask], region: str) -> list[str]:
    """No reason to refuse it, since the mask that it replaces may be the wrong one."""
    alike = {own: dice(labels.region(region), mask.labels.region(region)) for own, mask in before.items()}
    if (likest := max(alike, key=lambda own: (alike[own], own == phase))) != phase:
        return [f"Its cavity is more like the stack's {likest} than its {phase}. Check --phase."]
    if alike[phase] < _ALIKE_FROM_DICE:
        return [f"Its cavity hardly meets the earlier one (Dice {alike[phase]:.2f}). Look at it in cardiqc review."]
    return []
