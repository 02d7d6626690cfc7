"""Judges, with no model, whether a cine's reference mask was drawn on its image.

The limits were set on 80 ACDC patients and three Sunnybrook studies, well clear of the worst that sound masks reach.
Among ACDC's 160 masks that is a closure of 0.99, a contrast of 0.56, an edge of 0.34, an evenness of 0.21, and a gain
in edge from a shift of 1.01: benchmarks/data_check.py prints these. Sunnybrook's SCD0000501, whose outer contours
belong to another study, is flagged by its closure.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from cardiqc_ray.core.labels import Label, LabelMap
from cardiqc_ray.core.types import Array
from cardiqc_ray.learn.data_check import moved_masks
from cardiqc_ray.methods.shapes import ring_closure, slice_areas

# Slices are resampled into crops in which the ventricle is this wide at its widest, whatever the pixel size.
_VENTRICLE_PIXELS = 48
_CROP_PIXELS = 92
_MAX_SHIFT_PIXELS = 10
# The share of the cavity's border that is myocardium. The other measures are described in `Fit`.
_MIN_CLOSURE = 0.75
_MIN_CONTRAST = 0.3
_MIN_EDGE = 0.25
# A mask is misplaced if moving it multiplies its edge by more than this.
_MAX_EDGE_GAIN = 1.12
# Contours are taken to cross where both the evenness and the contrast are below these.
_CROSSED_EVENNESS = 0.12
_CROSSED_CONTRAST = 0.6
# Fewer slices may be just the base or the apex, where rings are open and edges faint, so less is asked of them.
_ENOUGH_SLICES = 3
_MIN_CLOSURE_OF_FEW = 0.5
# Flips are tried only below this, since each costs as much as the rest of the check.
_DOUBTFUL_EDGE = 0.4


@dataclass(frozen=True)
class Fit:
    """How well a mask fits its image: means over the slices with a cavity and a wall, weighted by the cavity's area.

    `contrast` is the correlation, within the ventricle, of brightness with being cavity. `edge` is the image's
    gradient across the cavity's contour, inwards, from −1 to 1; `best_edge` is that after moving the whole mask by
    `shift` pixels. `evenness` is the wall's thickness where it is thinnest over that where it is thickest.
    """

    slices: int
    contrast: float
    edge: float
    best_edge: float
    shift: float
    evenness: float


def misfit(volume: Array, labels: LabelMap) -> str | None:
    """Say what is wrong with a mask that has a cavity and a myocardium, or return None."""
    fit, closure = measure_fit(volume, labels), _closure(labels)
    few = fit.slices < _ENOUGH_SLICES
    if closure < (_MIN_CLOSURE_OF_FEW if few else _MIN_CLOSURE):
        return (
            f"the myocardium borders only {closure:.0%} of the cavity. "
            "Check --labels, and that both contours were drawn on this image"
        )
    # A cavity that is clearly the darker shows a wrong label map, which no move would mend.
    if not few and fit.contrast > -_MIN_CONTRAST:
        if move := _better_move(volume, labels, fit):
            return f"the mask would fit its image better {move}"
        if fit.evenness < _CROSSED_EVENNESS and fit.contrast < _CROSSED_CONTRAST:
            return "the inner and outer contours cross, and the myocardium takes in blood"
    if fit.contrast < (0 if few else _MIN_CONTRAST):
        return (
            "the cavity isn't clearly brighter than the myocardium. Check --labels, and that this is the image's mask"
        )
    if not few and fit.edge < _MIN_EDGE:
        return "the cavity's contour doesn't follow the image's edges. Check that this is the image's mask"
    return None


def systolic_misfit(volume: Array, labels: LabelMap) -> str | None:
    """Judge a mask of ES as `misfit` does, but pass it if it would fit with a cavity one pixel narrower.

    At ES many experts draw the cavity beyond the blood's edge, around the trabeculae that have closed up.
    """
    fault, cavity = misfit(volume, labels), labels.cavity.astype(np.uint8)
    if not fault:
        return None
    cross = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
    rim = np.stack([region > cv2.erode(region, cross) for region in cavity])
    narrowed = LabelMap(np.where(rim, Label.COMPACT.value, labels.values))
    # The rim would close any ring.
    sound = _closure(labels) >= _MIN_CLOSURE and narrowed.cavity.any() and not misfit(volume, narrowed)
    return None if sound else fault


def _closure(labels: LabelMap) -> float:
    return ring_closure(labels[np.flatnonzero(labels.cavity.any((1, 2)))])


def cavity_misfit(volume: Array, labels: LabelMap) -> str | None:
    """Say what is wrong with a mask of cavities alone. Without a wall, they need only hold bright blood."""
    drawn = labels.cavity if labels.cavity.any() else labels.right_ventricle
    reach = round(0.4 * _widest_radius(drawn)) + 1
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * reach + 1,) * 2)
    ring = np.stack([cv2.dilate(region.astype(np.uint8), disc) > region for region in drawn])
    if ring.any() and np.percentile(volume[drawn], 75) <= np.median(volume[ring]):
        return "the cavity isn't brighter than its surroundings. Check --labels, and that this is the image's mask"
    return None


def _widest_radius(region: Array) -> np.float64:
    """Return the radius in pixels of a disc with the area of the region's largest slice."""
    return np.sqrt(slice_areas(region).max() / np.pi)


