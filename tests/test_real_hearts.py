"""The starter bundle on real scans that it never saw."""

import json
from collections import defaultdict

import cv2
import nibabel
import numpy as np
import pydicom
import pytest

from cardiqc_ray.archive.dicom.pixels import decode
from cardiqc_ray.cine.bundle import STARTER, open_bundle
from cardiqc_ray.cine.gates.storage import load_gates
from cardiqc_ray.cine.predictor import CinePredictor
from cardiqc_ray.cine.settings import CineSettings
from cardiqc_ray.cine.training.dataset import read_cases
from cardiqc_ray.cine.training.predictions import predict_here
from cardiqc_ray.cine.training.scoring import compare
from cardiqc_ray.cine.training.summary import judge_and_score
from cardiqc_ray.commands.curate import curate
from cardiqc_ray.core.config import Config
from cardiqc_ray.core.manifest import Source
from cardiqc_ray.labelled.label_maps import read_label_mapping
from cardiqc_ray.methods.shapes import dice
from cardiqc_ray.storage.store import Store
from tests.support import load_mask, only_stack, save_nifti, table, use_few_resamples


@pytest.fixture(scope="module")
def held_out():
    """The starter's test patients of ACDC, by their folders."""
    return [name for name in json.loads((STARTER / "split.json").read_text())["test"] if name.startswith("acdc")]


def test_the_held_out_patients_meet_the_targets_and_the_card(real_data, held_out, monkeypatch):
    use_few_resamples(monkeypatch)
    bundle = open_bundle(None)
    recipe = bundle.index.recipe
    cases = [read_cases(real_data / name, read_label_mapping("acdc"))[0] for name in held_out]
    assert len(cases) == 20
    assert set(bundle.index.seen).isdisjoint(mark for case in cases for mark in case.fingerprints)
    predict = CinePredictor(recipe, bundle.networks, Config(), False, 1)
    predictions = [predict_here(predict, case.stack) for case in cases]
    compared = compare(cases, predictions, recipe.gate.unreliable_dice)
    settings = CineSettings(bundle.index.gate.verdict)
    scores = judge_and_score(compared, load_gates(bundle), "risk", bundle.index.gate.baselines, settings).scores
    figures = {name: figure["value"] for name, figure in scores["figures"].items()}
    assert scores["patients_without_ef"] == 0
    assert figures["cavity_dice"] >= 0.945
    assert figures["myocardium_dice"] >= 0.89
    assert figures["rv_dice"] >= 0.9
    assert figures["ef_percent_error"] <= 3
    assert figures["ef_interval_holds"] >= 0.85
    assert figures["auroc_risk"] > max(
        figures[f"auroc_{name}"] for name in ("position", "size", "detector", "published_features")
    )
    assert figures["unreliable_rejected_risk"] >= 0.85
    assert figures["reliable_kept_risk"] >= 0.73
    assert figures["cavity_dice"] == pytest.approx(bundle.index.scores["figures"]["cavity_dice"]["value"], abs=0.005)


def unclipped(voxels):
    """16 bits, in which the saturated pixels are up to four times as bright."""
    excess = np.random.default_rng(0).uniform(1, 4, voxels.shape)
    return np.where(voxels == 255, 255 * 13 * excess, voxels * 13.0).astype(np.uint16)


STORAGE = {
    "16-bit": (unclipped, None),
    "float": (lambda voxels: (voxels / 255 - 0.5).astype(np.float32), None),
    "flipped": (lambda voxels: voxels, [[0, -1], [1, 1], [2, 1]]),
    "swapped": (lambda voxels: voxels, [[1, 1], [0, -1], [2, 1]]),
    "apex first": (lambda voxels: voxels, [[0, 1], [1, 1], [2, -1]]),
}


@pytest.mark.parametrize("patient", [0, 4])
def test_storage_changes_neither_volumes_nor_where_the_mask_lies(
    real_data, held_out, curate_directly, tmp_path, patient
):
    path = sorted((real_data / held_out[patient]).glob("*[0-9].nii.gz"))[-1]
    original, (expected,) = nibabel.load(path), curate_directly(path)
    reference = nibabel.as_closest_canonical(load_mask(expected.masks["single"]))
    assert min(expected.record.columns[column] for column in ("cavity_ml", "mass_g")) > 10
    for name, (convert, reorientation) in STORAGE.items():
        image = nibabel.Nifti1Image(convert(np.asarray(original.dataobj)), original.affine)
        nibabel.save(image.as_reoriented(np.array(reorientation)) if reorientation else image, tmp_path / "a.nii")
        (result,) = curate_directly(tmp_path / "a.nii")
        for column in ("cavity_ml", "mass_g"):
            assert result.record.columns[column] == pytest.approx(expected.record.columns[column], rel=0.03), name
        mask = nibabel.as_closest_canonical(load_mask(result.masks["single"]))
        np.testing.assert_allclose(mask.affine, reference.affine, atol=1e-3)
        assert dice(mask.get_fdata() > 0, reference.get_fdata() > 0) > 0.98, name


