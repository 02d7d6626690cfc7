"""IDs and reviews stay with the pixels, however the archive changes. CARDIQC_SEEDS asks for more random archives."""

import os
import random
import shutil

import numpy as np
import pandas as pd
import pytest

from cardiqc_ray.archive.slice_hashes import slice_hashes
from cardiqc_ray.commands.curate import curate
from cardiqc_ray.commands.report import report
from cardiqc_ray.commands.scan import scan
from cardiqc_ray.core.errors import UsageError
from cardiqc_ray.lge.phantom import late_enhancement
from cardiqc_ray.phantom.dicom import PhantomExam
from cardiqc_ray.phantom.heart import Heart
from cardiqc_ray.review.decisions import Action
from cardiqc_ray.run.identity.hashing import Hashing
from tests import changing_archive
from tests.changing_archive import (
    SHAPE,
    SPACING,
    ChangingArchive,
    cine_images,
    convert,
    decide,
    exported,
    paint,
    rendered,
    stack_at,
)
from tests.support import assert_nothing_private_is_public, noise, save_dicom, save_nifti, table

pytestmark = pytest.mark.usefixtures("without_ray")
IDS = ["stack_id", "exam_id", "subject_id"]
KEPT = [*IDS, "image_id", "review", "comment", "corrected", "correction", "trusted", "edv_ml"]
root, run = changing_archive.root, changing_archive.run


def ids_at(run, place):
    return stack_at(run, place)[IDS].tolist()


@pytest.mark.parametrize("seed", range(int(os.environ.get("CARDIQC_SEEDS", "2"))))
def test_no_change_that_keeps_the_pixels_loses_a_decision_a_correction_or_an_id(root, run, seed):
    archive, rng = ChangingArchive(root), random.Random(seed)
    curate(root, run)
    for visit in archive.visits:
        stack = stack_at(run, visit.places[0])
        paint(run, stack)
        decide(run, stack, Action.COMMENT, comment=f"on {visit.seed}")
        decide(run, stack, rng.choice([Action.ACCEPT, Action.REJECT]))
    report(run)
    expected = pd.DataFrame([stack_at(run, visit.places[0])[KEPT] for visit in archive.visits])
    assert expected["corrected"].all()
    for _ in range(3):
        for visit in rng.choices(archive.visits, k=8):
            change = rng.choice(archive.changes(visit))
            print(change.__name__, visit)
            change(visit)
        curate(root, run)

        present = expected[[not visit.is_away for visit in archive.visits]]
        stacks, exams = table(run, "stacks").set_index("stack_id", drop=False), table(run, "exams")
        pd.testing.assert_frame_equal(stacks.loc[present.index, KEPT], present, check_dtype=False, check_names=False)
        assert not stacks.drop(present.index)["trusted"].any()
        assert sorted(exams[exams["duplicate_of"].isna()]["stack_id"]) == sorted(present.index)
        assert sorted(exams[exams["baseline"]]["subject_id"]) == sorted(set(present["subject_id"]))
        files = table(run, "files").dropna(subset="stack_id").groupby("stack_id")["path"].first()
        for visit, stack_id in zip(archive.visits, expected.index, strict=True):
            assert visit.is_away or files[stack_id].startswith(tuple(visit.places))
    assert_nothing_private_is_public(run, [b"secret", b"4711^", b"STUDY"])


def test_a_slice_is_recognised_in_any_orientation_scale_and_order_and_no_other_is():
    pixels = rendered(1).pixels
    hashes = slice_hashes(pixels)
    assert slice_hashes(pixels[::-1, ::-1, ::-1].swapaxes(2, 3) * np.float32(1.37) - 5) == hashes[::-1]
    assert len({*hashes, *slice_hashes(rendered(2).pixels)}) == 10
    assert slice_hashes(np.zeros((2, 1, 40, 40))) == ("",)
    assert slice_hashes(noise(2, 1, 120, 101)) == ("1b0caf52bf4a7b37",)


