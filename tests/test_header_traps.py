"""Headers that once gave a wrong number, and their ordinary neighbours, which mustn't be taken for them."""

import numpy as np
import pytest
from pydicom.uid import DeflatedExplicitVRLittleEndian, ExplicitVRLittleEndian

from cardiqc_ray.archive.dicom.kinds import vendor
from cardiqc_ray.archive.dicom.stress import names_stress
from cardiqc_ray.core.types import Spacing
from cardiqc_ray.phantom.dicom import LONG_AXIS, PhantomExam
from tests import rewrites as to
from tests.support import inventory, noise, only_ref, reencoded, save_dicom
from tests.test_assembly import CINE, assert_clean, exam, stacks_of
from tests.test_dicom import person

FIRST, SECOND = {"FrameOfReferenceUID": "1.2.3"}, {"FrameOfReferenceUID": "1.2.4"}


def long_axis(**attributes):
    return [list(PhantomExam("4711").slice(CINE[:, 0], 0, Spacing(10, 1.5, 1.5), 3, LONG_AXIS, **attributes))]


def series_each(slices, first=0):
    return to.split(slices, lambda k, frame: first + k)


RETAKES = {
    "two slices along": lambda: exam(**FIRST) + to.move(to.again(exam(), **SECOND), 20),
    "half the heart along": lambda: exam(**FIRST) + to.move(to.again(exam(), **SECOND), -40),
    "a little off the planes": lambda: exam(**FIRST) + to.move(to.again(exam(), **SECOND), 11),
    "on the same planes": lambda: exam(**FIRST) + long_axis(**FIRST) + to.again(exam(), **SECOND),
    "a series a slice": lambda: series_each(exam(**FIRST)) + series_each(to.move(to.again(exam(), **SECOND), 20), 20),
    "after a UID a file": lambda: to.own_uids(exam(), "FrameOfReferenceUID") + to.move(to.again(exam(), **SECOND), 20),
}


@pytest.mark.parametrize("name", RETAKES)
def test_a_retake_in_another_frame_of_reference_is_a_second_stack(tmp_path, name):
    first, second = sorted(stacks_of(tmp_path, RETAKES[name]()), key=lambda s: not np.array_equal(s.pixels, CINE))
    assert_clean(first)
    np.testing.assert_array_equal(second.pixels, CINE[..., ::-1, :])


@pytest.mark.parametrize(("planes", "mm"), [(slice(7, 8), 10), (slice(3, 4), 0), (slice(2, 5), 0), (slice(5, 8), 10)])
def test_a_few_slices_of_another_frame_of_reference_neither_replace_nor_continue(tmp_path, planes, mm):
    later = to.move(to.again(exam()[planes], **SECOND), mm)
    assert_clean(*stacks_of(tmp_path, exam(**FIRST) + long_axis(**FIRST) + later), ("extra_slices_ignored",))


@pytest.mark.parametrize(("planes", "mm"), [(slice(2, 5), 0), (slice(1, 4), 20), (slice(5, 8), 10), (slice(4, 8), 20)])
def test_a_short_retake_is_kept_apart_though_no_other_series_vouches_for_the_uids(tmp_path, planes, mm):
    later = to.move(to.again(exam()[planes], **SECOND), mm)
    assert_clean(*stacks_of(tmp_path, exam(**FIRST) + later), ("extra_slices_ignored",))


def test_a_short_retake_is_kept_apart_from_a_stack_with_a_uid_for_each_file(tmp_path):
    slices = to.own_uids(exam(), "FrameOfReferenceUID") + to.again(exam()[2:5], **SECOND)
    assert_clean(*stacks_of(tmp_path, slices), ("extra_slices_ignored",))


def test_a_repeat_counts_where_every_series_has_its_own_frame_of_reference(tmp_path):
    slices = exam(**FIRST) + long_axis(FrameOfReferenceUID="1.2.5") + to.again(exam()[2:5], **SECOND)
    (stack,) = stacks_of(tmp_path, slices)
    assert stack.flags == ("reacquired_slice",)


