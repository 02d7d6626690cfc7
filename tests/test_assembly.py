"""One heart is one stack, however a scanner or an archive cut it up."""

import gzip
import tempfile
from pathlib import Path

import nibabel
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import Dataset, uid
from scipy.ndimage import center_of_mass

from cardiqc_ray.archive.reading import read_stack
from cardiqc_ray.archive.volumes.nifti import affine_of, encode_nifti, is_same_geometry
from cardiqc_ray.cine.trust import ACQUISITION_FLAGS
from cardiqc_ray.core.manifest import Status
from cardiqc_ray.core.types import Spacing
from cardiqc_ray.phantom.dicom import SHORT_AXIS, PhantomExam, encode
from cardiqc_ray.storage.store import Store
from tests import rewrites as to
from tests.rewrites import images_of
from tests.support import inventory, load_mask, noise, only_ref, only_stack, reasons, reencoded, save_dicom

SPACING = Spacing(slice=10, row=1.25, column=1.5)
CINE = noise(6, 8, 32, 40)
DOUBTS = set(ACQUISITION_FLAGS)
COPY = {"ImageType": ["DERIVED", "SECONDARY", "M"]}


def exam(cine=CINE, spacing=SPACING, **attributes):
    return [list(PhantomExam("4711").slice(cine[:, k], k, spacing, 7, **attributes)) for k in range(cine.shape[1])]


def stacks_of(folder, slices):
    manifest = inventory(save_dicom(folder, images_of(slices)))
    return [read_stack(Store(folder), ref)[0] for ref in manifest.stacks]


def assert_clean(stack, flags=(), rel=1e-3):
    np.testing.assert_array_equal(stack.pixels, CINE)
    assert list(stack.grid.spacing) == pytest.approx(list(SPACING), rel=rel)
    assert stack.flags == flags


