"""The 16 segments of the American Heart Association's model (Cerqueira et al. 2002).

The levels are thirds of the ventricle, and only slices with a whole ring belong to one. In systole the base descends
and the apex stays, though its cavity may close. So ES's thirds run from its first whole ring to where ED's apex is,
which keeps a level on about the same tissue in both phases.

At the basal and at the mid level, the two septal segments share the arc between that level's insertion points of the
right ventricle, and the other four share the free wall equally. A level whose right ventricle doesn't show those points
takes the other level's. If neither does, all six segments span 60°, as in the paper's diagram.

The four apical segments span 90° each, as in the paper, and the septal one is centred on the septum. They follow no
insertion points, because only the tip of the right ventricle reaches that level, and often none of it.

Anterior is told from inferior by a vote. An oblique header that puts the apex and the septum where they usually are
has two votes. Three signs have up to one each: the right ventricle turns anteriorly towards the base, its bulk lies
inferiorly, and dark lung lies on the anterior side. Without a lead of 1.25, only segments 14 and 16 are given, which a
mirror leaves in place.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.ndimage import grey_closing, label

from cardiqc_ray.core.types import Array
from cardiqc_ray.methods.wall import ANGLES, Wall, along_rays, lengths_along_rays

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
_RAY_DEGREES = 360 / len(ANGLES)
# The right ventricle touches the wall where its mask begins this near to the epicardium.
_TOUCHING_MM = 3
# A rough mask that stays this near to the wall still shows the septum's direction, though not its ends.
_BESIDE_MM = 12
# The contact may be broken for fewer rays than this, as by a trabecula.
_BRIDGED_RAYS = 7
# A shorter contact is a fragment, which doesn't show where the septum is.
_SHORTEST_CONTACT_DEGREES = 40
# The basal and mid septa of ACDC's reference masks lie within these two spans.
_NARROWEST_SEPTUM_DEGREES = 60
_WIDEST_SEPTUM_DEGREES = 180
# A slice's contact is something else if its middle lies further than this from the septum's.
_FURTHEST_TURN_DEGREES = 45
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


class Insertions(NamedTuple):
    """The right ventricle's two insertion points, as angles from the septum's middle. `first` is the smaller."""

    first: float
    second: float


_EQUAL_SECTORS = Insertions(-np.pi / 3, np.pi / 3)


@dataclass(frozen=True)
class Landmarks:
    """Where a ventricle's septum, anterior wall and apex lie.

    `septum` is the angle of the septum's middle, measured like `ANGLES`. `anterior` is 1 where the anterior wall lies
    at larger angles than the septum, -1 where it lies at smaller ones, and None where that can't be told.
    `basal` and `mid` are those levels' insertion points, and `apex` is the index of the last slice with a whole ring.
    """

    septum: float
    anterior: int | None
    basal: Insertions | None = None
    mid: Insertions | None = None
    apex: int | None = None


def find_landmarks(
    wall: Wall, right_ventricle: Array, image: Array | None = None, to_patient: Array | None = None
) -> Landmarks | None:
    """Find the landmarks. Return None where no plausible right ventricle shows where the septum is.

    The columns of `to_patient` are the steps from one slice, row and column to the next, in patient axes.
    Many files state no true orientation, and a mirrored heart looks much like a real one. So the header votes
    only where it puts the heart in a usual position, beside three signs in the anatomy.
    """
    depths = _depths(wall.slices)
    # At the very base the right ventricle is only its outflow tract, and at the apex only a tip.
    septum = _septum(_contacts(wall, right_ventricle, _BESIDE_MM)[(depths > 0.2) & (depths < 0.7)])
    if septum is None or not wall.closed.any():
        return None
    angles = _angles_from(septum)
    lengths = lengths_along_rays(right_ventricle[wall.slices], wall.centres, wall.spacing)
    # What lies beside the lateral wall is no right ventricle, and mustn't vote.
    lengths[:, np.abs(angles) > 0.75 * np.pi] = 0
    signs = [
        _drift(lengths, angles, depths) / _CLEAR_DRIFT_RADIANS,
        _skew(lengths[depths > 0.2], angles) / _CLEAR_SKEW_RADIANS,
    ]
    signs += [] if image is None else [_lung_contrast(image, wall, angles) / _CLEAR_LUNG_CONTRAST]
    votes = np.clip(signs, -1, 1).sum()
    votes += 0 if to_patient is None else _HEADER_VOTES * _stated_side(to_patient, wall, septum)
    anterior = int(np.sign(votes)) if abs(votes) >= _VOTES_NEEDED else None
    contacts, levels = _contacts(wall, right_ventricle, _TOUCHING_MM), _levels(wall)
    basal, mid = (_insertions(contacts[levels == level], septum) for level in (0, 1))
    return Landmarks(septum, anterior, basal, mid, int(wall.slices[wall.closed][-1]))


def segment_numbers(wall: Wall, landmarks: Landmarks | None) -> Array:
    """Return the segment of each ray (slice, ray), for all of the wall's slices.

    It is 0 where it isn't known, as in an open ring, or with fewer than three whole ones.
    """
    if landmarks is None or wall.closed.sum() < 3:
        return np.zeros(wall.inner.shape, int)
    # Segments are counted from the anterior wall through the septum to the inferior wall.
    direction = -(landmarks.anterior or 1)
    degrees = direction * np.degrees(_angles_from(landmarks.septum))
    basal, mid = (
        _sectors(degrees, _six_borders(*sorted(direction * np.degrees(insertions or other or _EQUAL_SECTORS))))
        for insertions, other in ((landmarks.basal, landmarks.mid), (landmarks.mid, landmarks.basal))
    )
    apical = _sectors(degrees, np.array([-135, -45, 45, 135]))
    levels = _levels(wall, landmarks.apex)
    numbers = np.where(levels[:, None] < 0, 0, np.array([1 + basal, 7 + mid, 13 + apical])[levels])
    return numbers if landmarks.anterior else numbers * np.isin(numbers, _SYMMETRIC_SEGMENTS)


def segment_means(values: Array, numbers: Array) -> dict[int, float | None]:
    """Average `values` (slice, ray) in each segment, leaving out NaN. A segment without values gets None."""
    by_segment = {number: values[(numbers == number) & np.isfinite(values)] for number in NAMES}
    return {number: float(found.mean()) if found.size else None for number, found in by_segment.items()}


def _depths(slices: Array) -> Array:
    """Return the depth of each slice's middle, from 0 at the base to 1 at the apex. The first slice is the base."""
    steps = np.abs(slices - slices[:1])
    return (steps + 0.5) / (steps.max(initial=0) + 1)


