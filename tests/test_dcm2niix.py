"""What the real dcm2niix makes of a DICOM exam gives that exam's own stack."""

import subprocess

import dcm2niix
import nibabel
import numpy as np
import pytest

from cardiqc_ray.archive.dicom.selection import late_stacks
from cardiqc_ray.archive.inventory import take_inventory
from cardiqc_ray.core.types import Spacing
from cardiqc_ray.phantom.dicom import PhantomExam
from tests.support import inventory, noise, only_ref, only_stack, reasons, save_dicom

SPACING = Spacing(10, 1.25, 1.5)
CINE = noise(8, 10, 32, 40)
# Slices of one heart rate share their files. These are unevenly spaced, far apart, or alone.
BEATS_MS = [760, 800, 760, 760, 779, 800, 760, 800, 1000, 779]


def philips(folder, first=0.5, cine=CINE, beats=BEATS_MS, without=(), **attributes):
    """Each slice's first frame comes `first` steps after the trigger."""
    images = []
    for k, beat in enumerate(beats):
        frames = PhantomExam("4711").slice(cine[:, k], k, SPACING, 301, **{"Manufacturer": "Philips"} | attributes)
        for frame, image in enumerate(() if k in without else frames):
            image.TriggerTime = round((frame + first) * beat / 8, 3)
            image.BitsStored, image.HighBit = 12, 11
            images.append(image)
    return save_dicom(folder / "dicom", images)


def converted(dicom, *options):
    (out := dicom.parent / "nifti").mkdir()
    subprocess.run([dcm2niix.bin_path, *options, "-o", out, dicom], check=True, capture_output=True)
    return out


def assert_is_the_same(nifti, dicom):
    stack, expected = only_stack(nifti), only_stack(dicom)
    np.testing.assert_array_equal(stack.pixels[:, ::-1, ::-1], expected.pixels)  # dcm2niix turns the rows over.
    assert list(stack.grid.spacing) == pytest.approx(list(expected.grid.spacing), abs=1e-3)
    assert stack.flags == expected.flags
    assert stack.times_ms == pytest.approx(expected.times_ms, abs=0.6)


@pytest.mark.parametrize(("first", "options"), [(0, ()), (0.5, ("-z", "i", "-f", "%s")), (0.5, ("-b", "n"))])
def test_a_philips_cine_of_several_heart_rates(tmp_path, first, options):
    nifti = converted(dicom := philips(tmp_path, first), *options)
    assert_is_the_same(nifti, dicom)
    copies = {reason for name, reason in reasons(nifti).items() if ".nii" in name}
    assert copies == {"a converter's resampled copy of another image"}


def test_without_the_resampled_copies_it_is_refused(tmp_path):
    for copy in list((nifti := converted(philips(tmp_path))).glob("*_Eq_1.nii")):
        copy.unlink()
    assert "_Eq_1 files" in only_ref(nifti).refusal.reason


def test_a_cine_whose_slices_and_frames_were_mixed_up_is_refused(tmp_path):
    """dcm2niix may write such a header for a Siemens series that is numbered slice by slice."""
    image = nibabel.Nifti1Image(CINE.T, np.diag([1.5, 1.25, 10, 1]))
    image.header.set_sform(np.diag([1.5, 1.25, 0, 1]))
    nibabel.save(nibabel.Nifti1Image(CINE.T, None, image.header), tmp_path / "cine.nii")
    assert "mixed up slices and frames" in only_ref(tmp_path).refusal.reason


def test_its_frames_are_no_late_enhancement(tmp_path):
    assert not take_inventory(converted(philips(tmp_path)), late_stacks).stacks


def test_late_enhancement_with_a_trigger_time_for_each_slice(tmp_path):
    dicom = philips(tmp_path, 6, CINE[:1], np.arange(800, 900, 10))
    (stack,) = take_inventory(converted(dicom, "-b", "n"), late_stacks).stacks
    assert stack.facts["n_slices"] == 10


@pytest.mark.parametrize("without", [1, 4])
def test_a_still_that_lacks_a_slice(tmp_path, without):
    dicom = philips(tmp_path, 0, CINE[:1], without=[without], Manufacturer="SIEMENS")
    assert_is_the_same(converted(dicom), dicom)


def test_a_resampled_copy_is_used_if_it_is_all_there_is(tmp_path):
    nifti = converted(philips(tmp_path, 0, CINE[:1], without=[4], Manufacturer="SIEMENS"))
    next(nifti.glob("*_301.nii")).unlink()
    assert only_ref(nifti).name.endswith("_Eq_1.nii")


def test_a_sidecar_names_another_body_part(tmp_path):
    nifti = converted(dicom := philips(tmp_path, 0, CINE[:1], BodyPartExamined="BRAIN"))
    assert not inventory(nifti).stacks
    assert {reason for name, reason in reasons(nifti).items() if ".nii" in name} == {*reasons(dicom).values()}
