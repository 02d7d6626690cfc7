"""The command around the stages: tables, privacy, resuming and mistakes."""

import json
import os
import shutil
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pytest

from cardiqc_ray.cine.bundle import STARTER
from cardiqc_ray.cine.features import cleaning_features
from cardiqc_ray.cine.rows import CineSlice
from cardiqc_ray.commands.curate import curate
from cardiqc_ray.commands.scan import scan
from cardiqc_ray.core.errors import UsageError
from cardiqc_ray.nets.bundle import INDEX
from cardiqc_ray.phantom.decoy import decoy
from cardiqc_ray.phantom.dicom import PhantomExam
from cardiqc_ray.phantom.heart import Heart
from cardiqc_ray.storage.folders import claim
from cardiqc_ray.storage.tables import schema_of
from tests.support import (
    ROOT,
    assert_nothing_private_is_public,
    noise,
    save_dicom,
    save_nifti,
    save_patient,
    save_pictures,
    table,
)

pytestmark = pytest.mark.usefixtures("without_ray")

CLEANING_FEATURES = set(cleaning_features(None, None, 0))
MOTION = ["circumferential_percent", "timing_agreement", "size_agreement"]


@pytest.fixture
def source(tmp_path, rendered):
    save_nifti(tmp_path / "input/secret_one.nii.gz", rendered[0].pixels[0, 1:4])
    return tmp_path / "input"


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


def by_path(run):
    files = table(run, "files").set_index("path")
    return files.join(table(run, "stacks").set_index("stack_id").drop(columns=["status", "reason"]), on="stack_id")


@pytest.mark.usefixtures("scans_in_workers")
def test_a_mixed_archive(source, run, heart, rendered):
    stack, labels = rendered
    save_patient(source / "a/b/secret_two", stack, labels, group="HCM")
    save_pictures(source / "secret_three", stack.pixels[0])
    exam = PhantomExam("secret_four")
    save_dicom(source / "dump", [im for k in range(8) for im in exam.slice(stack.pixels[:, k], k, heart.spacing, 1)])
    save_nifti(source / "outlines.nii", labels.values[0])
    save_nifti(source / "constant.nii", np.full((5, 64, 64), 7, np.int16))
    save_nifti(source / "nan.nii", np.full((5, 64, 64), np.nan))
    save_nifti(source / "head.nii", np.stack([decoy((128, 128), np.random.default_rng(k)) for k in range(6)]))
    save_nifti(source / "noise.nii", noise(6, 128, 128))
    (source / "empty.nii.gz").touch()
    (source / os.fsdecode(b"caf\xe9.txt")).write_text("notes")

    summary = curate(source, run)

    rows = by_path(run)
    assert len(rows) == rows.index.nunique() == sum(path.is_file() for path in source.rglob("*"))
    assert summary.counts.stacks == {"ok": 4, "failed": 3, "skipped": 2}
    for name, status, cause in [
        ("outlines.nii", "skipped", "reference mask"),
        ("constant.nii", "failed", "constant"),
        ("nan.nii", "failed", "NaN"),
        ("empty.nii.gz", "failed", "empty"),
        ("head.nii", "skipped", "no left ventricle"),
        ("noise.nii", "skipped", "no left ventricle"),
    ]:
        assert (rows.loc[name, "status"], cause in rows.loc[name, "reason"]) == (status, True)
        assert rows.loc[name, ["edv_ml", "cavity_ml", "mass_g", "tv_percent"]].isna().all()
    patient, pictures, dicom = (
        rows.loc[name] for name in ("a/b/secret_two/Info.cfg", "secret_three/slice1.png", "dump/IM0000")
    )
    assert list(patient[["ed_frame", "es_frame", "group", "slice_spacing_mm"]]) == [0, 11, "HCM", 10]
    assert list(dicom[["ed_frame", "es_frame"]]) == [0, 1]
    for row in (patient, dicom):
        assert dict(row[["edv_ml", "esv_ml", "mass_g"]]) == pytest.approx(
            {name: heart.measures[name] for name in ("edv_ml", "esv_ml", "mass_g")}, rel=0.06
        )
    assert pictures[["mass_g", "cavity_ml", "ef_percent"]].isna().all()
    assert pictures["tv_percent"] == pytest.approx(heart.measures["tv_percent"], abs=2)
    assert rows["lvnc"].isna().all()

    slices = table(run, "slices")
    assert len(slices) == 3 + 16 + 8 + 16
    assert slices["risk"].between(0, 1).all()
    assert (slices["previous_likeness"].isna() == (slices["slice_index"] == 0)).all()
    assert (slices["keep"] == slices["reason"].isna()).all()
    assert (slices["keep"] == (slices["quality"] != "low")).all()
    assert (
        slices[slices["stack_id"] == patient["stack_id"]]
        .drop(columns=["reason", "model_reason", "review", "comment", "fractal_dimension", *MOTION, *CLEANING_FEATURES])
        .drop(columns=["previous_likeness", "previous_steps"])
        .notna()
        .all()
        .all()
    )
    assert slices[MOTION].isna().all(axis=None)  # No stack here has more than two frames.
    masks = {f"{row.stack_id}_{row.phase}{side}.nii.gz" for row in slices.itertuples() for side in ("", "_rv")}
    assert {path.name for path in (run / "masks").iterdir()} == masks
    mask = nibabel.load(run / "masks" / f"{patient['stack_id']}_ED.nii.gz")
    assert (mask.get_fdata() >= 2).sum() * abs(np.linalg.det(mask.affine)) / 1000 == pytest.approx(patient["edv_ml"])

    assert "intensity rule" in json.loads((run / "run.json").read_text())["bundle"]["note"]
    assert "intensity rule" in summary.notes[-1]
    assert_nothing_private_is_public(run, [b"secret", b"20200101", b"2.25.1", str(source).encode()])


