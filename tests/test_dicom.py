import itertools
import tempfile
import zipfile
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import Dataset, dcmwrite, uid
from pydicom.fileset import FileSet

from cardiqc_ray.archive.dicom.pixels import decode
from cardiqc_ray.archive.volumes.nifti import affine_of
from cardiqc_ray.core.manifest import Source, Status
from cardiqc_ray.core.types import Spacing
from cardiqc_ray.phantom.dicom import LONG_AXIS, SHORT_AXIS, PhantomExam, encode
from cardiqc_ray.storage.store import Store
from tests.support import inventory, noise, only_ref, only_stack, reasons, reencoded, save_dicom

SPACING = Spacing(slice=10, row=1.25, column=1.5)
CINE = noise(6, 5, 32, 40)
EXAM = PhantomExam("ID-4711")


def one_slice(k, series=7, pixels=None, place=None, exam=EXAM, **attributes):
    frames = CINE[:, k] if pixels is None else pixels
    return list(exam.slice(frames, k if place is None else place, SPACING, series, **attributes))


def cine(slices=range(5), series=lambda k: 7, **attributes):
    return [image for k in slices for image in one_slice(k, series(k), **attributes)]


def assert_is_the_cine(path, expected=CINE):
    stack = only_stack(path)
    np.testing.assert_array_equal(stack.pixels, expected)
    assert stack.grid.spacing == pytest.approx(SPACING)
    return stack


SYNTAXES = [
    uid.ExplicitVRLittleEndian,
    uid.ImplicitVRLittleEndian,
    uid.DeflatedExplicitVRLittleEndian,
    uid.RLELossless,
    uid.JPEGLSLossless,
    uid.JPEG2000Lossless,
]


@given(st.randoms(use_true_random=False), st.booleans(), st.integers(0, 12), st.booleans())
def test_names_order_copies_and_encodings_change_nothing(random, series_a_slice, copies, zipped):
    order = random.sample(range(5), 5)
    images = cine(series=lambda k: 7 + order[k] * series_a_slice, SeriesDescription="4ch LGE scout")
    for image, number in zip(images, random.sample(range(30), 30), strict=True):
        image.SliceLocation = number
    images += random.choices(images, k=copies)
    random.shuffle(images)
    files = {
        f"{random.choice(['', 'a/', 'b/c/'])}{number}{random.choice(['', '.dcm', '.png'])}": reencoded(
            image, random.choice(SYNTAXES)
        )
        for number, image in enumerate(images)
    }
    with tempfile.TemporaryDirectory() as scratch, zipfile.ZipFile(Path(scratch, "z"), "w") as archive:
        for name, content in files.items():
            if zipped and random.random() < 0.5:
                archive.writestr(name, content)
            else:
                Path(scratch, name).parent.mkdir(parents=True, exist_ok=True)
                Path(scratch, name).write_bytes(content)
        archive.close()
        assert_is_the_cine(Path(scratch))
        assert list(reasons(Path(scratch)).values()).count("a duplicate of another file") == copies


def test_frames_follow_trigger_time_whatever_the_instance_numbers(tmp_path):
    images = cine()
    for image, number in zip(images, np.random.default_rng(1).permutation(30).tolist(), strict=True):
        image.InstanceNumber = number
    assert_is_the_cine(save_dicom(tmp_path, images))


def test_the_affine_puts_a_voxel_where_dicom_does(tmp_path):
    images = cine()
    affine, image = affine_of(assert_is_the_cine(save_dicom(tmp_path, images)).grid), images[3 * 6]
    lps = np.array(image.ImagePositionPatient) + 7 * SPACING.column * SHORT_AXIS[0] + 4 * SPACING.row * SHORT_AXIS[1]
    np.testing.assert_allclose(affine @ [7, 4, 3, 1], [-lps[0], -lps[1], lps[2], 1], atol=1e-3)


def test_rescale_is_applied_image_by_image(tmp_path):
    images = cine(range(1, 5)) + one_slice(0, pixels=2 * CINE[:, 0] + 20, RescaleSlope=0.5, RescaleIntercept=-10)
    assert_is_the_cine(save_dicom(tmp_path, images))


