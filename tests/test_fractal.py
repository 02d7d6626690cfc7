"""Box counting, on curves of known dimension, and on hearts."""

import cv2
import numpy as np
import pytest

from cardiqc_ray.methods.fractal import box_counting_dimension, fractal_dimensions, mean_and_apical_max
from cardiqc_ray.phantom.heart import Heart


@pytest.mark.parametrize("radius", [40, 100, 160])
def test_a_circle_has_one_dimension(radius):
    drawn = cv2.circle(np.zeros((400, 400), np.uint8), (200, 200), radius, 1)
    assert box_counting_dimension(drawn > 0) == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("length", [150, 243, 400])
@pytest.mark.parametrize("corners", [[0, 1], [0, 1, np.exp(1j * np.pi / 3), 0]], ids=["curve", "snowflake"])
def test_a_koch_curve_has_its_dimension(corners, length):
    points = np.array(corners, complex)
    for _ in range(6):
        starts, thirds = points[:-1], np.diff(points) / 3
        bent = starts[:, None] + thirds[:, None] * np.array([0, 1, 1 + np.exp(-1j * np.pi / 3), 2])
        points = np.append(bent, points[-1])
    drawn, points = np.zeros((700, 700), bool), points * length + 200 + 200j
    drawn[np.rint(points.imag).astype(int), np.rint(points.real).astype(int)] = True
    assert box_counting_dimension(drawn) == pytest.approx(np.log(4) / np.log(3), abs=0.05)


def dimensions(trabeculae, change=lambda volume: volume, shade=lambda volume: volume, spaced=True):
    stack, labels = Heart(trabeculae=trabeculae, slices=5, frames=1).render()
    parts = shade(stack.pixels[0]), labels[0].cavity, labels[0].myocardium
    return fractal_dimensions(*map(change, parts), stack.grid.spacing if spaced else None)


@pytest.mark.parametrize("spaced", [True, False])
def test_trabeculae_raise_the_dimension(spaced):
    smooth, rough = dimensions(0, spaced=spaced), dimensions(9, spaced=spaced)
    assert smooth[0] is smooth[-1] is None
    assert smooth[1:-1] == pytest.approx([1] * 3, abs=0.06)
    assert min(rough[1:-1]) > 1.15


def test_neither_a_flip_nor_the_bit_depth_matters():
    assert all(1 < dimension < 2 for dimension in dimensions(6)[1:-1])
    expected = pytest.approx(dimensions(6)[1:-1], abs=0.01)
    assert dimensions(6, change=lambda volume: volume[:, ::-1].swapaxes(1, 2))[1:-1] == expected
    assert dimensions(6, shade=lambda volume: (volume // 6).astype(np.uint8))[1:-1] == expected
    assert dimensions(6, shade=lambda volume: volume / 1e6 - 3e-4)[1:-1] == expected


def test_a_blank_slice_has_no_dimension():
    assert dimensions(6, shade=np.zeros_like) == [None] * 5


def test_the_apical_third_is_found_from_either_end():
    found = [1.5, None, 1.1, 1.2, 1.3, 1.0, 1.4]
    assert mean_and_apical_max(found, np.arange(1, 7)) == pytest.approx((1.2, 1.4))
    assert mean_and_apical_max(found, np.arange(6, 0, -1)) == pytest.approx((1.2, 1.1))
    assert mean_and_apical_max(found, np.arange(0)) == (None, None)
