"""Learning from several data sets, whose masks may label only some structures."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
import yaml

from cardiqc_ray.cine.bundle import open_bundle
from cardiqc_ray.cine.training.cases import phantom_cases
from cardiqc_ray.cine.training.dataset import read_dataset
from cardiqc_ray.cine.training.loss import merging, segmentation_loss
from cardiqc_ray.cine.training.stack_samples import StackPool, TrainingStack
from cardiqc_ray.commands.check import check
from cardiqc_ray.commands.evaluate import evaluate
from cardiqc_ray.commands.train import OUT_OF_FOLD, train
from cardiqc_ray.core.config import Loss, Recipe
from cardiqc_ray.core.errors import CardiqcError, UsageError
from cardiqc_ray.core.labels import Label, LabelMap
from cardiqc_ray.labelled.label_maps import read_label_mapping
from cardiqc_ray.learn.metrics import auroc
from cardiqc_ray.learn.split import split_sets
from cardiqc_ray.nets.bundle import CARD
from cardiqc_ray.phantom.heart import Heart
from tests.support import ROOT, leave_ray_out, save_nifti, save_patient


@pytest.mark.parametrize("labelled", [{Label.CAVITY}, {Label.RIGHT_VENTRICLE}, {Label.CAVITY, Label.COMPACT}])
def test_a_structure_that_isnt_labelled_adds_no_loss(labelled):
    truth = np.arange(100, dtype=np.uint8).reshape(1, 10, 10) % 5
    drawn = LabelMap(np.where(truth == Label.TRABECULAE, Label.CAVITY.value, truth)).only(labelled).values

    def loss(predicted):
        output, target = (torch.from_numpy(np.eye(5, dtype="f4")[mask]).movedim(3, 1) for mask in (predicted, drawn))
        return segmentation_loss(30 * output, target, Loss(), torch.from_numpy(merging(labelled, 5))[None]).item()

    assert [loss(truth), loss(drawn)] == pytest.approx([0, 0], abs=1e-4)
    assert min(loss(0 * truth), loss(0 * truth + max(labelled))) > 1


@pytest.mark.parametrize("turns", [None, 1])
def test_runs_of_slices_keep_their_labels_on_their_pixels(turns):
    pool = StackPool(phantom_cases(2, 0), Recipe(segmenter={"quarter_turns": turns}), {})
    batch = pool.batch(60, 5, np.random.default_rng(0))
    assert sum(batch.lengths) == len(batch.crops) == 60
    np.testing.assert_allclose(batch.shares.sum(-1), 1, atol=0.02)
    wall, blood = batch.shares[..., Label.COMPACT] > 0.9, (batch.shares[..., [2, 4]] > 0.9).any(-1)
    assert auroc(batch.crops[wall | blood], blood[wall | blood]) > 0.98
    assert not batch.shares[..., 1:].any((1, 2, 3)).all()


def test_another_convention_is_marked_at_es_and_at_the_ends_alone():
    case = phantom_cases(1, 0)[0]
    usual, other = (
        TrainingStack(replace(case, other_convention=flag), Recipe()).other_convention for flag in (False, True)
    )
    assert not usual.any()
    assert other[1].all()
    assert np.flatnonzero(~other[0]).tolist() == list(range(2, other.shape[1] - 2))


def test_each_set_gives_its_own_share_to_the_test_and_some_to_every_fold():
    sets = [(dict.fromkeys(f"{name}{k}" for k in range(10)), share) for name, share in (("a", 0), ("b", 0.4))]
    split = split_sets(sets, 3, 0)
    assert [name[0] for name in split.test] == ["b"] * 4
    assert all({name[0] for name in fold} == {"a", "b"} for fold in split.folds)


SETS = [
    {
        "name": "Whole",
        "credit": "Ann",
        "folder": "whole",
        "labels": {1: "myocardium", 2: "cavity", 3: "cavity", 4: "right ventricle"},
    },
    {
        "name": "Left",
        "credit": "Bo",
        "folder": "parts",
        "files": "*/lv_*",
        "labels": {1: "cavity"},
        "other_convention": True,
    },
    {"name": "Right", "folder": "parts", "files": "*/rv_*", "labels": {1: "right_ventricle"}, "other_convention": True},
]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("sets")
    for seed in range(7):
        stack, labels = replace(Heart.random(seed), slices=5).render(right_ventricle=True)
        if seed < 4:
            save_patient(root / f"whole/p{seed}", stack, labels)
        for side, region in (("lv", labels.cavity), ("rv", labels.right_ventricle)) if seed >= 4 else ():
            for frame, phase in enumerate(("ED", "ES")):
                save_nifti(root / f"parts/child{seed}/{side}_{phase}.nii.gz", stack.pixels[frame])
                save_nifti(root / f"parts/child{seed}/{side}_{phase}_gt.nii.gz", region[frame].astype(np.uint8))
    return root


@pytest.fixture
def config(tmp_path, monkeypatch):
    leave_ray_out(monkeypatch)

    def write(sets):
        settings = yaml.safe_load((ROOT / "configs/smoke.yaml").read_text())
        settings["data"]["sets"], settings["detector"]["folds"] = sets, 0
        (tmp_path / "config.yaml").write_text(yaml.safe_dump(settings))
        return tmp_path / "config.yaml"

    return write


def test_one_config_trains_on_sets_with_other_labels_and_credits_each(data, config, tmp_path):
    scores = train(data, None, tmp_path / "bundle", config=config(SETS)).scores
    bundle, split = open_bundle(tmp_path / "bundle"), json.loads((tmp_path / "bundle/private/split.json").read_text())
    assert "right_ventricle" in bundle.index.label_schema
    assert bundle.index.gate.right_ventricle
    assert not [name for name in bundle.index.gate.terms if "detect" in name or "box" in name]
    assert [name.split("/")[0] for name in split["test"]] == ["parts", "whole"]
    assert not split["repeats"]
    scored = {one["name"]: {name for name in one["figures"] if "dice" in name} for one in scores["data_sets"]}
    assert (scored["Left"], scored["Right"], len(scored["Whole"])) == ({"cavity_dice"}, {"rv_dice"}, 4)
    assert pd.read_parquet(tmp_path / "bundle" / OUT_OF_FOLD)["patient"].str.startswith("whole/").all()
    card = (tmp_path / "bundle" / CARD).read_text()
    assert all(f"Credit: {name}" in card for name in ("Ann", "Bo"))


def test_masks_of_the_cavity_alone_train_and_evaluate(data, config, tmp_path):
    (tmp_path / "map.yaml").write_text("1: background\n2: cavity\n3: cavity\n4: background")
    train(data / "whole", str(tmp_path / "map.yaml"), tmp_path / "bundle", config=config([]))
    assert "right_ventricle" not in open_bundle(tmp_path / "bundle").index.label_schema
    figures = evaluate(data / "whole", str(tmp_path / "map.yaml"), tmp_path / "scores").scores["figures"]
    assert figures["cavity_dice"]["value"] > 0.9
    assert figures["ef_percent_error"]["value"] < 5
    assert not {"myocardium_dice", "rv_dice", "mass_g_error"} & figures.keys()


def test_the_starter_is_scored_on_a_set_of_right_ventricles(data, config, tmp_path):
    (tmp_path / "sets.yaml").write_text(yaml.safe_dump({"data": {"sets": [SETS[2] | {"other_convention": False}]}}))
    figures = evaluate(data, None, tmp_path / "scores", config=tmp_path / "sets.yaml").scores["figures"]
    assert figures["rv_dice"]["value"] > 0.85
    assert "cavity_dice" not in figures


@pytest.mark.parametrize(
    ("labels", "sets", "message"),
    [
        (None, [], "with --labels, or name data.sets"),
        ("acdc", SETS, "but not both"),
        (None, SETS[1:], "none shows how the bundle should draw"),
        (None, [SETS[0], SETS[0] | {"name": "Again"}], "is in two of data.sets"),
        (None, [SETS[0] | {"folder": "absent"}], 'In the data set "Whole":\n.*isn\'t a folder'),
        (None, [SETS[0] | {"labels": {1: "aorta"}}], "Whole: .1: aorta. must be"),
    ],
)
def test_sets_that_cant_be_read_are_refused_with_the_cause(data, config, labels, sets, message):
    with pytest.raises(UsageError, match=message):
        check(data, labels, config=config(sets))


def test_a_presets_right_ventricle_isnt_labelled_where_no_mask_has_one(tmp_path, rendered):
    stack, labels = rendered
    save_patient(tmp_path / "p1", stack, LabelMap(np.array([0, 2, 1, 1], np.uint8)[labels.values]))
    assert read_dataset(tmp_path, read_label_mapping("mnms")).cases[0].labelled == {Label.CAVITY, Label.COMPACT}


def test_a_cavity_mask_that_lies_on_muscle_is_refused(tmp_path, rendered):
    save_nifti(tmp_path / "data/p1.nii.gz", rendered[0].pixels[0])
    save_nifti(tmp_path / "data/p1_gt.nii.gz", rendered[1][0].myocardium.astype(np.uint8))
    (tmp_path / "map.yaml").write_text("1: cavity")
    with pytest.raises(CardiqcError, match="isn't brighter than its surroundings"):
        check(tmp_path / "data", str(tmp_path / "map.yaml"))
