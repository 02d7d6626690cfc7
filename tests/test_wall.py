"""Wall thickness and the AHA segments, on ventricles whose wall is known."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from cardiqc_ray.core.types import Spacing
from cardiqc_ray.methods.segments import find_landmarks, segment_means, segment_numbers
from cardiqc_ray.methods.wall import ANGLES, find_wall, thickest_mm, thickness_mm

SPACING = Spacing(8, 1.25, 1.5)
# Degrees anticlockwise from the anterior wall, seen from the apex.
MIDDLES = {n: 60 * ((n - 1) % 6) for n in range(1, 13)} | {n: 90 * (n - 13) for n in range(13, 17)}
# Steps of slice, row and column (right, anterior, superior) of the usual view: from the base, with the head up.
USUAL_VIEW = np.array([[-0.66, 0.6, -0.45], [0.33, -0.3, -0.89], [-0.67, -0.74, 0]]).T * SPACING


def ventricles(wall_mm=8, thickened=None, turn=0, lopsided=True):
    """Draw a cavity, a wall and a right ventricle, in the usual view turned by `turn` degrees.

    The cavity is half an ellipsoid of 9 slices, and the wall is all within `wall_mm` of it in 3D.
    A `lopsided` right ventricle lies as real ones do: deepest inferiorly, and more anterior at the base.
    """
    k, row, column = np.indices((11, 120, 110))
    down, across = (row - 61.3) * SPACING.row, (column - 53.6) * SPACING.column
    radius, angle = np.hypot(down, across), np.degrees(np.arctan2(-across, -down)) - turn
    depth = k * SPACING.slice + 1
    meridian = np.linspace(0, np.pi / 2, 200)
    radii = np.arange(0, 130, 0.1)
    apart = np.hypot(radii[:, None, None] - 26 * np.cos(meridian), depth[:, 0, :1] - 70 * np.sin(meridian)).min(2)
    outside = apart[np.rint(10 * radius).astype(int), k]
    cavity = np.hypot(radius / 26, depth / 70) < 1

    def off(middle):
        return (angle - middle + 180) % 360 - 180

    wall = np.full(k.shape, float(wall_mm))
    if thickened:
        wall[(k // 3 == min((thickened - 1) // 6, 2)) & (np.abs(off(MIDDLES[thickened])) < 28)] += 6
    along = off(90 + lopsided * 4 * (k - 3.5))
    reach = 2 + wall_mm + (22 + lopsided * along / 5) * np.sqrt(np.clip(1 - (along / 55) ** 2, 0, 1))
    right = ~cavity & (outside > wall) & (outside < reach) & (np.abs(along) < 55) & (k < 8)
    return cavity, ~cavity & (outside <= wall), right


def measured(regions, spacing=SPACING, base_first=True, **evidence):
    cavity, myocardium, right = regions
    wall = find_wall(cavity, myocardium, spacing, base_first)
    numbers = segment_numbers(wall, find_landmarks(wall, right, **evidence))
    return segment_means(thickness_mm(wall), numbers), thickest_mm(thickness_mm(wall))


def in_every_orientation(regions):
    """Yield the regions in all 16 orientations, with the spacing, whether the base comes first, and the true header."""
    for *steps, swap in itertools.product((1, -1), repeat=4):
        order = [0, 1, 2] if swap == 1 else [0, 2, 1]
        moved = [region[tuple(slice(None, None, step) for step in steps)].transpose(order) for region in regions]
        yield moved, Spacing(*(SPACING[k] for k in order)), steps[0] == 1, (USUAL_VIEW * steps)[:, order]


def thickest_segment(segments):
    return max(segments, key=segments.get)


@pytest.mark.parametrize("wall_mm", [4, 8, 15])
def test_an_even_wall_is_measured_down_to_the_slanting_apex(wall_mm):
    segments, thickest = measured(ventricles(wall_mm))
    assert [*segments.values(), thickest] == pytest.approx([wall_mm] * 17, abs=1)


def test_slices_that_moved_between_breath_holds_change_nothing():
    regions = ventricles()
    moved = [np.array([np.roll(mask, 4 * (k % 3), 1) for k, mask in enumerate(region)]) for region in regions]
    assert measured(moved)[0] == pytest.approx(measured(regions)[0], abs=0.01)
    assert list(measured(moved)[0].values()) == pytest.approx([8] * 16, abs=1)


@pytest.mark.parametrize("segment", range(1, 17))
def test_a_thickened_sector_lands_in_its_segment_at_any_angle(segment):
    segments, thickest = measured(ventricles(thickened=segment, turn=47 * segment))
    assert thickest_segment(segments) == segment
    assert thickest == pytest.approx(14, abs=1)


def test_the_anatomy_tells_the_segments_under_any_flip_or_slice_order():
    regions = ventricles(thickened=7, turn=20)
    expected = measured(regions)[0]
    assert thickest_segment(expected) == 7
    for moved, spacing, base_first, _ in in_every_orientation(regions):
        assert measured(moved, spacing, base_first)[0] == pytest.approx(expected, abs=0.05)


def test_a_true_header_tells_the_segments_where_the_anatomy_does_not():
    for moved, spacing, base_first, header in in_every_orientation(ventricles(thickened=5, lopsided=False)):
        assert thickest_segment(measured(moved, spacing, base_first, to_patient=header)[0]) == 5


@pytest.mark.parametrize("header", [None, np.diag(SPACING), np.eye(3)[::-1], np.zeros((3, 3)), -USUAL_VIEW])
def test_where_nothing_tells_anterior_from_inferior_only_two_segments_are_known(header):
    segments, thickest = measured(ventricles(lopsided=False), to_patient=header)
    assert [number for number, mm in segments.items() if mm] == [14, 16]
    assert thickest == pytest.approx(8, abs=1)


def test_a_header_that_the_anatomy_contradicts_is_not_believed():
    mirrored = [region[:, ::-1] for region in ventricles()]
    assert measured(mirrored, to_patient=USUAL_VIEW)[0][1] is None


def test_the_dark_lung_lies_on_the_anterior_side():
    cavity, myocardium, right = ventricles(thickened=1, lopsided=False)
    right[6:, :55] = False  # One faint sign more: the right ventricle reaches the apex only inferiorly.
    image = np.broadcast_to(np.where(np.arange(120) < 60, 5, 100)[:, None], cavity.shape)
    assert measured((cavity, myocardium, right))[0][1] is None
    assert thickest_segment(measured((cavity, myocardium, right), image=image)[0]) == 1


def test_without_a_right_ventricle_only_the_thickest_wall_is_known():
    cavity, myocardium, right = ventricles()
    segments, thickest = measured((cavity, myocardium, right & False))
    assert set(segments.values()) == {None}
    assert thickest == pytest.approx(8, abs=1)


def test_the_outflow_tract_is_no_thin_wall():
    cavity, myocardium, right = ventricles()
    myocardium[0, :50, :50] = False
    assert measured((cavity, myocardium, right))[0][2] == pytest.approx(8, abs=1)


@pytest.mark.parametrize("slices", [0, 1, 2])
def test_too_few_slices_have_no_segments(slices):
    regions = [region & (np.arange(11) < slices)[:, None, None] for region in ventricles()]
    segments, thickest = measured(regions)
    assert set(segments.values()) == {None}
    assert thickest == (pytest.approx(8, abs=1) if slices else None)


def rings(arcs, gap_mm=0):
    """Draw a wall of 9 like slices, and a right ventricle over each slice's arcs, in degrees like `ANGLES`."""
    rows, columns = np.indices((120, 120)) - 59.5
    radius, degrees = np.hypot(rows, columns), np.degrees(np.arctan2(rows, columns))
    right = np.zeros((9, 120, 120), bool)
    for mask, in_slice in zip(right, arcs, strict=True):
        for start, stop in in_slice:
            mask |= ((degrees - start) % 360 < stop - start) & (radius >= 34 + gap_mm) & (radius < 55)
    cavity, myocardium = (np.stack([region] * 9) for region in (radius < 26, (radius >= 26) & (radius < 34)))
    return cavity, myocardium, right


