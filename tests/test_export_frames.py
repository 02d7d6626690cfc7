"""Exports of a cine with a late slice, and of all its frames. Reviews set the verdicts, so none rests on the gate's."""

import json
import shutil
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

import cv2
import nibabel
import numpy as np
import pandas as pd
import pydicom
import pytest

from cardiqc_ray.cine.audit.run import audit
from cardiqc_ray.commands.correct import correct
from cardiqc_ray.commands.curate import curate
from cardiqc_ray.commands.export import export
from cardiqc_ray.commands.runs import open_tables
from cardiqc_ray.core.errors import CardiqcError, UsageError
from cardiqc_ray.core.labels import LabelMap
from cardiqc_ray.core.types import shift_slices
from cardiqc_ray.export.frames import faulted_before_a_move, left_ventricle_fits, right_ventricle_fits
from cardiqc_ray.labelled.label_maps import read_label_mapping
from cardiqc_ray.methods.enhancement import window
from cardiqc_ray.phantom.dicom import PhantomExam
from cardiqc_ray.phantom.heart import Heart
from cardiqc_ray.phantom.motion import MovingHeart
from cardiqc_ray.review.decisions import Action, Decision
from cardiqc_ray.review.log import append_decision
from cardiqc_ray.run.folder import read_run
from tests.support import in_process, inventory, save_dicom, save_nifti, table

FRAMES, SLICES, LATE, LAG = 12, 6, 2, 4
HEART = Heart(frames=FRAMES, slices=SLICES, shape=(128, 144))
SHIFTS = [LAG * (k == LATE) for k in range(SLICES)]
# The DICOM cine lacks the image of this frame and slice.
MISSING = (9, 1)
IGNORE = 4
NUMBERS = count()


@dataclass
class Study:
    """A DICOM cine with a late slice, and a still. `recorded` are the cine's pixels, and `uids` name its images."""

    run: Path
    cine: pd.Series
    recorded: np.ndarray
    uids: dict

    @property
    def other_frames(self):
        return sorted(set(range(FRAMES)) - {self.cine.ed_frame, self.cine.es_frame})

    def mask(self, name):
        """Both ventricles, in the values of an export."""
        left, right = (voxels(self.run / f"masks/{self.cine.stack_id}_{name}{end}.nii.gz") for end in ("", "_rv"))
        return np.where(right, 3, np.minimum(left, 2))


def voxels(path):
    return np.asarray(nibabel.load(path).dataobj).T


def decide(run, stack, action, phase=None, index=None):
    which = (stack.stack_id, stack.image_id, phase, index)
    append_decision(run, Decision(str(next(NUMBERS)), "2026-01-01T00:00:00Z", "me", action, *which))