def second_block(change):
    def rewrite(slices):
        to.split(slices, lambda k, frame: k // 5)
        change(slices[5:])

    return rewrite


HARMLESS = {
    "oversampling on half": lambda e: to.update(e[4:], SequenceVariant=["SK", "OSP"]),
    "another sequence on odd slices": lambda e: to.update(e[1::2], SequenceName="*fl2d1", FlipAngle=12, EchoTime=4),
    "second block at 2° about its middle": second_block(lambda e: to.tilt(e, 2)),
    "second block at 5°": second_block(lambda e: to.tilt(e, 5, "slice")),
    "second block at 9° about its corners": second_block(lambda e: to.tilt(e, 9, "corner")),
    "last slice at 2°": lambda e: to.tilt(e[-1:], 2),
    "a series for each phase": lambda e: to.split(e, lambda k, frame: frame),
    "a series for each image": lambda e: to.split(e, lambda k, frame: 50 - 6 * k - frame),
    "a series for systole and one for diastole": lambda e: to.split(e, lambda k, frame: frame < 2),
    "a study for each file": lambda e: to.own_uids(e, "StudyInstanceUID"),
    "a study for each block": second_block(lambda e: to.update(e, StudyInstanceUID="1.2.3")),
    "a decimal comma": lambda e: to.raw(to.raw(e, "MagneticFieldStrength", "1,5"), "PixelSpacing", "1,25\\1,5"),
    "words for numbers": lambda e: [
        to.raw(e, keyword, "n/a")
        for keyword in ("SliceThickness", "EchoTime", "FlipAngle", "InversionTime", "SeriesNumber", "HeartRate")
    ],
}


@pytest.mark.parametrize("name", HARMLESS)
def test_a_harmless_change_gives_the_clean_stack(tmp_path, name):
    HARMLESS[name](slices := exam())
    (stack,) = stacks_of(tmp_path, slices)
    assert_clean(stack)


def test_rounded_positions_move_no_pixel(tmp_path):
    (stack,) = stacks_of(tmp_path, to.round_positions(exam()))
    assert_clean(stack, rel=0.01)


@pytest.mark.parametrize("change", [lambda e: to.pad(e, 5), to.transpose])
def test_a_block_in_another_format_is_put_on_the_grid(tmp_path, change):
    second_block(change)(slices := exam())
    (stack,) = stacks_of(tmp_path, slices)
    assert_clean(stack, ("realigned_slices",))


def test_a_block_with_larger_pixels_keeps_its_area(tmp_path):
    def disc(spacing, shape):
        image = np.zeros(shape, np.uint8)
        rows, columns = np.indices(shape)
        image[np.hypot((rows - shape[0] / 2) * spacing.row, (columns - shape[1] / 2) * spacing.column) < 15] = 200
        return np.tile(image, (6, 8, 1, 1))

    coarse = Spacing(10, 1.6, 1.9)
    slices = exam(disc(SPACING, (32, 40)))[:5] + exam(disc(coarse, (32, 40)), coarse)[5:]
    (stack,) = stacks_of(tmp_path, slices)
    area = disc(coarse, (32, 40))[0, 7].sum() * coarse.pixel_mm2
    assert stack.pixels[0, 7].sum() * SPACING.pixel_mm2 == pytest.approx(area, rel=0.01)
    assert center_of_mass(stack.pixels[0, 7]) == pytest.approx(center_of_mass(stack.pixels[0, 0]), abs=0.1)


@pytest.mark.parametrize("attributes", [{}, {"HeartRate": 67}])
@pytest.mark.parametrize("mm", [0, 4, 5])
@pytest.mark.parametrize("series", [lambda k, frame: 0, lambda k, frame: k])
def test_three_slices_at_stress_or_off_the_grid_leave_the_stack_whole(tmp_path, attributes, mm, series):
    slices = to.split(exam(**attributes), series)
    three = to.move(to.again(slices[1:7:2] if attributes else slices[2:5]), mm)
    if attributes or not mm:
        to.faster(three)
    (stack,) = stacks_of(tmp_path, slices + three)
    assert_clean(stack, ("extra_slices_ignored",))


@pytest.mark.parametrize(
    "at_stress",
    [to.faster, lambda e: to.move(to.faster(e), 5), lambda e: to.update(e, SeriesDescription="cine SA stress")],
)
def test_a_whole_stack_at_stress_is_a_second_one(tmp_path, at_stress):
    slices = exam(SliceThickness=5)
    rest, stress = sorted(stacks_of(tmp_path, slices + at_stress(to.again(slices))), key=lambda stack: stack.flags)
    assert_clean(rest)
    np.testing.assert_array_equal(stress.pixels, CINE[..., ::-1, :])
    assert stress.flags == ("stress",)


@pytest.mark.parametrize("planes", [slice(2, 5), slice(None)])
@pytest.mark.parametrize("mm", [0, 4])
def test_mild_stress_replaces_no_slice_at_rest(tmp_path, planes, mm):
    slices = exam()
    later = to.move(to.faster(to.again(slices[planes]), 1.2), mm)
    rest, *others = sorted(stacks_of(tmp_path, slices + later), key=lambda stack: "stress" in stack.flags)
    np.testing.assert_array_equal(rest.pixels, CINE)
    assert "stress" not in rest.flags
    assert [stack.flags for stack in others] == [("stress",)] * (len(later) == len(slices))


@pytest.mark.parametrize(("before", "after"), [(1, 1.08), (1 / 1.18, 1)])
def test_repeats_at_about_the_stacks_heart_rate_are_used(tmp_path, before, after):
    slices = exam()
    repeats = to.faster(to.again(slices[2:5]), after)
    to.faster(slices[2:5], before)
    (stack,) = stacks_of(tmp_path, slices + repeats)
    np.testing.assert_array_equal(stack.pixels[:, 2:5], CINE[:, 2:5, ::-1])


def test_a_description_says_which_stack_is_at_stress(tmp_path):
    slices = exam(SeriesDescription="SA pre-dobutamine")
    later = to.faster(to.again(slices, SeriesDescription="SA 20 mcg"))
    assert_clean(min(stacks_of(tmp_path / "both", slices + later), key=lambda stack: stack.flags))
    assert_clean(*stacks_of(tmp_path / "alone", exam(SeriesDescription="SA dobutamine 20")), ("stress",))


@pytest.mark.parametrize("series_uid", ["1.2.3", "2.99"])
def test_a_few_slices_of_another_sequence_replace_none(tmp_path, series_uid):
    slices = exam(FlipAngle=60)
    (stack,) = stacks_of(tmp_path, slices + to.again(slices[2:5], FlipAngle=12, SeriesInstanceUID=series_uid))
    np.testing.assert_array_equal(stack.pixels, CINE)


def test_slices_at_stress_fill_no_gap_and_continue_no_stack_unflagged(tmp_path):
    slices = exam()
    (stack,) = stacks_of(tmp_path / "gap", slices[:3] + slices[4:] + to.faster(to.again(slices[2:5])))
    assert stack.missing_slices == (3,)
    (stack,) = stacks_of(tmp_path / "end", slices[:5] + to.faster(to.again(slices[5:])))
    assert stack.flags == ("mixed_heart_rates",)


@pytest.mark.parametrize("change", [lambda e: e, lambda e: to.pad(e, 4), lambda e: to.move(e, 3)])
def test_a_derived_copy_gives_way_to_the_original(tmp_path, change):
    slices = exam()
    (stack,) = stacks_of(tmp_path, slices + change(to.again(slices, **COPY)))
    np.testing.assert_array_equal(stack.pixels, CINE)
    assert "reacquired_slice" not in stack.flags
    assert all("derived" in reason for reason in reasons(tmp_path).values())


def test_a_whole_stack_of_another_sequence_is_a_second_one(tmp_path):
    slices = exam(FlipAngle=60)
    stacks = stacks_of(tmp_path, slices + to.again(slices, FlipAngle=12))
    assert sorted(np.array_equal(stack.pixels, CINE) for stack in stacks) == [False, True]


def test_a_still_that_was_acquired_again_is_no_cine(tmp_path):
    slices = exam(CINE[:1], TriggerTime=600)
    (stack,) = stacks_of(tmp_path, slices + to.again(slices, TriggerTime=640))
    np.testing.assert_array_equal(stack.pixels, CINE[:1, :, ::-1])


def test_two_visits_with_one_date_stay_two_exams(tmp_path):
    slices = exam()
    assert len(stacks_of(tmp_path, slices + to.again(slices, StudyInstanceUID="1.2.3"))) == 2


@pytest.mark.parametrize(("frame", "before", "after"), [(2, 1, 3), (0, 5, 1), (5, 4, 0)])
def test_a_missing_image_is_filled_from_its_neighbours_in_time(tmp_path, frame, before, after):
    slices, expected = exam(), CINE.astype(float)
    del slices[6][frame]
    (stack,) = stacks_of(tmp_path, slices)
    expected[frame, 6] = (expected[before, 6] + expected[after, 6]) / 2
    np.testing.assert_array_equal(stack.pixels, expected)
    assert (stack.flags, stack.missing_images, stack.missing_slices) == (("missing_images",), ((frame, 6),), ())


@pytest.mark.parametrize(("index", "frames_left"), [(1, 0), (4, 0), (6, 0), (4, 2)])
def test_a_missing_middle_slice_is_the_mean_of_its_neighbours(tmp_path, index, frames_left):
    slices, expected = exam(), CINE.astype(float)
    del slices[index][frames_left:]
    (stack,) = stacks_of(tmp_path, slices)
    expected[:, index] = (expected[:, index - 1] + expected[:, index + 1]) / 2
    np.testing.assert_array_equal(stack.pixels, expected)
    assert stack.grid.spacing == pytest.approx(SPACING)
    assert (stack.flags, stack.missing_images, stack.missing_slices) == (("missing_slice",), (), (index,))


def test_a_block_with_more_phases_pairs_up_by_the_heartbeat(tmp_path):
    finer = noise(8, 8, 32, 40, seed=1)
    (stack,) = stacks_of(tmp_path, exam()[:5] + to.again(exam(finer)[5:]))
    np.testing.assert_array_equal(stack.pixels[:, 5:], finer[[0, 1, 3, 4, 5, 7], 5:, ::-1])
    assert stack.flags == ("resampled_frames",)


LONG = noise(20, 3, 32, 32)


@pytest.mark.parametrize(
    ("attributes", "frames", "partial"),
    [
        ({"HeartRate": 67}, range(9), True),
        ({"NominalInterval": 900}, range(9), True),
        ({}, range(5), True),
        ({}, range(4, 20), True),
        ({}, [*range(6), *range(12, 20)], True),
        ({"HeartRate": 67}, range(16), False),
        ({"HeartRate": 67}, [0, 8], False),
    ],
)
def test_frames_that_may_miss_ed_or_es_are_flagged(tmp_path, attributes, frames, partial):
    slices = [[images[frame] for frame in frames] for images in exam(LONG, **attributes)]
    assert ("partial_cycle" in only_ref(save_dicom(tmp_path, images_of(slices))).flags) == partial


def philips_tagging(slices):
    for image in images_of(slices):
        item = Dataset()
        item.Tagging = "GRID"
        image.private_block(0x2005, "Philips MR Imaging DD 005", create=True).add_new(0x0F, "SQ", [item])
        image.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    return slices


def dynamics(slices, jitter=0):
    for frames in slices:
        for number, image in enumerate(frames, 1):
            image.TriggerTime, image.TemporalPositionIdentifier = 310 + jitter * (number % 3), number
    return slices


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (dynamics, "perfusion"),
        (lambda e: dynamics(e, 2.5), "perfusion"),
        (lambda e: to.faster(e, 0.05), "perfusion"),
        (lambda e: to.update(e, AcquisitionContrast="PERFUSION"), "perfusion"),
        (philips_tagging, "tagged"),
        (lambda e: to.update(e, SeriesDescription="SA_GRID"), "tagged"),
        (lambda e: to.update(e, ScanOptions=["CG", "GRID"]), "tagged"),
    ],
)
def test_perfusion_and_tagging_are_no_cine(tmp_path, change, named):
    manifest = inventory(save_dicom(tmp_path, images_of(change(exam(LONG[:12])))))
    assert not manifest.stacks
    assert {(failure.status, named in failure.reason) for failure in manifest.left_out.values()} == {
        (Status.SKIPPED, True)
    }


