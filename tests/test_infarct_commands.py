"""`cardiqc infarct`, from the files that a user has to the files that they get."""

import gzip
import json
import os
import shutil
from functools import partial

import nibabel
import numpy as np
import pandas as pd
import pytest
import yaml

from cardiqc_ray.commands.curate import curate
from cardiqc_ray.commands.infarct.evaluate import evaluate
from cardiqc_ray.commands.infarct.predict import predict
from cardiqc_ray.commands.infarct.train import train
from cardiqc_ray.commands.report import report
from cardiqc_ray.commands.status import status
from cardiqc_ray.core.errors import CardiqcError
from cardiqc_ray.lge import bundle as bundles
from cardiqc_ray.lge.nets.backbones import Trunk
from cardiqc_ray.lge.tissues import TissueMap
from cardiqc_ray.lge.training.dataset import read_exams
from cardiqc_ray.lge.training.magnitude import magnitude_copy
from cardiqc_ray.lge.training.scoring import ScoredPatients
from cardiqc_ray.methods.shapes import dice
from cardiqc_ray.nets.weights import pack
from tests import browser
from tests.late import PSIR, TINY, as_dicom, phantom, run_here, save_labelled
from tests.support import EARLIER_INFARCT_STARTER, ROOT, save_dicom, save_nifti, save_pictures, table

SHARES = [0, 0.3, 0, 0.2, 0, 0.4, 0, 0.25]