def test_monochrome1_is_turned_the_right_way_up(tmp_path):
    images = [image for k in range(5) for image in one_slice(k, pixels=4095 - CINE[:, k])]
    for image in images:
        image.PhotometricInterpretation = "MONOCHROME1"
    assert_is_the_cine(save_dicom(tmp_path, images), CINE - 4095.0)


def test_files_without_a_preamble(tmp_path):
    for number, image in enumerate(cine()):
        del image.file_meta
        dcmwrite(content := BytesIO(), image, implicit_vr=True, little_endian=True)
        (tmp_path / str(number)).write_bytes(content.getvalue())
    assert_is_the_cine(tmp_path)


def group(**sequences):
    holder = Dataset()
    for name, attributes in sequences.items():
        item = Dataset()
        item.update(attributes)
        setattr(holder, name, [item])
    return holder


@pytest.mark.parametrize("files", [1, 5])
def test_enhanced_multi_frame(tmp_path, files):
    for number, frames in enumerate(np.split(np.arange(30), files)):
        images = [cine()[index] for index in np.random.default_rng(0).permutation(frames)]
        pixels = np.stack([image.pixel_array for image in images])
        enhanced = EXAM.image(pixels + 9, 7 + number, 1, SOPClassUID=uid.EnhancedMRImageStorage)
        enhanced.SharedFunctionalGroupsSequence = [
            group(
                PlaneOrientationSequence={"ImageOrientationPatient": images[0].ImageOrientationPatient},
                PixelMeasuresSequence={"PixelSpacing": images[0].PixelSpacing},
                PixelValueTransformationSequence={"RescaleSlope": 1, "RescaleIntercept": -9},
            )
        ]
        enhanced.PerFrameFunctionalGroupsSequence = [
            group(
                PlanePositionSequence={"ImagePositionPatient": image.ImagePositionPatient},
                CardiacSynchronizationSequence={"NominalCardiacTriggerDelayTime": float(image.TriggerTime)},
            )
            for image in images
        ]
        save_dicom(tmp_path, [enhanced])
    assert_is_the_cine(tmp_path)


def test_a_dicomdir(tmp_path):
    files = FileSet()
    for image in cine(StudyTime="120000", StudyID="1"):
        files.add(image)
    files.write(tmp_path)
    assert_is_the_cine(tmp_path)
    assert "DICOMDIR" in reasons(tmp_path)["DICOMDIR"]


AGAIN = noise(6, 32, 40, seed=5)


def renumbered(images):
    for image in images:
        image.InstanceNumber += 100
    return images


@pytest.mark.parametrize(
    "images",
    [
        cine() + one_slice(2, 8, AGAIN),
        cine(series=lambda k: 7 + k) + one_slice(2, 20, AGAIN, place=2.15),
        cine(AcquisitionTime="1000") + one_slice(2, 3, AGAIN, AcquisitionTime="1005"),
        cine(AcquisitionTime="1000") + one_slice(2, 7, AGAIN, AcquisitionTime="1005"),
        cine() + renumbered(one_slice(2, 7, AGAIN)),
        cine() + cine([0, 1, 3, 4], lambda k: 8) + one_slice(2, 8, AGAIN),
    ],
)
def test_a_slice_acquired_again_replaces_the_first(tmp_path, images):
    stack = only_stack(save_dicom(tmp_path, images))
    np.testing.assert_array_equal(stack.pixels[:, 2], AGAIN)
    np.testing.assert_array_equal(stack.pixels[:, [0, 1, 3, 4]], CINE[:, [0, 1, 3, 4]])
    assert stack.flags == ("reacquired_slice",)
    assert set(reasons(tmp_path).values()) == {"an earlier acquisition of a slice that was acquired again"}


@pytest.mark.parametrize(
    ("extra", "flag"),
    [
        (one_slice(2, 8, AGAIN)[:3], "repeat_unusable"),
        (one_slice(2, 8, noise(6, 48, 48)), "repeat_unusable"),
        (one_slice(2, 8, AGAIN, place=2.4), "extra_slices_ignored"),
    ],
)
def test_a_slice_that_doesnt_fit_leaves_a_whole_stack_whole(tmp_path, extra, flag):
    assert assert_is_the_cine(save_dicom(tmp_path, cine() + extra)).flags == (flag,)


