"""The 16 segments of the American Heart Association's model (Cerqueira et al. 2002).

The levels are thirds of the slices in which wall surrounds at least half of the cavity. The segments are equal
sectors, with the septum centred between the right ventricle's insertion points.

Anterior is told from inferior by a vote. An oblique header that puts the apex and the septum where they usually are
has two votes. Three signs have up to one each: the right ventricle turns anteriorly towards the base, its bulk lies
inferiorly, and dark lung lies on the anterior side. Without a lead of 1.25, only segments 14 and 16 are given, which a
mirror leaves in place.
"""

from dataclasses import dataclass

import numpy as np

from cardiqc_ray.core.types import Array
from cardiqc_ray.methods.wall import ANGLES, Wall, lengths_along_rays

_SIDES = ("anterior", "anteroseptal", "inferoseptal", "inferior", "inferolateral", "anterolateral")
NAMES = dict(
    enumerate(
        [f"{level} {side}" for level in ("basal", "mid") for side in _SIDES]
        + [f"apical {side}" for side in ("anterior", "septal", "inferior", "lateral")],
        1,
    )
)
# The apical septal and lateral segments, which a mirror leaves in place.
_SYMMETRIC_SEGMENTS = (14, 16)
# Where the apex usually points and the septum usually faces, in a NIfTI's patient axes (right, anterior, superior).
_USUAL_APEX = np.array([-0.66, 0.6, -0.45])
_USUAL_SEPTUM = np.array([0.67, 0.74, 0.0])
# A sign of the anterior side is a whole vote from these sizes, which about three quarters of ACDC's hearts reach.
_CLEAR_DRIFT_RADIANS = np.radians(25)
_CLEAR_SKEW_RADIANS = np.radians(2.5)
_CLEAR_LUNG_CONTRAST = 0.35
_HEADER_VOTES = 2
# This is more than any one sign in the anatomy can give.
_VOTES_NEEDED = 1.25


@dataclass(frozen=True)
class Landmarks:
    """Where a ventricle's septum and anterior wall lie.

    `septum` is the angle of the septum's middle, measured like `ANGLES`. `anterior` is 1 where the anterior wall lies
    at larger angles than the septum, -1 where it lies at smaller ones, and None where that can't be told.
    """

    septum: float
    anterior: int | None


def find_landmarks(
    wall: Wall, right_ventricle: Array, image: Array | None = None, to_patient: Array | None = None
) -> Landmarks | None:
    """Find the septum and the anterior wall. Return None where no right ventricle shows where the septum is.

    The columns of `to_patient` are the steps from one slice, row and column to the next, in patient axes.
    Many files state no true orientation, and a mirrored heart looks much like a real one. So the header votes
    only where it puts the heart in a usual position, beside three signs in the anatomy.
    """
    lengths = lengths_along_rays(right_ventricle[wall.slices], wall.centres, wall.spacing)
    depths, meets = _depths(wall), lengths > 1
    # At the very base the right ventricle is only its outflow tract, and at the apex only a tip.
    body = meets.any(1) & (depths > 0.2) & (depths < 0.7)
    if not body.any():
        return None
    # The rays that meet the right ventricle span the septum, from one insertion point to the other.
    septum = float(np.angle((meets[body] * np.exp(1j * ANGLES)).sum()))
    angles = _angles_from(septum)
    signs = [
        _drift(lengths, angles, depths) / _CLEAR_DRIFT_RADIANS,
        _skew(lengths[depths > 0.2], angles) / _CLEAR_SKEW_RADIANS,
    ]
    signs += [] if image is None else [_lung_contrast(image, wall, angles) / _CLEAR_LUNG_CONTRAST]
    votes = np.clip(signs, -1, 1).sum()
    votes += 0 if to_patient is None else _HEADER_VOTES * _stated_side(to_patient, wall, septum)
    return Landmarks(septum, int(np.sign(votes)) if abs(votes) >= _VOTES_NEEDED else None)


