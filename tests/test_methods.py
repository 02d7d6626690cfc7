import math

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cardiqc_ray.cine.boxes import follow, place_crops
from cardiqc_ray.cine.features import nothing_segmented, stack_features
from cardiqc_ray.cine.phases import cavity_curve, find_phases
from cardiqc_ray.core.config import Cropping, Enhancement
from cardiqc_ray.core.labels import LEFT_VENTRICLE, Label, LabelMap
from cardiqc_ray.core.types import Box, Detection
from cardiqc_ray.methods import image_metrics
from cardiqc_ray.methods.crop import Crop
from cardiqc_ray.methods.enhancement import enhance, to_bytes, window, working_shape
from cardiqc_ray.methods.orientation import VIEWS, Orientation
from cardiqc_ray.methods.shapes import bounds, box_iou, decode, dice, ring_closure
from cardiqc_ray.methods.stack_shape import base_comes_first
from cardiqc_ray.methods.trabeculae import derive_trabeculae
from tests.support import noise


def test_the_window_ignores_scale_offset_and_a_few_bright_pixels():
    volume = noise(4, 50, 50).astype(float)
    spiked = np.where(volume > np.percentile(volume, 99.5), 60000, volume)
    np.testing.assert_allclose(window(spiked * 0.001 - 3, 99), window(volume, 99), atol=1e-5)


def test_the_window_spans_the_two_percentiles():
    ramp = np.arange(101.0).reshape(1, 1, 101)
    np.testing.assert_allclose(window(ramp, 90), np.clip((ramp - 10) / 80, 0, 1), atol=1e-6)


def test_the_working_grid_has_square_pixels():
    assert working_shape((100, 200), aspect=2, size=288) == (288, 288)
    assert working_shape((100, 200), aspect=1, size=288) == (144, 288)


def test_the_published_enhancement_is_resize_rescale_bilateral_clahe():
    image = cv2.GaussianBlur(noise(64, 64).astype(np.float32), (0, 0), 2)
    expected = cv2.normalize(cv2.resize(image, (800, 800), interpolation=cv2.INTER_CUBIC), None, 0, 255, 32, cv2.CV_8U)
    expected = cv2.createCLAHE(1.0, (2, 2)).apply(cv2.bilateralFilter(expected, 7, 75, 75))
    ours = enhance(to_bytes(image, (800, 800)), Enhancement(bilateral_diameter=7, sigma_colour=75))
    assert np.abs(ours.astype(int) - expected).max() <= 2


def test_a_blank_slice_stays_black():
    assert not to_bytes(np.full((40, 40), 0.3, np.float32), (96, 96)).any()


def test_image_metrics_of_two_flat_halves():
    image = np.zeros((10, 20), np.uint8)
    image[:, 10:] = 100
    assert image_metrics.entropy(image) == pytest.approx(1)
    assert image_metrics.rms_contrast(image) == pytest.approx(50)
    assert image_metrics.sharpness(image) == pytest.approx(2 * 400 / 20)


@given(st.sampled_from(VIEWS), st.sampled_from([(20, 20), (20, 30)]), st.integers(0, 1000))
def test_every_flip_and_swap_comes_to_the_same_standard_image(view, shape, seed):
    image = noise(*shape, seed=seed)
    stored = view.apply(image)
    standard = Orientation.standard_for(stored)
    np.testing.assert_array_equal(standard.apply(stored), Orientation.standard_for(image).apply(image))
    np.testing.assert_array_equal(standard.undo(standard.apply(stored)), stored)


def test_the_published_crop_widens_with_doubt():
    published = Cropping(margin=1.6, doubt=1, floor=0)
    assert Crop.around(Box(0, 0, 50, 40, confidence=0.75), 50, published).side == pytest.approx(1.6 * 50 * 1.25)


@given(st.floats(15, 85), st.floats(15, 105), st.floats(70, 200))
def test_a_disc_returns_from_its_crop_to_where_it_was(x, y, side):
    rows, columns = np.indices((120, 100)) + 0.5
    native = (np.hypot(columns - x, rows - y) < 12).astype(np.float32)
    working = cv2.resize(native, (200, 240))
    crop = Crop(2 * x + 5, 2 * y - 3, side, 80)
    back = crop.paste(crop.cut(working), working.shape, native.shape) > 0.5
    assert dice(back, native > 0) > 0.98
    np.testing.assert_allclose(np.argwhere(back).mean(0), np.argwhere(native).mean(0), atol=0.1)