@pytest.mark.parametrize(
    "change", ["add_fuller_series", "export_again", "add_earlier_attempt", "change_patient_id", "rename"]
)
def test_a_scan_alone_keeps_the_ids_that_it_gave(root, run, change):
    archive = ChangingArchive(root)
    visit = archive.visits[6 if change == "rename" else 0]
    visit.header = {"StudyTime": "0930"}
    archive.write_again(visit)
    (curate if change == "change_patient_id" else scan)(root, run)
    before = table(run, "stacks")[IDS]
    getattr(archive, change)(visit)
    scan(root, run)
    pd.testing.assert_frame_equal(table(run, "stacks")[IDS], before)


def test_a_moved_archive_that_changed_throughout_is_known_and_another_is_refused(root, run, tmp_path):
    save_dicom(root / "a", cine_images(rendered(1).pixels))
    save_nifti(root / "b.nii", rendered(2).pixels)
    curate(root, run)
    before = table(run, "stacks")[IDS]
    save_nifti(tmp_path / "other/b.nii", rendered(3).pixels)
    with pytest.raises(UsageError, match="other input"):
        curate(tmp_path / "other", run)
    save_dicom(tmp_path / "new/c", cine_images(rendered(1).pixels, "S01", export=1))
    save_nifti(tmp_path / "new/d.nii.gz", rendered(2).pixels)
    curate(tmp_path / "new", run)
    pd.testing.assert_frame_equal(table(run, "stacks")[IDS], before)


def test_a_name_that_another_patient_had_gives_no_id_and_no_review(root, run):
    for name, seed in (("a", 1), ("b", 2), ("c", 3)):
        save_nifti(root / f"{name}.nii", rendered(seed).pixels)
    curate(root, run)
    first, before = ids_at(run, "a"), table(run, "stacks")[IDS]
    for name in "ab":
        decide(run, stack_at(run, name), Action.REJECT)
    (root / "b.nii").unlink()
    curate(root, run)
    (root / "a.nii").rename(root / "renamed.nii")
    for name, seed in (("a", 4), ("b", 5)):
        save_nifti(root / f"{name}.nii", rendered(seed).pixels)
    curate(root, run)
    assert ids_at(run, "renamed") == first
    assert not {*ids_at(run, "a"), *ids_at(run, "b")} & {*before.to_numpy().ravel()}
    assert table(run, "stacks")["review"].count() == 1


def test_an_exam_that_goes_to_another_patient_merges_nobody(root, run):
    for folder, seed, patient, visit in (("a1", 1, "A7", 1), ("a2", 2, "A7", 2), ("b", 3, "B7", 1)):
        save_dicom(root / folder, cine_images(rendered(seed).pixels, patient, visit))
    curate(root, run)
    a1, a2, b = (ids_at(run, folder) for folder in ("a1", "a2", "b"))
    shutil.rmtree(root / "a2")
    save_dicom(root / "a2", cine_images(rendered(2).pixels, "B7", 2))
    curate(root, run)
    assert [ids_at(run, folder) for folder in ("a1", "a2", "b")] == [a1, [*a2[:2], b[2]], b]


def test_a_patient_of_the_table_of_groups_keeps_their_id_and_their_row(root, run, tmp_path):
    def curate_with(*folders):
        rows = [f"{folder},P1,2020-0{month}-01,HCM" for month, folder in enumerate(folders, 1)]
        (groups := tmp_path / "groups.csv").write_text("\n".join(["folder,patient,date,group", *rows]))
        curate(root, run, groups=groups)
        return table(run, "exams")

    for name, seed in (("m", 1), ("n", 2)):
        save_nifti(root / name / "cine.nii", rendered(seed).pixels)
    before = curate_with("m", "n")
    (root / "m").rename(root / "z")
    save_nifti(root / "a/cine.nii", rendered(3).pixels)
    after = curate_with("z", "n", "a")
    pd.testing.assert_frame_equal(after[:2], before)
    assert (after["subject_id"].nunique(), set(after["group"])) == (1, {"HCM"})


