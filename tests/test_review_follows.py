"""Decisions stay with the right stack, slice and frame, and reach a stack's copies at once."""

import json
import os
import shutil

import numpy as np
import pandas as pd
import pytest

from cardiqc_ray.commands.curate import curate
from cardiqc_ray.commands.report import report
from cardiqc_ray.commands.scan import scan
from cardiqc_ray.core.labels import LabelMap
from cardiqc_ray.phantom.dicom import PhantomExam
from cardiqc_ray.review.conflicts import forks_in
from cardiqc_ray.review.decisions import Action
from cardiqc_ray.review.log import read_decisions
from cardiqc_ray.run.folder import REVIEW_LOG
from cardiqc_ray.run.identity.moved_slices import slice_places
from cardiqc_ray.run.stack_files import read_record
from cardiqc_ray.study.copies import group_copies
from tests import changing_archive, test_corrections
from tests.changing_archive import SHAPE, SPACING, cine_images, decide, exported, paint, rendered, stack_at
from tests.support import save_dicom, save_nifti, save_patient, table
from tests.test_corrections import stored_run
from tests.test_review import reviewing, stack_of

pytestmark = pytest.mark.usefixtures("without_ray")
IDS = ["stack_id", "exam_id", "subject_id"]
root, run = changing_archive.root, changing_archive.run
beating, beating_original = test_corrections.beating, test_corrections.beating_original


@pytest.fixture
def twins(root, run):
    """The rows of a.nii and its exact copy b.nii, in a run of these two."""
    for name in "ab":
        save_nifti(root / f"{name}.nii", rendered(1).pixels)
    curate(root, run)
    return [stack_at(run, name) for name in "ab"]


def as_of_release_0_3_0(run):
    """Take from a run what that release didn't store to recognise stacks by."""
    for name in ("private/ids.parquet", "copies.json"):
        (run / name).unlink(True)
    for path in (run / "records").iterdir():
        record = json.loads(path.read_text())
        del record["slice_hashes"]
        path.write_text(json.dumps(record))


def rejected_slices(run):
    return table(run, "slices").query("review == 'reject'")["slice_index"].tolist()


@pytest.mark.parametrize(
    ("earlier", "present", "places"),
    [
        ("abcd", "dcba", [3, 2, 1, 0]),
        ("abcd", "xabcd", [1, 2, 3, 4]),
        ("abcd", "dcxa", [3, 2, 1, 0]),
        ("abcd", "bcd", [None, 0, 1, 2]),
        ("abcd", "abd", [0, 1, None, 2]),
        ("abcd", "wxyz", [0, 1, 2, 3]),
    ],
)
def test_slices_are_found_again(earlier, present, places):
    assert slice_places(earlier, present) == places


def test_a_slices_rejection_follows_its_image_and_lapses_when_that_goes(root, run):
    pixels = rendered(1).pixels
    save_nifti(root / "a.nii", pixels)
    curate(root, run)
    decide(run, stack_at(run, "a"), Action.REJECT, phase="ED", slice_index=0, frame=0)
    save_nifti(root / "a.nii", pixels[:, ::-1, ::-1])
    curate(root, run)
    assert rejected_slices(run) == [4]
    save_nifti(root / "a.nii", pixels[:, 1:])
    curate(root, run)
    assert (rejected_slices(run), stack_at(run, "a")["trusted"]) == ([], False)
    assert "review_lapsed" in stack_at(run, "a")["flags"]


@pytest.mark.parametrize("missing", [0, 1])
def test_a_rejection_of_0_3_0_stands_when_the_first_slice_turns_up_or_is_repeated(root, run, missing):
    pixels = rendered(1).pixels

    def save_slice(frames, index, series):
        save_dicom(root / str(series), exported(list(PhantomExam("4711").slice(frames, index, SPACING, series)), 0))

    for index in range(missing, 5):
        save_slice(pixels[:, index], index, 10 + index)
    curate(root, run)
    before = table(run, "stacks").iloc[0]
    decide(run, before, Action.REJECT)
    as_of_release_0_3_0(run)
    save_slice(np.roll(pixels[:, 0], 1, 1), 0, 10 if missing else 20)
    curate(root, run)
    (after,) = table(run, "stacks").to_dict("records")
    assert after["image_id"] != before["image_id"]
    assert [after[name] for name in (*IDS, "review", "n_slices")] == [*before[IDS], "reject", 5]


def test_a_correction_on_a_frame_that_the_model_has_left_lapses(root, run):
    stack = rendered(1)
    save_patient(root / "a", stack, LabelMap(np.zeros(stack.pixels.shape, np.uint8)))
    curate(root, run)
    before = stack_at(run, "a")
    painted = paint(run, before)
    decide(run, before, Action.ACCEPT)
    for path in (root / "a").glob(f"*frame{int(before['ed_frame']) + 1:02}*"):
        path.rename(path.with_name(path.name.replace("frame01", "frame02")))
    info = root / "a/Info.cfg"
    info.write_text(info.read_text().replace("ED: 1", "ED: 2"))

    notes = curate(root, run).notes

    after = stack_at(run, "a")
    assert (after["image_id"], after["ed_frame"]) == (before["image_id"], 1)
    assert (pd.isna(after["review"]), after["trusted"], "review_lapsed" in after["flags"]) == (True, False, True)
    assert any(note.startswith("1 review decisions no longer apply") for note in notes)
    with reviewing(run) as client:
        assert "another frame" in client.get("/view")["notices"][0]
        client.decide("undo", after, undoes=painted.id)
        client.decide("accept", after)
    assert (stack_at(run, "a")["review"], "review_lapsed" in stack_at(run, "a")["flags"]) == ("keep", False)


