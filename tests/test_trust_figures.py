"""The figures that say what `trusted` and the intervals are worth."""

import numpy as np
import pytest

from cardiqc_ray.cine.training.records import ExamVerdict
from cardiqc_ray.cine.training.score_text import FIGURES
from cardiqc_ray.cine.training.scoring import DICE_COLUMNS, MEASURES
from cardiqc_ray.cine.training.summary import _exam_figures
from cardiqc_ray.learn.intervals import bootstrap

UNKNOWN = dict.fromkeys([*DICE_COLUMNS, *MEASURES, *(f"reference_{name}" for name in MEASURES), "beyond_ventricle"])


def figures(**columns):
    """The figures of exams that have these columns, with every other one null."""
    rows = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
    nulls = UNKNOWN | dict.fromkeys(ExamVerdict.__annotations__)
    found = bootstrap([nulls | row | {"patient": k} for k, row in enumerate(rows)], _exam_figures)
    return {name: figure["value"] for name, figure in found.items()}


def test_the_left_ventricles_trust_is_scored_over_all_exams_with_a_reference():
    found = figures(
        reference_ef_percent=[50, 50, 50, 50, None],
        ef_percent=[52, 62, 42, None, None],
        ef_low=[49, 57, 33, None, None],
        ef_high=[55, 67, 51, None, None],
        trusted=[True, True, False, False, False],
        beyond_ventricle=[False, True, True, True, True],
    )
    expected = {
        "trusted": 2 / 4,
        "ef_far_off": 1 / 3,
        "ef_far_off_trusted": 1 / 2,
        "beyond_ventricle_trusted": 1 / 2,
        "ef_percent_error_trusted": 7,
        "ef_percent_bias": 2,
        "ef_interval_holds": 2 / 3,
        "ef_interval_width": 10,
        "ef_width_auroc": 1,
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected)
    assert found.keys() <= FIGURES.keys()
    assert not [name for name in found if name.startswith(("rv_", "edv", "es"))]


def test_the_right_ventricle_and_the_volumes_have_their_own_figures():
    measured = {"reference_rv_ef_percent": [50, 50, 50, 50], "rv_ef_percent": [39, 49, 48, 30]}
    assert "rv_trusted" not in figures(**measured)
    found = figures(
        **measured,
        rv_trusted=[True, True, True, False],
        rv_ef_low=[34, 44, 43, 20],
        rv_ef_high=[44, 54, 53, 40],
        reference_edv_ml=[100] * 4,
        edv_low_ml=[90, 90, 90, 101],
        edv_high_ml=[110, 110, 110, 111],
    )
    expected = {
        "rv_trusted": 3 / 4,
        "rv_ef_far_off_trusted": 1 / 3,
        "rv_ef_percent_bias": -8.5,
        "rv_ef_interval_holds": 1 / 2,
        "rv_ef_interval_width": 10,
        "edv_interval_holds": 3 / 4,
        "edv_interval_width": 20,
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected)
    assert found.keys() <= FIGURES.keys()


def test_no_share_of_fifteen_exams_is_certain():
    exam = UNKNOWN | {"reference_ef_percent": 50, "ef_percent": 51, "ef_low": 46, "ef_high": 56}
    exam |= {"trusted": True, "beyond_ventricle": False}
    found = bootstrap([exam | {"patient": k} for k in range(15)], _exam_figures)
    for name in ("ef_far_off_trusted", "beyond_ventricle_trusted", "beyond_ventricle", "trusted", "ef_interval_holds"):
        assert np.ptp(found[name]["interval"]) == pytest.approx(0.204, abs=1e-3), name
