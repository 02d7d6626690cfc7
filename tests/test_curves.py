"""Volume curves and their peak rates."""

import numpy as np
import pytest

from cardiqc_ray.methods.curves import peak_rates, volume_curve

FRAMES = 30
TIMES = np.arange(FRAMES) * 1000 / FRAMES
FULLNESS = (1 + np.cos(2 * np.pi * TIMES / 1000)) / 2


def test_the_curve_does_not_jump_as_a_basal_slice_comes_and_goes():
    areas = np.outer(0.5 + FULLNESS / 2, [30, 28, 25, 20, 12, 0])
    areas[7:22, 0] = areas[24, 0] = 0
    volumes = areas.sum(1)
    curve = volume_curve(areas, 0, 15, volumes[0], volumes[15])
    assert curve == pytest.approx(volumes[15] + (volumes[0] - volumes[15]) * FULLNESS)
    assert np.abs(np.diff(volumes)).max() > 2.5 * np.abs(np.diff(curve)).max()


def test_the_curve_reaches_edv_and_esv_and_never_passes_them():
    curve = volume_curve(np.outer(1 + FULLNESS, [3, 2, 1]), 1, 14, 150, 60)
    assert (curve[1], curve[14]) == (curve.max(), curve.min()) == (150, 60)


def test_a_ventricle_that_does_not_empty_has_no_curve():
    assert volume_curve(np.ones((FRAMES, 4)), 0, 15, 150, 60) is None
    assert volume_curve(np.zeros((FRAMES, 4)), 0, 15, 150, 60) is None


@pytest.mark.parametrize("frames", [16, 25, 50])
def test_peak_rates_are_the_steepest_slopes(frames):
    times = np.arange(frames) * 1000 / frames
    volumes = np.interp(times, [0, 300, 450, 650, 1000], [150, 60, 60, 140, 150])
    assert peak_rates(times, volumes) == pytest.approx((300, 400))


def test_a_cine_that_stops_early_is_not_joined_to_its_start():
    # It loses 90 mL in 300 ms, regains 20 mL in the last 200 ms, and stops 70 mL short of where it began.
    times = np.arange(0, 601, 25)
    volumes = np.interp(times, [0, 300, 400, 600], [150, 60, 60, 80])
    assert peak_rates(times, volumes) == pytest.approx((300, 100))


def test_frames_too_far_apart_give_no_rates():
    assert peak_rates(TIMES[::5], 60 + 90 * FULLNESS[::5]) == (None, None)
