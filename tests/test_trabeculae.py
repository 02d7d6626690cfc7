import numpy as np
import pytest
from scipy import ndimage

from cardiqc_ray.cine.measures import trabeculated_percent
from cardiqc_ray.core.labels import Label, LabelMap
from cardiqc_ray.core.types import Spacing
from cardiqc_ray.methods.shapes import dice
from cardiqc_ray.methods.trabeculae import derive_trabeculae
from cardiqc_ray.phantom.heart import Heart

RADIUS = np.hypot(*(np.indices((1, 64, 64))[1:] - 31.7))
RING = LabelMap(np.select([RADIUS < 18, RADIUS < 24], [Label.CAVITY, Label.COMPACT]).astype(np.uint8))


def scan(trabeculae, pixel_mm=1.5, blur_mm=0.0, noise=0.0):
    """Give a phantom's images, true labels and spacing. Its blood is about 600 brighter than its muscle."""
    spacing, shape = Spacing(10, pixel_mm, pixel_mm), (round(130 / pixel_mm),) * 2
    stack, labels = Heart(trabeculae=trabeculae, slices=7, frames=1, shape=shape, spacing=spacing).render()
    blurred = ndimage.gaussian_filter(stack.pixels[0].astype(float), (0, blur_mm / pixel_mm, blur_mm / pixel_mm))
    return blurred + np.random.default_rng(0).normal(0, noise, blurred.shape), labels[0], spacing


def widened(labels):
    cavity = ndimage.binary_dilation(labels.cavity, ndimage.generate_binary_structure(2, 1)[None])
    return LabelMap(np.where(cavity, np.uint8(Label.CAVITY), labels.values))


def found_in_ring(muscle):
    image = ndimage.gaussian_filter(np.where(RING.cavity & ~muscle, 800.0, 200.0), (0, 0.7, 0.7))
    return derive_trabeculae(image, RING).region("trabeculae")


@pytest.mark.parametrize("pixel_mm", [0.8, 1.4, 2])
@pytest.mark.parametrize("blur_mm", [0, 1.5, 2.5])
@pytest.mark.parametrize("noise", [0, 50])
def test_a_smooth_cavity_has_no_trabeculae_even_if_its_contour_is_a_pixel_too_wide(pixel_mm, blur_mm, noise):
    images, labels, spacing = scan(0, pixel_mm, blur_mm, noise)
    for contours in (labels, widened(labels)):
        assert trabeculated_percent(derive_trabeculae(images, contours, spacing)) < 0.5


@pytest.mark.parametrize("pixel_mm", [0.8, 1.4, 2])
@pytest.mark.parametrize(("blur_mm", "noise"), [(0, 0), (1.5, 50)])
def test_a_phantom_has_its_true_share_of_trabeculae(pixel_mm, blur_mm, noise):
    images, labels, spacing = scan(5, pixel_mm, blur_mm, noise)
    derived = derive_trabeculae(images, labels, spacing)
    assert trabeculated_percent(derived) == pytest.approx(trabeculated_percent(labels), abs=2)


def test_a_contour_that_is_too_wide_adds_no_wall_to_the_trabeculae():
    images, labels, spacing = scan(5, blur_mm=1)
    derived = derive_trabeculae(images, widened(labels), spacing)
    assert derived.count(Label.TRABECULAE) == pytest.approx(labels.count(Label.TRABECULAE), rel=0.1)


def test_a_muscle_that_grows_from_the_wall_counts_right_up_to_the_wall():
    muscle = RING.cavity & (np.hypot(*(np.indices(RADIUS.shape)[1:] - np.reshape([31.7, 48], (2, 1, 1, 1)))) < 7)
    found = found_in_ring(muscle)
    assert dice(found, muscle) > 0.9
    assert found[0, 32, 49]


def test_a_thick_layer_counts_although_it_leaves_the_blood_round():
    layer = RING.cavity & (RADIUS > 13)
    assert dice(found_in_ring(layer), layer) > 0.95


def test_only_the_cavitys_division_changes_and_the_earlier_one_is_forgotten():
    images, labels, spacing = scan(5)
    labels.values[:, :5, :5] = Label.RIGHT_VENTRICLE
    derived = derive_trabeculae(images, labels, spacing)
    np.testing.assert_array_equal(derived.cavity, labels.cavity)
    np.testing.assert_array_equal(derived.values[~labels.cavity], labels.values[~labels.cavity])
    all_trabeculae = LabelMap(np.where(labels.cavity, np.uint8(Label.TRABECULAE), labels.values))
    np.testing.assert_array_equal(derive_trabeculae(images, all_trabeculae, spacing).values, derived.values)


@pytest.mark.parametrize("turn", [lambda array: array[:, ::-1], lambda array: array.swapaxes(1, 2)])
def test_a_flipped_scan_has_the_same_trabeculae(turn):
    images, labels, spacing = scan(6, blur_mm=1, noise=90)
    labels = widened(labels)
    turned = derive_trabeculae(turn(images), LabelMap(turn(labels.values)), spacing)
    np.testing.assert_array_equal(turned.values, turn(derive_trabeculae(images, labels, spacing).values))


def test_a_slice_without_a_wall_or_without_bright_blood_has_none():
    images, labels, _ = scan(5)
    no_wall = labels.only({Label.CAVITY, Label.TRABECULAE})
    for volume, mask in ((images, no_wall), (-images, labels), (0 * images, labels)):
        assert not derive_trabeculae(volume, mask).count(Label.TRABECULAE)