def curated(source, run, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("cardiqc_ray.run.stacks.through_models", in_process)
        curate(source, run, **options)
    stacks = table(run, "stacks").sort_values("n_frames", ascending=False)
    for stack in stacks.itertuples():
        decide(run, stack, Action.KEEP)
    return stacks.astype({"ed_frame": "Int64", "es_frame": "Int64"}).iloc[0]


def index_of(out, phase):
    index = pd.read_csv(out / "index.csv")
    return index[index.phase == phase]


@pytest.fixture(scope="module")
def recorded():
    stack, labels = MovingHeart(HEART).render()
    return [shift_slices(values, [-shift for shift in SHIFTS]) for values in (stack.pixels, labels.values)]


@pytest.fixture(scope="module")
def study(tmp_path_factory, recorded):
    root, pixels = tmp_path_factory.mktemp("study"), recorded[0]
    images = {
        (frame, k): image
        for k in range(SLICES)
        for frame, image in enumerate(PhantomExam("patient").slice(pixels[:, k], k, HEART.spacing, 10))
        if (frame, k) != MISSING
    }
    save_dicom(root / "input/cine", images.values())
    save_nifti(root / "input/still.nii", pixels[0])
    cine = curated(root / "input", root / "run", all_frames=True)
    assert "retimed_slices" in cine["flags"]
    return Study(root / "run", cine, pixels, {place: image.SOPInstanceUID for place, image in images.items()})


@pytest.fixture
def copied(study, tmp_path):
    return replace(study, run=shutil.copytree(study.run, tmp_path / "run"))


@pytest.fixture(scope="module")
def audited(tmp_path_factory, recorded):
    """A run of the same cine as NIfTI, with its true masks beside it. It has masks of ED and ES only."""
    root = tmp_path_factory.mktemp("audited")
    source, run = root / "input", root / "run"
    save_nifti(source / "cine.nii", recorded[0])
    save_nifti(source / "cine_gt.nii", recorded[1] * LabelMap(recorded[1]).ventricle)
    cine = curated(source, run)
    return run, cine, audit(read_run(run), open_tables(run), inventory(source), source, read_label_mapping("lvnc"))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "Dataset501_Heart"


def test_a_seg_names_each_slices_source_image(study, out):
    export(study.run, "dicom-seg", out)
    seg = pydicom.dcmread(out / f"{study.cine.stack_id}_ED.dcm")
    named = {
        frame.DerivationImageSequence[0].SourceImageSequence[0].ReferencedSOPInstanceUID
        for frame in seg.PerFrameFunctionalGroupsSequence
    }
    assert named == {study.uids[(study.cine.ed_frame + shift) % FRAMES, k] for k, shift in enumerate(SHIFTS)}


def test_the_audit_and_its_export_leave_a_late_slice_alone(audited, recorded, out):
    run, cine, notes = audited
    assert sorted(set(table(run, "audit").slice_index)) == [k for k in range(SLICES) if k != LATE]
    assert any(note.startswith("2 slices weren't audited") for note in notes)
    export(run, "nnunet", out, masks="reference")
    assert np.array_equal(voxels(out / f"imagesTr/{cine.stack_id}_ES_0000.nii.gz"), recorded[0][cine.es_frame])
    drawn = recorded[1][cine.es_frame] * LabelMap(recorded[1][cine.es_frame]).ventricle
    drawn[LATE] = json.loads((out / "dataset.json").read_text())["labels"]["ignore"]
    assert np.array_equal(voxels(out / f"labelsTr/{cine.stack_id}_ES.nii.gz"), drawn)


def test_each_picture_and_mask_is_of_the_source_frame_that_the_index_gives(study, out):
    export(study.run, "png", out, all_frames=True)
    index, masks = pd.read_csv(out / "index.csv"), study.mask("4d")
    index = index[index.stack_id == study.cine.stack_id]
    assert sorted(index[index.slice_index == LATE].frame) == list(range(FRAMES))
    assert sorted(index[index.slice_index == MISSING[1]].frame) == [f for f in range(FRAMES) if f != MISSING[0]]
    assert index.fold.nunique() == 1
    for row in index.itertuples():
        picture, mask = (cv2.imread(str(out / row.file.replace("images", kind)), 0) for kind in ("images", "masks"))
        candidates = window(study.recorded[:, row.slice_index], 99)
        likeness = [np.corrcoef(picture.ravel(), candidate.ravel())[0, 1] for candidate in candidates]
        assert np.argmax(likeness) == row.frame
        assert np.array_equal(mask, masks[row.frame, row.slice_index])


def test_nnunet_gets_the_other_frames_beside_unchanged_phases(copied, out, tmp_path):
    stack_id, rejected = copied.cine.stack_id, 3
    decide(copied.run, copied.cine, Action.REJECT, "ES", rejected)
    outcome = export(copied.run, "nnunet", out, all_frames=True).outcome
    assert (outcome.phases, outcome.other_frames.exported) == (3, FRAMES - 2)
    assert "1 stacks are a still or a pair of ED and ES, and have no other frames." in outcome.notes
    assert index_of(out, "other").frame.tolist() == copied.other_frames
    assert json.loads((out / "dataset.json").read_text())["numTraining"] == FRAMES + 1
    splits = json.loads((out / "splits_final.json").read_text())
    assert sorted(len(split["val"]) for split in splits) == [1, FRAMES]

    frame = copied.other_frames[0]
    pixels, labels = (
        voxels(out / name)
        for name in (f"imagesTr/{stack_id}_frame{frame:03}_0000.nii.gz", f"labelsTr/{stack_id}_frame{frame:03}.nii.gz")
    )
    assert np.array_equal(pixels, shift_slices(copied.recorded, SHIFTS)[frame])
    assert np.array_equal(labels[LATE], copied.mask("4d")[(frame + LAG) % FRAMES, LATE])
    assert (labels[rejected] == IGNORE).all()

    export(copied.run, "nnunet", plain := tmp_path / "plain")
    assert [path.read_bytes() == (out / path.relative_to(plain)).read_bytes() for path in plain.glob("*/*")] == [
        True
    ] * 6
    assert "other_frames" not in json.loads((plain / "export.json").read_text())


def test_a_slice_that_had_to_be_corrected_is_left_out_of_the_other_frames(copied, out, tmp_path):
    image = nibabel.load(copied.run / f"masks/{copied.cine.stack_id}_ED.nii.gz")
    values = np.asarray(image.dataobj).copy()
    values[..., LATE] = np.roll(values[..., LATE], 2, 0)
    nibabel.save(nibabel.Nifti1Image(values, image.affine, image.header), tmp_path / "ed.nii")
    correct(copied.run, copied.cine.stack_id, tmp_path / "ed.nii", phase="ED", who="me")
    export(copied.run, "yolo", out, all_frames=True)
    at_ed, others = index_of(out, "ED"), index_of(out, "other")
    assert at_ed[at_ed.corrected].slice_index.tolist() == [LATE]
    assert set(others.slice_index) & {1, LATE, 3} == {1, 3}
    assert not others.corrected.any()


def test_other_frames_need_their_slice_to_pass_the_filter_in_both_phases(study, out):
    export(study.run, "png", out, all_frames=True, where="slice_index == 3 or phase == 'ED'")
    assert set(index_of(out, "other").slice_index) == {3}
    frames = export(study.run, "png", out, all_frames=True, where="phase == 'ED'").outcome.other_frames
    assert (frames.exported, frames.left_out.total(), len(index_of(out, "other"))) == (0, FRAMES - 2, 0)


def test_a_rejected_stack_gives_no_frame(copied, out):
    decide(copied.run, copied.cine, Action.REJECT)
    export(copied.run, "nnunet", out, all_frames=True)
    assert pd.read_csv(out / "index.csv").phase.tolist() == ["single"]


@pytest.mark.parametrize("name", ["4d", "4d_rv"])
def test_a_4d_mask_that_was_edited_or_removed_is_refused(copied, out, name):
    path = copied.run / f"masks/{copied.cine.stack_id}_{name}.nii.gz"
    image = nibabel.load(path)
    nibabel.save(nibabel.Nifti1Image(np.zeros(image.shape, np.uint8), image.affine, image.header), path)
    with pytest.raises(CardiqcError, match=f"Changed by hand.*{path.name}"):
        export(copied.run, "png", out, all_frames=True)
    path.unlink()
    with pytest.raises(CardiqcError, match=f"{path.name} is missing"):
        export(copied.run, "png", out, all_frames=True)


@pytest.mark.parametrize(
    ("kind", "masks", "message"),
    [
        ("csv", "model", "nnunet, yolo and png"),
        ("dicom-seg", "model", "nnunet, yolo and png"),
        ("png", "reference", "doesn't go with --masks reference"),
        ("png", "model", "new run with cardiqc curate --all-frames"),
    ],
)
def test_all_frames_is_refused_where_it_cant_be_had(audited, out, kind, masks, message):
    with pytest.raises(UsageError, match=message):
        export(audited[0], kind, out, masks=masks, all_frames=True)


def strips(*areas):
    """Slices with these areas of myocardium, cavity and right ventricle."""
    return LabelMap(np.array([[np.repeat([1, 2, 4, 0], [*area, 500 - sum(area)])] for area in areas], np.uint8))


@pytest.mark.parametrize(
    ("ed", "es", "frame", "left", "right"),
    [
        ((60, 100, 80), (60, 40, 40), (60, 70, 60), True, True),
        ((0, 0, 0), (0, 0, 0), (0, 0, 0), True, True),
        ((0, 0, 0), (0, 0, 0), (1, 0, 1), False, False),
        ((60, 100, 80), (0, 0, 0), (30, 50, 40), False, False),
        ((60, 100, 80), (60, 40, 40), (30, 70, 60), False, True),
        ((60, 100, 80), (60, 40, 40), (60, 130, 60), False, True),
        ((60, 100, 80), (60, 10, 40), (60, 0, 60), False, True),
        ((60, 100, 80), (60, 40, 40), (60, 70, 10), True, False),
    ],
)
def test_a_frames_mask_must_be_like_those_of_both_phases(ed, es, frame, left, right):
    masks = strips(frame), [strips(ed), strips(es)]
    assert (left_ventricle_fits(*masks).item(), right_ventricle_fits(*masks).item()) == (left, right)


def test_a_fault_in_a_frame_that_is_no_longer_a_phase_still_counts():
    rejected, moved, replaced = (
        Decision("id", "when", "me", action, "stack", "image", "ES", index)
        for action, index in [(Action.REJECT, 1), (Action.MOVE, None), (Action.REPLACE, None)]
    )
    assert faulted_before_a_move([moved], 3).tolist() == [False, False, False]
    assert faulted_before_a_move([rejected, moved], 3).tolist() == [False, True, False]
    assert faulted_before_a_move([replaced, moved], 3).all()
