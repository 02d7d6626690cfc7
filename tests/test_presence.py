"""Presence: which slices a ventricle reaches, how that is fitted, and what older bundles get in its place."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from cardiqc_ray.cine.bundle import open_bundle, starter_gates
from cardiqc_ray.cine.cycle import segment_frames
from cardiqc_ray.cine.masks import CropSegmentation
from cardiqc_ray.cine.predictor import CinePredictor
from cardiqc_ray.cine.prepare import prepare
from cardiqc_ray.cine.presence.decision import candidate_voxels, presence_of
from cardiqc_ray.cine.presence.evidence import FrameEvidence
from cardiqc_ray.cine.presence.model import Presence, Regression, without_gaps
from cardiqc_ray.cine.presence.terms import stack_terms
from cardiqc_ray.cine.training.cases import phantom_cases
from cardiqc_ray.cine.training.presence_fit import Example, moved_towards, teaching_stacks
from cardiqc_ray.core.config import Config
from cardiqc_ray.core.labels import BOTH_VENTRICLES, LabelMap
from cardiqc_ray.core.types import Phase
from cardiqc_ray.phantom.heart import Heart
from tests.support import ROOT

LEFT = "left_ventricle"
_DISTANCE = np.hypot(*np.indices((48, 48)) - 24)


def rings(radii, chances):
    """Draw slices whose cavity has these radii inside a wall, and which are ventricle with these chances."""
    values = np.array([2 * (radius > _DISTANCE) + (abs(_DISTANCE - radius - 2) <= 2) for radius in radii])
    chances = np.array(chances, "f4")[:, None, None, None]
    probabilities = chances * np.eye(5, dtype="f4")[values] + (1 - chances) * np.eye(5, dtype="f4")[0]
    pixels = dict(enumerate(np.array([100, 40, 200], np.uint8)[values]))
    sureness = np.concatenate([chances, 0 * chances], 2).repeat(2, 3)
    return CropSegmentation.of_probabilities(probabilities, BOTH_VENTRICLES), pixels, sureness


def pair_terms(base_at_es, order=1):
    ed = rings([15, 15, 14, 12, 9, 5][::order], [1] * 6)
    es = rings([12, 11, 10, 8, 6, 3][::order], [base_at_es, 1, 1, 1, 1, 1][::order])
    return stack_terms({Phase.ED: FrameEvidence.of(*ed), Phase.ES: FrameEvidence.of(*es)})


def test_the_folds_log_odds_are_averaged_so_that_one_unsure_fold_doesnt_outvote_two():
    segmentation, pixels, sure = rings([15, 12], [1, 1])
    evidence = FrameEvidence.of(segmentation, pixels, np.concatenate([0.99 * sure, 0.99 * sure, 0.01 * sure], 1))
    assert evidence.ventricles["left_ventricle"].peak == pytest.approx(1 / (1 + 99 ** (-1 / 3)))


def predictor(presence=None):
    starter = open_bundle(None)
    networks = replace(starter.networks, cleaner=None, presence=presence or starter.networks.presence)
    return CinePredictor(starter.index.recipe, networks, Config(curate={"folds": 1}), False, 1)


def test_a_present_slice_gets_its_whole_outline_and_an_absent_one_none():
    sure, (faint, *_) = rings([10] * 3, [1] * 3)[0], rings([10] * 3, [0.3, 0.9, 0.9])
    assert not faint.labels.values[0].any()
    decided = faint.where_present({LEFT: np.array([True, True, False])})
    np.testing.assert_array_equal(decided.labels.values[:2], sure.labels.values[:2])
    assert not decided.labels.values[2].any()
    np.testing.assert_allclose(decided.probabilities.sum(-1), 1, atol=1e-6)


def test_no_term_depends_on_the_order_of_the_slices():
    forwards, backwards = (pair_terms(0.4, order)[Phase.ES][LEFT] for order in (1, -1))
    assert forwards["last_at_base_of_es"].round().tolist() == [1, 1, 0, 0, 0, 0]
    for name, values in forwards.items():
        np.testing.assert_allclose(values, backwards[name][::-1], atol=1e-5, err_msg=name)


def test_unfitted_presence_is_the_networks_own():
    chances = Presence().left_ventricle.chances(pair_terms(0.4)[Phase.ES][LEFT])
    assert chances == pytest.approx([0.4, 1, 1, 1, 1, 1], abs=0.003)
    raw, *_ = rings([10] * 3, [0.3, 0.9, 0.9])
    cleaned = predictor(Presence()).cropping.clean(raw, {LEFT: np.array([True, True, False])})
    np.testing.assert_array_equal(cleaned.labels.values, raw.labels.values)


def test_a_slice_between_two_of_the_ventricle_is_ventricle():
    assert without_gaps(np.array([0.1, 0.9, 0.2, 0.8, 0.3, 0])).tolist() == [0.1, 0.9, 0.8, 0.8, 0.3, 0]


def test_an_empty_slice_has_the_cavity_that_its_neighbours_suggest():
    values = np.zeros((6, 1, 100), np.uint8)
    values[1, :, :100] = values[3, :, :60] = values[4, :, :30] = 2
    voxels = candidate_voxels(LabelMap(values), LEFT, np.array([20, 0, 0, 0, 0, 12]))
    assert voxels.tolist() == [100, 100, 80, 60, 30, 12]


@pytest.mark.parametrize(("sureness", "drawn"), [(0.95, False), (0.1, True)])
def test_ten_patients_teach_another_basal_convention_at_es(sureness, drawn):
    terms = pair_terms(sureness)
    patient = [
        Example(LEFT, terms[Phase.ED][LEFT], np.ones(6, bool), 1, 0),
        Example(LEFT, terms[Phase.ES][LEFT], np.array([drawn, *[True] * 5]), 1, 0),
    ]
    parent = starter_gates().presence
    moved = moved_towards(parent, patient * 10)
    assert (parent.left_ventricle.chances(patient[1].terms)[0] >= 0.5) != drawn
    for example in patient:
        assert ((moved.left_ventricle.chances(example.terms) >= 0.5) == example.drawn).all()
    assert moved.right_ventricle == parent.right_ventricle


def test_only_stacks_that_show_the_ventricles_end_teach_presence():
    (case,) = phantom_cases(1, 0)
    copies = [copy for copy, _ in teaching_stacks([case])]
    drawn = [[labels.ventricle.any((1, 2)).tolist() for labels in copy.labels] for copy in copies]
    inside = [True] * (len(case.labels[0]) - 2)
    assert drawn == [[[False, *inside, False]] * 2, [[False, False, *inside, False]] * 2, [inside] * 2, *[[inside]] * 2]
    np.testing.assert_array_equal(copies[1].stack.pixels[0, 0], case.stack.pixels[1, 0])
    assert not list(teaching_stacks([copies[2], replace(case, other_convention=True)]))


@pytest.mark.parametrize(
    ("frames", "slices"), [(2, slice(None)), (1, slice(None)), (2, slice(1, -1)), (2, slice(3, None))]
)
def test_a_phantoms_mask_holds_the_slices_that_are_present(frames, slices):
    models, (stack, truth) = predictor(), Heart(slices=8, frames=frames).render(right_ventricle=True)
    prediction = models(prepare(replace(stack, pixels=stack.pixels[:, slices]), models.recipe.enhancement))
    for mask in prediction.phases.values():
        for ventricle in (LEFT, "right_ventricle"):
            expected = truth[mask.frame].region(ventricle)[slices].any((1, 2)).tolist()
            assert (presence_of(mask.features, ventricle) >= 0.5).tolist() == expected
            assert mask.labels.region(ventricle).any((1, 2)).tolist() == expected
        for row, voxels in zip(mask.features, mask.labels.cavity.sum((1, 2)), strict=True):
            assert row["lv_candidate_voxels"] == voxels or not voxels


def test_the_other_frames_end_as_ed_and_es_do():
    """This presence drops the basal slice at ES, though the networks are sure of it in every frame."""
    strict = Regression(weights={"peak": 1, "last_at_base_of_es": -12})
    models, stack = predictor(Presence(left_ventricle=strict)), Heart(slices=7, frames=12).render()[0]
    prepared = prepare(replace(stack, phases={Phase.ED: 0, Phase.ES: 6}), models.recipe.enhancement)
    drawn = segment_frames(models, prepared, models(prepared)).ventricle.any((2, 3))
    assert drawn[[11, 0, 1], 1].all()
    assert not drawn[5:8, 1].any()
    assert np.count_nonzero(np.diff(drawn[:, 1])) == 2
    assert drawn[:, 2:6].all()


@pytest.mark.parametrize(
    ("rule", "fitted"),
    [
        ({}, True),
        ({"basal_ring": 0.6, "basal_ring_at_es": None}, True),
        ({"basal_ring_at_es": 0}, False),
    ],
)
def test_a_bundle_of_format_3_gets_the_starters_presence_unless_it_kept_open_rings(rule, fitted, tmp_path):
    path = shutil.copytree(ROOT / "tests/formats/3/bundle", tmp_path / "bundle") / "bundle.json"
    stored = json.loads(path.read_text())
    stored["recipe"]["segmenter"] |= rule
    path.write_text(json.dumps(stored))
    assert starter_gates().presence != Presence()
    assert open_bundle(path.parent).networks.presence == (starter_gates().presence if fitted else Presence())