@pytest.mark.parametrize(
    "series_of", [lambda k, frame: k, lambda k, frame: k // 4, lambda k, frame: k % 2, lambda k, frame: frame]
)
def test_an_anonymisers_frame_of_reference_for_each_series_splits_nothing(tmp_path, series_of):
    slices = to.split(exam(), series_of) + long_axis()
    for image in to.images_of(slices):
        image.FrameOfReferenceUID = f"1.2.{image.SeriesNumber}"
    assert_clean(*stacks_of(tmp_path, slices))


def test_a_still_with_a_frame_of_reference_for_each_file_is_one_stack(tmp_path):
    (stack,) = stacks_of(tmp_path, to.own_uids(exam(CINE[:1]), "FrameOfReferenceUID"))
    np.testing.assert_array_equal(stack.pixels, CINE[:1])


def test_slices_without_a_frame_of_reference_join_the_others(tmp_path):
    slices = series_each(exam())
    assert_clean(*stacks_of(tmp_path, to.update(slices[:6], **FIRST) + slices[6:]))


@pytest.mark.parametrize(
    ("shape", "mm", "diameter", "conflicts"),
    [
        ((256, 256), 1, 350, True),
        ((256, 256), 1, 320, True),
        ((256, 256), 1, 265, True),
        ((256, 256), 1.5, 350, True),
        ((256, 256), 0.1367, 350, True),
        ((256, 256), 0.6836, 350, True),
        ((512, 512), 1.3672, 350, True),
        ((256, 256), 1.3672, 350, False),
        ((256, 256), 1, 256, False),
        ((256, 256), 1, 0, False),
        ((208, 256), 1.3672, 350, False),
        ((208, 256), 1.3672, 284.4, False),
        ((512, 512), 0.6836, 350, False),
        ((288, 288), 1.25, 350, False),
        ((128, 128), 1.3672, 350, False),
        ((150, 170), 1.3672, 350, False),
        ((300, 300), 1.3672, 350, False),
    ],
)
def test_a_pixel_size_that_the_field_of_view_contradicts_gives_no_volumes(tmp_path, shape, mm, diameter, conflicts):
    stated = {"ReconstructionDiameter": diameter, "AcquisitionMatrix": [224, 0, 0, 192]}
    ref = only_ref(save_dicom(tmp_path, to.images_of(exam(noise(2, 3, *shape), Spacing(10, mm, mm), **stated))))
    assert ref.flags == ("conflicting_spacing",) * conflicts
    assert (ref.grid.spacing is None, ref.revised) == (conflicts, conflicts)


@pytest.mark.parametrize(
    "description",
    [
        *("SAX dobutamine 30 pre contrast", "pre-Gd SAX stress", "stress_cine_pre_KM", "adenosine before gadolinium"),
        *("pre contrast dobutamine", "SA dobu 20 REST slab", "CineStress", "SAX DOB20", "sa 40 µg", "post-exercise"),
        *("dobutamine 7.5 pre", "SA 15mcg", "dobutamine 40 pre atropine", "peak stress no atropine"),
        "SAX dobutamine 20 no handgrip",
    ],
)
def test_descriptions_of_stress(description):
    assert names_stress(description)


@pytest.mark.parametrize(
    "description",
    [
        *("SA pre-dobutamine", "SAX_PRE_STRESS", "dobutamine baseline", "stress protocol SAX rest", "prestress"),
        *("dobutamine pre", "pre SAX dobutamine", "dobutamine 2ch rest", "before exercise", "non-stress cine"),
        *("SAX pre contrast", "cine_trufi_retro", "distress", "adenoma", "dobutamine 0 rest", ""),
    ],
)
def test_descriptions_of_rest(description):
    assert not names_stress(description)


@pytest.mark.parametrize(
    ("stated", "maker"),
    [
        *(("CANON_MEC", "Canon"), ("TOSHIBA_MEC", "Toshiba"), ("Canon Medical Systems", "Canon")),
        *(("GE_MEDICAL_SYSTEMS", "GE"), ("GEMS", "GE"), ("General Electric", "GE"), ("SiemensHealthineers", "Siemens")),
        *(("Philips_Healthcare", "Philips"), ("Merge Image", "other"), ("Generic", "other"), ("", None)),
    ],
)
def test_vendors(stated, maker):
    assert vendor({"Manufacturer": stated}) == maker


def in_character_sets(folder, *visits, syntax=ExplicitVRLittleEndian, **fields):
    for number, (character_set, name) in enumerate(visits, 1):
        for index, image in enumerate(person(number, name=name, **fields)):
            if character_set:
                image.SpecificCharacterSet = character_set
            (folder / f"{number}-{index}").write_bytes(reencoded(image, syntax))
    return inventory(folder).stacks


@pytest.mark.parametrize("fields", [{}, {"patient_id": "", "birth": "19600304"}])
@pytest.mark.parametrize(
    ("character_set", "name"),
    [
        ("ISO_IR 100", "Müller^Jörg"),
        (None, "Müller^Jörg"),
        ("ISO_IR 144", "Иванов^Иван"),
        ("GB18030", "王^小东"),
        (["", "ISO 2022 IR 87"], "Yamada^Tarou=山田^太郎"),
    ],
)
def test_one_name_in_two_character_sets_is_one_person(tmp_path, character_set, name, fields):
    first, second = in_character_sets(tmp_path, (character_set, name), ("ISO_IR 192", name), **fields)
    assert first.subject == second.subject


@pytest.mark.parametrize(
    ("other", "same"),
    [
        (("ISO_IR 100", "MUELLER^JOERG"), True),
        ((None, "Müller^Jörg".encode()), True),
        (("ISO_IR 100", "Möller^Jürgen"), False),
    ],
)
def test_a_name_is_compared_without_its_accents(tmp_path, other, same):
    first, second = in_character_sets(tmp_path, ("ISO_IR 192", "Müller^Jörg"), other)
    assert (first.subject == second.subject) == same


@pytest.mark.parametrize("syntax", [ExplicitVRLittleEndian, DeflatedExplicitVRLittleEndian])
def test_latin_1_is_decoded_but_ids_stay_those_of_release_0_3_0(tmp_path, syntax):
    (ref,) = in_character_sets(tmp_path, ("ISO_IR 100", "Müller"), syntax=syntax, patient_id="Ö7")
    assert (ref.patient_id, ref.subject) == ("Ö7", r"id \xd67")
    assert ref.exam.endswith(r"'\\xd67', '', 'M\\xfcller', '', '', '', '')")


@pytest.mark.parametrize(
    ("patient_id", "one", "other", "same"),
    [
        ("1111", {}, {}, True),
        ("1111", {"name": "1111"}, {"name": "1111"}, True),
        ("12345", {"name": ""}, {"name": ""}, True),
        ("222222", {}, {}, True),
        ("123456", {"name": "Anonymous"}, {"name": "Anonymous"}, False),
        ("0000", {}, {}, False),
        ("1111", {"sex": "M"}, {"sex": "F"}, False),
        ("1111", {}, {"name": "Uvw^Xyz"}, False),
    ],
)
def test_a_regular_number_is_a_patients_id_unless_contradicted(tmp_path, patient_id, one, other, same):
    first, second = inventory(
        save_dicom(tmp_path, person(1, patient_id, **one) + person(2, patient_id, **other))
    ).stacks
    assert (first.subject == second.subject) == same


@pytest.mark.parametrize("absurd", [{"PixelSpacing": ["1e-300", "1e-300"]}, {"ImagePositionPatient": ["1e300", 0, 0]}])
def test_lengths_that_would_overflow_fail_their_files(tmp_path, absurd):
    found = inventory(save_dicom(tmp_path, to.images_of(to.update(exam(), **absurd))))
    assert not found.stacks
    assert {failure.reason for failure in found.left_out.values()} == {
        "PixelSpacing or ImagePositionPatient is far beyond what a scanner gives"
    }