@pytest.mark.parametrize("sop_class", ["1.3.12.2.1107.5.9.1", uid.MRImageStorage])
def test_a_csa_object_is_skipped(tmp_path, sop_class):
    image = PhantomExam("4711").image(CINE[0, 0], 99, 1, SOPClassUID=sop_class)
    del image.PixelData, image.Rows, image.Columns
    image.private_block(0x7FE1, "SIEMENS CSA NON-IMAGE", create=True).add_new(0x10, "OB", b"\0" * 64)
    (failure,) = inventory(save_dicom(tmp_path, [image])).left_out.values()
    assert (failure.status, failure.reason) == (Status.SKIPPED, "a vendor's private object, not an image")


def test_the_mask_of_a_leaning_stack_states_the_distance_between_slices(tmp_path):
    slices = exam()
    for k, frames in enumerate(slices):
        to.update([frames], ImagePositionPatient=(frames[0].ImagePositionPatient + 6 * k * SHORT_AXIS[0]).tolist())
    (stack,) = stacks_of(tmp_path / "dicom", slices)
    (tmp_path / "mask.nii.gz").write_bytes(content := encode_nifti(CINE[0], stack.grid))
    header = load_mask(content).header
    assert header.get_zooms() == pytest.approx((1.5, 1.25, 10), abs=1e-3)
    assert np.linalg.norm(affine_of(stack.grid)[:3, 2]) == pytest.approx(np.hypot(6, 10), abs=1e-3)
    assert only_stack(tmp_path / "mask.nii.gz").grid.spacing == pytest.approx(SPACING, abs=1e-3)
    earlier = nibabel.Nifti1Header(gzip.decompress(content)[:348])
    earlier["pixdim"][3] = np.hypot(6, 10)
    assert is_same_geometry(earlier, stack.grid)