def test_every_feature_reaches_the_table(source, curate_directly):
    added_later = {"stack_id", "keep", "reason", "review", "comment", "corrected", "correction"}
    assert {*curate_directly(source)[0].record.slices[0]} == set(
        schema_of(CineSlice).names
    ) - added_later - CLEANING_FEATURES


def test_a_second_run_does_only_what_is_new_or_changed(source, run, rendered, without_ray):
    save_nifti(source / "changes.nii", rendered[0].pixels[1, 1:4])
    curate(source, run)
    before = table(run, "slices")
    assert len(before) == 2 * 3
    curate(source, run)
    scan(source, run)
    assert len(without_ray) == 2
    pd.testing.assert_frame_equal(table(run, "slices"), before)

    save_nifti(source / "changes.nii", np.zeros((4, 64, 64)))
    shutil.copy(source / "secret_one.nii.gz", source / "new.nii.gz")
    assert curate(source, run).counts.stacks == {"ok": 2, "failed": 1}
    assert sorted(without_ray[2:]) == ["changes.nii", "new.nii.gz"]
    assert len(list((run / "masks").iterdir())) == 4
    assert "repeated_images" in by_path(run).loc["new.nii.gz", "flags"]
    curate(source, run, retry_failed=True)
    assert without_ray[4:] == ["changes.nii"]


def test_a_run_isnt_mixed_with_other_settings_input_or_files(source, run, tmp_path):
    curate(source, run)
    with pytest.raises(UsageError, match=r"curate\.spacing is"):
        curate(source, run, spacing="1,1,5")
    with pytest.raises(UsageError, match="other input"):
        curate(save_nifti(tmp_path / "other/b.nii", noise(3, 40, 40)).parent, run)
    with pytest.raises(UsageError, match="holds other files"):
        curate(source, tmp_path / "other")
    with claim(run, "run"), pytest.raises(UsageError, match="Another cardiqc command"):
        curate(source, run)
    with pytest.raises(UsageError, match=r"enhancement\.size is 800"):
        curate(source, tmp_path / "new", config=ROOT / "configs/paper.yaml")
    assert list(table(run, "stacks")["status"]) == ["ok"]


def test_another_patient_under_the_same_names_replaces_nothing(tmp_path, run, rendered):
    stack = rendered[0]
    for site, frame in (("a", 0), ("b", 1)):
        save_pictures(tmp_path / site / "p1", stack.pixels[frame, 1:4])
    curate(tmp_path / "a", run)
    with pytest.raises(UsageError, match="other input"):
        curate(tmp_path / "b", run)
    assert curate((tmp_path / "a").rename(tmp_path / "moved"), run).counts.stacks == {"ok": 1}