def _better_move(volume: Array, labels: LabelMap, fit: Fit) -> str | None:
    """Describe the flip or shift after which the mask would clearly fit better, or return None."""
    moved = moved_masks(labels.values) if fit.edge < _DOUBTFUL_EDGE else {}
    edges = {wording: measure_fit(volume, LabelMap(values)).edge for wording, values in moved.items()}
    # A shift can mimic the true move, a little less well or a little better.
    edges[f"moved by about {fit.shift:.0f} pixels"] = fit.best_edge - 0.01
    best = max(edges, key=edges.__getitem__)
    return best if edges[best] > max(_MAX_EDGE_GAIN * fit.edge, _MIN_EDGE) else None


def measure_fit(volume: Array, labels: LabelMap) -> Fit:
    scale = _VENTRICLE_PIXELS / (2 * _widest_radius(labels.ventricle))
    rows = [
        (
            np.sum(cavity),
            _contrast(image, cavity, ventricle),
            _edges(image, cavity, ventricle),
            _evenness(cavity, ventricle),
        )
        for image, cavity, ventricle in _crops(volume, labels, scale)
    ]
    if not rows:
        return Fit(0, 0, 0, 0, 0, 0)
    areas, *columns = zip(*rows, strict=True)
    contrast, edges, evenness = (np.average(column, 0, areas) for column in columns)
    # Contours are drawn, and turned into pixels, to about a pixel.
    within_a_pixel = slice(_MAX_SHIFT_PIXELS - 1, _MAX_SHIFT_PIXELS + 2)
    near = edges[within_a_pixel, within_a_pixel].max()
    shift = np.linalg.norm(np.subtract(np.unravel_index(edges.argmax(), edges.shape), _MAX_SHIFT_PIXELS)) / scale
    return Fit(len(rows), float(contrast), float(near), float(edges.max()), float(shift), float(evenness))


def _crops(volume: Array, labels: LabelMap, scale: float) -> Iterator[tuple[Array, Array, Array]]:
    """Yield each slice's image, clipped at the blood's brightness, its pixels' shares of cavity, and its ventricle."""
    for pixels, inside, whole in zip(volume, labels.cavity, labels.ventricle, strict=True):
        rows, columns = np.nonzero(inside)
        if not len(rows):
            continue
        x, y = _CROP_PIXELS / 2 - scale * np.array([columns.mean(), rows.mean()])
        matrix = np.array([[scale, 0, x], [0, scale, y]])
        image, cavity, ventricle = (
            cv2.warpAffine(
                array.astype(np.float32), matrix, (_CROP_PIXELS, _CROP_PIXELS), borderMode=cv2.BORDER_REPLICATE
            )
            for array in (pixels, inside, whole)
        )
        if 0 < np.count_nonzero(cavity > 0.5) < np.count_nonzero(ventricle > 0.5):
            yield np.minimum(image, _quantile(image[cavity > 0.5], 0.75)), cavity, ventricle > 0.5


def _contrast(image: Array, cavity: Array, ventricle: Array) -> float:
    return float(np.corrcoef(image[ventricle], cavity[ventricle] > 0.5)[0, 1]) if np.ptp(image[ventricle]) else 0.0


def _edges(image: Array, cavity: Array, ventricle: Array) -> Array:
    """Return `Fit.edge` for every shift. Strong gradients are levelled, or the edge of any fat would win."""
    inner = slice(_MAX_SHIFT_PIXELS, -_MAX_SHIFT_PIXELS)
    gradient, normals = _gradient(image), _gradient(cavity)[inner, inner]
    strength = _length(gradient)
    levelled = gradient / (strength + strength[ventricle].mean() + 1e-12)[..., None]
    return cv2.matchTemplate(levelled, normals, cv2.TM_CCORR) / (_length(normals).sum() + 1e-12)


def _gradient(image: Array) -> Array:
    smooth = cv2.GaussianBlur(image, (0, 0), 1)
    return np.dstack([cv2.Sobel(smooth, -1, 1, 0), cv2.Sobel(smooth, -1, 0, 1)])


def _length(vectors: Array) -> Array:
    return np.sqrt(vectors[..., 0] ** 2 + vectors[..., 1] ** 2)


def _evenness(cavity: Array, ventricle: Array) -> float:
    rim = ventricle & ~cv2.erode(ventricle.astype(np.uint8), np.ones((3, 3), np.uint8), borderValue=0).astype(bool)
    thickness = cv2.distanceTransform((cavity <= 0.5).astype(np.uint8), cv2.DIST_L2, 5)[rim]
    return _quantile(thickness, 0.05) / max(_quantile(thickness, 0.95), 1)


def _quantile(values: Array, share: float) -> float:
    """Return a quantile by sorting. For so few values, `np.quantile` is mostly overhead."""
    return float(np.sort(values)[int(share * len(values))])
