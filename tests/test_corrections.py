"""Corrected masks: what follows them, the files that they come in, and masks that were changed by hand."""

import gzip
import json
import os
import shutil

import nibabel
import numpy as np
import pandas as pd
import pydicom
import pytest
import SimpleITK

from cardiqc_ray.archive.volumes.nifti import encode_nifti, grid_from_affine, is_same_geometry
from cardiqc_ray.commands.correct import correct
from cardiqc_ray.commands.curate import curate
from cardiqc_ray.commands.export import export
from cardiqc_ray.commands.report import report
from cardiqc_ray.commands.runs import open_tables
from cardiqc_ray.core.errors import CardiqcError, UsageError
from cardiqc_ray.core.labels import Label
from cardiqc_ray.core.types import Grid, Phase, Spacing
from cardiqc_ray.phantom.dicom import PhantomExam
from cardiqc_ray.phantom.heart import Heart
from cardiqc_ray.review.drawn_masks import read_drawn_mask
from cardiqc_ray.review.labelled import reviewed_stacks
from cardiqc_ray.review.log import read_decisions
from cardiqc_ray.run.folder import REVIEW_LOG
from tests import browser
from tests.support import ROOT, in_process, save_dicom, save_nifti, table
from tests.test_review import proposal, reviewing, slices_of, stack_of

run = browser.run
VOXEL_ML = 1.5 * 1.5 * 10 / 1000
BEATING = Heart(slices=6, frames=10, shape=(144, 160))


def voxels(path):
    return np.asarray(nibabel.load(path).dataobj).T


def mask_path(run, stack, name, folder="masks"):
    return run / folder / f"{stack['stack_id']}_{name}.nii.gz"


def saved_like(original, path, values):
    image = nibabel.load(original)
    nibabel.save(nibabel.Nifti1Image(values.T, image.affine, image.header), path)
    return path


def all_tables(run):
    return {path.name: table(run, path.name).to_json() for path in (run / "tables").iterdir()}


def undo_all(client, stack):
    while last := client.get("/view")["last"]:
        client.decide("undo", stack, undoes=last["id"])