@pytest.fixture
def ran(monkeypatch):
    return run_here(monkeypatch)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A folder with `data`, `config.yaml` and the `bundle` made from them, which keeps a classifier."""
    root = tmp_path_factory.mktemp("infarct")
    (root / "vgg.safetensors").write_bytes(pack(Trunk("vgg16").network.state_dict()))
    classifiers = {"scenarios": ["vgg16"], "ablation": ["vgg16"], "arrangements": ["serial"], "size": 32, "dense": 8}
    classifiers |= {"weights": {"vgg16": str(root / "vgg.safetensors")}, "schedule": {"steps": 20}}
    (root / "config.yaml").write_text(yaml.safe_dump(TINY | {"classifiers": classifiers}))
    with pytest.MonkeyPatch.context() as patch:
        run_here(patch)
        train(save_labelled(root / "data", SHARES), root / "bundle", config=root / "config.yaml")
    return root


@pytest.fixture(scope="module")
def predicted(tmp_path_factory, rendered):
    """A run on an archive with one infarct of 30% in three forms, a normal heart, and cine in three forms."""
    root, (stack, _), cine = tmp_path_factory.mktemp("archive"), phantom(50, 0.3), rendered[0]
    save_nifti(root / "input/Secret_N.nii.gz", stack.pixels[0])
    save_pictures(root / "input/Secret_P", stack.pixels[0].transpose(0, 2, 1)[:, ::-1])
    save_dicom(root / "input/Secret_dicom", as_dicom(stack.pixels[0], stack.grid.spacing, 2, **PSIR))
    save_nifti(root / "input/Secret_well.nii.gz", phantom(51, 0)[0].pixels[0])
    save_dicom(root / "input/Secret_dicom", as_dicom(cine.pixels[:, :3], cine.grid.spacing, 1))
    save_nifti(root / "input/cine/4d.nii.gz", cine.pixels)
    save_nifti(root / "input/cine/frame.nii.gz", cine.pixels[0])
    (root / "groups.csv").write_text(f"patient,group\nSecret_N,{browser.MARKUP}\n")
    with pytest.MonkeyPatch.context() as patch:
        run_here(patch)
        predict(root / "input", root / "run", groups=root / "groups.csv")
    return root


def by_path(run):
    return table(run, "files").merge(table(run, "stacks"), on="stack_id", suffixes=("_of_file", "")).set_index("path")


def test_training_divides_no_patient_and_chooses_by_cross_validation(trained):
    split = json.loads((trained / "bundle/private/split.json").read_text())
    names = [name for part in (*split["folds"], split["test"]) for name in part]
    assert len(names) == len(set(names)) == len(SHARES)
    index = bundles.open_infarct_bundle(trained / "bundle").index
    aucs = {name: decider["patients"]["auc"]["value"] for name, decider in index.development["deciders"].items()}
    assert set(aucs) == {"always abnormal", "infarct size", "vgg16 serial", "vgg16 serial without CLAHE"}
    assert aucs[index.decider] == max(aucs[name] for name in aucs if name != "always abnormal")
    assert (index.development["patients"], index.scores["patients"], len(index.seen)) == (6, 2, 6)
    assert index.development["ablation"]["vgg16 serial"]["without"]["value"] == aucs["vgg16 serial without CLAHE"]
    assert index.scores["segmentation"]["myocardium_dice"]["value"] > 0.6


def test_training_resumes_and_owes_nothing_to_names(trained, tmp_path, ran):
    for k in range(len(SHARES)):
        for part, folder in (("Images", "images"), ("Contours", "masks")):
            (tmp_path / "data" / folder).mkdir(exist_ok=True, parents=True)
            shutil.copy(trained / f"data/Secret{k}/{part}/Secret{k}.nii.gz", tmp_path / f"data/{folder}/{9 - k}.nii.gz")
    copy = shutil.copytree(trained / "bundle", tmp_path / "bundle", ignore=shutil.ignore_patterns("bundle.json"))
    next((copy / "private/checkpoints").glob("vgg16-serial-1-*.json")).unlink()
    train(tmp_path / "data", copy, config=trained / "config.yaml")
    assert len(ran) == 1
    assert bundles.open_infarct_bundle(copy).hash == bundles.open_infarct_bundle(trained / "bundle").hash


def test_every_form_of_a_stack_gets_its_true_size(predicted):
    rows, (_, truth) = by_path(predicted / "run"), phantom(50, 0.3)
    nifti, pictures, dicom = (rows.loc[p] for p in ("Secret_N.nii.gz", "Secret_P/slice1.png", "Secret_dicom/IM0000"))
    assert nifti.infarct_percent == pytest.approx(30, abs=6)
    assert nifti.infarct_ml == pytest.approx(truth.infarct.sum() * 0.0225, rel=0.25)
    assert dicom.infarct_ml == pytest.approx(nifti.infarct_ml)
    assert (pictures.abnormal_probability, pictures.infarct_percent) == (
        nifti.abnormal_probability,
        nifti.infarct_percent,
    )
    assert np.isnan(pictures.infarct_ml)
    assert "no_spacing" in pictures["flags"]
    assert (nifti.abnormal, rows.loc["Secret_well.nii.gz"].abnormal) == (True, False)
    mask = TissueMap(nibabel.load(predicted / f"run/masks/{nifti.stack_id}_single.nii.gz").get_fdata().T)
    assert dice(mask.infarct, truth.infarct) > 0.7
    slices = table(predicted / "run", "slices")
    assert slices[slices.stack_id == nifti.stack_id].infarct_voxels.tolist() == mask.infarct.sum((1, 2)).tolist()


def test_cine_is_refused_with_the_reason(predicted, cardiqc, tmp_path, ran):
    files = table(predicted / "run", "files")
    skipped = files[files.status == "skipped"]
    assert len(skipped) == 7
    assert skipped.reason.str.contains("cardiqc curate is for cine").all()
    code, said = cardiqc("infarct", "predict", predicted / "input/cine/4d.nii.gz", "--out", tmp_path)
    assert code == 1
    assert "a cine, not late enhancement" in said


def test_a_frame_of_a_cine_is_measured_in_doubt_but_skipped_among_cines(predicted, tmp_path, ran):
    row = by_path(predicted / "run").loc["cine/frame.nii.gz"]
    assert (row.status, row.trusted, "frame of a cine" in row.doubt) == ("ok", False, True)
    curate(predicted / "input/cine/frame.nii.gz", tmp_path, infarcts=True)
    assert table(tmp_path / "infarct", "stacks").reason.str.startswith("a frame of a cine").tolist() == [True]


def _save_magnitude(folder):
    stack, _ = phantom(50, 0.3)
    magnitude = np.abs(stack.pixels[0, :, :, 3:].astype(int) - 2048)
    save_dicom(folder, as_dicom(magnitude, stack.grid.spacing, 1, InversionTime=300))
    save_nifti(folder / "bare.nii", magnitude.astype(np.uint16))


def test_a_bundle_that_knows_no_magnitude_image_flags_one(tmp_path, ran):
    _save_magnitude(tmp_path / "input")
    earlier = partial(predict, tmp_path / "input", bundle=EARLIER_INFARCT_STARTER)
    counts = earlier(tmp_path / "run").counts
    assert (counts.stacks, counts.flags["unfamiliar_contrast"]) == ({"ok": 2}, 2)
    # Runs up to 0.3.0 have stored this setting.
    stored = json.loads((tmp_path / "run/run.json").read_text())
    stored["config"]["predict"]["magnitude"] = True
    (tmp_path / "run/run.json").write_text(json.dumps(stored))
    assert earlier(tmp_path / "run").counts == counts


def test_the_starter_measures_a_magnitude_image_like_a_phase_sensitive_one(tmp_path, ran):
    _save_magnitude(tmp_path / "input")
    assert "unfamiliar_contrast" not in predict(tmp_path / "input", tmp_path / "run").counts.flags
    assert by_path(tmp_path / "run").infarct_percent["IM0000"] == pytest.approx(30, abs=6)


def test_real_magnitude_images_are_told_from_real_cine_frames(real_data, tmp_path, ran):
    (case,) = read_exams(real_data / "emidec/nifti").exams.values()
    save_nifti(tmp_path / "input/late.nii.gz", magnitude_copy(case).pixels)
    for name, path in (("adult", "acdc/patient052/patient052_frame01"), ("child", "children/child04/lv_ED")):
        shutil.copy(real_data / f"{path}.nii.gz", tmp_path / f"input/{name}.nii.gz")
    predict(tmp_path / "input", tmp_path / "run")
    rows = by_path(tmp_path / "run")
    doubted = {name: "frame of a cine" in doubt for name, doubt in rows.doubt.fillna("").items()}
    assert (rows.status == "ok").all()
    assert doubted == {"late.nii.gz": False, "adult.nii.gz": True, "child.nii.gz": True}


def test_predict_and_evaluate_call_the_same_slices(tmp_path, ran):
    data = save_labelled(tmp_path / "data", [0, 0.03, 0.3])
    scores = evaluate(data, tmp_path / "scores").scores
    predict(data, tmp_path / "run")
    stacks, slices = by_path(tmp_path / "run").query("status == 'ok'").sort_index(), table(tmp_path / "run", "slices")
    names = pd.read_parquet(tmp_path / "scores/private/names.parquet").sort_values("name").patient
    scored = pd.read_parquet(tmp_path / "scores/slices.parquet").set_index("patient").loc[names]
    called = slices.set_index("stack_id").loc[stacks.stack_id].has_infarct.to_numpy()
    assert called.tolist() == (scored["infarct size"] >= 0.5).tolist()
    specificity = scores["deciders"]["infarct size"]["slices"]["specificity"]["value"]
    assert specificity == pytest.approx(np.mean(~called[~scored.reference_abnormal]))
    patients = pd.read_parquet(tmp_path / "scores/patients.parquet").set_index("patient").loc[names]
    for name in ("infarct_percent", "infarct_low", "infarct_percent_fwhm", "infarct_percent_5sd"):
        assert stacks[name].tolist() == pytest.approx(patients[name].tolist(), abs=0.2)
    assert stacks.abnormal.tolist() == slices.groupby("stack_id").has_infarct.any()[stacks.stack_id].tolist()


def test_curate_leaves_late_enhancement_alone(predicted, tmp_path, ran):
    counts = curate(predicted / "input/Secret_P", tmp_path).counts
    assert counts.stacks == {"skipped": 1}
    assert "cardiqc infarct predict" in next(iter(counts.reasons["skipped"]))


def test_names_stay_private(predicted, trained):
    for folder in (predicted / "run", trained / "bundle"):
        shared = [path for path in folder.rglob("*") if path.is_file() and "private" not in path.parts]
        assert shared
        assert not [path for path in shared if b"Secret" in _content(path)]


def _content(path):
    if path.suffix == ".parquet":
        return pd.read_parquet(path).to_csv().encode()
    return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()


def test_one_patient_can_be_scored(trained, tmp_path, ran):
    for image, part in zip((phantom(9, 0.3)[0].pixels[0], phantom(9, 0.3)[1].values), ("images", "masks"), strict=True):
        save_nifti(tmp_path / f"data/{part}/Secret.nii.gz", image)
    assert evaluate(tmp_path / "data", tmp_path / "out", bundle=trained / "bundle").scores["patients"] == 1
    assert not [path for path in (tmp_path / "out").glob("*.*") if b"Secret" in _content(path)]


def test_a_classifier_that_learnt_whole_decides_as_it_was_scored(trained, tmp_path, ran, monkeypatch):
    classifiers = {"scenarios": ["vgg16"], "arrangements": ["parallel"], "frozen": False, "size": 32, "dense": 8}
    classifiers |= {"weights": {"vgg16": str(trained / "vgg.safetensors")}, "schedule": {"steps": 2, "batch": 2}}
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(TINY | {"classifiers": classifiers}))
    shutil.copytree(trained / "bundle", tmp_path / "bundle", ignore=shutil.ignore_patterns("*.json", "*.safetensors"))
    monkeypatch.setattr(ScoredPatients, "ranking", lambda self: ["vgg16 parallel", "infarct size"])
    train(trained / "data", tmp_path / "bundle", config=tmp_path / "config.yaml")
    tested = pd.read_parquet(tmp_path / "bundle/private/test.parquet").iloc[0]
    predict(trained / "data" / tested["name"].split("/")[0], tmp_path / "run", bundle=tmp_path / "bundle")
    probability = table(tmp_path / "run", "stacks").abnormal_probability.dropna().item()
    assert probability == pytest.approx(tested["vgg16 parallel"]) != tested["infarct size"]


def test_evaluation_leaves_out_those_trained_on_in_any_form(trained, tmp_path, ran):
    for seed, share in enumerate([*SHARES, 0.3]):
        stack, tissues = phantom(seed, share)
        save_pictures(tmp_path / f"data/images/{seed}", (stack.pixels[0, :, ::-1] // 16).astype(np.uint8))
        save_pictures(tmp_path / f"data/masks/{seed}", tissues.values[:, ::-1])
    scores = evaluate(tmp_path / "data", tmp_path / "out", bundle=trained / "bundle").scores
    assert (scores["patients"], scores["patients_seen"], len(scores["deciders"])) == (3, 6, 3)
    assert scores["deciders"]["always abnormal"]["patients"]["specificity"]["value"] == 0
    patients = pd.read_parquet(tmp_path / "out/patients.parquet")
    assert scores["segmentation"]["myocardium_dice"]["value"] == pytest.approx(patients.myocardium_dice.mean())
    page = (tmp_path / "out/index.html").read_text()
    assert all(words in page for words in ("Friedman", "ablation", "By chance", "for slices"))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda mask: mask * 2, "the mask has the value 6"),
        (lambda mask: np.choose(mask, [0, 2, 1, 1, 1]).astype(np.uint8), "myocardium doesn't surround a cavity"),
        (lambda mask: mask[:2], "the reference mask is"),
        (lambda mask: mask[::-1], "better with its slices in reverse order"),
        (lambda mask: np.roll(mask, 30, 1), "isn't clearly brighter"),
        (lambda mask: np.where(mask, mask.clip(0, 2), 3 * np.roll(mask == 1, -45, 2)).astype(np.uint8), "outside"),
    ],
)
def test_a_faulty_mask_is_named(tmp_path, change, cause):
    save_labelled(tmp_path, [0.3])
    save_nifti(tmp_path / "Secret0/Contours/Secret0.nii.gz", change(phantom(0, 0.3)[1].values))
    with pytest.raises(CardiqcError, match=f"Secret0.*{cause}"):
        read_exams(tmp_path)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("curate {input} --out {run}", "is a run of cardiqc infarct predict"),
        ("curate {input} --out {new} --bundle {bundle}", "is a bundle for infarcts"),
        ("infarct predict {input} --out {new} --bundle {cine}", "is a bundle for cine"),
        ("infarct predict {input} --out {run} --spacing 1,1,8", "predict.spacing is"),
        ("infarct predict {input} --out {new} --config {config}", "what the bundle was trained with"),
        ("infarct train {input} --out {bundle}", "already holds a finished bundle"),
    ],
)
def test_mistakes_get_one_message(command, cause, predicted, trained, tmp_path, cardiqc):
    places = {name: predicted / name for name in ("input", "run")} | {"bundle": trained / "bundle", "new": tmp_path}
    places |= {"cine": ROOT / "tests/formats/1/bundle", "config": trained / "config.yaml"}
    code, said = cardiqc(*(word.format(**places) for word in command.split()))
    assert (code, cause in said) == (2, True), said


def test_the_report_shows_contours_beside_grad_cam(predicted):
    with browser.chromium() as page:
        page.get((predicted / "run/report/index.html").as_uri())
        assert len(browser.texts(page, "#list tbody tr")) == 5
        assert browser.MARKUP in browser.texts(page, "#list td")
        page.find_element("css selector", "#list a").click()
        browser.wait(page, "document.querySelector('#pair path.infarct')?.getAttribute('d')")
        assert browser.texts(page, "#pair figcaption") == ["Contours", "Grad-CAM"]
        assert browser.texts(page, "#summary dd")[0] == "abnormal"
        assert not page.get_log("browser")


@pytest.mark.parametrize("version", range(1, bundles.FORMAT_VERSION + 1))
def test_a_stored_run_and_bundle_still_open_and_measure_the_same(version, tmp_path, ran):
    original = ROOT / f"tests/formats/infarct-{version}"
    copy = shutil.copytree(original, tmp_path / "copy")
    for path in (copy / "input").rglob("*"):
        os.utime(path, (1e9, 1e9))
    assert status(copy / "run").tally.stacks == {"ok": 2}
    assert "Infarct report" in report(copy / "run").read_text()
    records = {path: path.stat().st_mtime_ns for path in (copy / "run/records").iterdir()}
    for run in ("run", "anew"):
        predict(copy / "input", copy / run, bundle=copy / "bundle", key_file=copy / "run/private/key")
        columns = ["stack_id", "abnormal", "abnormal_probability", "infarct_percent", "mass_g"]
        now, before = (table(one, "stacks")[columns] for one in (copy / run, original / "run"))
        if run == "anew":  # A normal stack keeps no trace of infarct.
            before["infarct_percent"] *= before.abnormal
        pd.testing.assert_frame_equal(now, before, rtol=0.03)
    assert records == {path: path.stat().st_mtime_ns for path in records}


def test_the_starter_is_small_and_scores_real_patients_as_its_card_says(real_data, tmp_path, ran):
    assert sum(path.stat().st_size for path in bundles.STARTER.iterdir()) <= 10e6
    scores = evaluate(real_data / "emidec/png", tmp_path).scores
    stated = bundles.open_infarct_bundle(None).index.scores
    for name, least in (("myocardium_dice", 0.85), ("infarct_dice_abnormal", 0.56)):
        assert (
            least
            < scores["segmentation"][name]["value"]
            == pytest.approx(stated["segmentation"][name]["value"], abs=0.005)
        )
    decider = scores["deciders"][scores["decider"]]
    assert decider["patients"]["auc"]["value"] >= 0.95
    assert next(iter(scores["friedman"]["ranks"])) == scores["decider"]
    assert decider["attention"]["in_heart"]["value"] > decider["attention"]["chance_heart"]["value"]


def test_the_starter_finds_a_real_heart_off_centre_in_the_scanners_own_values(real_data, tmp_path, ran):
    image, mask = (
        nibabel.load(next(real_data.glob(f"emidec/nifti/*/{part}/*"))).get_fdata().T for part in ("Images", "Contours")
    )
    save_nifti(tmp_path / "input/moved.nii.gz", 2 * image[:, 70:, :-30] - 4096)
    predict(tmp_path / "input", tmp_path / "run")
    (found,) = (tmp_path / "run/masks").iterdir()
    assert dice(nibabel.load(found).get_fdata().T >= 2, mask[:, 70:, :-30] >= 2) > 0.8
    assert table(tmp_path / "run", "stacks").abnormal.tolist() == [False]