def test_settings_and_the_bundle_reach_the_models(tmp_path, run):
    heart = Heart(slices=5, frames=6)
    source = save_nifti(tmp_path / "cine.nii", np.roll(heart.render()[0].pixels, 1, axis=0))
    (config := tmp_path / "config.yaml").write_text("curate: {max_risk: 0, phases: cavity_box, precision: fp32}")
    bundle = shutil.copytree(STARTER, tmp_path / "bundle")
    (bundle / INDEX).write_text((bundle / INDEX).read_text().replace('"derived"', '"labelled"'))
    curate(source, run, config=config, bundle=bundle)
    (row,) = table(run, "stacks").itertuples()
    assert (row.ed_frame, row.es_frame, row.lvnc, row.coverage, row.runtime) == (1, 4, False, 0, "cpu fp32")
    with pytest.raises(UsageError, match="bundle is"):
        curate(source, run, config=config, bundle=STARTER)


def test_a_run_inside_its_input_isnt_scanned(source):
    assert [scan(source, source / "run").counts.files.total() for _ in range(2)] == [1, 1]


def test_ids_repeat_only_under_the_same_key(source, tmp_path):
    (key := tmp_path / "key").write_text("0123456789abcdef-secret")

    def ids(name, **options):
        scan(source, tmp_path / name, **options)
        return table(tmp_path / name, "stacks").loc[0, ["stack_id", "subject_id", "status"]].tolist()

    assert ids("a", key_file=key) == ids("b", key_file=key) != ids("c") != ids("d")
    assert ids("c")[2] == "pending"
    assert not any(b"abcdef-secret" in path.read_bytes() for path in (tmp_path / "a").rglob("*") if path.is_file())
    with pytest.raises(UsageError, match="another key"):
        ids("a")


def test_the_key_may_come_through_a_pipe(source, run):
    reading, writing = os.pipe()
    os.write(writing, b"0123456789abcdef")
    os.close(writing)
    assert scan(source, run, key_file=Path(f"/dev/fd/{reading}")).counts.stacks == {"pending": 1}
    os.close(reading)


def test_spacing_fills_in_only_where_there_is_none(source, run, rendered):
    save_pictures(source / "pictures", rendered[0].pixels[0, 1:4])
    curate(source, run, spacing="1.5,1.5,5")
    rows = by_path(run)
    assert rows.loc["pictures/slice1.png", "cavity_ml"] == pytest.approx(rows.loc["secret_one.nii.gz", "cavity_ml"] / 2)
    true_ml = np.count_nonzero(rendered[1].values[0, 1:4] >= 2) * 1.5 * 1.5 * 5 / 1000
    assert rows.loc["pictures/slice1.png", "cavity_ml"] == pytest.approx(true_ml, rel=0.06)


def test_groups_come_from_a_table_and_stay(source, run, tmp_path):
    save_nifti(source / "site/007/scan.nii", noise(3, 40, 40))
    (tmp_path / "groups.csv").write_text("patient,group\n007,DCM\nsecret_one,NOR\n")
    scan(source, run, groups=tmp_path / "groups.csv")
    scan(source, run)
    assert dict(by_path(run)["group"]) == {"secret_one.nii.gz": "NOR", "site/007/scan.nii": "DCM"}


def test_an_unforeseen_error_fails_one_stack_and_keeps_its_text_private(source, run, monkeypatch):
    def explode(store, ref):
        raise RuntimeError(ref.name)

    monkeypatch.setattr("cardiqc_ray.run.steps.read_stack", explode)
    assert curate(source, run).counts.stacks == {"failed": 1}
    assert "secret_one" in next((run / "private/errors").iterdir()).read_text()
    assert_nothing_private_is_public(run, [b"secret"])


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("curate input --out run", 0, "Results are in run"),
        ("curate [red]nowhere --out run", 2, "INPUT [red]nowhere doesn't exist"),
        ("curate input --out run --config none.yaml", 2, "none.yaml"),
        ("curate input --out run --bundle input", 2, "isn't a whole bundle"),
        ("curate input --out input/secret_one.nii.gz", 2, "Can't write"),
        ("curate input --out run --address http://127.0.0.1:1", 2, "ray job submit"),
        ("curate input", 2, "--out"),
        ("curate empty --out run", 1, "no short-axis stack"),
        ("train input --labels acdc --out bundle", 1, "secret_one.nii.gz: it has no mask"),
    ],
)
def test_exit_status_and_message(source, monkeypatch, cardiqc, arguments, status, message):
    monkeypatch.chdir(source.parent)
    (source.parent / "empty").mkdir()
    code, shown = cardiqc(*arguments.split())
    assert code == status
    assert message in shown