def contoured_images(real_data, study):
    """{frame: [(header, cavity)]} for the frames that the experts contoured."""
    folder = real_data / "sunnybrook"
    headers = [pydicom.dcmread(path, stop_before_pixels=True) for path in (folder / "dicom" / study).iterdir()]
    by_number, frames = {int(header.InstanceNumber): header for header in headers}, defaultdict(list)
    for path in (folder / "contours" / study).glob("*icontour*"):
        header = by_number[int(path.name.split("-")[2])]
        cavity = np.zeros((8 * header.Rows, 8 * header.Columns), np.uint8)
        # A contour's coordinates are measured from the image's corner.
        cv2.fillPoly(cavity, [np.round(8 * np.loadtxt(path) - 0.5).astype(np.int32)], 255)
        same_slice = [other for other in headers if other.ImagePositionPatient == header.ImagePositionPatient]
        frame = sum(other.TriggerTime < header.TriggerTime for other in same_slice)
        frames[frame].append((header, cv2.resize(cavity, None, fx=1 / 8, fy=1 / 8, interpolation=cv2.INTER_AREA) > 127))
    return frames


def cavity_on(header, mask):
    """The mask's cavity at each pixel of a DICOM image, through patient space alone."""
    across, down = np.reshape(header.ImageOrientationPatient, (2, 3)) * np.array(header.PixelSpacing)[::-1, None]
    rows, columns = np.indices((header.Rows, header.Columns))[..., None]
    ras = (np.array(header.ImagePositionPatient) + columns * across + rows * down) * [-1, -1, 1]
    voxels = nibabel.affines.apply_affine(np.linalg.inv(mask.affine), ras).round().astype(int)
    return np.asarray(mask.dataobj)[tuple(np.moveaxis(voxels, -1, 0))] >= 2


@pytest.mark.filterwarnings("ignore:Invalid value")
@pytest.mark.parametrize("study", ["SCD0000101", "SCD0000201", "SCD0000501"])
def test_ge_cines_against_their_expert_contours(real_data, curate_directly, study):
    (result,) = curate_directly(real_data / "sunnybrook/dicom" / study)
    frames = contoured_images(real_data, study)
    commonest = sorted(frames, key=lambda frame: -len(frames[frame]))[:2]
    es, ed = sorted(commonest, key=lambda frame: sum(cavity.sum() for _, cavity in frames[frame]))
    scores = {}
    for phase, frame in (("ED", ed), ("ES", es)):
        found = result.record.columns[f"{phase.lower()}_frame"]
        mask = load_mask(result.masks[phase])
        ours = np.stack([cavity_on(header, mask) for header, _ in frames[frame]])
        scores[phase] = dice(ours, np.stack([cavity for _, cavity in frames[frame]]))
        print(f"{study} {phase}: frame {found}, contoured {frame}, Dice {scores[phase]:.3f}")
        assert min((found - frame) % 20, (frame - found) % 20) <= 2
    assert np.mean(list(scores.values())) >= 0.9


@pytest.mark.usefixtures("without_ray")
def test_a_siemens_cine_beats_as_a_heart_does(real_data, tmp_path):
    curate(real_data / "siemens-study", tmp_path)
    (columns,) = table(tmp_path, "stacks").to_dict("records")
    assert columns["ed_frame"] in (23, 24, 0, 1)
    assert 7 <= columns["es_frame"] <= 13
    assert 45 < columns["ef_percent"] < 75
    # Its last slice at ED, and its last two at ES, show the atria.
    assert table(tmp_path, "slices")["blood_voxels"][[5, 10, 11]].tolist() == [0, 0, 0]
    assert "slices_far_apart" in columns["flags"]


def test_real_images_with_no_short_axis_heart_get_no_measurements(real_data, held_out, curate_directly, tmp_path):
    mosaic = decode(Store(real_data / "transfer-syntaxes"), Source("1.dcm"))[0]
    save_nifti(tmp_path / "brain.nii", mosaic.reshape(6, 64, 6, 64).swapaxes(1, 2).reshape(36, 64, 64)[8:26:2])
    stack = only_stack(real_data / held_out[0]).pixels[0]
    save_nifti(tmp_path / "corner.nii", stack[:, : stack.shape[1] // 4])
    exam = Store(real_data / "siemens-study")
    views = [min((exam.root / series).iterdir()).relative_to(exam.root) for series in ("Se7", "Se8", "Se9", "Se10")]
    save_nifti(tmp_path / "long_axis.nii", np.concatenate([decode(exam, Source(str(view))) for view in views]))
    assert [(r.record.status, r.record.columns, r.masks) for r in curate_directly(tmp_path)] == [
        ("skipped", {}, {})
    ] * 3