def test_copies_follow_a_decision_while_the_page_is_open(run, twins):
    a, b = twins
    with reviewing(run) as client:
        rejection = client.decide("reject", a)
        view = client.get("/view", stack_id=b.stack_id)
        assert (view["stack"]["review"], view["stack"]["trusted"], view["decided"]) == ("reject", False, 2)
        client.decide("undo", a, undoes=rejection["id"])
        view = client.get("/view", stack_id=b.stack_id)
        assert (view["stack"]["review"], view["notices"], view["decided"]) == (None, [], 0)
        client.decide("accept", a)
        assert client.get("/view", undecided=True)["none_waits"]


def test_a_copy_of_a_rejected_stack_is_rejected_in_a_run_of_0_3_0_that_is_only_reported(run, twins):
    a, b = twins
    as_of_release_0_3_0(run)
    decide(run, a, Action.REJECT)
    report(run)
    exam = table(run, "exams").set_index("exam_id").loc[b.exam_id]
    assert exam[["review", "trusted", "duplicate_of"]].tolist() == ["reject", False, a.exam_id]


def test_a_stack_that_waits_to_be_curated_again_keeps_its_review(root, run, twins):
    paint(run, twins[0])
    os.utime(root / "a.nii", (1e9, 1e9))
    scan(root, run)
    curate(root, run)
    assert [stack_at(run, name)["corrected"] for name in "ab"] == [True, False]


def test_two_patients_blank_stacks_are_no_copies(root, run):
    save_dicom(root / "a", cine_images(rendered(1).pixels, "A7"))
    curate(root, run)
    shutil.move(root / "a", root / "moved")
    for patient in ("B7", "C7"):
        save_dicom(root / patient, cine_images(np.zeros((2, 5, *SHAPE)), patient))
    curate(root, run)
    exams = table(run, "exams")
    assert (len(exams), exams["duplicate_of"].count()) == (3, 0)


def test_a_partial_export_hides_no_copy():
    stacks = [("partial", "i1", "abcde"), ("dicom", "i2", "abcdefghij"), ("converted", "i3", "jihgfedcba")]
    assert group_copies(stacks) == [["dicom", "converted"]]


def test_a_line_of_0_3_0_doesnt_overrule_its_reviewers_later_one_in_another_copy(tmp_path):
    stack = {"stack_id": "s", "image_id": "i"}
    decide(tmp_path, stack, Action.REJECT)
    ours = (tmp_path / REVIEW_LOG).read_text()
    theirs = json.dumps({"id": "1", "when": "2020-01-01", "who": "Ada", "action": "accept"} | stack) + "\n"
    for merged in (ours + theirs, theirs + ours):
        (tmp_path / REVIEW_LOG).write_text(merged)
        log = read_decisions(tmp_path)
        assert len(forks_in(log)["s", "i"].conflicting(log)) == 2


def test_a_curve_that_0_3_0_cut_off_at_a_moved_es_is_measured_again(beating):
    stack = stack_of(beating, "dicom")
    with reviewing(beating) as client:
        client.decide("move", stack, phase="ES", frame=int(stack["es_frame"]) - 2)
    whole, path = table(beating, "curves")["lv_ml"].tolist(), beating / f"review/records/{stack.stack_id}.json"
    record = json.loads(path.read_text())
    del record["has_whole_curves"]
    for point in record["further"]["curves"]:
        point["lv_ml"] = max(point["lv_ml"], record["columns"]["esv_ml"])
    path.write_text(json.dumps(record))
    report(beating)
    assert table(beating, "curves")["lv_ml"].tolist() == whole
    assert min(whole) < 0.8 * record["columns"]["esv_ml"]


def test_a_withdrawn_patients_verdict_of_0_3_0_leaves_and_comes_back(tmp_path):
    run = stored_run(tmp_path, "3")
    root, bundle = run.parent / "input", run.parent / "bundle"
    stack_id = stack_of(run, "acdc")["stack_id"]
    (root / "patient").rename(run.parent / "patient")
    curate(root, run, bundle=bundle)
    assert stack_id not in (run / "verdicts.json").read_text()
    (run.parent / "patient").rename(root / "patient")
    curate(root, run, bundle=bundle)
    assert stack_id in (run / "verdicts.json").read_text()


@pytest.mark.parametrize("is_old", [False, True])
def test_rejections_follow_a_conversion_that_takes_the_dicoms_place(root, run, is_old):
    pixels = rendered(1).pixels
    save_dicom(root / "dicom", cine_images(pixels))
    curate(root, run)
    before = stack_at(run, "dicom")
    rejected = read_record(run, before.stack_id).slice_hashes[1]
    decide(run, before, Action.REJECT, phase="ED", slice_index=1, frame=0)
    if is_old:
        as_of_release_0_3_0(run)
    save_nifti(root / "converted.nii", pixels[:, ::-1, ::-1])
    shutil.rmtree(root / "dicom")
    curate(root, run)
    assert stack_at(run, "converted")[IDS].tolist() == before[IDS].tolist()
    assert [read_record(run, before.stack_id).slice_hashes[index] for index in rejected_slices(run)] == [rejected]
    assert rejected_slices(run) == [3]