def segment_numbers(wall: Wall, landmarks: Landmarks | None) -> Array:
    """Return the segment of each ray (slice, ray), or 0 where it isn't known, as with fewer than three slices."""
    if landmarks is None or len(wall.slices) < 3:
        return np.zeros(wall.inner.shape, int)
    inferior = -np.degrees(_angles_from(landmarks.septum)) * (landmarks.anterior or 1)
    six, four = ((inferior + 120) // 60).astype(int) % 6, ((inferior + 135) // 90).astype(int) % 4
    numbers = np.array([1 + six, 7 + six, 13 + four])[(3 * _depths(wall)).astype(int)]
    return numbers if landmarks.anterior else numbers * np.isin(numbers, _SYMMETRIC_SEGMENTS)


def segment_means(values: Array, numbers: Array) -> dict[int, float | None]:
    """Average `values` (slice, ray) in each segment, leaving out NaN. A segment without values gets None."""
    by_segment = {number: values[(numbers == number) & np.isfinite(values)] for number in NAMES}
    return {number: float(found.mean()) if found.size else None for number, found in by_segment.items()}


def _depths(wall: Wall) -> Array:
    """Return the depth of each slice's middle, from 0 at the base to 1 at the apex."""
    steps = np.abs(wall.slices - wall.slices[:1])
    return (steps + 0.5) / (steps.max(initial=0) + 1)


def _angles_from(septum: float) -> Array:
    """Return each ray's angle from the septum, between -π and π."""
    return np.angle(np.exp(1j * (ANGLES - septum)))


def _drift(lengths: Array, angles: Array, depths: Array) -> float:
    """Measure how far the right ventricle turns from the apex to the base, where its outflow tract rises in front."""
    shown = (lengths > 1).any(1)
    if shown.sum() < 3:
        return 0.0
    sizes = lengths[shown].sum(1)
    return -float(np.polyfit(depths[shown], lengths[shown] @ angles / sizes, 1, w=sizes**0.25)[0])


def _skew(lengths: Array, angles: Array) -> float:
    """Measure how far the septum's middle lies from the bulk of the right ventricle, which rests on the diaphragm."""
    shown = [rays for rays in lengths if (rays > 1).any()]
    middles = [(angles[rays > 1].min() + angles[rays > 1].max()) / 2 for rays in shown]
    return float(sum(rays @ (middle - angles) for rays, middle in zip(shown, middles, strict=True)) / np.sum(shown))


def _lung_contrast(image: Array, wall: Wall, angles: Array) -> float:
    """Measure how much darker the image is at larger angles than at smaller ones, 1 to 4 cm outside the wall.

    Dark lung lies on the anterior side, and the brighter abdomen on the inferior side.
    """
    mm = wall.outer[..., None] + np.arange(10, 40, 3)
    rows = wall.centres[:, :1, None] + mm * np.sin(ANGLES)[:, None] / wall.spacing.row
    columns = wall.centres[:, 1:, None] + mm * np.cos(ANGLES)[:, None] / wall.spacing.column
    rows, columns = (np.rint(at).astype(int) for at in (rows, columns))
    inside = (rows >= 0) & (rows < image.shape[1]) & (columns >= 0) & (columns < image.shape[2])
    values = image[wall.slices[:, None, None], rows * inside, columns * inside].astype(float) - float(image.min())
    sides = [np.abs(np.degrees(angles) - middle) < 35 for middle in (115, -115)]
    if any(inside[:, side].mean() < 0.5 for side in sides):
        return 0.0
    above, below = (float(np.median(values[:, side][inside[:, side]])) for side in sides)
    return (below - above) / (below + above) if below + above else 0.0


def _stated_side(to_patient: Array, wall: Wall, septum: float) -> int:
    """Return the side of the septum (1 or -1) that the header puts nearer to the head, or 0 if it is implausible."""
    if not (np.isfinite(to_patient).all() and np.linalg.det(to_patient)):
        return 0
    step, down, across = (to_patient / np.linalg.norm(to_patient, axis=0)).T
    normal = np.cross(down, across)
    apex = normal * np.sign(normal @ step) * np.sign(wall.slices[-1] - wall.slices[0])
    facing, beside = (np.cos(angle) * across + np.sin(angle) * down for angle in (septum, septum + np.pi / 2))
    oblique = np.abs(apex).max() < 0.99
    return int(np.sign(beside[2])) if oblique and min(apex @ _USUAL_APEX, facing @ _USUAL_SEPTUM) > 0.6 else 0