def test_the_stomach_loses_to_the_column_of_the_ventricle():
    ventricle, stomach = Detection(Box(100, 100, 40, 40, 0.8)), Detection(Box(160, 170, 40, 40, 0.95))
    apex = Detection(Box(105, 98, 15, 15, 0.3))
    assert follow([[ventricle], [ventricle], [ventricle], [stomach, apex], [stomach], []]) == [
        *[ventricle] * 3,
        apex,
        *[Detection()] * 2,
    ]


def test_a_leaning_ventricle_is_followed_past_a_stomach_beneath_its_base():
    column = [Detection(Box(100, 100 - 8 * k, 60 - 6 * k, 60 - 6 * k, 0.9 - k / 20)) for k in range(7)]
    stomach = Detection(Box(100, 110, 50, 50, 0.7))
    assert (
        follow([[ventricle] for ventricle in column[:5]] + [[stomach, ventricle] for ventricle in column[5:]]) == column
    )


def test_a_slice_without_a_box_borrows_its_neighbours():
    crops = place_crops([Detection(), Detection(Box(10, 20, 40, 30)), Detection(Box(12, 22, 10, 10))], Cropping())
    assert [(crop.x, crop.side) for crop in crops] == [(10, 60), (10, 60), (12, pytest.approx(44))]
    assert place_crops([Detection(), Detection(Box(10, 20, 40, 30, 0.1))], Cropping()) is None


def test_a_slice_that_fails_in_one_frame_doesnt_make_it_es():
    areas = np.outer(2 + np.cos(2 * np.pi * (np.arange(20) - 1) / 20), [5, 4, 3])
    areas[5, :2] = 0
    assert find_phases(cavity_curve(areas)) == {"ED": 1, "ES": 11}
    for still in (np.ones((20, 3)), np.zeros((20, 3))):
        assert find_phases(cavity_curve(still)) == {"single": 0}


def test_overlaps():
    left, wide = np.zeros((2, 4, 4), bool)
    left[:, :1], wide[:, :3] = True, True
    assert dice(left, wide) == 0.5
    assert dice(left & False, wide & False) == 1
    assert box_iou(bounds(left), bounds(wide)) == pytest.approx(1 / 3)


def test_cavity_and_trabeculae_vote_together_and_specks_go():
    probabilities = np.zeros((6, 6, 4), np.float32)
    probabilities[..., 0] = 1
    probabilities[:2, :2] = probabilities[5, 5] = [0, 0.4, 0.35, 0.25]
    labels = decode(probabilities)
    assert labels.count(Label.CAVITY) == labels.ventricle.sum() == 4


def test_a_ring_with_a_quarter_missing_is_three_quarters_closed(rendered):
    labels = rendered[1][0][2]
    assert ring_closure(labels) == 1
    offset = np.indices(labels.values.shape) - np.argwhere(labels.ventricle).mean(0)[:, None, None]
    opened = LabelMap(np.where(labels.myocardium & (offset > 0).all(0), 0, labels.values))
    assert ring_closure(opened) == pytest.approx(0.75, abs=0.03)


def test_the_intensity_rule_finds_a_phantoms_trabeculae(rendered):
    stack, labels = rendered
    unmarked = LabelMap(np.minimum(labels.values[0], Label.CAVITY))
    derived = derive_trabeculae(stack.pixels[0], unmarked)
    np.testing.assert_array_equal(derived.cavity, unmarked.cavity)
    assert dice(derived.values == Label.TRABECULAE, labels.values[0] == Label.TRABECULAE) > 0.85


def test_position_counts_from_the_base_in_either_order(rendered):
    labels = rendered[1][0]
    turned = LabelMap(labels.values[::-1])
    features = [nothing_segmented(LEFT_VENTRICLE)] * len(labels)
    forwards, backwards = (stack_features(mask, features, base_comes_first([mask])) for mask in (labels, turned))
    assert [row["position"] for row in forwards] == [k / 8 for k in range(8)]
    assert forwards == backwards[::-1]
    assert math.isclose(forwards[1]["relative_size"], 1)