def _levels(wall: Wall, apex: int | None = None) -> Array:
    """Return each slice's level, from 0 (basal) to 2, or -1 for an open ring. The thirds reach at least to `apex`."""
    rings, levels = wall.slices[wall.closed], np.full(len(wall.slices), -1)
    levels[wall.closed] = 3 * _depths(rings if apex is None else np.append(rings, apex))[: len(rings)]
    return levels


def _six_borders(anterior: float, inferior: float) -> Array:
    """Return the angle at which each of a level's six segments begins, given its insertion points, all in degrees."""
    quarter = (360 - (inferior - anterior)) / 4
    return np.array([anterior - quarter, anterior, (anterior + inferior) / 2, *(inferior + quarter * np.arange(3))])


def _sectors(degrees: Array, borders: Array) -> Array:
    """Number the sector that each angle lies in, from 0, given the rising angles at which the sectors begin."""
    # A ray may lie exactly on a border. Rounding puts it on the same side however the stack is flipped.
    return (np.round(degrees[:, None] - borders, 6) % 360).argmin(1)


def _contacts(wall: Wall, right_ventricle: Array, within_mm: float) -> Array:
    """Mark the rays (slice, ray) of each slice's longest arc along which the right ventricle is near the wall.

    An arc that is too short or too long to be a septum isn't marked.
    """
    contacts = np.zeros(wall.outer.shape, bool)
    for place, index in enumerate(wall.slices):
        inside, mm = along_rays(right_ventricle[index], wall.centres[place], wall.spacing)
        touching = ((inside > 0.5) & (mm < wall.outer[place, :, None] + within_mm)).any(1)
        arcs, _ = label(grey_closing(touching, _BRIDGED_RAYS, mode="wrap"))
        if arcs[0] and arcs[-1]:
            arcs[arcs == arcs[-1]] = arcs[0]
        longest = (arcs > 0) & (arcs == np.bincount(arcs, weights=arcs > 0).argmax())
        contacts[place] = longest & (_SHORTEST_CONTACT_DEGREES <= _span_degrees(longest) <= _WIDEST_SEPTUM_DEGREES)
    return contacts


def _septum(contacts: Array) -> float | None:
    """Return the middle of the contacts that agree with each other, or None unless those are most of them."""
    contacts = contacts[contacts.any(1)]
    groups = [contacts[_faces(contacts, _middle(contact))] for contact in contacts]
    largest = max(groups, key=np.sum, default=contacts)
    return _middle(largest) if 2 * len(largest) > len(contacts) else None


def _insertions(contacts: Array, septum: float) -> Insertions | None:
    """Return the median ends of a level's contacts, or None if none of them is a plausible septum."""
    whole = contacts[(_span_degrees(contacts) >= _NARROWEST_SEPTUM_DEGREES) & _faces(contacts, septum)]
    if not len(whole):
        return None
    angles, half_ray = _angles_from(septum), np.radians(_RAY_DEGREES / 2)
    ends = [(angles[contact].min() - half_ray, angles[contact].max() + half_ray) for contact in whole]
    return Insertions(*np.median(ends, axis=0).tolist())


def _span_degrees(contacts: Array) -> Array:
    return contacts.sum(-1) * _RAY_DEGREES


def _middle(contacts: Array) -> float:
    """Return the mean direction of the marked rays, of one slice or of several."""
    return float(np.angle((contacts * np.exp(1j * ANGLES)).sum()))


def _faces(contacts: Array, direction: float) -> Array:
    """Say which of the contacts (slice, ray) have their middle near a direction."""
    turns = np.angle(contacts @ np.exp(1j * (ANGLES - direction)), deg=True)
    return np.abs(turns).round(6) <= _FURTHEST_TURN_DEGREES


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
