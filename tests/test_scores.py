"""Tests the figures of `evaluate` and `compare`, on inputs whose answers are known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score, roc_auc_score

from cardiqc_ray.cine.training.scoring import thirds
from cardiqc_ray.core.labels import LabelMap
from cardiqc_ray.learn import metrics
from cardiqc_ray.learn.intervals import bootstrap
from cardiqc_ray.learn.paired import finding, paired, rank_biserial
from cardiqc_ray.methods.orientation import VIEWS
from cardiqc_ray.methods.shapes import bounds


@given(st.integers(0, 99))
def test_auroc_and_macro_f1_agree_with_scikit_learn(seed):
    scores, positive = np.random.default_rng(seed).integers(0, 5, 30), np.arange(30) % 3 == 0
    assert metrics.auroc(scores, positive) == pytest.approx(roc_auc_score(positive, scores))
    expected = f1_score(positive, scores > 2, average="macro")
    assert metrics.verdict_figures(scores <= 2, positive)["macro_f1"] == pytest.approx(expected)


def test_risk_coverage_doesnt_profit_from_the_order_of_ties():
    curve = metrics.risk_coverage(np.array([9, 1, 5, 5]), np.array([True, False, False, True]))
    assert curve == pytest.approx([0, 0.5 / 2, 1 / 3, 2 / 4])


def test_calibration_error_is_the_gap_between_chance_and_outcome():
    chances, unreliable = np.repeat([0.1, 0.9], 10), np.arange(20) % 10 < np.repeat([1, 5], 10)
    assert metrics.calibration_figures(chances, unreliable)["calibration_error"] == pytest.approx(0.4 / 2)


def test_average_precision_counts_misses_and_false_boxes():
    perfect = metrics.average_precision(np.array([0.9, 0.8, 0]), np.array([1, 0.72, np.nan]))
    assert perfect == pytest.approx([1] * 5 + [51 / 101] * 5)
    assert metrics.average_precision(np.array([0.9, 0.8, 0]), np.array([np.nan, 1, 0]))[0] == pytest.approx(
        0.5 * 51 / 101
    )
    assert not metrics.average_precision(np.zeros(2), np.zeros(2)).any()


@pytest.mark.parametrize("view", VIEWS)
def test_a_box_returns_to_the_sources_orientation(view):
    region = np.zeros((20, 30), bool)
    region[2:5, 7:15] = True
    assert view.undo_box(bounds(view.apply(region)), view.apply(region).shape) == bounds(region)


def test_thirds_are_of_the_ventricle_and_start_at_its_base():
    labels = LabelMap(np.array([0, 0, 1, 1, 1, 1, 1, 1, 0], np.uint8).reshape(-1, 1, 1))
    assert thirds(labels, True) == ["base"] * 4 + ["middle"] * 2 + ["apex"] * 3
    assert thirds(labels, False) == ["apex"] * 4 + ["middle"] * 2 + ["base"] * 3


def test_more_slices_of_the_same_patients_dont_narrow_an_interval():
    rows = [{"patient": k, "value": k} for k in range(8)]
    few, many = (bootstrap(table, lambda columns: {"mean": columns["value"].mean()}) for table in (rows, rows * 20))
    assert few == many
    assert few["mean"]["interval"] == pytest.approx([1.9, 5.1], abs=0.25)


def test_a_patient_with_many_visits_counts_once():
    rows = [{"patient": k, "ef": 50 + k, "reference_ef": 50} for k in range(8)]
    once, again = (
        bootstrap(table, lambda columns: metrics.error_figures(columns, "ef")) for table in (rows, rows + rows[7:] * 9)
    )
    assert once == again
    assert again["ef_error"]["value"] == 3.5
    assert again["ef_error"] == bootstrap(rows, lambda columns: {"mean": (columns["ef"] - 50).mean()})["mean"]


def test_rank_biserial():
    assert rank_biserial(np.array([0, 1, -2, 3, 4])) == pytest.approx((1 + 3 + 4 - 2) / 10)


def test_a_gain_in_one_patient_convinces_the_slices_but_not_the_patients():
    patients, against = np.arange(300) // 50, np.full((1, 300), 0.8)
    single, every = (
        paired(against + gain, against, patients) for gain in (0.1 * (patients == 0), 0.01 + patients / 1e3)
    )
    assert single["slice_p"] < 1e-6
    assert single["slice_low"] > 0
    assert (finding(single), finding(every)) == ("no clear effect", "better")


def test_a_gain_that_repeats_dont_share_is_no_effect():
    arm, against = np.repeat([[0.79], [0.85]], 60, axis=1), np.full((2, 60), 0.8)
    arm[:, 0] = against[:, 0] = np.nan
    pair = paired(arm, against, np.arange(60) // 10)
    assert (pair["difference"], pair["slices"], pair["slices_empty_in_both"]) == (pytest.approx(0.02), 59, 1)
    assert finding(pair) == "no clear effect"