def traced(cavity, myocardium):
    return find_wall(cavity, myocardium, Spacing(10, 1, 1), True)


def numbered(regions, at_es=None):
    """Number the rays with the anterior wall at larger angles than the septum, as in the usual view."""
    wall = traced(*regions[:2])
    landmarks = find_landmarks(wall, regions[2])
    return segment_numbers(at_es or wall, landmarks and replace(landmarks, anterior=1))


def spans(numbers):
    """Return how many degrees each of a slice's segments spans."""
    return (3 * np.unique(numbers, return_counts=True)[1]).tolist()


def levels(numbers):
    return "".join("-bma"[min((row.max() + 5) // 6, 3)] for row in numbers)


@pytest.mark.parametrize("turn", [0, 180])
def test_each_levels_septum_ends_at_its_insertion_points_and_the_free_wall_is_shared_equally(turn):
    numbers = numbered(rings([[(turn + 120, turn + 264)]] * 3 + [[(turn + 132, turn + 228)]] * 6))
    degrees = (np.degrees(ANGLES) - turn) % 360
    assert (np.isin(numbers[1], (2, 3)) == ((degrees > 120) & (degrees < 264))).all()
    assert (np.isin(numbers[4], (8, 9)) == ((degrees > 132) & (degrees < 228))).all()
    assert [spans(row) for row in numbers[1::3]] == [[54, 72, 72, 54, 54, 54], [66, 48, 48, 66, 66, 66], [90] * 4]


@pytest.mark.parametrize(
    "spoilt",
    [[], [(132, 180)], [(0, 90)], [(0, 360)], [(132, 170), (179, 228)], [(132, 228), (330, 380)]],
    ids=["missing", "a part", "on the lateral wall", "all round", "broken", "with a stray piece"],
)
def test_a_spoilt_right_ventricle_in_one_slice_moves_no_segment(spoilt):
    sound = [[(132, 228)]] * 9
    assert (numbered(rings([*sound[:1], spoilt, *sound[2:]])) == numbered(rings(sound))).all()
    assert (numbered(rings([*sound[:4], spoilt, *sound[5:]]))[:6] == numbered(rings(sound))[:6]).all()


def test_a_level_without_insertion_points_takes_the_others_or_else_equal_sectors():
    assert spans(numbered(rings([[]] * 3 + [[(132, 228)]] * 6))[0]) == [66, 48, 48, 66, 66, 66]
    for regions in (rings([[(156, 204)]] * 9), rings([[(132, 228)]] * 9, gap_mm=6)):
        assert [spans(row) for row in numbered(regions)[:6]] == [[60] * 6] * 6


@pytest.mark.parametrize(
    ("arcs", "gap_mm"),
    [
        ([[(170, 190)]] * 9, 0),
        ([[(0, 270)]] * 9, 0),
        ([[(132, 228)]] * 9, 16),
        ([[(132, 228)]] * 4 + [[(0, 96)]] * 5, 0),
    ],
    ids=["a speck", "round most of the wall", "far away", "on two sides"],
)
def test_an_implausible_right_ventricle_gives_no_segments(arcs, gap_mm):
    assert not numbered(rings(arcs, gap_mm)).any()


@pytest.mark.parametrize(("opened", "expected"), [(0, "bbbmmmaaa"), (3, "---bbmmaa"), (7, "-" * 9), (9, "-" * 9)])
def test_levels_are_thirds_of_the_whole_rings(opened, expected):
    regions = rings([[(132, 228)]] * 9)
    regions[1][:opened, :60, 60:] = False
    assert levels(numbered(regions)) == expected


def test_a_cavity_that_closes_at_the_apex_doesnt_move_the_levels_of_es():
    regions = rings([[(132, 228)]] * 9)
    at_es = traced(*(region & (np.arange(9) < 7)[:, None, None] for region in regions[:2]))
    assert levels(numbered(regions, at_es)) == "bbbmmma"
