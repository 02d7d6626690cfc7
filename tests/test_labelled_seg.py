"""DICOM with DICOM SEG as labelled data."""

import highdicom
import numpy as np
import pydicom
import pytest
from pydicom.sr.codedict import codes

from cardiqc_ray.cine.training.dataset import read_dataset
from cardiqc_ray.core.errors import CardiqcError
from cardiqc_ray.core.labels import Label
from cardiqc_ray.core.types import Phase
from cardiqc_ray.export.cases import ExportCase, structures_of
from cardiqc_ray.export.dicom_seg import seg_file
from cardiqc_ray.labelled.label_maps import read_label_mapping
from cardiqc_ray.phantom.dicom import PhantomExam
from cardiqc_ray.phantom.heart import Heart
from cardiqc_ray.storage.store import Store
from tests.support import only_ref, save_dicom

HEART = Heart(slices=6)
CONTOURS = read_label_mapping({1: "myocardium", 2: "cavity"})
HEADER = {"FrameOfReferenceUID": "1.2.3", "PatientBirthDate": "", "PatientSex": "", "StudyTime": "", "StudyID": ""}


@pytest.fixture(scope="module")
def drawn():
    """Pixels and masks (frame, slice, row, column) of a cine whose frames are ED, ES and ED again."""
    stack, labels = HEART.render()
    return stack.pixels[[0, 1, 0]], np.minimum(labels.values, 2)


@pytest.fixture
def images(drawn, tmp_path):
    """By slice and frame."""
    slices = enumerate(drawn[0].swapaxes(0, 1))
    exam = PhantomExam("P7")
    made = [list(exam.slice(frames, k, HEART.spacing, 1, AccessionNumber="", **HEADER)) for k, frames in slices]
    save_dicom(tmp_path / "dicom", [image for frames in made for image in frames])
    return made


def segmentation(images, frame, values, kind="BINARY"):
    kinds = [("wall", codes.SCT.LeftVentricleMyocardium), ("blood", codes.SCT.LeftVentricle)]
    segments = [
        highdicom.seg.SegmentDescription(number, name, codes.SCT.AnatomicalStructure, code, "MANUAL")
        for number, (name, code) in enumerate(kinds, 1)
    ]
    made = highdicom.UID(), 9, highdicom.UID(), 1, "a", "b", "c", "d"
    return highdicom.seg.Segmentation([frames[frame] for frames in images], values, kind, segments, *made)


def only_case(folder, mapping=CONTOURS):
    (case,) = read_dataset(folder, mapping).cases
    return case


def fault(folder, mapping=CONTOURS):
    with pytest.raises(CardiqcError) as raised:
        read_dataset(folder, mapping)
    return str(raised.value)


@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP"])
def test_two_segs_on_a_cine_are_an_exam(tmp_path, drawn, images, kind):
    for frame, phase in ((2, 0), (1, 1)):
        segmentation(images, frame, drawn[1][phase], kind).save_as(tmp_path / f"seg{frame}")
    (case,) = read_dataset(tmp_path, CONTOURS, {"P7": "NOR"}).cases
    assert (case.stack.phases, case.stack.frame_numbers, case.group) == ({Phase.ED: 0, Phase.ES: 1}, (2, 1), "NOR")
    assert np.array_equal([labels.values for labels in case.labels], drawn[1])
    assert np.array_equal(case.stack.pixels, drawn[0][:2].astype(np.uint16))
    assert case.stack.grid.spacing == pytest.approx(HEART.spacing)


@pytest.mark.parametrize("inside", [1, 2, 200])
def test_a_mask_that_is_stored_as_fractional_is_read_whatever_its_value(tmp_path, drawn, images, inside):
    """dcmjs declares a maximum of 255, fills the segments with 1, and compresses them."""
    seg = segmentation(images, 0, drawn[1][0], "FRACTIONAL")
    seg.save_as(tmp_path / "seg")
    seg = pydicom.dcmread(tmp_path / "seg")
    seg.compress(pydicom.uid.RLELossless, np.uint8(inside) * (seg.pixel_array > 0))
    seg.save_as(tmp_path / "seg")
    assert np.array_equal(only_case(tmp_path).labels[0].values, drawn[1][0])