def test_interleaved_series_are_one_stack_and_offset_ones_are_two(tmp_path):
    wide = noise(6, 6, 32, 40)
    interleaved = [image for k in range(6) for image in one_slice(k, 7 + k % 2, wide[:, k])]
    assert_is_the_cine(save_dicom(tmp_path / "a", interleaved), wide)
    offset = [image for k in range(5) for image in one_slice(k, 8, place=k + 0.3)]
    stacks = inventory(save_dicom(tmp_path / "b", cine() + offset)).stacks
    assert [(ref.facts["n_slices"], ref.facts["slice_spacing_mm"]) for ref in stacks] == [(5, 10)] * 2


@pytest.mark.parametrize("series", [lambda k: 7, lambda k: 7 + k])
@pytest.mark.parametrize("offset", [0.4, 0.5])
def test_a_stack_repeated_between_its_own_slices_is_two_stacks(tmp_path, series, offset):
    again = [image for k in range(5) for image in one_slice(k, 20 + series(k), place=k + offset)]
    stacks = inventory(save_dicom(tmp_path, cine(series=series) + again)).stacks
    assert [(ref.facts["n_slices"], ref.facts["slice_spacing_mm"]) for ref in stacks] == [(5, 10)] * 2


def test_a_slice_with_a_moved_field_of_view_is_put_back_in_line(tmp_path):
    moved = one_slice(0, pixels=np.roll(CINE[:, 0], -4, axis=2))
    for image in moved:
        image.ImagePositionPatient = (image.ImagePositionPatient + 4 * SPACING.column * SHORT_AXIS[0]).round(4).tolist()
    stack, plain = only_stack(save_dicom(tmp_path / "a", moved + cine(range(1, 5)))), save_dicom(tmp_path / "b", cine())
    np.testing.assert_allclose(stack.pixels[..., 5:], CINE[..., 5:], atol=1)
    np.testing.assert_allclose(affine_of(stack.grid), affine_of(only_stack(plain).grid), atol=1e-3)
    assert stack.flags == ("realigned_slices",)


def each(images, **changes):
    """The images with attributes set from their number among them."""
    for number, image in enumerate(images):
        image.update({keyword: value(number) for keyword, value in changes.items()})
    return images


