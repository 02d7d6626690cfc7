"""Still stacks that only their pixels show to be no frame of a cine."""

import numpy as np
import pytest

from cardiqc_ray.core.manifest import Status
from cardiqc_ray.methods.contrast import is_unlike_cine, surroundings_level
from cardiqc_ray.methods.time_axis import is_one_slice_in_time
from cardiqc_ray.phantom.heart import Heart
from tests.support import only_stack, save_nifti


def rings(blood, wall, around):
    distance = np.hypot(*(np.indices((96, 96)) - 48))[np.newaxis]
    cavity, ventricle = distance < 16, distance < 24
    return np.select([cavity, ventricle], [blood, wall], around), cavity, ventricle & ~cavity


def test_the_surroundings_lie_between_wall_and_blood():
    assert surroundings_level(*rings(900, 100, 300)) == pytest.approx(0.25, abs=0.01)
    assert not is_unlike_cine(*rings(900, 100, 300))
    assert is_unlike_cine(*rings(500, 30, 400))
    assert is_unlike_cine(*rings(50, 400, 100))


def test_a_still_with_a_nulled_wall_is_flagged_and_a_cines_frame_isnt(tmp_path, rendered, curate_directly):
    frame, labels = rendered[0].pixels[0, 1:], rendered[1][0][np.arange(1, 8)]
    enhanced = np.where(labels.ventricle | (frame < 120), frame, np.maximum(frame, 550 + frame // 2))
    save_nifti(tmp_path / "a.nii", frame)
    save_nifti(tmp_path / "b.nii", enhanced)
    results = curate_directly(tmp_path)
    assert [result.record.reason for result in results] == [None, None]
    flags = [result.record.columns["flags"] for result in results]
    assert ["not_cine_contrast" in stack_flags for stack_flags in flags] == [False, True]


def test_one_slices_cine_is_no_volume(tmp_path, curate_directly):
    cine = Heart(slices=3, frames=12).render()[0].pixels[:, 1]
    (result,) = curate_directly(save_nifti(tmp_path / "a.nii", cine))
    assert (result.record.status, "frames of one slice" in result.record.reason) == (Status.SKIPPED, True)
    assert is_one_slice_in_time(np.pad(cine, ((0, 2), (150, 150), (150, 150))))


def test_a_stack_is_no_cine_however_it_is_padded():
    (volume,) = Heart(slices=12, frames=1).render()[0].pixels
    assert not is_one_slice_in_time(volume)
    assert not is_one_slice_in_time(np.pad(volume, ((2, 2), (150, 150), (150, 150))))


def test_a_real_cine_and_its_frames(real_data):
    pixels = only_stack(real_data / "siemens-study").pixels
    assert all(is_one_slice_in_time(cine) for cine in pixels.swapaxes(0, 1))
    assert not is_one_slice_in_time(np.repeat(pixels[0], 2, axis=0))
