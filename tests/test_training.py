import json
from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from cardiqc_ray.commands import train as train_command
from cardiqc_ray.core.config import DataConfig, Loss, Recipe, SegmenterSchedule
from cardiqc_ray.core.errors import CardiqcError, UsageError
from cardiqc_ray.core.types import LabelMap
from cardiqc_ray.io.label_maps import read_legend
from cardiqc_ray.models.bundle import CARD, open_bundle
from cardiqc_ray.phantom.heart import Heart
from cardiqc_ray.training import loop, losses
from cardiqc_ray.training.cases import phantom_cases
from cardiqc_ray.training.dataset import read_cases, without_repeats
from cardiqc_ray.training.networks import plan_trials
from cardiqc_ray.training.samples import Samples
from cardiqc_ray.training.scoring import auroc
from cardiqc_ray.training.split import split_patients
from tests.support import BIN, ROOT, in_process, run_watched, save_nifti, save_patient

SMOKE = ROOT / "configs/smoke.yaml"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("labelled")
    for number in range(6):
        save_patient(root / f"secret{number}", *replace(Heart.random(number), slices=5).render())
    return root


@given(st.lists(st.sampled_from(["DCM", "NOR", None]), min_size=4, max_size=60), st.integers(0, 99))
def test_every_patient_is_in_exactly_one_part_of_a_split(groups, seed):
    patients = {f"p{number}": group for number, group in enumerate(groups)}
    split = split_patients(patients, DataConfig(), seed)
    assert sorted(split.train + split.calibration + split.test) == sorted(patients)
    assert min(map(len, vars(split).values())) >= 1
    assert split == split_patients(dict(reversed(patients.items())), DataConfig(), seed)


