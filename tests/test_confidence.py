"""When a score has a confidence interval, and what stands in its place otherwise."""

import numpy as np
import pytest

from cardiqc_ray.learn.intervals import bootstrap
from cardiqc_ray.learn.metrics import Share, auroc, mean
from cardiqc_ray.learn.paired import finding, paired
from cardiqc_ray.learn.statistics import decision_figures
from cardiqc_ray.lge.training.score_text import main_tables


def interval_of_mean(values, patients=None, kind=float):
    rows = [{"patient": k, "value": value} for k, value in zip(patients or range(len(values)), values, strict=True)]
    return bootstrap(rows, lambda columns: {"mean": kind(mean(columns["value"]))})["mean"]["interval"]


def test_a_figure_needs_five_patients_of_its_own_for_an_interval():
    assert interval_of_mean([2, 3, 4, 5, 6]) is not None
    assert interval_of_mean([2, 3] * 10, patients=[0, 1] * 10) is None
    assert interval_of_mean([2, 3, 4, 5] + [None] * 20) is None


def test_none_of_fifteen_is_not_a_certain_nought():
    assert interval_of_mean([False] * 15 + [None] * 5, kind=Share) == pytest.approx([0, 0.204], abs=1e-3)
    assert interval_of_mean([True] * 30, patients=[*range(15)] * 2, kind=Share) == pytest.approx([0.796, 1], abs=1e-3)
    assert interval_of_mean([1] * 15) == [1, 1]  # A distance of one frame is no share.


@pytest.mark.parametrize(("positives", "noise", "has_interval"), [(2, 3, False), (15, 3, True), (15, 0, False)])
def test_an_auroc_has_no_interval_from_a_few_of_one_kind_or_without_a_miss(positives, noise, has_interval):
    scores = (np.arange(40) < positives) + noise * np.random.default_rng(0).random(40)
    rows = [{"patient": k, "score": score, "positive": k < positives} for k, score in enumerate(scores)]
    found = bootstrap(rows, lambda columns: {"auroc": auroc(columns["score"], columns["positive"] == 1)})
    assert (found["auroc"]["interval"] is not None) == has_interval


def test_two_infarct_patients_get_no_intervals_and_the_tables_say_why():
    rows = [{"patient": k, "dice": dice} for k, dice in enumerate((0.8, 0.9))]
    scores = {"patients": 2, "abnormal": 1, "slices": 9, "missed": 0, "decider": "a"}
    scores["segmentation"] = bootstrap(rows, lambda columns: {"cavity_dice": mean(columns["dice"])})
    scores["deciders"] = {"a": {"patients": decision_figures(np.array([0.1, 0.9]), np.array([False, True]))}}
    masks, decisions = main_tables(scores)
    assert masks.rows == [["3D Dice, cavity", "0.850 (too few patients)"]]
    assert decisions.rows == [["a", *["1.00 (too few patients)"] * 6, "0.01"]]


def test_two_patients_cant_show_one_arm_to_be_better():
    assert finding(paired(np.linspace([0.85], [0.9], 20).T, np.full((1, 20), 0.8), np.arange(20) // 10)) == (
        "too few patients"
    )
