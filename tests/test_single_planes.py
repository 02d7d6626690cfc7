"""A pipeline may select single planes, such as a T1 map or a four-chamber cine."""

import numpy as np
import pytest

from cardiqc_ray.archive.dicom.kinds import SeriesKind
from cardiqc_ray.archive.dicom.selection import late_stacks, single_planes
from cardiqc_ray.archive.inventory import take_inventory
from cardiqc_ray.archive.reading import read_stack
from cardiqc_ray.archive.volumes.nifti import encode_nifti, is_same_geometry
from cardiqc_ray.core.types import Spacing
from cardiqc_ray.phantom.dicom import SHORT_AXIS, PhantomExam
from cardiqc_ray.storage.store import Store
from tests.support import load_mask, noise, save_dicom

EXAM, SPACING = PhantomExam("4711"), Spacing(slice=10, row=1.25, column=1.5)
MAP, CINE = noise(1, 32, 40), noise(6, 32, 40)


def t1_maps(images):
    return single_planes(image for image in images if image.series.foreign == SeriesKind.MAP)


def plain_cines(images):
    return single_planes(image for image in images if not image.series.foreign)


def t1_map(index=2, series=5, **attributes):
    return list(EXAM.slice(MAP, index, SPACING, series, ImageType=["DERIVED", "PRIMARY", "T1MAP"], **attributes))


def four_chamber():
    return list(EXAM.slice(CINE, 0, SPACING, 3, SHORT_AXIS[[0, 2, 1]]))


def test_a_map_is_a_stack_of_one_slice_whose_mask_lies_on_it(tmp_path):
    (image,) = t1_map()
    manifest = take_inventory(save_dicom(tmp_path, [image, *four_chamber()]), t1_maps)
    (ref,) = manifest.stacks
    stack = read_stack(Store(tmp_path), ref)[0]
    np.testing.assert_array_equal(stack.pixels, MAP[:, None])
    assert (stack.grid.spacing, stack.flags) == ((8, 1.25, 1.5), ())
    reasons = [failure.reason for failure in manifest.left_out.values()]
    assert reasons == ["not the kind of image that this pipeline measures"] * 6

    mask = load_mask(encode_nifti(np.ones((1, 32, 40), np.uint8), stack.grid))
    assert mask.shape == (40, 32, 1)
    assert mask.header.get_zooms() == pytest.approx((1.5, 1.25, 8), abs=1e-4)
    assert mask.affine[:3, 3] * [-1, -1, 1] == pytest.approx(list(image.ImagePositionPatient), abs=1e-3)
    assert is_same_geometry(mask.header, stack.grid)


def test_a_long_axis_cine_keeps_its_frames_and_has_no_flag(tmp_path):
    (ref,) = take_inventory(save_dicom(tmp_path, t1_map() + four_chamber()), plain_cines).stacks
    stack = read_stack(Store(tmp_path), ref)[0]
    np.testing.assert_array_equal(stack.pixels, CINE[:, None])
    assert (stack.times_ms, stack.flags) == ((0, 150, 300, 450, 600, 750), ())


def test_each_plane_of_each_series_is_a_stack_with_a_name_of_its_own(tmp_path):
    save_dicom(tmp_path, t1_map(1) + t1_map(2) + t1_map(2, series=9))
    stacks = take_inventory(tmp_path, t1_maps).stacks
    assert [ref.facts["n_slices"] for ref in stacks] == [1, 1, 1]
    assert len({ref.name for ref in stacks}) == 3


def test_a_plane_without_a_thickness_has_no_spacing(tmp_path):
    (ref,) = take_inventory(save_dicom(tmp_path, t1_map(SliceThickness=None)), t1_maps).stacks
    grid = read_stack(Store(tmp_path), ref)[0].grid
    assert grid.spacing is None
    assert load_mask(encode_nifti(np.ones((1, 32, 40), np.uint8), grid)).shape == (40, 32, 1)


def test_the_cine_and_infarct_pipelines_take_no_single_plane(tmp_path):
    late = EXAM.slice(MAP, 0, SPACING, 7, ScanningSequence=["GR", "IR"], InversionTime=300)
    save_dicom(tmp_path, [*EXAM.slice(CINE, 0, SPACING, 4), *late])
    for manifest in (take_inventory(tmp_path), take_inventory(tmp_path, late_stacks)):
        assert not manifest.stacks
        assert "too few parallel slices for a stack: fewer than 3" in {f.reason for f in manifest.left_out.values()}