@pytest.mark.parametrize(
    "images",
    [
        each(cine(), SeriesInstanceUID=lambda n: f"1.2.{n}"),
        each(cine(), FrameOfReferenceUID=lambda n: f"1.2.{n}", AcquisitionNumber=lambda n: n),
        each(cine(series=lambda k: 7 + k), PatientName=lambda n: "ABC^DEF^" if n < 12 else "Abc^Def"),
        each(cine(series=lambda k: 7 + k), FlipAngle=lambda n: 50 + n // 6, EchoTime=lambda n: 1.4 + n // 6 / 64),
        cine(NominalCardiacTriggerDelayTime=0),
        each(cine(TriggerTime=None), TemporalPositionIdentifier=lambda n: n % 6 + 1),
        cine() + each(cine()[8:9], SOPInstanceUID=lambda n: "1.2.3", InstanceNumber=lambda n: 99),
        cine(FlipAngle=45, EchoTime=1.5) + one_slice(2, 9, AGAIN, FlipAngle=10, EchoTime=4),
        cine() + one_slice(0, 9, noise(6, 48, 48), place=-2),
    ],
)
def test_quirks_of_scanners_and_anonymisers_leave_the_stack_as_it_is(tmp_path, images):
    assert_is_the_cine(save_dicom(tmp_path, images))


def test_an_end_slice_that_cant_be_read_fails_or_flags_its_stack(tmp_path):
    for path in sorted(save_dicom(tmp_path / "a", cine()).iterdir())[:6]:
        path.write_bytes(path.read_bytes()[:-50])
    assert "missing slice" in only_ref(tmp_path / "a").refusal.reason
    unplaced = save_dicom(tmp_path / "b", cine(range(4)) + one_slice(4, ImagePositionPatient=None))
    assert only_ref(unplaced).flags == ("unplaced_images",)


TILTED = np.array([[1, 0, 0], [0, 0.9659, 0.2588], [0, -0.2588, 0.9659]]) @ SHORT_AXIS


@pytest.mark.parametrize(
    ("images", "cause"),
    [
        (cine([0, 1, 4]), "missing slices"),
        (cine(range(4)) + one_slice(4, 8, place=6), "missing slices"),
        (cine(range(4)) + one_slice(4, place=4.4), "uneven spacing"),
        (cine()[:-3], "missing frames: slice 5 of 5 has 3 frames"),
        (cine(range(3)) + [im for k in range(3) for im in one_slice(k, 8, place=3 + k, axes=TILTED)], "tilted"),
        (cine(range(4)) + one_slice(4, 8, CardiacNumberOfImages=6)[:1], "missing slice"),
        ([image for n, image in enumerate(cine(CardiacNumberOfImages=6)) if n % 6 < 3], "too little of the heartbeat"),
        (cine(TriggerTime=None, InstanceNumber=None), "TriggerTime is missing"),
        (cine(TriggerTime=None), "TriggerTime is missing"),
    ],
)
def test_a_stack_without_an_exact_geometry_is_refused(tmp_path, images, cause):
    failure = only_ref(save_dicom(tmp_path, images)).refusal
    status, reason = failure.status, failure.reason
    assert status == Status.FAILED
    assert cause in reason


def test_a_frame_missing_from_every_slice_is_flagged(tmp_path):
    images = [image for number, image in enumerate(cine()) if number % 6 != 3]
    assert assert_is_the_cine(save_dicom(tmp_path, images), np.delete(CINE, 3, 0)).flags == ("missing_frames",)


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.RLELossless])
def test_a_copy_cut_short_gives_way_to_the_whole_file(tmp_path, syntax):
    save_dicom(tmp_path, cine())
    (tmp_path / "A").write_bytes(reencoded(cine()[3], syntax)[:-100])
    assert_is_the_cine(tmp_path)
    assert list(reasons(tmp_path)) == ["A"]


STILL = {"pixels": CINE[:1, 0]}


@pytest.mark.parametrize(
    ("others", "named"),
    [
        (one_slice(0, 9, axes=LONG_AXIS), "long-axis"),
        (cine(series=lambda k: 9, axes=LONG_AXIS), "long-axis"),
        (cine(series=lambda k: 9, axes=np.eye(3)), "axial"),
        (cine(series=lambda k: 9, axes=np.eye(3), **STILL), "localiser"),
        (cine(series=lambda k: 9, **STILL), "localiser"),
        (cine(series=lambda k: 9, ImageType=["ORIGINAL", "PRIMARY", "P"]), "phase"),
        (one_slice(0, 9, SequenceName="*fl2d1_v150in"), "flow"),
        (cine(series=lambda k: 9, SeriesDescription="SA tag_grid"), "tagged"),
        (cine(series=lambda k: 9, ImageType=["DERIVED", "PRIMARY", "T1 MAP"], **STILL), "map"),
        (cine(series=lambda k: 9, ScanningSequence=["GR", "IR"], **STILL), "late enhancement"),
        (cine(series=lambda k: 9, InversionTime=300, **STILL), "late enhancement"),
        (cine(series=lambda k: 9, ScanningSequence="SE", **STILL), "spin-echo"),
        (cine(exam=PhantomExam("other"), BodyPartExamined="KNEE", **STILL), "body part"),
        (cine(series=lambda k: 9, Modality="CT"), "not MRI"),
        (one_slice(0, 9, SOPClassUID=uid.SecondaryCaptureImageStorage), "screen capture"),
        (one_slice(0, 9, SOPClassUID=uid.BasicTextSRStorage), "report"),
    ],
)
def test_everything_else_is_skipped_by_name(tmp_path, others, named):
    assert_is_the_cine(save_dicom(tmp_path, cine() + others))
    left_out = inventory(tmp_path).left_out.values()
    assert [(failure.status, named in failure.reason) for failure in left_out] == [(Status.SKIPPED, True)] * len(others)


def test_an_image_past_the_limits_is_refused_from_its_header(tmp_path):
    (image,) = one_slice(0, **STILL)
    image.Rows = image.Columns = 60000
    assert "too large" in reasons(save_dicom(tmp_path, [image]))["IM0000"]