def test_probabilities_that_are_all_low_are_no_contours(tmp_path, drawn, images):
    chances = np.stack([drawn[1][0] == 1, drawn[1][0] == 2], -1) * 0.3 + 0.01
    segmentation(images, 0, chances, "FRACTIONAL").save_as(tmp_path / "seg")
    assert "fractions reach only 79 of 255" in fault(tmp_path)


def test_a_cropped_and_flipped_seg_is_placed_by_its_geometry(tmp_path, drawn, images):
    """Its frames name no images, as dcmqi's don't where the grids differ. Its outer contour is filled."""
    seg, truth = segmentation(images, 0, np.stack([drawn[1][0] > 0, drawn[1][0] == 2], -1)), drawn[1][0]
    pixels, orientation = seg.pixel_array[:, :3:-1, 8:], np.reshape(images[0][0].ImageOrientationPatient, (2, 3))
    seg = pydicom.Dataset(seg)
    seg.file_meta = pydicom.FileMetaDataset(segmentation(images, 0, truth).file_meta)
    seg.SharedFunctionalGroupsSequence[0].PlaneOrientationSequence[0].ImageOrientationPatient = [
        *orientation[0],
        *-orientation[1],
    ]
    corner = np.array([8 * HEART.spacing.column, (seg.Rows - 1) * HEART.spacing.row]) @ orientation
    for item in seg.PerFrameFunctionalGroupsSequence:
        position = pydicom.Dataset()
        position.ImagePositionPatient = (item.PlanePositionSequence[0].ImagePositionPatient + corner).round(4).tolist()
        item.PlanePositionSequence = [position]
        del item.DerivationImageSequence
    seg.Rows, seg.Columns, seg.PixelData = *pixels.shape[1:], pydicom.pixels.pack_bits(pixels.copy())
    seg.save_as(tmp_path / "seg.dcm", enforce_file_format=True)
    assert np.array_equal(only_case(tmp_path).labels[0].values, truth)


def test_one_phase_may_be_on_another_frame_in_each_slice(tmp_path, drawn, images):
    mixed = [frames[::-1] if k == 2 else frames for k, frames in enumerate(images)]
    segmentation(mixed, 0, drawn[1][0]).save_as(tmp_path / "seg.dcm")
    assert np.array_equal(only_case(tmp_path).labels[0].values, drawn[1][0])


def test_our_export_comes_back_without_what_it_withheld(tmp_path, drawn, images):
    ref, truth, ours = only_ref(tmp_path), HEART.render()[1].values[0], read_label_mapping("lvnc")
    usable = np.arange(6) != 3
    case = ExportCase("s", "ED", 0, truth, truth, usable, ref.grid)
    (tmp_path / "s.dcm").write_bytes(seg_file(case, structures_of(ours, [0, 1, 2, 3]), True, Store(tmp_path), ref)[1])
    read = only_case(tmp_path, read_label_mapping({1: "myocardium", 2: "cavity", 3: "cavity"}))
    assert np.array_equal(read.labels[0].values, drawn[1][0][usable])
    assert (read.stack.flags, read.labelled) == (("partly_labelled",), {Label.COMPACT, Label.CAVITY})
    assert "for trabeculae, and the file says otherwise" in fault(tmp_path, ours)


def test_a_seg_that_cant_be_placed_or_understood_is_named(tmp_path, drawn, images):
    seg, path = segmentation(images, 0, drawn[1][0]), tmp_path / "segs/a.dcm"
    path.parent.mkdir()
    seg.save_as(path)
    assert "a.dcm: the DICOM images that it is drawn on aren't there" in fault(path.parent)
    assert 'takes segment 1, "wall", for cavity' in fault(tmp_path, read_label_mapping("mnms"))
    assert 'doesn\'t define segment 1, "wall"' in fault(tmp_path, read_label_mapping({2: "cavity"}))
    path.with_name("b.dcm").write_bytes(path.read_bytes())
    assert "b.dcm: segs/a.dcm is drawn on the same images" in fault(tmp_path)
    path.with_name("b.dcm").write_bytes(path.read_bytes()[:-999])
    assert "b.dcm: corrupt" in fault(tmp_path)
    for item in seg.PerFrameFunctionalGroupsSequence:
        del item.DerivationImageSequence
    seg.SourceImageSequence.extend(segmentation(images, 1, drawn[1][1]).SourceImageSequence)
    seg.save_as(path)
    assert "a.dcm: it doesn't say which frame" in fault(tmp_path)
