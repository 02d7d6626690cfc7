"""The quick ways to a DICOM file's header and pixels give what pydicom gives."""

from dataclasses import astuple, replace
from io import BytesIO
from unittest.mock import patch

import numpy as np
import pydicom
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import Dataset, uid

from cardiqc_ray.archive.dicom import tags
from cardiqc_ray.archive.dicom.elements import Unusual
from cardiqc_ray.archive.dicom.header import read_images
from cardiqc_ray.archive.dicom.stored import read_pixels
from cardiqc_ray.archive.reading import read_stack
from cardiqc_ray.core.errors import InputError
from cardiqc_ray.core.manifest import Source
from cardiqc_ray.core.types import Spacing
from cardiqc_ray.phantom.dicom import PhantomExam
from cardiqc_ray.storage.store import Store
from tests.support import noise, only_ref, reencoded, save_dicom

PIXELS = noise(2, 3, 32, 33)
SYNTAXES = [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian]


def images_of_slice(k=0, **attributes):
    return list(PhantomExam("4711").slice(PIXELS[:, k], k, Spacing(10, 1.25, 1.5), 7, **attributes))


def item(undefined, **attributes):
    made = Dataset()
    made.update(attributes)
    made.is_undefined_length_sequence_item = undefined
    for element in made:
        element.is_undefined_length = undefined and element.VR == "SQ"
    return made


def nested(syntax, undefined):
    """A file with sequences that are skipped, read and private, and with numbers that are stored in binary."""
    image = images_of_slice()[0]
    image.ReferencedImageSequence = [item(undefined, PatientID="not ours", IconImageSequence=[item(undefined, Rows=1)])]
    timing = item(undefined, NominalCardiacTriggerDelayTime=12.5, InversionTimes=[300.0, 310.0])
    image.PerFrameFunctionalGroupsSequence = [item(undefined, CardiacSynchronizationSequence=[timing])]
    image.private_block(0x0043, "GEMS_PARM_01", create=True).add_new(0x2F, "SS", 0)
    if undefined or not syntax.is_implicit_VR:
        philips = image.private_block(0x2005, "Philips MR Imaging DD 005", create=True)
        philips.add_new(0x0F, "SQ", [item(undefined, Tagging="GRID")])
    for element in image:
        element.is_undefined_length = undefined and element.VR == "SQ"
    return reencoded(image, syntax)


NESTED = [nested(syntax, undefined) for syntax in SYNTAXES for undefined in (False, True)]


def described(content):
    try:
        return [
            astuple(replace(read, pixels=None)) for read in read_images(BytesIO(content), Source("a"), len(content))
        ]
    except InputError as error:
        return str(error)


def by_pydicom(content):
    with patch.object(tags, "_read_usual", side_effect=Unusual):
        return described(content)


def is_walked(content):
    return isinstance(tags.read_header(BytesIO(content)).attributes, dict)


def stored_pixels(content):
    where = read_images(BytesIO(content), Source("a"), len(content))[0].pixels
    return where and read_pixels(BytesIO(content), where)


@pytest.mark.parametrize("content", NESTED, ids=range(4))
def test_sequences_of_every_form(content):
    assert is_walked(content)
    assert described(content) == by_pydicom(content)
    assert described(content)[0][5][0] == 12.5


@settings(max_examples=300)
@given(st.sampled_from(NESTED), st.integers(132, 1500), st.binary(min_size=1, max_size=4), st.booleans())
def test_a_damaged_header_reads_as_in_pydicom_wherever_that_reads_it(content, at, junk, cut):
    damaged = content[:at] + (b"" if cut else junk + content[at + len(junk) :])
    if isinstance(expected := by_pydicom(damaged), list) or cut:
        assert described(damaged) == expected


def test_a_header_longer_than_the_first_read():
    image = images_of_slice()[0]
    image.private_block(0x0029, "SIEMENS CSA HEADER", create=True).add_new(0x10, "OB", bytes(300_000))
    content = reencoded(image, uid.ExplicitVRLittleEndian)
    assert is_walked(content)
    np.testing.assert_array_equal(stored_pixels(content)[0], PIXELS[0, 0])


@pytest.mark.parametrize("syntax", SYNTAXES)
@pytest.mark.parametrize("signed", [0, 1])
@pytest.mark.parametrize(("allocated", "stored"), [(16, 16), (16, 12), (8, 8), (8, 7)])
def test_stored_pixels_are_pydicoms(syntax, signed, allocated, stored):
    image = images_of_slice()[0]
    image.Rows, image.BitsAllocated, image.BitsStored, image.PixelRepresentation = 33, allocated, stored, signed
    image.PixelData = np.random.default_rng(0).bytes(33 * 33 * allocated // 8)
    content = reencoded(image, syntax)
    np.testing.assert_array_equal(stored_pixels(content)[0], pydicom.dcmread(BytesIO(content)).pixel_array, strict=True)


def test_a_stack_is_read_without_its_headers_unless_a_file_has_changed(tmp_path):
    ref = only_ref(save_dicom(tmp_path, [image for k in range(3) for image in images_of_slice(k)]))
    with patch.object(pydicom, "dcmread", side_effect=AssertionError):
        np.testing.assert_array_equal(read_stack(Store(tmp_path), ref)[0].pixels, PIXELS)
    longer = images_of_slice(StudyDescription="a longer header")[0]
    (tmp_path / "IM0000").write_bytes(reencoded(longer, uid.ExplicitVRLittleEndian))
    np.testing.assert_array_equal(read_stack(Store(tmp_path), ref)[0].pixels, PIXELS)


def test_real_files(real_data):
    paths = [sorted((real_data / name).rglob("*.dcm")) for name in ("sunnybrook", "siemens-study", "transfer-syntaxes")]
    for path in (*paths[0][::50], *paths[1][::25]):
        content = path.read_bytes()
        assert is_walked(content)
        assert described(content) == by_pydicom(content)
    for content in (path.read_bytes() for path in (paths[0][0], paths[1][0], *paths[2])):
        assert described(content) == by_pydicom(content)
        if (pixels := stored_pixels(content)) is not None:
            np.testing.assert_array_equal(pixels[0], pydicom.dcmread(BytesIO(content)).pixel_array)


@pytest.mark.parametrize("content", NESTED, ids=range(4))
def test_a_file_that_is_cut_off_where_its_pixels_begin(content):
    start = content.index(b"\xe0\x7f\x10\x00")
    for end in range(start - 4, start + 16):
        assert described(content[:end]) == by_pydicom(content[:end])
