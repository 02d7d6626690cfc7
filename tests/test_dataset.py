"""Reading labelled data in each layout, and the data check."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace

import cv2
import nibabel
import numpy as np
import pydicom
import pytest

from cardiqc_ray.archive.file_names import parse_name
from cardiqc_ray.archive.patients.groups import read_groups
from cardiqc_ray.cine.training.dataset import PARTLY_LABELLED, read_cases, read_dataset
from cardiqc_ray.cine.training.mask_fit import misfit
from cardiqc_ray.cine.training.repeats import without_repeats
from cardiqc_ray.commands.export import export
from cardiqc_ray.core.errors import CardiqcError, UsageError
from cardiqc_ray.core.labels import Label, LabelMap
from cardiqc_ray.core.types import Phase
from cardiqc_ray.labelled.label_maps import LabelMapping, read_label_mapping
from cardiqc_ray.labelled.patients import identify
from cardiqc_ray.phantom.heart import Heart
from tests.support import AFFINE, ROOT, save_nifti, save_patient, save_pictures

LVNC = read_label_mapping("lvnc")
CONTOURS = LabelMapping("contours", {1: Label.COMPACT, 2: Label.CAVITY})
BOTH, SINGLE = {Phase.ED: 0, Phase.ES: 1}, {Phase.SINGLE: 0}


@pytest.fixture(scope="module")
def hearts():
    return [replace(Heart.random(seed), slices=6, shape=(112, 128)).render() for seed in range(3)]


@pytest.fixture
def save(tmp_path, hearts):
    """Saves a phase (0 ED, 1 ES) of a heart as a NIfTI pair, or as pictures where the names hold a {}."""

    def pair(image, mask, heart=0, phase=0, values=None):
        stack, labels = hearts[heart]
        for name, voxels in ((image, stack.pixels[phase]), (mask, labels.values[phase] if values is None else values)):
            if name and "{" in name:
                save_pictures((tmp_path / name).parent, voxels, (tmp_path / name).name)
            elif name:
                save_nifti(tmp_path / name, voxels)

    return pair


def outline(root, mapping=LVNC):
    return [(case.name, case.patient, case.stack.phases) for case in read_cases(root, mapping)]


def faults(root, mapping=LVNC):
    with pytest.raises(CardiqcError) as raised:
        read_cases(root, mapping)
    return dict(line.split(": ", 1) for line in str(raised.value).splitlines())


@pytest.mark.parametrize(
    ("paths", "patients"),
    [
        ("imagesTr/patient001_frame01_0000.nii imagesTr/patient001_frame12_0000.nii", "patient001 patient001"),
        ("imagesTr/case_001_0000.nii imagesTr/case_002_0000.nii", "case_001 case_002"),
        ("X_ED.nii X_ES.nii Y_ED.nii", "X X Y"),
        ("ED/17.nii ES/17.nii ED/18.nii", "17 17 18"),
        ("patient001_01.nii patient001_12.nii patient002_01.nii", "patient001 patient001 patient002"),
        ("Training/A0S9V9/A0S9V9_sa.nii Testing/A0S9V8/A0S9V8_sa.nii", "A0S9V9 A0S9V8"),
        ("MnM2/001/001_SA_ED.nii MnM2/001/001_SA_ES.nii MnM2/002/002_SA_ED.nii", "001 001 002"),
        ("4711_rest.nii 4711_stress.nii 4712/2021-03-04/image.nii 4712/2022-01-01/image.nii", "4711 4711 4712 4712"),
        ("sub-01/ses-1/sub-01_ses-1_cine.nii sub-01/ses-2/sub-01_ses-2_cine.nii", "sub-01 sub-01"),
        (
            "scan_001.nii scan_002.nii site1_001.nii site1_002.nii LA_01.nii",
            "scan_001 scan_002 site1_001 site1_002 LA_01",
        ),
        ("images/SC-N-03/ES/0288.png images/SC-N-03/ED/0300.png images/SC-N-05/ED/0300.png", "SC-N-03 SC-N-03 SC-N-05"),
        ("smith/images/1.png smith/images/2.png jones/images/1.png", "smith smith jones"),
        ("images/train/p1_3.png images/val/p1_4.png images/val/p2_4.png", "p1 p1 p2"),
        ("images/slice3_17_frame01.png images/slice4_17_frame09.png images/17_z1_t05.png", "17 17 17"),
        ("images/3_patient1.png images/4_patient1.png", "patient1 patient1"),
        ("A12_1.nii A12_2.nii A13_1.nii", "? ? A13"),
        ("smith_visit1.nii smith_visit2.nii jones/20210304.nii jones/20220304.nii", "smith smith jones jones"),
        ("smith/a.nii smith/b.nii jones/c.nii", "? ? c"),
        ("smith/1.nii jones/1.nii", "? ?"),
        ("images/0001.png images/0002.png", "? ?"),
        ("imagesTr/case_001_0000.png imagesTr/case_002_0000.png", "? ?"),
    ],
)
def test_who_is_one_patient(paths, patients):
    exams = [parse_name(path).exam for path in paths.split()]
    assert [identify(exams)[exam] or "?" for exam in exams] == patients.split()


def test_acdc(tmp_path, hearts):
    for name, heart in zip(("p10", "p2"), hearts, strict=False):
        save_nifti(save_patient(tmp_path / "training" / name, *heart, "DCM") / f"{name}_4d.nii.gz", heart[0].pixels)
    assert outline(tmp_path) == [("training/p2", "training/p2", BOTH), ("training/p10", "training/p10", BOTH)]
    (case,) = read_cases(tmp_path / "training/p10", LVNC)
    assert (case.name, case.group, case.stack.frame_numbers) == ("p10", "DCM", (0, 11))
    np.testing.assert_array_equal([mask.values for mask in case.labels], hearts[0][1].values)


def test_mnms_keeps_its_two_labelled_frames_with_the_fuller_as_ed(tmp_path, hearts):
    stack, labels = hearts[0]
    masks = np.array([0, 2, 1, 1], np.uint8)[labels.values[[0, 1, 0, 0]]] * np.uint8([0, 1, 0, 1])[:, None, None, None]
    save_nifti(tmp_path / "Labeled/A0S9V9/A0S9V9_sa.nii.gz", stack.pixels[[1, 1, 1, 0]])
    save_nifti(tmp_path / "Labeled/A0S9V9/A0S9V9_sa_gt.nii.gz", masks)
    save_nifti(tmp_path / "Unlabeled/B1/B1_sa.nii.gz", stack.pixels)
    (tmp_path / "info.csv").write_text(",External code,VendorName,ED,ES,Pathology\n0,A0S9V9,Siemens,3,1,HCM\n")
    (case,) = read_cases(tmp_path, read_label_mapping("mnms"), read_groups(tmp_path / "info.csv"))
    assert (case.patient, case.group, case.stack.phases, case.stack.frame_numbers) == ("A0S9V9", "HCM", BOTH, (3, 1))
    np.testing.assert_array_equal(case.stack.pixels, stack.pixels)
    np.testing.assert_array_equal([mask.cavity for mask in case.labels], labels.cavity)


def test_mnms_2_without_its_long_axis_and_cine(tmp_path, save):
    for phase, name in enumerate(("ED", "ES")):
        for view in ("SA", "LA"):
            save(f"007/007_{view}_{name}.nii.gz", f"007/007_{view}_{name}_gt.nii.gz", phase=phase)
    save("007/007_SA_CINE.nii.gz", None)
    dataset = read_dataset(tmp_path, LVNC, {"7": "NOR"})
    assert [(case.name, case.group, case.stack.phases) for case in dataset.cases] == [("007", "NOR", BOTH)]
    assert dataset.left_aside == {"long-axis images": 2, "unlabelled cines and frames": 1}


def test_nnunet_never_teaches_an_ignored_slice(tmp_path, save, hearts):
    (tmp_path / "dataset.json").write_text(json.dumps({"labels": {"background": 0, "ignore": 4}}))
    save("imagesTr/patient1_frame01_0000.nii.gz", "labelsTr/patient1_frame01.nii.gz", phase=1)
    save("imagesTr/patient1_frame12_0000.nii.gz", "labelsTr/patient1_frame12.nii.gz")
    save("imagesTs/patient9_frame01_0000.nii.gz", None)
    values = hearts[1][1].values[0].copy()
    values[2], values[5, :10] = 4, 4
    save("imagesTr/patient2_ED_0000.nii.gz", "labelsTr/patient2_ED.nii.gz", 1, values=values)
    save("imagesTr/patient2_ES_0000.nii.gz", "labelsTr/patient2_ES.nii.gz", 1, 1)
    save("imagesTr/patient3_0000.nii.gz", "labelsTr/patient3.nii.gz", 2, values=np.full_like(values, 4))
    assert outline(tmp_path) == [
        ("patient1", "patient1", BOTH),
        ("patient2_ED", "patient2", SINGLE),
        ("patient2_ES", "patient2", SINGLE),
    ]
    whole, part, _ = read_cases(tmp_path, LVNC)
    assert (whole.stack.frame_numbers, whole.stack.flags, part.stack.flags) == ((11, 0), (), (PARTLY_LABELLED,))
    np.testing.assert_array_equal(part.stack.pixels[0], hearts[1][0].pixels[0, [0, 1, 3, 4]])


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("{p}_{phase}.nii.gz", "{p}_{phase}_seg.nii"),
        ("images/{p}/{phase}/{{}}.png", "masks/{p}/{phase}/{{}}.png"),
        ("{p}/images/{phase}_{{}}.png", "{p}/masks/{phase}_{{}}.png"),
        ("images/{p}_{phase}_slice{{:02}}.png", "labels/{p}_{phase}_slice{{:02}}_mask.png"),
        ("imagesTr/{p}_{phase}_{{:03}}_0000.png", "labelsTr/{p}_{phase}_{{:03}}.png"),
    ],
)
def test_pairs_of_files_give_the_same_exams(tmp_path, save, hearts, image, mask):
    for heart, patient in enumerate(("K7", "K10")):
        for phase, name in enumerate(("ED", "ES")):
            save(image.format(p=patient, phase=name), mask.format(p=patient, phase=name), heart, phase)
    cv2.imwrite(str(tmp_path / "overview.png"), hearts[0][0].pixels[0, 0])
    (tmp_path / "._K7.nii").write_text("macOS metadata")
    assert outline(tmp_path) == [("K7", "K7", BOTH), ("K10", "K10", BOTH)]
    for case, (stack, labels) in zip(read_cases(tmp_path, LVNC), hearts, strict=False):
        np.testing.assert_array_equal(case.stack.pixels, stack.pixels)
        np.testing.assert_array_equal([one.values for one in case.labels], labels.values)


def test_a_slice_that_nobody_drew_is_left_out(tmp_path, save, hearts):
    save("images/p1/{}.png", "masks/p1/{}.png")
    (tmp_path / "masks/p1/2.png").unlink()
    save("p2.nii", "p2_gt.nii", values=hearts[0][1].values[0] * np.uint8([1, 1, 0, 1, 1, 1])[:, None, None])
    for case, kept in zip(read_cases(tmp_path, LVNC), ([0, 2, 3, 4, 5], [0, 1, 3, 4, 5]), strict=True):
        np.testing.assert_array_equal(case.stack.pixels[0], hearts[0][0].pixels[0, kept])
        np.testing.assert_array_equal(case.labels[0].values, hearts[0][1].values[0, kept])


def test_an_index_says_who_is_who_where_names_dont(tmp_path, save):
    save("images/1{}.png", "masks/1{}.png")
    save("images/2{}.png", "masks/2{}.png", 1)
    assert "don't say which are of one patient" in faults(tmp_path).popitem()[1]
    rows = [f"images/{n}{k}.png,{name}" for n, name in ((1, "ann"), (2, "bob")) for k in range(1, 7)]
    (tmp_path / "index.csv").write_text("\n".join(["file,patient", *rows]))
    assert outline(tmp_path) == [("ann", "ann", SINGLE), ("bob", "bob", SINGLE)]


@pytest.mark.parametrize("kind", ["nnunet", "png"])
def test_an_export_is_read_with_its_subjects(tmp_path, kind):
    shutil.copytree(ROOT / "tests/formats/1", tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("bundle"))
    summary = export(tmp_path / "run", kind, tmp_path / "out", source=tmp_path / "input")
    index = (tmp_path / "out/index.csv").read_text("utf-8-sig")
    cases = read_cases(tmp_path / "out", read_label_mapping(str(tmp_path / "out/labels.yaml")))
    assert len({case.patient for case in cases}) == summary.outcome.stacks
    assert all(f'"{case.patient}"' in index and case.patient not in case.name for case in cases)
    assert sum(len(mask) for case in cases for mask in case.labels) == summary.outcome.slices
    (tmp_path / "out/index.csv").unlink()
    assert "index.csv" in faults(tmp_path / "out").popitem()[1]


def test_a_table_of_groups_overrides_and_must_match_somebody(tmp_path, hearts):
    save_patient(tmp_path / "a", *hearts[0])
    save_patient(tmp_path / "b", *hearts[1])
    assert [case.group for case in read_cases(tmp_path, LVNC, {"b": "HCM"})] == ["NOR", "HCM"]
    with pytest.raises(UsageError, match="matches no patient"):
        read_cases(tmp_path, LVNC, {"c": "HCM"})


def test_one_error_names_every_file_at_fault(tmp_path, save, hearts):
    (stack, labels), values = hearts[0], hearts[0][1].values[0]
    save("good.nii", "good_gt.nii")
    save("value.nii", "value_gt.nii", values=values + (values == 3))
    save("shape.nii", "shape_gt.nii", values=values[:5])
    save("blank.nii", "blank_gt.nii", values=0 * values)
    save("alone.nii", "orphan_gt.nii")
    save("shift.nii", "shift_gt.nii", values=np.roll(values, 5, 1))
    save("swap_ED.nii", "swap_ED_gt.nii", phase=1)
    save("swap_ES.nii", "swap_ES_gt.nii")
    save("images/p1/{}.png", "masks/p1/{}.png", values=np.where(np.arange(6)[:, None, None] == 2, 80 * values, values))
    for name, scales in {"finer": (1, 0.5), "metres": (0.001, 1), "giant": (4, 4)}.items():
        for suffix, voxels, scale in zip(("", "_gt"), (stack.pixels[0], values), scales, strict=True):
            save_nifti(tmp_path / f"{name}{suffix}.nii", voxels, AFFINE * [scale, scale, 1, 1])
    save("cut.nii", "cut_gt.nii")
    (tmp_path / "cut.nii").write_bytes((tmp_path / "cut.nii").read_bytes()[:999])
    (save_patient(tmp_path / "acdc", stack, labels) / "acdc_frame01_gt.nii.gz").unlink()
    expected = {
        "value_gt.nii": 'the value 4, which the label map "lvnc" doesn\'t define',
        "shape_gt.nii": "128 × 112 × 5 voxels and its image 128 × 112 × 6",
        "blank_gt.nii": "lacks a cavity",
        "alone.nii": "no mask",
        "orphan_gt.nii": "no image",
        "shift_gt.nii": "moved by about 5 pixels",
        "swap_ED_gt.nii and swap_ES_gt.nii": "larger at ES",
        "masks/p1/3.png": "the value 80",
        "finer_gt.nii": "another spacing",
        "metres.nii": "impossible",
        "giant_gt.nii": "mm wide",
        "cut.nii": "corrupt",
        "acdc/acdc_frame01.nii.gz": "no mask",
    }
    found = faults(tmp_path)
    assert found.keys() == expected.keys()
    assert all(text in found[name] for name, text in expected.items()), found


def test_a_voxel_size_of_zero_is_not_taken_for_none(tmp_path, save):
    save("a.nii", "a_gt.nii")
    content = (tmp_path / "a.nii").read_bytes()
    header = nibabel.Nifti1Header(content[:348])
    header["pixdim"][1], header["sform_code"] = 0, 0
    (tmp_path / "a.nii").write_bytes(header.binaryblock + content[348:])
    assert "impossible" in faults(tmp_path)["a.nii"]


@pytest.mark.parametrize("wrong", ["acdc", "mnms"])
def test_the_wrong_label_map_is_noticed(tmp_path, save, wrong):
    save("a.nii", "a_gt.nii")
    assert "Check --labels" in faults(tmp_path, read_label_mapping(wrong))["a_gt.nii"]


def test_a_map_with_trabeculae_needs_masks_with_them(tmp_path, save, hearts):
    save("a.nii", "a_gt.nii", values=np.minimum(hearts[0][1].values[0], 2))
    with pytest.raises(UsageError, match="no mask does"):
        read_cases(tmp_path, LVNC)
    assert read_cases(tmp_path, CONTOURS)[0].labels[0].count(Label.TRABECULAE)


@pytest.mark.parametrize("slices", [3, 5, 10])
def test_phantoms_fit_their_images(slices):
    for seed in range(3):
        stack, labels = replace(Heart.random(seed), slices=slices).render()
        assert [misfit(stack.pixels[frame], labels[frame]) for frame in (0, 1)] == [None, None]


def test_a_misfit_says_what_would_mend_it(hearts):
    stack, labels = hearts[0]
    assert "reverse order" in misfit(stack.pixels[0], LabelMap(labels.values[0, ::-1]))
    assert "left to right" in misfit(stack.pixels[0], LabelMap(labels.values[0, :, :, ::-1]))
    assert misfit(stack.pixels[0], hearts[1][1][0])


def test_an_image_under_two_patients_is_used_once(tmp_path, save, hearts):
    stack, labels = hearts[0]
    save_patient(tmp_path / "a", stack, labels)
    save_patient(tmp_path / "b", replace(stack, pixels=2 * stack.pixels[..., ::-1]), LabelMap(labels.values[..., ::-1]))
    for folder, voxels in (("images", (stack.pixels[1] // 8).astype(np.uint8)), ("masks", labels.values[1])):
        enlarged = [cv2.resize(one.T, None, fx=1.5, fy=1.5, interpolation=cv2.INTER_NEAREST_EXACT) for one in voxels]
        save_pictures(tmp_path / folder / "c/rest", enlarged[1:5])
    save("images/c/stress/{}.png", "masks/c/stress/{}.png", 1)
    save("d.nii", "d_gt.nii", 2)
    distinct, repeats = without_repeats(read_cases(tmp_path, LVNC))
    assert repeats == {"b": "a", "c/rest": "a"}
    assert [(case.name, case.patient) for case in distinct] == [("a", "a"), ("c/stress", "a"), ("d", "d")]


def test_the_command_sums_up_without_ray_or_torch(tmp_path, hearts, cardiqc):
    for name, heart in zip("abc", (0, 1, 0), strict=True):
        save_patient(tmp_path / name, *hearts[heart])
    (tmp_path / "groups.csv").write_text("patient,group\nb,HCM\n")
    script = "import sys; sys.modules.update(ray=None, torch=None); from cardiqc_ray.cli.app import main; main()"
    arguments = ["check", tmp_path, "--labels", "lvnc", "--groups", tmp_path / "groups.csv"]
    output = subprocess.check_output([sys.executable, "-c", script, *arguments], text=True, cwd=ROOT)
    for text in ("ACDC", "2, such as a, b", "2 with ED and ES", "24: 16 with", "1 HCM, 1 NOR", "c repeats a"):
        assert text in output
    (tmp_path / "b/b_frame12_gt.nii.gz").unlink()
    status, output = cardiqc(*arguments)
    assert (status, output.split(": ")[:2]) == (1, ["Error", "b/b_frame12.nii.gz"])


def test_none_of_acdc_is_at_fault_and_a_stored_bundle_knows_its_patients(real_data):
    cases = read_dataset(real_data / "acdc", read_label_mapping("acdc")).cases
    assert [case.name for case in cases] == sorted(folder.name for folder in (real_data / "acdc").iterdir())
    assert without_repeats(cases)[1] == {"patient076": "patient074"}
    seen = set(json.loads((ROOT / "tests/formats/1/bundle/bundle.json").read_text())["seen"])
    assert seen <= {mark for case in cases for mark in case.fingerprints}


def contoured_phase(real_data, study):
    """The images of the frame that has outer contours, and what the inner and the outer ones enclose."""
    contours = real_data / "sunnybrook/contours" / study
    frame, rows = int(next(contours.glob("*ocontour*")).name.split("-")[2]) % 20, {}
    for path in (real_data / "sunnybrook/dicom" / study).iterdir():
        number = int(pydicom.dcmread(path, specific_tags=["InstanceNumber"]).InstanceNumber)
        if number % 20 == frame:
            image = pydicom.dcmread(path).pixel_array.astype(np.uint16)
            rows[number] = (image, *np.zeros((2, *image.shape), np.uint8))
            for region, kind in zip(rows[number][1:], "io", strict=True):
                for contour in contours.glob(f"*-{number:04}-{kind}contour*"):
                    cv2.fillPoly(region, [np.loadtxt(contour).round().astype(np.int32)], 1)
    return map(np.stack, zip(*(rows[number] for number in sorted(rows)), strict=True))


CONVERSIONS = {
    "overwritten": lambda inner, outer: np.maximum(2 * inner, outer),
    "cut": lambda inner, outer: outer * (1 + inner),
    "added": lambda inner, outer: inner + outer,
}


@pytest.mark.filterwarnings("ignore:Invalid value")
def test_only_the_outer_contours_of_scd0000501_are_flagged(real_data, tmp_path):
    for study in ("SCD0000101", "SCD0000201", "SCD0000501"):
        images, inner, outer = contoured_phase(real_data, study)
        both = outer.any((1, 2))
        for name, convert in CONVERSIONS.items():
            for folder, voxels in (("images", images), ("masks", convert(inner, outer))):
                save_nifti(tmp_path / folder / f"{name}{study}.nii", voxels, np.diag([1.37, 1.37, 8, 1]))
                save_pictures(tmp_path / folder / f"{name}{study}", voxels[both])
    assert set(faults(tmp_path, CONTOURS)) == {
        f"masks/{name}SCD0000501{files}" for name in CONVERSIONS for files in (".nii", "/slice1.png to slice9.png")
    }