def test_missing_geometry_is_named(tmp_path):
    assert "PixelSpacing" in reasons(save_dicom(tmp_path, one_slice(0, PixelSpacing=None)))["IM0000"]


@given(st.integers(132, 900), st.binary(min_size=1, max_size=6))
def test_a_damaged_header_never_ends_the_scan(at, junk):
    content = encode(one_slice(0)[0])
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "a").write_bytes(content[:at] + junk + content[at + len(junk) :])
        Path(scratch, "b").write_bytes(content[:at])
        found = reasons(Path(scratch))
    assert set(found) == {"a", "b"}
    assert not any("unexpected" in reason for reason in found.values())


def person(visit, patient_id="4711", name="Abc^Def", birth="", sex="", age=""):
    fields = {"PatientID": patient_id, "PatientName": name, "PatientBirthDate": birth, "PatientSex": sex}
    return cine(range(3), exam=PhantomExam("", visit), pixels=CINE[:2, 0], PatientAge=age, **fields)


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ({}, {}, True),
        ({"birth": "19600304"}, {"name": "ABC^DEF^"}, True),
        ({"birth": "19600304"}, {"birth": "19600304", "name": "Married^Def"}, True),
        ({"patient_id": "", "birth": "19600304"}, {"patient_id": "", "birth": "19600304"}, True),
        ({}, {"name": "Abc^Def^M"}, True),
        ({"birth": "19600304"}, {"birth": "19600101"}, True),
        ({"birth": "19991231"}, {"birth": "19991231", "name": "Uvw^Xyz"}, False),
        ({}, {"patient_id": "4712"}, False),
        ({}, {"name": "Uvw^Xyz"}, False),
        ({"birth": "19000101"}, {"birth": "19000101", "name": "Uvw^Xyz"}, False),
        ({"birth": "19600304"}, {"birth": "19710506"}, False),
        ({"sex": "M"}, {"sex": "F"}, False),
        ({"age": "040Y"}, {"age": "063Y"}, False),
        *(
            ({"patient_id": text, "name": text},) * 2 + (False,)
            for text in ("", "ANON", "Anonymized", "111111", "NOT_AVAILABLE")
        ),
    ],
)
def test_who_is_one_person(tmp_path, one, other, same):
    first, second = inventory(save_dicom(tmp_path, person(1, **one) + person(2, **other))).stacks
    assert (first.subject == second.subject) == same


def test_an_id_seen_on_two_people_joins_nobody_else(tmp_path):
    exams = person(1, name="", sex="M") + person(2, name="", sex="F") + person(3, name="", sex="F")
    assert len({ref.subject for ref in inventory(save_dicom(tmp_path, exams)).stacks}) == 3


def test_every_real_encoding_decodes_to_the_same_pixels(real_data):
    store = Store(real_data / "transfer-syntaxes")
    images = [decode(store, Source(path.name)) for path in store.root.iterdir()]
    assert len(images) == 9
    assert images[0].std() > 0
    for one, other in itertools.pairwise(images):
        np.testing.assert_array_equal(one, other)


def test_a_real_siemens_exam(real_data):
    manifest = inventory(real_data / "siemens-study")
    (ref,) = manifest.stacks
    assert (ref.facts["n_slices"], ref.facts["n_frames"]) == (6, 25)
    assert ref.facts["slice_spacing_mm"] == pytest.approx(17.7, abs=0.01)
    folders = [Path(ref.sources[place.source].path).parent.name for place in ref.layout[0]]
    assert folders == ["Se5", "Se4", "Se3", "Se2", "Se1", "Se11"]
    assert [failure.reason for failure in manifest.left_out.values()] == ["a long-axis view"] * 125


@pytest.mark.parametrize(("stated", "nominal"), [(1.494, 1.5), (15000, 1.5), (2.89362, 3), (0.55, 0.55)])
def test_field_strength_is_the_nominal_one(tmp_path, stated, nominal):
    assert only_ref(save_dicom(tmp_path, cine(MagneticFieldStrength=stated))).facts["field_strength_t"] == nominal
