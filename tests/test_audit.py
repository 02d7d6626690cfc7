"""Finding the user's masks, and ranking the slices where they contradict the model."""

import shutil
import zipfile

import nibabel
import numpy as np
import pytest

from cardiqc_ray.cine.audit.compare import audited_label_mapping
from cardiqc_ray.cine.audit.findings import audit_slice
from cardiqc_ray.cine.audit.run import audit
from cardiqc_ray.commands.curate import curate
from cardiqc_ray.commands.runs import open_tables
from cardiqc_ray.core.errors import BadInput, NotOurs
from cardiqc_ray.core.labels import Label, LabelMap
from cardiqc_ray.labelled.label_maps import LabelMapping, read_label_mapping
from cardiqc_ray.labelled.references import References
from cardiqc_ray.phantom.heart import Heart
from cardiqc_ray.run.description import description_of
from cardiqc_ray.run.folder import read_run
from cardiqc_ray.run.stack_files import mask_name
from cardiqc_ray.storage.store import Store
from tests.support import AFFINE, in_process, inventory, noise, save_nifti, save_pictures, table

BOTH = {Label.CAVITY, Label.COMPACT}
IMAGE = noise(4, 40, 48)
MASK = (IMAGE > 3900).astype(np.uint8)


def reference(root, frame=0):
    manifest = inventory(root)
    return References(Store(root), manifest).read(manifest.stacks[0], frame)


@pytest.mark.parametrize(
    ("image", "mask", "other"),
    [
        ("a.nii.gz", "a_gt.nii.gz", "a1_gt.nii.gz"),
        ("p/A_sa.nii", "p/a_sa-Seg.nii.gz", "q/A_sa_seg.nii"),
        ("a.nii", "mask_a.nii", "._a_gt.nii"),
        ("p/image.nii", "p/label.nii", "label.nii"),
        ("p/Images/a.nii", "p/Contours/a.nii", "p/Contours/b.nii"),
        ("labels/a.nii", "labels/a_ground_truth.nii", "masks/b.nii"),
        ("imagesTr/a_001_0000.nii.gz", "labelsTr/a_001.nii.gz", "labelsTs/a_001.nii.gz"),
        ("imagesTr/a_0000.nii.gz", "labelsTr/a_0000.nii.gz", "labelsTr/a_0001.nii.gz"),
    ],
)
def test_a_nifti_image_gets_its_own_mask(tmp_path, image, mask, other):
    for name, values in ((image, IMAGE), (mask, MASK), (other, 2 * MASK)):
        save_nifti(tmp_path / name, values)
    assert np.array_equal(reference(tmp_path).values, MASK)


@pytest.mark.parametrize(("folder", "name"), [("masks/p/ED", "s{}.png"), ("images/p/ED", "s{}_mask.png")])
def test_pictures_pair_by_name_and_one_without_a_mask_is_unlabelled(tmp_path, folder, name):
    save_pictures(tmp_path / "images/p/ED", IMAGE, "s{}.png")
    (save_pictures(tmp_path / folder, MASK, name) / name.format(2)).unlink()
    found = reference(tmp_path)
    assert found.labelled.tolist() == [True, False, True, True]
    assert np.array_equal(found.values[[0, 2, 3]], MASK[[0, 2, 3]])


def test_masks_are_found_in_a_zip_file(tmp_path):
    (tmp_path / "input").mkdir()
    with zipfile.ZipFile(tmp_path / "input/set.zip", "w") as archive:
        for name, values in (("a.nii", IMAGE), ("a_gt.nii", MASK)):
            archive.write(save_nifti(tmp_path / name, values), name)
    assert np.array_equal(reference(tmp_path / "input").values, MASK)


def test_of_a_cine_only_a_labelled_frame_is_given(tmp_path):
    save_nifti(tmp_path / "A_sa.nii.gz", noise(3, *IMAGE.shape))
    save_nifti(tmp_path / "A_sa_gt.nii.gz", np.stack([MASK, 0 * MASK, 2 * MASK]))
    assert np.array_equal(reference(tmp_path, 2).values, 2 * MASK)
    with pytest.raises(NotOurs, match="other frames than frame 1"):
        reference(tmp_path, 1)


@pytest.mark.parametrize("images", [["4d"], ["frame01", "frame03"]])
def test_an_acdc_phase_gets_the_mask_of_its_frame(tmp_path, images):
    (tmp_path / "Info.cfg").write_text("ED: 1\nES: 3\n")
    for name in images:
        save_nifti(tmp_path / f"p_{name}.nii.gz", noise(3, *IMAGE.shape) if name == "4d" else IMAGE)
    for frame in (1, 3):
        save_nifti(tmp_path / f"p_frame{frame:02}_gt.nii.gz", frame * MASK)
    assert [reference(tmp_path, frame).values.max() for frame in (0, 2)] == [1, 3]


def test_a_mask_saved_without_geometry_follows_its_images_axes(tmp_path):
    save_nifti(tmp_path / "a.nii", IMAGE.transpose(1, 2, 0), np.diag([10, 1.5, 1.5, 1]))
    save_nifti(tmp_path / "a_gt.nii", MASK.transpose(1, 2, 0), np.eye(4))
    assert np.array_equal(reference(tmp_path).values, MASK)


