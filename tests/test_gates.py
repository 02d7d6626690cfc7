"""Tests the three gates: their labels, their fitting, and what `curate` makes of each."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.model_selection import cross_val_score

from cardiqc_ray.cine import features
from cardiqc_ray.cine.bundle import PUBLISHED_GATE, open_bundle
from cardiqc_ray.cine.gates.storage import load_gates, pack_model
from cardiqc_ray.cine.published.cleaning import CleaningRules
from cardiqc_ray.cine.published.cleaning_fit import fit_cleaning
from cardiqc_ray.cine.published.feature_table import read_features
from cardiqc_ray.cine.published.gate import PublishedGate
from cardiqc_ray.cine.published.grid import Examples, fit_classifier, grid_scores, plan_grid
from cardiqc_ray.cine.published.quality_scale import QualityScale, knee
from cardiqc_ray.cine.training.calibration import rejection_threshold
from cardiqc_ray.commands.curate import curate
from cardiqc_ray.core.errors import UsageError
from cardiqc_ray.core.labels import LabelMap
from cardiqc_ray.methods.shapes import bounds, is_open, opening
from cardiqc_ray.phantom import damage
from tests.support import EARLIER_STARTER, ROOT, save_patient, table


def test_the_knee_lies_where_scores_fall_below_their_mean():
    assert knee(np.repeat([0.9, 0.3], [41, 60])) == pytest.approx(0.4)
    assert knee(np.linspace(0, 1, 101)) == pytest.approx(0.5, abs=0.011)
    assert knee(np.zeros(5)) == 0


def test_quality_labels_follow_the_published_steps():
    scores = np.repeat(np.linspace(0, 1, 401)[:, None], 2, axis=1)
    scale = QualityScale.fit(scores, scores / 2)
    assert (scale.low_below, scale.compact_floor) == ([0.25, 0.25], 0.125)
    assert scale.level == pytest.approx(0.25 + 0.5 * 0.75, abs=0.01)
    trabeculae = np.array([[0.2, 0.9], [0.3, 0.6], [0.3, 0.7], [0.9, 0.9]])
    assert scale.labels(trabeculae, np.ones((4, 2))) == ["low", "medium", "high", "high"]
    assert scale.labels(trabeculae, np.full((4, 2), 0.1)) == ["low", "low", "medium", "medium"]
    none = np.full((99, 2), np.nan)
    assert QualityScale.fit(np.vstack([scores, none]), scores / 2) == scale
    assert scale.labels(none[:1], np.ones((1, 2))) == ["medium"]


def boxes(valid, opened=0.0, area=0.02):
    return {"valid_cavity_confidence": valid, "open_ring_confidence": opened, "valid_cavity_area_share": area}


RULES = CleaningRules((-1, 1, 0.3), (0.775, 0.83, 0.88), (1, 2, -0.88))


@pytest.mark.parametrize(
    ("row", "quality", "reason"),
    [
        (boxes(0.9), "high", ""),
        (boxes(0.9, opened=0.7), "low", "close around"),
        (boxes(0.7), "low", "no clear cavity"),
        (boxes(0.8), "low", "unsure of the cavity"),
        (boxes(0.85), "medium", ""),
        (boxes(0.85, area=0.01), "low", "small"),
    ],
)
def test_the_cleaning_rules(row, quality, reason):
    found, why = RULES.judge(row)
    assert (found, why is None) == (quality, not reason)
    assert reason in (why or "")


@pytest.mark.parametrize("confidences", [None, RULES.confidences])
def test_fitting_finds_the_rules_that_made_the_data(confidences):
    draws = np.random.default_rng(0).uniform((0.75, 0, 0), (1, 0.8, 0.04), (3000, 3))
    rows = [boxes(*draw) for draw in draws.tolist()]
    rows = [
        row
        | {"open_ring": RULES.is_open(row), "unreliable": RULES.judge(row)[0] == "low"}
        | {"both_empty": False, "damaged": False}
        for row in rows
    ]
    rules = fit_cleaning(rows, confidences)
    assert np.mean([(rules.judge(row)[0] == "low") == row["unreliable"] for row in rows]) > 0.96
    assert min(rules.area_line[:2]) > 0


def test_the_opening_of_a_ring_is_found_where_the_wall_was_taken(rendered):
    labels = rendered[1][0][3]
    image, opened = damage.opened(rendered[0].pixels[0, 3].astype(np.float32), labels, 0.4, np.random.default_rng(0))
    taken = labels.myocardium & ~opened.myocardium
    assert (is_open(labels), is_open(opened), opening(labels).any()) == (False, True, False)
    assert image[taken].mean() > 2 * image[opened.myocardium].mean()
    found, true = bounds(opening(opened)), bounds(taken)
    assert np.hypot(found.x - true.x, found.y - true.y) < 4


def test_a_threshold_catches_its_share_of_the_unreliable():
    risks, unreliable = np.arange(20) / 20, np.arange(20) >= 10
    assert (risks[10:] > rejection_threshold(risks, unreliable, 0.85)).mean() == 0.9


def test_a_slice_out_of_step_with_its_neighbours_stands_out():
    values = np.zeros((5, 10, 10), np.uint8)
    for k, area in enumerate([80, 70, 20, 50, 40]):
        values[k].flat[:area] = 2
    crops = [{"sharpness_crop": sharpness, "rms_contrast_crop": 9} for sharpness in (19, 19, 4, 19, 19)]
    rows = features.stack_features(LabelMap(values), crops, True)
    assert [row["size_jump"] for row in rows] == pytest.approx([0, 0, 30 / 70, 10 / 50, 0])
    assert [row["relative_sharpness"] for row in rows] == [1, 1, 0.25, 1, 1]


@pytest.fixture(scope="module")
def examples():
    points = np.random.default_rng(0).normal(size=(60, 5))
    return Examples(points, np.array(["low", "medium", "high"])[np.digitize(points[:, :3].sum(1), [-0.7, 0.7])])


def test_the_grid_is_the_published_one(examples, tmp_path):
    counts = dict.fromkeys(["random_forest", "gradient_boosting", "svc", "mlp"], 0)
    for trial in plan_grid(examples, "published", tmp_path):
        counts[trial.model] += len(trial.settings)
    assert list(counts.values()) == [81, 72, 12, 16]


@pytest.mark.parametrize(("model", "trees"), [("random_forest", "n_estimators"), ("gradient_boosting", "max_iter")])
def test_growing_an_ensemble_scores_as_fitting_it_afresh(examples, tmp_path, model, trees):
    trial = next(trial for trial in plan_grid(examples, "published", tmp_path) if trial.model == model)
    trial = replace(trial, settings=[trial.settings[0] | {trees: count} for count in (2, 12)])
    trial(examples, False, 1, None)
    for row in grid_scores([trial]):
        pipeline = fit_classifier(model, row["settings"], examples)
        afresh = cross_val_score(pipeline, examples.features, examples.labels, cv=examples.folds(), scoring="f1_macro")
        assert row["cv_macro_f1"] == pytest.approx(afresh.mean())


@pytest.mark.parametrize("model", ["random_forest", "gradient_boosting", "svc", "mlp"])
def test_any_winner_of_the_grid_can_be_stored(examples, model):
    settings = {"random_forest": {"n_estimators": 3}, "gradient_boosting": {"max_iter": 3}, "mlp": {"max_iter": 3}}
    classifier, bundle = fit_classifier(model, settings.get(model, {}), examples), open_bundle(None)

    def stored():
        return load_gates(replace(bundle, files=bundle.files | {PUBLISHED_GATE: pack_model([None, classifier])}))

    assert (stored().published.in_shares.predict(examples.features) == classifier.predict(examples.features)).all()
    if model == "random_forest":
        classifier[-1].estimators_[0].tree_.children_left[0] = 10**6
    elif model == "gradient_boosting":
        classifier[-1]._predictors[0][0].nodes["feature_idx"][0] = 99
    else:
        return
    with pytest.raises(UsageError, match="broken tree"):
        stored()


def test_areas_are_in_mm2_wherever_a_stack_has_spacing(examples):
    in_mm2, in_shares = (
        fit_classifier("svc", {}, replace(examples, labels=np.full(60, name))) for name in ("high", "medium")
    )
    row = dict.fromkeys(["position", "lv_confidence", "cavity_confidence", "lv_area_share", "cavity_area_share"], 0.5)
    rows = [row | {"lv_area": area, "cavity_area": area} for area in (900, None)]
    assert PublishedGate(in_mm2, in_shares).qualities(rows) == ["high", "medium"]


HEADER = "slice_number,lv_confidence,lv_area,cavity_confidence,cavity_area,quality"


def test_a_feature_table_from_a_spreadsheet_reads_as_a_clean_one(tmp_path):
    (tmp_path / "a.csv").write_text(f"{HEADER},patient\n2,0.5,100,0.25,50,low,007\n")
    messy = "\ufeffPatient,Quality,Slice Number,lv_confidence,lv_area,cavity_confidence,cavity_area,\r\n"
    (tmp_path / "b.csv").write_text(messy + '007, Low ,2,0.5,"100",0.25,50,\r\n,,,,,,,\r\n')
    clean = read_features(tmp_path / "a.csv")
    assert clean.to_numpy().tolist() == [[2, 0.5, 100, 0.25, 50, "low", "007"]]
    assert read_features(tmp_path / "b.csv").equals(clean)
    for separator in ";\t":
        (tmp_path / "c.csv").write_text((tmp_path / "a.csv").read_text().replace(",", separator))
        assert read_features(tmp_path / "c.csv").equals(clean)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2", "lacks: position or slice_number, lv_confidence"),
        (f"{HEADER}\n", "has 0 rows"),
        (f"{HEADER}\n1,1,1,1,1,low\n1,1,,1,1,low", 'row 2 below the header: lv_area is "", not a number'),
        (f"{HEADER}\n1,1,1,1,1,bad", '"bad", not low, medium or high'),
        (f"{HEADER}\n1,0,5,1,1,1,low", "isn't a table"),
        (f"{HEADER},lv_area\n1,1,1,1,1,low,2", "two columns named lv_area"),
    ],
)
def test_a_faulty_feature_table_is_refused_with_the_cause(tmp_path, text, message):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(UsageError, match=message):
        read_features(tmp_path / "a.csv")


@pytest.fixture
def curated_by(tmp_path, rendered, without_ray):
    """Curate, under given settings, a heart whose slice 3 has an open ring and whose first and last are empty."""
    stack, labels = rendered
    pixels = stack.pixels / np.float32(1000)
    pixels[0, 3] = damage.open_ring(pixels[0, 3], labels[0][3], 0.7, np.random.default_rng(0))
    save_patient(tmp_path / "input/a", replace(stack, pixels=pixels), labels)

    def run(settings, bundle=None):
        (tmp_path / "c.yaml").write_text(f"curate: {{{settings}}}")
        out = tmp_path / f"run{len(list(tmp_path.iterdir()))}"
        curate(tmp_path / "input", out, config=tmp_path / "c.yaml", bundle=bundle)
        return table(out, "stacks").iloc[0], table(out, "slices").set_index(["phase", "slice_index"])

    return run


def test_another_gate_changes_the_verdicts_but_neither_risk_nor_volumes(curated_by):
    (usual, by_risk), (stack, slices) = curated_by(""), curated_by("gate: cleaning")
    assert (stack["edv_ml"], slices["risk"].tolist()) == (usual["edv_ml"], by_risk["risk"].tolist())
    assert "close around the cavity" in slices["reason"]["ED", 3]
    assert slices["keep"]["ES", 3]
    assert not slices["keep"][~slices["segmented"]].any()
    assert (by_risk["keep"] == (by_risk["risk"] <= open_bundle(None).index.gate.max_risk)).all()
    assert by_risk["open_ring_confidence"].isna().all()


def test_the_published_gate_can_spare_the_segmenter_and_then_gives_no_volumes(curated_by):
    """These networks see one slice at a time, as published. To others, a slice left out is a lost neighbour."""
    (whole, every), (stack, slices) = (
        curated_by("gate: published", EARLIER_STARTER),
        curated_by("gate: published, segment_rejected: false", EARLIER_STARTER),
    )
    assert slices["keep"].tolist() == every["keep"].tolist() == (every["quality"] != "low").tolist()
    rejected = slices[~slices["keep"]]
    assert 0 < len(rejected) < len(slices)
    assert rejected["screened_out"].all()
    assert not rejected["segmented"].any()
    assert rejected["reason"].str.endswith("so it wasn't segmented").all()
    assert whole["edv_ml"] > 0
    assert stack[["edv_ml", "ef_percent", "mass_g", "tv_percent", "coverage"]].isna().all()
    assert stack["tv_percent_kept"] == pytest.approx(whole["tv_percent_kept"])
    assert "slices_not_segmented" in stack["flags"]


def test_a_whole_stack_segmenter_can_be_spared_too(curated_by):
    stack, slices = curated_by("gate: published, segment_rejected: false")
    assert slices["segmented"].tolist() == slices["keep"].tolist()
    assert (np.isnan(stack["edv_ml"]), stack["trusted"]) == (True, False)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("segment_rejected: false", "only the published gate"),
        ("gate: cleaning, max_risk: 0.3", "not of the cleaning one"),
        ("gate: published", "format 1, and has no published gate"),
    ],
)
def test_a_gate_that_cant_do_what_is_asked_is_refused(curated_by, settings, message):
    with pytest.raises(UsageError, match=message):
        curated_by(settings, ROOT / "tests/formats/1/bundle")
