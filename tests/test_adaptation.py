"""`train --from`: what it learns and keeps, and what it says of that."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch

from cardiqc_ray.cine.bundle import GATE, open_bundle, starter_gates
from cardiqc_ray.cine.cycle import segment_frames
from cardiqc_ray.cine.predictor import CinePredictor
from cardiqc_ray.cine.prepare import prepare
from cardiqc_ray.cine.training import networks
from cardiqc_ray.cine.training.adaptation import protocol, refit
from cardiqc_ray.cine.training.adaptation.change import changes, warnings
from cardiqc_ray.cine.training.adaptation.trials import plan_adapting, with_unlabelled
from cardiqc_ray.cine.training.cases import LEFT_LABELS, phantom_cases
from cardiqc_ray.cine.training.data_sets import read_sets
from cardiqc_ray.cine.training.dataset import read_dataset
from cardiqc_ray.cine.training.loss import merging
from cardiqc_ray.cine.training.score_text import REVIEWED_NOTE
from cardiqc_ray.cine.training.scoring import MEASURES, compare_exam
from cardiqc_ray.cine.training.stack_samples import StackPool
from cardiqc_ray.cine.types import PhaseMask, Prediction
from cardiqc_ray.commands.adapt import adapt_bundle
from cardiqc_ray.commands.curate import curate
from cardiqc_ray.commands.evaluate import evaluate
from cardiqc_ray.core.config import AdaptationSchedule, Config
from cardiqc_ray.core.errors import CardiqcError, UsageError
from cardiqc_ray.core.labels import Label, LabelMap
from cardiqc_ray.core.masked_stack import LEFT
from cardiqc_ray.core.types import Phase
from cardiqc_ray.labelled.label_maps import read_label_mapping
from cardiqc_ray.nets.bundle import CARD
from cardiqc_ray.nets.weights import differs_at_es, pack
from cardiqc_ray.phantom.heart import Heart
from cardiqc_ray.review.decisions import Action, Decision
from cardiqc_ray.review.labelled import ReviewedRunReader
from cardiqc_ray.review.log import append_decision
from tests.support import EARLIER_STARTER, ROOT, leave_ray_out, save_patient, table

PATIENTS = [f"secret{number}" for number in range(3)]
CONTOURS = {1: "myocardium", 2: "cavity"}


def save(root, name, seed, change=lambda values: values, slices=4):
    stack, labels = replace(Heart.random(seed), slices=slices).render()
    save_patient(root / name, stack, LabelMap(change(np.minimum(labels.values, 2))))


@pytest.fixture(scope="module")
def adapted(tmp_path_factory):
    """The starter after two steps on three phantoms, with whom each set of weights learnt from and was run on."""
    folder, given, run_on = tmp_path_factory.mktemp("adapted"), {}, {}
    for seed, name in enumerate(PATIENTS):
        save(folder / "data", name, seed)
    (folder / "labels.yaml").write_text("1: myocardium\n2: cavity\n")
    (folder / "config.yaml").write_text("data: {licence: Ours alone}\nadapt: {schedule: {steps: 2, batch: 4}}\n")
    learn, pool, seen = networks.NetworkTrial.__call__, networks.NetworkTrial._pool, set()
    predict = protocol.predict_cases

    def noting_pool(trial, cases, selection):
        seen.update(case.patient for case in cases)
        return pool(trial, cases, selection)

    def noting_trial(trial, *rest):
        seen.clear()
        learn(trial, *rest)
        given[trial.weights()] = set(seen)

    def noting_predictions(workers, task, models, cases):
        run_on.update({models[k][1].segmenters[0][0]: one.case.patient for k, one in cases})
        return predict(workers, task, models, cases)

    with pytest.MonkeyPatch.context() as monkeypatch:
        leave_ray_out(monkeypatch)
        monkeypatch.setattr(networks.NetworkTrial, "_pool", noting_pool)
        monkeypatch.setattr(networks.NetworkTrial, "__call__", noting_trial)
        monkeypatch.setattr(protocol, "predict_cases", noting_predictions)
        adapt_from(folder, folder / "bundle")
    return folder, given, run_on


def adapt_from(folder, out, data="data", **more):
    return adapt_bundle(folder / data, str(folder / "labels.yaml"), out, config=folder / "config.yaml", **more)


def test_every_network_learns_from_all_and_is_scored_before_it_has(adapted):
    folder, given, run_on = adapted
    assert [given[weights] for (weights,) in open_bundle(folder / "bundle").networks.segmenters] == [set(PATIENTS)] * 3
    blind = {weights: patient for weights, patient in run_on.items() if weights in given}
    assert sorted(blind.values()) == PATIENTS
    assert all(given[weights] == set(PATIENTS) - {patient} for weights, patient in blind.items())


def test_the_new_bundle_keeps_its_parents_credits_and_patients(adapted, tmp_path):
    folder, parent = adapted[0] / "bundle", open_bundle(None)
    bundle, card = open_bundle(folder), (folder / CARD).read_text()
    assert bundle.index.description["licence_of_data"] == parent.index.description["licence_of_data"] + "; Ours alone"
    assert {source.credit in card for source in parent.index.sources} == {True}
    assert set(bundle.index.seen) > set(parent.index.seen)
    assert "3 patients are too few to tell" in card
    assert "No mask shows the right ventricle" in card
    assert bundle.index.scores["change"]["cavity_dice"]["after"] > 0.85
    shared = [path for path in folder.rglob("*") if path.is_file() and "private" not in path.parts]
    assert folder / CARD in shared
    assert not any(b"secret" in path.read_bytes() for path in shared)
    with pytest.raises(CardiqcError, match="on every patient"):
        evaluate(adapted[0] / "data", str(adapted[0] / "labels.yaml"), tmp_path, bundle=folder)


def test_adapting_goes_on_from_its_checkpoints_to_the_same_bundle(adapted, tmp_path, monkeypatch):
    first, started, learn = adapted[0] / "bundle", [], networks.NetworkTrial.__call__
    shutil.copytree(first, tmp_path / "again", ignore=shutil.ignore_patterns("bundle.json", "*.safetensors"))
    (last,) = (one for one in (tmp_path / "again/private/checkpoints").glob("segmenter-2-*") if "blind" not in one.name)
    last.unlink()
    leave_ray_out(monkeypatch)
    monkeypatch.setattr(networks.NetworkTrial, "__call__", lambda *call: (started.append(call[0].name), learn(*call)))
    adapt_from(adapted[0], tmp_path / "again")
    assert started == ["segmenter-2"]
    before, after = (open_bundle(folder) for folder in (first, tmp_path / "again"))
    assert (before.networks, before.index.gate) == (after.networks, after.index.gate)


def test_evaluate_records_the_threshold_that_it_was_given(adapted, tmp_path, monkeypatch):
    save(tmp_path / "data", "new", 9)
    (tmp_path / "config.yaml").write_text("curate: {max_risk: 0.3}")
    leave_ray_out(monkeypatch)
    labels, bundle = str(adapted[0] / "labels.yaml"), adapted[0] / "bundle"
    evaluate(tmp_path / "data", labels, tmp_path / "out", bundle=bundle, config=tmp_path / "config.yaml")
    scores = json.loads((tmp_path / "out/scores.json").read_text())
    assert (scores["gate"], scores["max_risk"], scores["curate"]) == ("risk", 0.3, {"max_risk": 0.3})
    assert "the config set curate.max_risk to 0.3" in (tmp_path / "out/index.html").read_text()


def test_a_bundle_of_format_2_adapts_to_fewer_patients_than_it_has_folds(adapted, tmp_path, monkeypatch):
    leave_ray_out(monkeypatch)
    adapt_from(adapted[0], tmp_path, parent=EARLIER_STARTER)
    old, new = open_bundle(EARLIER_STARTER), open_bundle(tmp_path)
    changed = {name for name, content in old.files.items() if new.files[name] != content}
    assert changed == {GATE, *(f"segmenter-{k}.safetensors" for k in range(10))}
    assert new.index.recipe.enhancement == old.index.recipe.enhancement
    assert (old.index.gate.verdict, new.index.gate.verdict.detectors) == (None, starter_gates().verdict.detectors)
    assert "The verdict is the starter's" in (tmp_path / CARD).read_text()


def test_what_cant_be_adapted_is_refused(adapted, tmp_path, cardiqc):
    folder = adapted[0]
    for name, said in (("1", "of format 1"), ("infarct-1", "a bundle for infarcts")):
        parent = ROOT / "tests/formats" / name / "bundle"
        status, text = cardiqc("train", folder / "data", "--labels", "lvnc", "--from", parent, "--out", tmp_path / "a")
        assert status
        assert said in " ".join(text.split())
    with pytest.raises(UsageError, match=r"crop\.size is 32, and was 96"):
        adapt_bundle(folder / "data", "lvnc", tmp_path / "b", config=ROOT / "configs/smoke.yaml")
    with pytest.raises(UsageError, match="at least 2 patients"):
        adapt_from(folder, tmp_path / "c", "data/secret0")


def test_a_few_masks_that_dont_fit_are_left_out_and_many_are_an_error(tmp_path):
    mapping = read_label_mapping(CONTOURS)
    save(tmp_path, "shifted", 7, lambda values: np.stack([values[0], np.roll(values[1], 6, 2)]), slices=6)
    with pytest.raises(CardiqcError, match="shifted_frame12_gt"):
        read_dataset(tmp_path, mapping, without_misfits=True)
    for seed, name in enumerate(PATIENTS):
        save(tmp_path, name, seed)
    dataset = read_dataset(tmp_path, mapping, without_misfits=True)
    assert ([len(case.labels) for case in dataset.cases], len(dataset.misfits)) == ([2, 2, 2, 1], 1)
    assert dataset.cases[-1].named == Phase.ED
    with pytest.raises(CardiqcError, match="shifted_frame12_gt"):
        read_dataset(tmp_path, mapping)


def test_a_wall_that_is_drawn_at_ed_alone_is_unlabelled_at_es(tmp_path):
    save(tmp_path / "bare", "a", 1, lambda values: np.stack([values[0], values[1] * (values[1] == 2)]))
    save(tmp_path / "whole", "a", 1)
    (bare,), (whole,) = (
        read_dataset(tmp_path / name, read_label_mapping(CONTOURS)).cases for name in ("bare", "whole")
    )
    batch = StackPool([bare], open_bundle(None).index.recipe, {}).batch(24, 5, np.random.default_rng(0))
    assert {*zip(batch.systolic, (Label.COMPACT in labels for labels in batch.labelled), strict=True)} == {
        (0, 1),
        (1, 0),
    }
    drawn = {phase: PhaseMask(k, whole.labels[k], [], []) for phase, k in whole.stack.phases.items()}
    row = compare_exam(bare, Prediction(drawn, True))
    assert row["myocardium_dice"] == 1
    assert row["reference_ef_percent"] == row["ef_percent"] > 0


def test_what_a_mask_doesnt_label_is_taught_as_the_parent_has_it():
    """The parent sees wall, right ventricle, cavity beside wall, and background. The mask has cavity in the last."""
    believed = torch.full((1, 5, 1, 4), 1e-9)
    believed[0, [1, 4, 2, 1, 0, 2], 0, [0, 1, 2, 2, 3, 3]] = torch.tensor([1, 1, 0.99, 0.01, 0.99, 0.01])
    shares = torch.nn.functional.one_hot(torch.tensor([[[0, 0, 0, 2]]]), 5).movedim(3, 1).float()
    target = with_unlabelled(shares, torch.from_numpy(merging({Label.CAVITY}, 5))[None], believed.log())
    np.testing.assert_allclose(target[0, :, 0].T, np.eye(5)[[1, 4, 1, 2]], atol=1e-5)
    assert with_unlabelled(shares, torch.eye(5)[None], believed.log()).allclose(shares)


def test_a_slice_beyond_the_masks_ventricle_isnt_taught_as_a_slab_of_muscle():
    """The parent sees wall, cavity and right ventricle in one crop, and an apex of wall alone in the other."""
    believed = torch.full((2, 5, 1, 3), 1e-9)
    believed[0, [1, 2, 1, 4], 0, [0, 1, 1, 2]] = torch.tensor([1, 0.99, 0.01, 1])
    believed[1, [1, 0, 0], 0, [0, 1, 2]] = 1
    empty = torch.nn.functional.one_hot(torch.zeros(2, 1, 3, dtype=torch.long), 5).movedim(3, 1).float()
    for labelled, expected in (({Label.CAVITY}, [0, 0, 4]), ({Label.RIGHT_VENTRICLE}, [1, 2])):
        merges = torch.from_numpy(merging(labelled, 5)).expand(2, 5, 5)
        taught = with_unlabelled(empty, merges, believed.log()).argmax(1)[:, 0].tolist()
        assert (taught[0][: len(expected)], taught[1]) == (expected, [1, 0, 0])


def test_a_right_ventricle_that_is_drawn_at_ed_alone_is_unlabelled_at_es():
    (case,) = phantom_cases(1, 0)
    bare = replace(case, labels=(case.labels[0], case.labels[1].only(LEFT_LABELS)))
    assert [Label.RIGHT_VENTRICLE in labels for labels in bare.labelled_in] == [True, False]


def test_es_has_a_rule_of_its_own_that_the_frames_between_take_on_by_degrees():
    starter = open_bundle(None)
    recipe, plain = starter.index.recipe, starter.networks.segmenters[0][0]
    wider = pack(safetensors.torch.load(plain) | {"head.bias_at_es": torch.tensor([0, 0, 4.0, 4, 0])})
    stack = prepare(
        replace(Heart(slices=4, frames=4).render()[0], phases={Phase.ED: 0, Phase.ES: 2}), recipe.enhancement
    )
    volumes = []
    for weights in (plain, wider):
        models = CinePredictor(
            recipe, replace(starter.networks, cleaner=None, segmenters=[[weights]]), Config(), False, 1
        )
        volumes.append(segment_frames(models, stack, models(stack)).cavity.sum((1, 2, 3)))
    growth = volumes[1] / volumes[0]
    assert growth[0] == 1 < growth[1] < growth[2] > 1.1


def test_only_frames_of_es_teach_its_rule(adapted, tmp_path):
    starter, cases = open_bundle(None), read_dataset(adapted[0] / "data", read_label_mapping(CONTOURS)).cases
    stack = replace(cases[0].stack, pixels=cases[0].stack.pixels[:1], phases={Phase.SINGLE: 0})
    lone = [replace(cases[0], stack=stack, labels=cases[0].labels[:1])]
    schedule = AdaptationSchedule(steps=1, batch=2)
    trial = plan_adapting(starter.networks, starter.index.recipe, schedule, lone, [[]] * 3, tmp_path)[0][0].blind
    trial(lone, False, 1, lambda metrics: None)
    assert not differs_at_es(trial.weights())
    assert any(differs_at_es(weights) for (weights,) in open_bundle(adapted[0] / "bundle").networks.segmenters)


def test_a_reviewed_run_gives_what_people_accepted_or_corrected(adapted, tmp_path, without_ray):
    run = tmp_path / "run"
    (key := tmp_path / "key").write_text("0123456789abcdef" * 4)
    curate(shutil.copytree(adapted[0] / "data", tmp_path / "input"), run, key_file=key)
    moved = (tmp_path / "input").rename(tmp_path / "moved")
    with pytest.raises(CardiqcError, match="No reviewer has accepted"):
        read_sets(run, None, (), None, read_run=ReviewedRunReader())
    accepted, mended, _ = table(run, "stacks").to_dict("records")
    for stack, action, place in ((accepted, Action.KEEP, ()), (mended, Action.EXCLUDE, (Phase.ES, 0))):
        decision = Decision(
            action, "2020-01-01T00:00:00+00:00", "a", action, stack["stack_id"], stack["image_id"], *place
        )
        append_decision(run, replace(decision, frame=stack["es_frame"], region=LEFT) if place else decision)
    whole, lone = read_sets(run, None, (), None, read_run=ReviewedRunReader(moved, key)).cases
    assert (whole.patient, list(whole.stack.phases), whole.reviewed) == (accepted["subject_id"], ["ED", "ES"], True)
    assert whole.labels[0].cavity.sum() * whole.stack.grid.spacing.voxel_ml == pytest.approx(accepted["edv_ml"])
    assert Label.TRABECULAE not in whole.labelled
    assert (lone.named, lone.labels[0].cavity.any((1, 2))[:2].tolist()) == (Phase.ES, [False, True])
    with pytest.raises(CardiqcError, match="--key-file"):
        read_sets(run, None, (), None, read_run=ReviewedRunReader())
    with pytest.MonkeyPatch.context() as monkeypatch:
        leave_ray_out(monkeypatch)
        config = adapted[0] / "config.yaml"
        notes = adapt_bundle(run, None, tmp_path / "bundle", config=config, source=moved, key_file=key).notes
    assert REVIEWED_NOTE in notes


def exam_rows(dice, errors):
    unknown = {f"{side}{name}": None for name in MEASURES for side in ("", "reference_")}
    return [
        unknown
        | {"patient": k, "exam": k, "cavity_dice": score, "myocardium_dice": None, "rv_dice": None}
        | {"ef_percent": 50 + error, "reference_ef_percent": 50}
        for k, (score, error) in enumerate(zip(dice, errors, strict=True))
    ]


def test_the_card_warns_of_a_loss_and_of_too_few_patients():
    noise = np.resize([0.01, -0.01], 10)
    before, after = exam_rows([0.9] * 10, [7] * 10), exam_rows(0.93 + noise, 3 + 100 * noise)
    found = changes(before, after)
    assert {name: one["finding"] for name, one in found.items()} == {
        "cavity_dice": "better",
        "ef_percent_error": "better",
    }
    assert found["ef_percent_error"]["change"]["interval"] == pytest.approx([-4.754, -3.246], abs=1e-3)
    assert not warnings(found)
    assert ["it got worse" in text for text in warnings(changes(after, before))] == [True, True]
    for unclear in (changes(before[:4], after[:4]), changes(before, exam_rows(0.9 + noise, [7] * 10))):
        assert ["too few to tell" in text for text in warnings(unclear)] == [True]


def test_the_gate_moves_with_the_evidence(features):
    parent = refit.gates_to_refit(open_bundle(None))

    def mean_risk(copies, unreliable, wall=1):
        known = {"cavity_dice": 1, "myocardium_dice": wall, "rv_unreliable": None, "unreliable": unreliable}
        gates = refit.refit_gates(parent, [row | known for row in features] * copies, 0.9)
        return gates.risk.risks(features).mean()

    before = parent.risk.risks(features).mean()
    assert before < mean_risk(1, True) < 0.7 < 0.9 < mean_risk(100, True)
    assert mean_risk(100, False) < before == mean_risk(100, False, wall=None)
    assert parent.risk.risks(features).mean() == before


@pytest.fixture(scope="module")
def features():
    bundle, stack = open_bundle(None), Heart(slices=5).render()[0]
    predict, recipe = CinePredictor(bundle.index.recipe, bundle.networks, Config(), False, 1), bundle.index.recipe
    return predict(prepare(replace(stack, phases={"ED": 0}), recipe.enhancement)).phases["ED"].features