MOVED = nibabel.affines.from_matvec(AFFINE[:3, :3], (0, 3, 0))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a_gt.nii": (MASK,), "a_seg.nii": (MASK,)}, "ambiguous: 2 files"),
        ({"masks/a.nii": (MASK,), "images/a.nii": (IMAGE,)}, "that of another image too"),
        ({"a_gt.nii": (MASK[:3],)}, "48 × 40 × 3 voxels and its image 48 × 40 × 4"),
        ({"a_gt.nii": (np.stack([MASK, MASK]),)}, "2 frames and its image 1"),
        ({"a_gt.nii": (MASK, np.diag([2, 2, 10, 1]))}, "another spacing"),
        ({"a_gt.nii": (MASK, np.diag([-1.5, 1.5, 10, 1]))}, "another orientation or origin"),
        ({"a_gt.nii": (MASK, MOVED)}, "another orientation or origin"),
    ],
)
def test_a_mask_that_may_not_be_the_images_is_refused(tmp_path, files, message):
    for name, content in ({"a.nii": (IMAGE,)} | files).items():
        save_nifti(tmp_path / name, *content)
    with pytest.raises(BadInput, match=message):
        reference(tmp_path)


def ring(inner=10, outer=15, x=32):
    radius = np.hypot(*(np.indices((64, 64)) - np.array([32, x])[:, None, None]))
    return LabelMap(np.select([radius < inner, radius < outer], [Label.CAVITY, Label.COMPACT]).astype(np.uint8))


@pytest.mark.parametrize(
    ("model", "drawn", "finding"),
    [
        (ring(), ring(0, 0), "the reference is blank"),
        (ring(0, 0), ring(), "the model finds no ventricle"),
        (ring(), ring(x=38), "lies 6 pixels from"),
        (ring(), LabelMap((3 - ring().values) % 3), "the other way round"),
        (ring(), ring(10, 10), "only the model has a myocardium"),
        (ring(), ring(5, 15), "cavity has 23% of the area"),
    ],
)
def test_a_finding_says_what_differs(model, drawn, finding):
    assert finding in audit_slice(model, drawn, 0.1, BOTH)["finding"]


def test_suspicion_is_disagreement_weighted_by_confidence():
    sure, unsure = (audit_slice(ring(), ring(0, 0), risk, BOTH) for risk in (0.1, 0.9))
    assert (sure["suspicion"], unsure["suspicion"], unsure["finding"]) == (pytest.approx(0.9), pytest.approx(0.1), None)
    assert audit_slice(ring(0, 0), ring(0, 0), 0, BOTH)["suspicion"] == 0


def test_only_what_the_label_map_has_is_compared():
    model = ring()
    model.values[30:34, 24:28] = Label.TRABECULAE
    row = audit_slice(model, ring(10, 10), 0, {Label.CAVITY})
    assert (row["cavity_dice"], row["myocardium_dice"], row["suspicion"]) == (1, None, 0)


@pytest.fixture(scope="module")
def curated(tmp_path_factory):
    root, stack = tmp_path_factory.mktemp("audit"), Heart(slices=6, shape=(144, 160)).render()[0]
    save_nifti(root / "input/secret.nii.gz", stack.pixels[0])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("cardiqc_ray.run.stacks.through_models", in_process)
        curate(root / "input", root / "run")
    return root


@pytest.fixture
def audited(curated, tmp_path):
    """Audits the model's own mask after a change, so that all else agrees however good the model is."""
    source, run = (shutil.copytree(curated / name, tmp_path / name) for name in ("input", "run"))
    (stack_id,) = table(run, "stacks").stack_id

    def run_audit(change, labels="lvnc"):
        mask = np.asarray(nibabel.load(run / mask_name(stack_id, "single")).dataobj).T
        save_nifti(source / "secret_gt.nii.gz", change(mask))
        return run, audit(read_run(run), open_tables(run), inventory(source), source, read_label_mapping(labels))

    return run_audit


def test_the_spoilt_slice_comes_first(audited):
    def shift(mask):
        mask[2] = np.roll(mask[2], 12, axis=1)
        return mask

    run, notes = audited(shift)
    rows = table(run, "audit")
    assert (len(rows), rows.slice_index[0]) == (6, 2)
    assert rows.suspicion[0] == pytest.approx((1 - rows.myocardium_dice[0]) * (1 - table(run, "slices").risk[2]))
    assert rows.suspicion[0] > 0 == rows.suspicion[1:].max()
    assert "compared 6 slices" in notes[0]
    assert audited_label_mapping(description_of(run)) == LabelMapping("lvnc", read_label_mapping("lvnc").meanings)


def test_a_refusal_replaces_the_earlier_audit_and_names_no_path(audited):
    audited(lambda mask: mask)
    run, notes = audited(lambda mask: 7 * mask)
    (row,) = table(run, "references").to_dict("records")
    assert (row["status"], len(table(run, "audit"))) == ("failed", 0)
    assert "the value 7" in row["reason"]
    assert row["reason"] in notes[0]
    assert "secret" not in notes[0]


def test_labels_are_added_to_a_finished_run_without_segmenting_again(audited, without_ray):
    run, _ = audited(lambda mask: mask)
    before = table(run, "audit").suspicion.max()
    curate(run.with_name("input"), run, labels="mnms")
    assert without_ray == []
    assert table(run, "audit").suspicion.max() > before


def test_the_wrong_label_map_is_pointed_out(audited):
    assert "has no left ventricle" in audited(lambda mask: np.minimum(mask, 1), "acdc")[1][0]
    assert "Check --labels" in audited(lambda mask: mask, "mnms")[1][-1]


def test_real_pictures_pair_with_their_parallel_folder(real_data, tmp_path):
    for kind in ("images", "masks"):
        shutil.copytree(real_data / "sunnybrook/png" / kind / "SC-N-03", tmp_path / kind / "SC-N-03")
    manifest = inventory(tmp_path)
    (ref,) = manifest.stacks
    found = [mask for frame in (0, 1) for mask in References(Store(tmp_path), manifest).read(ref, frame).sources]
    assert [mask.path.replace("masks", "images") for mask in found] == [one.path for one in ref.sources]