def test_the_infarct_run_keeps_its_ids_and_joins_its_exams(root, run):
    def write(export):
        late = late_enhancement(Heart(slices=6, shape=SHAPE), 0.3)[0].pixels
        exam = PhantomExam(f"P7{export}")
        images = [one for k in range(4) for one in exam.slice(late[:, k], k, SPACING, 60, InversionTime=280)]
        shutil.rmtree(root, ignore_errors=True)
        save_dicom(root, cine_images(rendered(1).pixels, exam.patient_id, export=export) + exported(images, export))
        curate(root, run, infarcts=True)
        return table(run, "exams")[[*IDS, "infarct_stack_id", "infarct_percent"]]

    before = write(0)
    assert before["infarct_percent"].item() > 0
    pd.testing.assert_frame_equal(write(1), before)


@pytest.mark.parametrize("copy", ["dicom", "nifti"])
@pytest.mark.parametrize("reviewed", ["first", "second"])
def test_a_copy_of_a_rejected_exam_is_rejected_and_the_reviewed_one_counts(root, run, copy, reviewed):
    pixels, header = rendered(1).pixels, {"RescaleSlope": 1.37, "RescaleIntercept": 0, "PatientSex": "F"}
    save_dicom(root / "first", cine_images(pixels, **header))
    save_dicom(root / "later", cine_images(rendered(2).pixels, visit=2))
    if copy == "dicom":
        save_dicom(root / "second", cine_images(pixels, export=1))
    else:
        convert(root / "first", root / "second")
    curate(root, run)
    counted, other = stack_at(run, reviewed), stack_at(run, "second" if reviewed == "first" else "first")
    decide(run, counted, Action.REJECT)
    report(run)

    exams = table(run, "exams").set_index("exam_id")
    assert exams["duplicate_of"].dropna().to_dict() == {other.exam_id: counted.exam_id}
    assert exams.index[exams["baseline"]].tolist() == [counted.exam_id]
    assert exams.loc[[counted.exam_id, other.exam_id], ["review", "trusted", "sex", "visit"]].values.tolist() == 2 * [
        ["reject", False, "F", 1]
    ]
    assert exams.loc[stack_at(run, "later").exam_id, "visit"] == 2
    assert not table(run, "slices").query("stack_id == @other.stack_id")["keep"].any()

    shutil.rmtree(root / reviewed)
    curate(root, run)
    assert table(run, "exams").set_index("exam_id").loc[other.exam_id, ["review", "baseline"]].tolist() == [
        "reject",
        True,
    ]


def test_an_exact_copy_takes_over_the_review_unless_it_has_its_own(root, run):
    for name in "abc":
        save_nifti(root / f"{name}.nii", rendered(1).pixels)
    curate(root, run)
    paint(run, stack_at(run, "a"))
    decide(run, stack_at(run, "a"), Action.ACCEPT)
    decide(run, stack_at(run, "b"), Action.REJECT)
    for name in "ba":
        (root / f"{name}.nii").unlink()
        curate(root, run)
        exams = table(run, "exams")
        assert exams[exams["duplicate_of"].isna()][["review", "corrected"]].values.tolist() == [["keep", True]]


def test_images_are_read_again_only_when_a_stack_is_missing(root, run, monkeypatch):
    read, hash_stack = [], Hashing.__call__
    monkeypatch.setattr(Hashing, "__call__", lambda self, item: read.append(item) or hash_stack(self, item))
    for seed in (1, 2):
        save_nifti(root / f"{seed}.nii", rendered(seed).pixels)
        curate(root, run)
    assert not read
    (root / "1.nii").rename(root / "3.nii")
    curate(root, run)
    assert len(read) == 1


def test_a_lost_register_is_restored(root, run):
    save_nifti(root / "a.nii", rendered(1).pixels)
    curate(root, run)
    before = ids_at(run, "a")
    for old, new in ("ab", "bc"):
        (root / f"{old}.nii").rename(root / f"{new}.nii")
        (run / "private/ids.parquet").unlink()
        curate(root, run)
    assert ids_at(run, "c") == before