def harmless_changes(random, slices):
    """A random choice of them, in an order in which they could come about. Gives the padding of every slice."""
    cut, padding = random.randint(5, 7), random.choice([0, 0, 3])
    block = random.choice([slices[cut:], slices[:-cut]])
    shuffled = [random.randrange(3) for _ in slices]
    for change in (
        lambda: to.update(block, SequenceVariant=["SK", "OSP"], FlipAngle=random.choice([20, 50])),
        lambda: to.update(random.sample(slices, 3), SequenceName="*tfi2d1_12", SeriesDescription="SAX b2"),
        lambda: to.tilt(block, random.uniform(-4, 4), "slice"),
        lambda: random.choice([to.transpose, lambda e: to.pad(e, 2)])(block),
        lambda: to.split(
            slices,
            random.choice(
                [
                    lambda k, f: k,
                    lambda k, f: f,
                    lambda k, f: shuffled[k],
                    lambda k, f: 6 * k + f,
                    lambda k, f: k // cut,
                ]
            ),
        ),
        lambda: to.own_uids(slices, random.choice(["StudyInstanceUID", "FrameOfReferenceUID"])),
        lambda: to.raw(slices, "MagneticFieldStrength", "1,5"),
        lambda: [
            image.update({"InstanceNumber": 6 * -k + 50 + f})
            for k, images in enumerate(slices)
            for f, image in enumerate(images)
        ],
    ):
        if random.random() < 0.5:
            change()
    to.pad(slices, padding)
    return padding