def test_a_split_takes_from_each_group_alike():
    patients = {f"p{number}": "ABCDE"[number // 20] for number in range(100)}
    assert Counter(patients[name] for name in split_patients(patients, DataConfig(), 0).test) == dict.fromkeys(
        "ABCDE", 4
    )
    with pytest.raises(UsageError, match="none to train on"):
        split_patients({"a": None, "b": None}, DataConfig(), 0)


def test_the_check_names_every_patient_at_fault(tmp_path, rendered):
    stack, labels = rendered
    save_patient(tmp_path / "good", stack, labels)
    save_patient(tmp_path / "value", stack, LabelMap(labels.values + (labels.values == 3).astype(np.uint8)))
    save_nifti(save_patient(tmp_path / "shape", stack, labels) / "shape_frame12_gt.nii.gz", labels.values[0, :5])
    (save_patient(tmp_path / "unlabelled", stack, labels) / "unlabelled_frame01_gt.nii.gz").unlink()
    with pytest.raises(CardiqcError) as raised:
        read_cases(tmp_path, read_legend("lvnc"))
    shape, unlabelled, value = str(raised.value).splitlines()
    assert shape.startswith("shape: shape_frame12_gt.nii.gz: the mask's shape")
    assert "has no mask" in unlabelled
    assert 'the value 4, which the label map "lvnc" doesn\'t define' in value


@pytest.mark.parametrize("wrong", ["acdc", "mnms"])
def test_the_wrong_label_map_is_noticed(data, wrong):
    with pytest.raises(CardiqcError, match="doesn't surround a brighter cavity"):
        read_cases(data, read_legend(wrong))


def test_one_exam_under_two_names_is_used_once(tmp_path, rendered):
    stack, labels = rendered
    save_patient(tmp_path / "a", stack, labels)
    save_patient(tmp_path / "b", stack, LabelMap(labels.values[[0, 0]]))
    save_patient(tmp_path / "c", replace(stack, pixels=2 * stack.pixels[..., ::-1]), LabelMap(labels.values[..., ::-1]))
    distinct, repeats = without_repeats(read_cases(tmp_path, read_legend("lvnc")))
    assert ([case.patient for case in distinct], repeats) == (["a"], {"b": "a", "c": "a"})


def test_a_map_with_trabeculae_needs_masks_with_them(tmp_path, rendered):
    save_patient(tmp_path / "a", rendered[0], LabelMap(np.minimum(rendered[1].values, 2)))
    with pytest.raises(UsageError, match="no mask does"):
        read_cases(tmp_path, read_legend("lvnc"))


def test_augmented_labels_stay_on_their_pixels():
    samples, rng = Samples(phantom_cases(1, 0), Recipe()), np.random.default_rng(0)
    crops, shares = samples.for_segmenter(40, rng)
    np.testing.assert_allclose(shares.sum(-1), 1, atol=0.02)
    assert not shares[..., 1:].any((1, 2, 3)).all()
    assert auroc(crops[(shares[..., 1:3] > 0.9).any(-1)], shares[(shares[..., 1:3] > 0.9).any(-1)][:, 2] > 0.9) > 0.98
    images, boxes = samples.for_detector(40, rng)
    centres = [images[int(n), int(128 * y), int(128 * x)] / images[int(n)].max() for n, _, x, y, _, _ in boxes]
    assert np.percentile(centres, 15) > 0.4


def test_lovasz_of_a_hard_prediction_is_one_minus_iou():
    def classes(*labels):
        return torch.nn.functional.one_hot(torch.tensor([[labels]]), 2).movedim(3, 1).float()

    assert losses.lovasz(classes(0, 1, 1, 1), classes(0, 0, 1, 1)) == pytest.approx(1 - (1 / 2 + 2 / 3) / 2)


@pytest.mark.parametrize("term", ["cross_entropy", "dice", "lovasz", "binary_cross_entropy"])
def test_each_loss_is_zero_only_for_the_right_answer(term):
    target = torch.nn.functional.one_hot(torch.arange(64).reshape(1, 8, 8) % 4).movedim(3, 1).float()
    config = Loss(**{"cross_entropy": 0, "dice": 0, term: 1})
    assert losses.segmentation_loss(30 * target, target, config) == pytest.approx(0, abs=1e-4)
    assert losses.segmentation_loss(30 * target.roll(1, 1), target, config) > 0.4


@given(st.integers(0, 99))
def test_auroc_agrees_with_scikit_learn(seed):
    scores, positive = np.random.default_rng(seed).integers(0, 5, 30), np.arange(30) % 3 == 0
    assert auroc(scores, positive) == pytest.approx(roc_auc_score(positive, scores))


def test_interrupted_training_ends_on_the_same_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_SECONDS_BETWEEN_CHECKPOINTS", 0)

    def fit(name, stop_at=None):
        torch.manual_seed(0)
        network, history = torch.nn.Linear(8, 8), []

        def batch_loss(rng):
            points = torch.as_tensor(rng.normal(size=(16, 8))).float()
            return (network(points) - points).square().mean()

        def report(metrics):
            history.append(metrics["loss"])
            if metrics["step"] == stop_at:
                raise KeyboardInterrupt

        loop.fit(network, batch_loss, SegmenterSchedule(steps=60, rate=0.1), 0, tmp_path / name, report)
        return network.weight, history

    whole, history = fit("whole")
    with pytest.raises(KeyboardInterrupt):
        fit("parts", stop_at=25)
    resumed, rest = fit("parts")
    assert len(rest) == 35
    assert resumed.equal(whole)
    assert history[-1] < history[0] / 20


def test_other_data_or_settings_dont_resume_from_a_checkpoint(tmp_path):
    def paths(recipe, cases):
        return [trial.checkpoint for trial in plan_trials(recipe, cases, tmp_path)]

    cases = phantom_cases(2, 0)
    detector, segmenter = paths(Recipe(), cases)
    for other in (cases[:1], [case.with_derived_trabeculae() for case in cases]):
        assert not {detector, segmenter} & set(paths(Recipe(), other))
    assert [path in (detector, segmenter) for path in paths(Recipe(crop={"size": 96}), cases)] == [True, False]


def test_no_model_or_gate_sees_a_patient_that_it_is_scored_on(data, tmp_path, monkeypatch):
    seen = {}

    def run_trials(session, trials, cases, gpus, logs, report):
        seen["networks"] = {case.patient for case in cases if not case.synthetic}
        for trial in trials:
            trial(cases, False, 1, lambda metrics: None)

    def spy(name):
        real = getattr(train_command, name)

        def call(cases, *rest):
            seen[name] = {case.patient for case in cases}
            return real(cases, *rest)

        monkeypatch.setattr(train_command, name, call)

    monkeypatch.setattr(train_command, "run_trials", run_trials)
    monkeypatch.setattr("cardiqc_ray.commands.evaluate.through_models", in_process)
    spy("fit_gate")
    spy("compare")
    train_command.train(data, "lvnc", tmp_path, config=SMOKE)
    assert sorted(name for part in seen.values() for name in part) == [f"secret{number}" for number in range(6)]
    with pytest.raises(UsageError, match="finished bundle"):
        train_command.train(data, "lvnc", tmp_path, config=SMOKE)


def test_train_and_evaluate_on_ray_stay_on_this_machine(data, tmp_path):
    arguments = [data, "--labels", "lvnc", "--out"]
    output = run_watched([BIN / "cardiqc", "train", *arguments, "bundle", "--config", SMOKE], tmp_path)
    assert "detector: step 3 of 3" in output
    bundle = open_bundle(tmp_path / "bundle")
    assert bundle.index.trabeculae == "labelled"
    assert "1 unseen patients" in (tmp_path / "bundle" / CARD).read_text()
    assert not any(b"secret" in path.read_bytes() for path in (tmp_path / "bundle").iterdir() if path.is_file())

    output = run_watched([BIN / "cardiqc", "evaluate", *arguments, "scores", "--bundle", "bundle"], tmp_path)
    assert "5 patients that the bundle was trained or calibrated on were left out" in output
    assert "secret" not in (tmp_path / "scores/index.html").read_text()
    split = json.loads((tmp_path / "bundle/private/split.json").read_text())
    assert list(pd.read_parquet(tmp_path / "scores/private/names.parquet")["name"]) == split["test"]
    assert json.loads((tmp_path / "scores/scores.json").read_text())["figures"] == bundle.index.scores["figures"]