@pytest.fixture(scope="module")
def beating_original(tmp_path_factory):
    root, exam = tmp_path_factory.mktemp("beating"), PhantomExam("secret")
    body = {"PatientSize": 1.8, "PatientWeight": 80, "HeartRate": 60}
    slices = enumerate(BEATING.render()[0].pixels.swapaxes(0, 1))
    save_dicom(
        root / "input", [one for k, frames in slices for one in exam.slice(frames, k, BEATING.spacing, 1, **body)]
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("cardiqc_ray.run.stacks.through_models", in_process)
        curate(root / "input", root / "run", all_frames=True)
    return root


@pytest.fixture
def beating(beating_original, tmp_path):
    """A DICOM cine with every frame segmented, a heart rate and a body size. Its INPUT stays with the original."""
    return shutil.copytree(beating_original / "run", tmp_path / "beating")


def test_the_models_own_masks_measure_as_the_model_did(beating):
    stack, before = stack_of(beating, "dicom"), {name: table(beating, name) for name in ("segments", "curves")}
    for phase in ("ED", "ES"):
        files = mask_path(beating, stack, phase), mask_path(beating, stack, f"{phase}_rv")
        assert correct(beating, stack["stack_id"], files[0], phase=phase, rv=files[1], who="Ada").notes == []
    after = stack_of(beating, "dicom")
    assert after.to_json() == stack.to_json()  # So it doesn't count as corrected either.
    assert mask_path(beating, stack, "ES", "review/masks").exists()
    assert (len(before["segments"]), len(before["curves"])) == (16, BEATING.frames)
    for name, rows in before.items():
        pd.testing.assert_frame_equal(table(beating, name), rows)


def test_a_file_that_changes_nothing_doesnt_hide_the_correction_before_it(run):
    stack = stack_of(run)
    with reviewing(run) as client:
        client.decide("exclude", stack, phase="ED", slice_index=4)
    before = stack_of(run)
    correct(run, stack["stack_id"], mask_path(run, stack, "ED", "review/masks"), phase="ED", who="Bo")
    assert (stack_of(run)["corrected"], stack_of(run)["correction"]) == (True, before["correction"])


def test_every_measure_follows_a_reference_mask_and_undo_brings_all_back(beating, tmp_path):
    stack, before = stack_of(beating, "dicom"), all_tables(beating)
    models = {path: path.read_bytes() for path in (beating / "masks").iterdir()}
    true = (
        Heart(**vars(BEATING) | {"radius": 24, "wall": 14, "ejection_fraction": 0.3})
        .render(right_ventricle=True)[1]
        .values
    )
    masks = {"ED": true[0] * (true[0] < 4), "ES": true[5] * (true[5] < 4)}
    rights = {"ED": true[0] == Label.RIGHT_VENTRICLE, "ES": true[5] == Label.RIGHT_VENTRICLE}
    for phase, values in masks.items():
        right = rights[phase].astype(np.uint8)
        left, rv = (
            saved_like(mask_path(beating, stack, phase), tmp_path / f"{name}.nii", mask)
            for name, mask in (("left", values), ("right", right))
        )
        correct(beating, stack["stack_id"], left, phase=phase.lower(), rv=rv, who="Ada")

    edv, esv = (np.count_nonzero(values >= 2) * VOXEL_ML for values in masks.values())
    expected = {
        "edv_ml": edv,
        "esv_ml": esv,
        "ef_percent": 100 * (edv - esv) / edv,
        "mass_g": np.count_nonzero(masks["ED"] == 1) * VOXEL_ML * 1.05,
        "rv_edv_ml": rights["ED"].sum() * VOXEL_ML,
        "rv_ef_percent": 100 * (1 - rights["ES"].sum() / rights["ED"].sum()),
        "stroke_volume_ml": edv - esv,
        "cardiac_output_l_min": (edv - esv) * 60 / 1000,
        "edv_ml_m2": edv / 2,
    }
    export(beating, "csv", tmp_path / "csv")
    csvs = (pd.read_csv(tmp_path / f"csv/{name}.csv").iloc[0] for name in ("stacks", "exams"))
    for row in (after := stack_of(beating, "dicom"), table(beating, "exams").iloc[0], *csvs):
        assert dict(row[list(expected)]) == pytest.approx(expected, rel=1e-9)
        assert row["corrected"]
    assert after["max_wall_mm"] == pytest.approx(14, abs=1.5)
    assert 1 < after["fractal_dimension"] != stack["fractal_dimension"]
    assert after["peak_ejection_ml_s"] < stack["peak_ejection_ml_s"]
    assert after["peak_ejection_ml_s"] == pytest.approx(np.pi * (edv - esv) / 0.9, rel=0.25)  # A beat takes 0.9 s.
    assert table(beating, "segments")["wall_ed_mm"].median() == pytest.approx(14, abs=2)
    curve = table(beating, "curves").set_index("frame")["lv_ml"]
    assert list(curve[[after["ed_frame"], after["es_frame"]]]) == pytest.approx([edv, esv])
    assert np.array_equal(voxels(mask_path(beating, stack, "ES", "review/masks")), masks["ES"])
    assert models == {path: path.read_bytes() for path in models}

    assert export(beating, "nnunet", tmp_path / "nn").outcome.corrections == {stack["stack_id"]: after["correction"]}
    labels = voxels(mask_path(tmp_path, stack, "ED", "nn/labelsTr"))
    assert np.array_equal(labels == 2, masks["ED"] >= 2)
    assert np.array_equal(labels == 3, rights["ED"])
    assert pd.read_csv(tmp_path / "nn/index.csv")["corrected"].all()
    export(beating, "dicom-seg", tmp_path / "seg")
    seg = pydicom.dcmread(tmp_path / f"seg/{stack['stack_id']}_ED.dcm")
    assert seg.SegmentSequence[0].SegmentAlgorithmType == "SEMIAUTOMATIC"

    with reviewing(beating) as client:
        undo_all(client, stack)
    assert all_tables(beating) == before
    assert not list(beating.glob("review/*/*"))


def test_a_phase_moves_to_another_frame_and_corrections_stay_with_theirs(beating, tmp_path):
    stack = stack_of(beating, "dicom")
    assert (stack["ed_frame"], stack["es_frame"]) == (0, 5)
    with reviewing(beating) as client:
        client.decide("exclude", stack, phase="ES", slice_index=1)
        client.decide("reject", stack, phase="ES", slice_index=2)
        client.decide("accept", stack)
        excluded = client.get("/view")["stack"]["esv_ml"]
        client.decide("move", stack, phase="ES", frame=2)
        client.decide("move", stack, phase="ES", frame=5)
        assert client.get("/view")["stack"]["esv_ml"] == excluded < stack["esv_ml"]
        client.decide("undo", stack, undoes=client.get("/view")["last"]["id"])
        assert b"no frame 10" in client.request("/decisions", proposal("move", stack, phase="ES", frame=10))[1]
    with pytest.raises(UsageError, match="moved the phase to frame 2"):
        correct(beating, stack["stack_id"], mask_path(beating, stack, "ES"), phase="ES")
    after, true = stack_of(beating, "dicom"), BEATING.render()
    assert (after["es_frame"], after["correction"]) == (2, "Moved ES to frame 2")
    assert pd.isna(after["review"])
    assert slices_of(beating, stack).loc["ES", "review"].isna().all()
    assert after["esv_ml"] == pytest.approx(true[1][2].cavity.sum() * VOXEL_ML, rel=0.1)
    assert after["edv_ml"] == stack["edv_ml"]
    assert open_tables(beating).outlines(stack["stack_id"]).sheet.startswith("data:image/jpeg")
    export(beating, "nnunet", tmp_path / "nn")
    exported = voxels(tmp_path / f"nn/imagesTr/{stack['stack_id']}_ES_0000.nii.gz")
    assert np.array_equal(exported, true[0].pixels[2])
    (learnt,) = reviewed_stacks(beating)
    assert np.array_equal(learnt.image.pixels[learnt.image.phases[Phase.ES]], true[0].pixels[2])
    assert learnt.masks[Phase.ES].cavity.sum() * VOXEL_ML == pytest.approx(after["esv_ml"])


def test_moving_a_phase_onto_the_other_swaps_them(run):
    stack = stack_of(run)
    with reviewing(run) as client:
        client.decide("move", stack, phase="ED", frame=int(stack["es_frame"]))
    after = stack_of(run)
    assert list(after[["edv_ml", "esv_ml", "ed_frame"]]) == list(stack[["esv_ml", "edv_ml", "es_frame"]])
    assert "implausible_ef" in after["flags"]
    assert not after["trusted"]


def test_a_slice_comes_back_with_its_own_outline_or_else_its_neighbours(run):
    stack = stack_of(run)
    model = voxels(mask_path(run, stack, "ED"))
    with reviewing(run) as client:
        client.decide("exclude", stack, phase="ED", slice_index=2)
        assert "gap" in client.get("/view", stack_id=stack["stack_id"])["stack"]["flags"]
        for index in (2, 0):
            client.decide("include", stack, phase="ED", slice_index=index)
    assert not model[0].any()
    assert np.array_equal(voxels(mask_path(run, stack, "ED", "review/masks")), model[[1, 1, 2, 3, 4, 5]])
    assert "gap" not in stack_of(run)["flags"]
    outlines = open_tables(run).outlines(stack["stack_id"])
    added, original = (
        np.array(outlines.paths["ED"][k]["epicardium"][1:-1].split(), int).reshape(-1, 2) for k in (0, 1)
    )
    assert np.abs([added.min(0) - original.min(0), added.max(0) - original.max(0)]).max() <= 2


def test_a_slice_that_is_taken_out_and_put_back_is_the_models_and_needs_a_new_acceptance(run):
    stack = stack_of(run)
    with reviewing(run) as client:
        client.decide("exclude", stack, phase="ED", slice_index=1)
        client.decide("accept", stack)
        client.decide("include", stack, phase="ED", slice_index=1)
    after = stack_of(run)
    assert pd.isna(after["review"])
    assert slices_of(run, stack)["corrected"].tolist() == [False] * 12
    assert pd.isna(slices_of(run, stack).loc[("ED", 1), "review"])
    with reviewing(run) as client:
        for action in ("reject", "exclude", "include"):
            client.decide(action, stack, phase="ED", slice_index=2)
    assert slices_of(run, stack).loc[("ED", 2), "review"] == "reject"
    assert after[["ef_low", "ef_high"]].tolist() == pytest.approx(stack[["ef_low", "ef_high"]].tolist())


def test_a_file_that_undoes_a_correction_says_so(run):
    stack = stack_of(run)
    with reviewing(run) as client:
        client.decide("exclude", stack, phase="ED", slice_index=1)
    found = correct(run, stack["stack_id"], mask_path(run, stack, "ED"), phase="ED")
    assert "back in the corrected slices 1." in found.notes[0]
    assert found.after["correction"] == "Took the ED mask from a file"


def test_a_comment_isnt_overwritten_unseen(run):
    stack = stack_of(run)
    with reviewing(run) as client:
        client.decide("keep", stack, phase="ED", slice_index=1)
        client.decide("comment", stack, comment="first", seen=0)
        assert b"first" in client.request("/decisions", proposal("comment", stack, comment="second", seen=0))[1]
        client.decide("comment", stack, comment="both", seen=2)
    assert stack_of(run)["comment"] == "both"


def test_the_log_of_a_copy_can_be_appended(run, tmp_path):
    stack = stack_of(run)
    with reviewing(run) as client:
        client.decide("reject", stack)
    shutil.copytree(run, copy := tmp_path / "copy")
    for folder, action, more in ((run, "accept", {}), (copy, "comment", {"comment": "seen"})):
        with reviewing(folder) as client:
            client.decide(action, stack, **more)
    (run / REVIEW_LOG).write_bytes((run / REVIEW_LOG).read_bytes() + (copy / REVIEW_LOG).read_bytes())
    report(run)
    assert stack_of(run)[["review", "comment"]].tolist() == ["keep", "seen"]


@pytest.mark.parametrize(("kind", "phase"), [("acdc", "ED"), ("pictures", "single")])
def test_a_phase_with_no_slice_left_has_no_measures_and_can_be_drawn_anew(run, kind, phase):
    stack = stack_of(run, kind)
    with reviewing(run) as client:
        for index in np.flatnonzero(voxels(mask_path(run, stack, phase)).any((1, 2))).tolist():
            client.decide("exclude", stack, phase=phase, slice_index=index)
        empty = client.get("/view", stack_id=stack["stack_id"])["stack"]
        if kind == "acdc":  # Its first slice never had an outline.
            assert b"brush" in client.request("/decisions", proposal("include", stack, phase=phase, slice_index=0))[1]
        client.decide("paint", stack, phase=phase, slice_index=1, brush="cavity", runs=[[0, 7]])
    assert [empty[name] for name in ("edv_ml", "ef_percent", "ef_low", "mass_g", "tv_percent")] == [None] * 5
    assert "phase_not_segmented" in empty["flags"]
    assert not empty["trusted"]
    assert slices_of(run, stack).loc[phase, "blood_voxels"].sum() == 7


def test_accepting_a_stack_leaves_what_a_person_rejected_until_it_is_mended(run):
    stack = stack_of(run)
    with reviewing(run) as client:
        client.decide("reject", stack, phase="ED", slice_index=1)
        client.decide("keep", stack)
    rows = slices_of(run, stack)
    assert list(rows.index[~rows["keep"]]) == [("ED", 1)]
    assert not stack_of(run)["trusted"]
    (learnt,) = reviewed_stacks(run)
    assert list(learnt.rejected[Phase.ED]) == list(~learnt.vouched[Phase.ED]) == [k == 1 for k in range(6)]
    with reviewing(run) as client:
        client.decide("paint", stack, phase="ED", slice_index=1, brush="wall", runs=[[0, 2]])
    assert slices_of(run, stack)["keep"].all()
    assert pd.isna(stack_of(run)["review"])
    with reviewing(run) as client:
        client.decide("accept", stack)
    assert stack_of(run)["trusted"]


def test_an_acceptance_holds_only_for_the_masks_that_were_accepted(run, tmp_path):
    stack = stack_of(run)
    model = voxels(path := mask_path(run, stack, "ED"))
    with reviewing(run) as client:
        client.decide("accept", stack)
    assert correct(run, stack["stack_id"], path, phase="ED", who="Ada").after["review"] == "keep"
    model[2:4] = 0
    after = correct(run, stack["stack_id"], saved_like(path, tmp_path / "a.nii", model), phase="ED", who="Bo").after
    assert (after["review"], after["trusted"], "gap" in after["flags"]) == (None, False, True)
    with reviewing(run) as client:
        client.decide("accept", stack)
        assert client.get("/view", stack_id=stack["stack_id"])["stack"]["trusted"]
        client.decide("undo", stack, undoes=read_decisions(run)[0].id)
        client.decide("undo", stack, undoes=read_decisions(run)[2].id)
    assert pd.isna(stack_of(run)["review"])


def test_only_what_a_file_changes_is_a_persons(run, tmp_path, cardiqc):
    stack = stack_of(run)
    with reviewing(run) as client:
        client.decide("reject", stack, phase="ED", slice_index=4)
    model, before = voxels(path := mask_path(run, stack, "ED")), stack_of(run)
    left = ["edv_ml", "ef_low", "ef_high", "n_kept", "trusted"]
    for more, slices in (((), 2), (("--mask", path), 3)):
        right = np.zeros_like(model)
        right[1 : 1 + slices, :10, :10] = 1
        rv = saved_like(path, tmp_path / "rv.nii", right)
        assert not cardiqc("correct", run, stack["stack_id"], "--phase", "ED", "--rv", rv, *more, "--who", "Bo")[0]
        assert stack_of(run)["rv_edv_ml"] == pytest.approx(100 * slices * VOXEL_ML)
        assert list(stack_of(run)[left]) == list(before[left])
    model[2] = np.roll(model[2], 1, 0)
    correct(run, stack["stack_id"], saved_like(path, tmp_path / "a.nii", model), phase="ES", who="Bo")
    assert slices_of(run, stack).loc["ES", "corrected"].all()  # It keeps no outline of ES.
    correct(run, stack["stack_id"], tmp_path / "a.nii", phase="ED", who="Bo")
    assert slices_of(run, stack).loc[("ED", 4), "review"] == "reject"
    assert list(next(reviewed_stacks(run)).vouched[Phase.ED]) == [k == 2 for k in range(6)]


def test_a_wall_in_only_some_slices_gives_no_mass_and_teaches_no_wall(run, tmp_path):
    stack = stack_of(run)
    model = voxels(path := mask_path(run, stack, "ED"))
    model[3] = 2 * (model[3] >= 2)
    correct(run, stack["stack_id"], saved_like(path, tmp_path / "a.nii", model), phase="ED", who="Ada")
    after, segments = stack_of(run), table(run, "segments").set_index("stack_id").loc[stack["stack_id"]]
    assert after["edv_ml"] == stack["edv_ml"]
    assert after[["mass_g", "tv_percent", "tv_percent_kept", "max_wall_mm", "fractal_dimension"]].isna().all()
    assert segments["wall_ed_mm"].isna().all()
    assert segments["wall_es_mm"].notna().any()
    assert Label.COMPACT not in next(reviewed_stacks(run)).labelled[Phase.ED]
    export(run, "nnunet", tmp_path / "nn")
    assert set(np.unique(voxels(mask_path(tmp_path, stack, "ED", "nn/labelsTr"))[3])) == {2, 4}


def test_a_corrected_mask_that_was_changed_by_hand_is_named_and_kept(run, tmp_path):
    stack = stack_of(run)
    correct(run, stack["stack_id"], mask_path(run, stack, "ED"), phase="ED", who="Ada")
    values = voxels(path := mask_path(run, stack, "ED", "review/masks"))
    values[1] = 0
    edited, name = saved_like(path, path, values).read_bytes(), f"review/masks/{path.name}"
    assert name in correct(run, stack["stack_id"], mask_path(run, stack, "ES"), phase="ES", who="Ada").notes[-1]
    assert path.read_bytes() == edited
    with pytest.raises(CardiqcError, match=name):
        export(run, "nnunet", tmp_path / "nn")
    done = correct(run, stack["stack_id"], path, phase="ED", who="Ada")
    assert done.after["edv_ml"] == pytest.approx(np.count_nonzero(values >= 2) * VOXEL_ML)
    assert not any(name in note for note in done.notes)


def test_a_shared_copy_is_corrected_without_its_images(run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "shared", ignore=shutil.ignore_patterns("private", ".*"))
    stack = stack_of(run)
    for folder in (run, copy):
        with reviewing(folder) as client:
            client.decide("exclude", stack, phase="ED", slice_index=1)
            canvas = client.get("/canvas", stack_id=stack["stack_id"], phase="ED", slice_index=2)
            assert (canvas["image"] is None) == (folder == copy)
    columns = ["edv_ml", "ef_percent", "ef_low", "mass_g", "max_wall_mm", "fractal_dimension"]
    assert list(stack_of(copy)[columns]) == list(stack_of(run)[columns])
    with reviewing(copy) as client:
        client.decide("paint", stack, phase="ED", slice_index=2, brush="wall", runs=[[0, 2]])
    assert pd.isna(stack_of(copy)["fractal_dimension"])
    assert not (copy / "private").exists()

    shutil.copy(copy / REVIEW_LOG, run / REVIEW_LOG)
    report(run)
    assert stack_of(run)["mass_g"] == stack_of(copy)["mass_g"]
    assert stack_of(run)["fractal_dimension"] > 1


def test_a_mask_that_was_changed_by_hand_is_named_and_kept_and_can_be_taken_in(run, tmp_path, cardiqc):
    stack, source = stack_of(run), run.parent / "input"
    model = voxels(path := mask_path(run, stack, "ED"))
    edited = saved_like(path, path, np.roll(model * (np.arange(6) != 1)[:, None, None], 1, 2)).read_bytes()
    name = f"masks/{path.name}"
    assert any(name in note for note in curate(source, run).notes)
    assert name in cardiqc("report", run)[1]
    assert any(name in note for note in export(run, "csv", tmp_path / "csv").outcome.notes)
    with pytest.raises(CardiqcError, match=name):
        export(run, "nnunet", tmp_path / "nn")
    os.utime(source / "secret_patient/Info.cfg", (1e9, 1e9))
    assert any(name in note for note in curate(source, run).notes)
    assert path.read_bytes() == edited
    assert stack_of(run)["edv_ml"] == stack["edv_ml"]

    status, said = cardiqc("correct", run, stack["stack_id"], "--phase", "ED", "--mask", path, "--who", "Ada")
    edv = np.count_nonzero(voxels(path) >= 2) * VOXEL_ML
    assert status == 0
    assert f"EDV: {stack['edv_ml']:.0f} -> {edv:.0f} mL" in said
    assert name not in said
    export(run, "nnunet", tmp_path / "nn")
    assert np.array_equal(voxels(mask_path(tmp_path, stack, "ED", "nn/labelsTr")) == 2, voxels(path) >= 2)

    ours = mask_path(run, stack, "ES", "review/masks")
    further = saved_like(ours, ours, model).read_bytes()
    with reviewing(run) as client:
        undo_all(client, stack)
        assert name in client.get("/view", stack_id=stack["stack_id"])["edited"]
    assert stack_of(run)["edv_ml"] == stack["edv_ml"]
    assert path.read_bytes() == edited
    assert [one.read_bytes() for one in run.glob("review/set-aside/*")] == [further]


def test_a_mask_of_the_cavity_alone_gives_no_mass_and_teaches_no_wall(run, tmp_path):
    stack = stack_of(run)
    cavity = 2 * (voxels(path := mask_path(run, stack, "ED")) >= 2).astype(np.uint8)
    correct(run, stack["stack_id"], saved_like(path, tmp_path / "cavity.nii.gz", cavity), phase="ED", who="Ada")
    after = stack_of(run)
    assert after["edv_ml"] == stack["edv_ml"]
    assert after[["mass_g", "tv_percent", "tv_percent_kept", "max_wall_mm"]].isna().all()
    export(run, "nnunet", tmp_path / "nn")
    assert set(np.unique(voxels(mask_path(tmp_path, stack, "ED", "nn/labelsTr")))) == {2, 4}
    assert Label.COMPACT not in next(reviewed_stacks(run)).labelled[Phase.ED]


def test_mistaken_files_are_refused_and_nothing_is_logged(run, tmp_path):
    stack = stack_of(run)
    model = voxels(path := mask_path(run, stack, "ED"))
    right = np.zeros_like(model)
    right[1:5, :30, :30] = 1
    wrong = {
        "has the value 7": model * 7 // 3,
        "has no cavity": np.minimum(model, 1),
        "its 2 lies outside": np.array([0, 2, 3, 3], np.uint8)[model] + right,  # ACDC's labels
        "its 3 lies outside": np.minimum(model, 2) + 3 * right,  # An export's
        "a 3 with no myocardium": 2 * (model >= 2).astype(np.uint8) + 3 * right,
        "lies inside the myocardium": np.where((model >= 2) & (np.arange(6) == 1)[:, None, None], np.uint8(4), model),
        "where the left ventricle was": np.where(model == 1, np.uint8(4), np.minimum(model, 2)),
        "in only 1 of the slices": model + 4 * right * (np.arange(6) == 1)[:, None, None].astype(np.uint8),
        "too small": model + 4 * right * (np.arange(model.shape[2]) == 0).astype(np.uint8),
        "another grid": model[:-1],
    }
    for message, values in wrong.items():
        with pytest.raises(UsageError, match=message):
            correct(run, stack["stack_id"], save_nifti(tmp_path / "a.nii", values), phase="ED", who="Ada")
    (tmp_path / "cut.nii.gz").write_bytes(path.read_bytes()[:600])
    for message, arguments in {
        "can't be read": {"mask": tmp_path / "cut.nii.gz"},
        "isn't a file": {"mask": tmp_path / "none.nrrd"},
        "isn't NIfTI": {"mask": run / "run.json"},
        "or both": {"mask": None},
        "several labels": {"rv": path},
        "--phase is ED or ES": {"phase": None},
        "no measured stack": {"stack_id": "s0"},
    }.items():
        with pytest.raises(UsageError, match=message):
            correct(run, **{"stack_id": stack["stack_id"], "mask": path, "phase": "ED", "who": "Ada"} | arguments)
    assert not (run / REVIEW_LOG).exists()
    assert "more like the stack's ED" in correct(run, stack["stack_id"], path, phase="ES", who="Ada").notes[0]


OBLIQUE = np.array([[0, 1.2, 6, -40], [1.4, 0, 0, 17], [0, -0.9, 8, 3], [0, 0, 0, 1]])
GRID = grid_from_affine(OBLIQUE, Spacing(10, 1.5, 1.4))
LABELS = np.zeros((5, 40, 48), np.uint8)
LABELS[1:4, 8:30, 11:25] = np.random.default_rng(0).integers(1, 4, (3, 22, 14))


@pytest.fixture
def opened(tmp_path):
    """A run's mask as ITK, and so Slicer and ITK-SNAP, open it."""
    (tmp_path / "run.nii.gz").write_bytes(encode_nifti(LABELS, GRID))
    return SimpleITK.ReadImage(tmp_path / "run.nii.gz")


def read_back(image, path, grid=GRID):
    SimpleITK.WriteImage(image, path, useCompression=True)
    return read_drawn_mask(path, grid, LABELS.shape, {"myocardium": 1, "cavity": 2}).values


@pytest.mark.parametrize("ending", [".nii", ".nii.gz", ".nrrd", ".mha", ".mhd"])
def test_an_editors_file_comes_back_voxel_for_voxel(opened, tmp_path, ending):
    for image in (
        opened,
        SimpleITK.Cast(opened, SimpleITK.sitkFloat32),
        SimpleITK.DICOMOrient(SimpleITK.Cast(opened, SimpleITK.sitkInt16), "SAR"),
        SimpleITK.DICOMOrient(opened[11:25, 8:30, 1:4], "PIL"),
    ):
        assert np.array_equal(read_back(image, tmp_path / f"mask{ending}"), LABELS)


def slicer_file(path, layers, segments, space="right-anterior-superior"):
    """Slicer's .seg.nrrd, cut to the labels' extent. `segments` are (name, layer, value)."""
    affine = OBLIQUE if space.startswith("right") else np.diag([-1, -1, 1, 1]) @ OBLIQUE
    cut = np.stack(layers, -1)[1:4, 8:30, 11:25].astype(np.uint8)
    *axes, origin = (f"({','.join(map(str, vector))})" for vector in (*affine[:3, :3].T, affine[:3] @ [11, 8, 1, 1]))
    several = len(layers) > 1
    lines = [
        *("NRRD0004", "type: unsigned char", f"dimension: {3 + several}", f"space: {space}"),
        f"sizes: {f'{len(layers)} ' * several}14 22 3",
        f"space directions: {'none ' * several}{' '.join(axes)}",
        f"kinds: {'list ' * several}domain domain domain",
        *("encoding: gzip", f"space origin: {origin}", "Segmentation_ReferenceImageExtentOffset:=11 8 1"),
    ]
    for k, (name, layer, value) in enumerate(segments):
        fields = {"ID": f"id{k}", "Name": name, "Layer": layer, "LabelValue": value}
        lines += [f"Segment{k}_{key}:={text}" for key, text in fields.items()]
    path.write_bytes("\n".join([*lines, "", ""]).encode() + gzip.compress(cut.tobytes()))
    return read_drawn_mask(path, GRID, LABELS.shape, {"myocardium": 1, "cavity": 2}).values


def test_slicers_segmentations_are_read_by_their_segments(tmp_path):
    path, each = tmp_path / "a.seg.nrrd", [value == LABELS for value in (1, 2, 3)]
    numbered = [(f"Segment_{value}", 0, value) for value in (1, 2, 3)]
    assert np.array_equal(slicer_file(path, [LABELS], numbered, "left-posterior-superior"), LABELS)
    assert np.array_equal(slicer_file(path, each, [(f"Segment_{k + 1}", k, 1) for k in range(3)]), LABELS)
    named = [("Cavity", 0, 1), ("myocardium", 0, 2), ("Segment_3", 0, 3)]
    assert np.array_equal(slicer_file(path, [np.array([0, 2, 1, 3])[LABELS]], named), LABELS)
    with pytest.raises(UsageError, match="overlaps"):
        slicer_file(path, [LABELS > 0, each[1]], [("myocardium", 0, 1), ("cavity", 1, 1)])
    with pytest.raises(UsageError, match="would both be 1"):
        slicer_file(path, each[:2], [("one", 0, 1), ("other", 1, 1)])


def test_a_mask_on_another_grid_is_refused(opened, tmp_path):
    def changed(origin=(0, 0, 0), scale=1):
        image = SimpleITK.Image(opened)
        image.SetOrigin(opened.TransformContinuousIndexToPhysicalPoint(origin))
        image.SetSpacing(np.multiply(opened.GetSpacing(), [scale, scale, 1]).tolist())
        return image

    for message, image in (
        ("part of a voxel", changed((0.5, 0, 0))),
        ("it is shifted", changed((0, 0, 1))),
        ("another size or direction", changed(scale=1.02)),
        ("48 × 40 × 4 voxels", opened[:, :, 1:]),
        ("40 × 32 × 5 voxels", opened[:40, :32]),
        ("no labels", SimpleITK.Cast(opened, SimpleITK.sitkFloat32) / 2),
    ):
        with pytest.raises(UsageError, match=message):
            read_back(image, tmp_path / "mask.nrrd")


def test_a_header_that_itk_reads_otherwise_still_fits(tmp_path):
    """As in EMIDEC and ACDC: the spacing is in pixdim alone."""
    header = nibabel.Nifti1Header()
    header.set_sform(np.diag([-1, -1, 1, 1]), "aligned")
    header["pixdim"][1:4] = 1.4, 1.5, 10
    grid = Grid(Spacing(10, 1.5, 1.4), header.binaryblock)
    (path := tmp_path / "run.nii.gz").write_bytes(encode_nifti(LABELS, grid))
    assert np.array_equal(read_drawn_mask(path, grid, LABELS.shape, {}).values, LABELS)
    SimpleITK.WriteImage(SimpleITK.ReadImage(path) + 0, tmp_path / "saved.nii.gz")
    assert is_same_geometry(nibabel.load(tmp_path / "saved.nii.gz").header, grid)
    assert not is_same_geometry(nibabel.load(tmp_path / "saved.nii.gz").header, GRID)
    assert np.array_equal(read_back(SimpleITK.ReadImage(path), tmp_path / "mask.mha", grid), LABELS)


def stored_run(tmp_path, name):
    copy = shutil.copytree(ROOT / "tests/formats" / name, tmp_path / "copy")
    for path in (copy / "input").rglob("*"):
        os.utime(path, (1e9, 1e9))
    return copy / "run"


@pytest.mark.usefixtures("without_ray")
def test_a_run_of_the_last_release_is_corrected_and_its_edited_masks_noticed(tmp_path):
    run = stored_run(tmp_path, "2")
    stack, log = stack_of(run, "dicom"), (run / REVIEW_LOG).read_bytes()
    model = voxels(path := mask_path(run, stack, "ES"))
    index = int(np.flatnonzero(model.any((1, 2)))[0])
    model[index] = 0
    saved = SimpleITK.GetImageFromArray(model)
    saved.CopyInformation(SimpleITK.ReadImage(path))
    SimpleITK.WriteImage(saved, path)
    assert any(path.name in note for note in curate(run.parent / "input", run, bundle=run.parent / "bundle").notes)
    with reviewing(run) as client:
        sent = proposal("exclude", stack, phase="ED", slice_index=index)
        assert b"changed by hand" in client.request("/decisions", sent)[1]
    correct(run, stack["stack_id"], path, phase="ES", who="Ada")
    voxel_ml = np.prod(nibabel.load(path).header.get_zooms()) / 1000
    assert stack_of(run, "dicom")["esv_ml"] == pytest.approx(np.count_nonzero(model >= 2) * voxel_ml)
    assert list(np.flatnonzero(slices_of(run, stack).loc["ES", "corrected"])) == [index]
    assert (run / REVIEW_LOG).read_bytes().startswith(log)


def test_a_stored_log_of_corrections_still_gives_its_measures(tmp_path):
    run, stored = stored_run(tmp_path, "3"), ROOT / "tests/formats/review-2"
    shutil.copy(stored / "decisions.jsonl", run / REVIEW_LOG)
    actions = {decision.action for decision in read_decisions(run)}
    assert actions >= {"accept", "exclude", "include", "paint", "move", "replace", "undo"}
    report(run)
    expected = pd.DataFrame(json.loads((stored / "stacks.json").read_text()))
    found = table(run, "stacks").set_index("stack_id").loc[expected["stack_id"]].reset_index()
    pd.testing.assert_frame_equal(found[expected.columns], expected, check_dtype=False)