def save_somehow(random, folder, slices):
    images = images_of(slices)
    images += random.sample(images, 3)
    random.shuffle(images)
    for number, image in enumerate(images):
        content = (
            reencoded(image, random.choice([uid.ImplicitVRLittleEndian, uid.RLELossless]))
            if number % 5 == 0
            else encode(image)
        )
        (folder / str(number)).write_bytes(gzip.compress(content) if random.random() < 0.1 else content)


@settings(max_examples=15)
@given(st.randoms(use_true_random=True))
def test_harmless_changes_in_any_combination_give_one_stack_with_the_same_voxels(random):
    padding = harmless_changes(random, slices := exam())
    extra = random.choice(
        [[], to.again(slices, **COPY), to.faster(to.again(slices[2:5])), to.move(to.again(slices[2:5]), 5)]
    )
    with tempfile.TemporaryDirectory() as scratch:
        save_somehow(random, Path(scratch), slices + extra)
        stack = only_stack(Path(scratch))
    np.testing.assert_array_equal(stack.pixels[..., padding : padding + 32, padding : padding + 40], CINE)
    assert stack.pixels.shape[2:] == (32 + 2 * padding, 40 + 2 * padding)
    assert stack.grid.spacing == pytest.approx(SPACING, rel=0.01)
    assert set(stack.flags) <= {"realigned_slices", "extra_slices_ignored"}


def harm(random, slices):
    start = random.randint(1, 4)
    block, kind = slices[start + 1 :], random.randrange(7)
    if kind == 0:
        del slices[start : start + random.randint(1, 3)]
    elif kind == 1:
        for frames in random.sample(slices, 2):
            del frames[random.randrange(len(frames))]
    elif kind == 2:
        for frames in random.choice([slices, block]):
            del frames[3:]
    elif kind == 3:
        slices[start + 1 :] = to.faster(to.again(block))
    elif kind == 4:
        slices += to.faster(to.again(slices[start : start + random.randint(1, 7)], 90001))
    elif kind == 5:
        to.tilt(slices[4:], random.uniform(12, 19), "slice")
    else:
        to.update([random.choice(slices)], ImagePositionPatient=None)
    return kind


@settings(max_examples=20)
@given(st.randoms(use_true_random=True))
def test_harmful_changes_never_give_a_wrong_stack_without_a_doubt(random):
    """Slices that are lost from an end without a trace show only in the masks."""
    slices = to.split(exam(HeartRate=67), random.choice([lambda k, frame: 0, lambda k, frame: k]))
    if harm(random, slices) in (0, 1, 4) and len(slices) >= 8 and random.random() < 0.5:
        harm(random, slices)
    with tempfile.TemporaryDirectory() as scratch:
        refs = inventory(save_dicom(Path(scratch), images_of(slices))).stacks
        stacks = [
            read_stack(Store(Path(scratch)), ref)[0] for ref in refs if not (ref.refusal or DOUBTS & {*ref.flags})
        ]
    assert refs
    assert len(stacks) <= 1
    for stack in stacks:
        real = np.ones(CINE.shape[:2], bool)
        real[:, list(stack.missing_slices)] = False
        for place in stack.missing_images:
            real[place] = False
        np.testing.assert_array_equal(stack.pixels[real], CINE[real])
        assert stack.grid.spacing == pytest.approx(SPACING)
        assert len(stack.missing_slices) <= 1
