"""The order of training: split, networks, features out of fold, the gates, and one final test."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from cardiqc_ray.cine.measures import LVNC_TV_PERCENT, fullest, trabeculated_percent
from cardiqc_ray.cine.published.grid import macro_f1
from cardiqc_ray.cine.published.quality_labels import label_slices
from cardiqc_ray.cine.published.quality_scale import QUALITIES
from cardiqc_ray.cine.published.slice_dice import DiceTrial, read_dice
from cardiqc_ray.cine.training.baselines import with_baselines
from cardiqc_ray.cine.training.cases import Case
from cardiqc_ray.cine.training.corruption import CorruptedCase, damaged_copies
from cardiqc_ray.cine.training.fitting import Fitted, Scored
from cardiqc_ray.cine.training.folds import Trained
from cardiqc_ray.cine.training.predictions import predict_cases
from cardiqc_ray.cine.training.scoring import compare, compare_slices, judged, with_trust
from cardiqc_ray.cine.training.summary import summarise
from cardiqc_ray.cine.types import Prediction
from cardiqc_ray.core.config import Recipe
from cardiqc_ray.core.errors import UsageError
from cardiqc_ray.core.labels import Label
from cardiqc_ray.core.types import Array, Phase, Row
from cardiqc_ray.learn.intervals import bootstrap
from cardiqc_ray.learn.metrics import column
from cardiqc_ray.learn.split import Split, split_sets
from cardiqc_ray.learn.workers import Workers
from cardiqc_ray.phantom.damage import open_ring


def split_cases(cases: Sequence[Case], recipe: Recipe, expert_trabeculae: bool) -> Split:
    """Folds are balanced for non-compaction where the labels can show it, and otherwise for the groups."""
    groups, shares = {case.patient: case.group for case in cases}, defaultdict[str, float](float)
    for case in cases:
        share = trabeculated_percent(case.labels[case.stack.phases.get(fullest(case.stack.phases), 0)])
        shares[case.patient] = max(shares[case.patient], share or 0)
    strata = {patient: f"{shares[patient] >= LVNC_TV_PERCENT} {group}" for patient, group in groups.items()}
    data = recipe.data
    shares_of = {one.name: one.test_share for one in data.sets if one.test_share is not None}
    # A patient goes with the first data set that has them.
    homes = {case.patient: case.data_set or "" for case in reversed(cases)}
    sets = [
        (
            {patient: group for patient, group in groups.items() if homes[patient] == name},
            shares_of.get(name, data.test_share),
        )
        for name in [one.name for one in data.sets] or [""]
    ]
    split = split_sets(sets, data.folds, recipe.seed, strata if expert_trabeculae else None)
    walled = any(Label.COMPACT in case.labelled for case in cases)
    needed = {Label.COMPACT} if walled else set()
    standard = {case.patient for case in cases if case.sets_the_standard and needed <= case.labelled}
    if any(standard.isdisjoint(part) for part in (split.test, *split.folds)):
        raise UsageError(
            "The test set and every fold each need a patient whose left ventricle is drawn in the bundle's own "
            "convention, with its wall if any set has one. Add such patients, or change test_share or data.folds."
        )
    if recipe.detector.slices == "high" and not walled:
        raise UsageError("detector.slices: high needs masks with a wall, since the quality labels come from those.")
    return split


def predict_out_of_fold(
    cases: Sequence[Case], split: Split, trained: Trained, recipe: Recipe, workers: Workers
) -> tuple[list[Row], list[Row], list[Row]]:
    """The rows of the exams, of their slices, and of damaged copies of some slices."""
    fold_of = {patient: fold for fold, patients in enumerate(split.folds) for patient in patients}
    standard = [case for case in cases if case.sets_the_standard]
    corrupted_cases = [*map(CorruptedCase, cases), *damaged_copies(standard, recipe.gate.damaged_copies, recipe.seed)]
    ensembles = [trained.blind_to(fold) for fold in range(len(split.folds))]
    seen = predict_cases(
        workers,
        "Segmenting out of fold",
        recipe,
        ensembles,
        [(fold_of[one.case.patient], one) for one in corrupted_cases],
    )
    exams, slices = compare(cases, seen[: len(cases)], recipe.gate.unreliable_dice)
    exams = [row | {"fold": fold_of[cases[row["exam"]].patient]} for row in exams]
    real = [
        row | {"fold": fold_of[cases[row["exam"]].patient], "damaged": False}
        for row in _labelled(slices, cases, trained.qualities)
    ]
    damaged = [
        row | {"fold": fold_of[corrupted.case.patient]}
        for corrupted, prediction in zip(corrupted_cases[len(cases) :], seen[len(cases) :], strict=True)
        for row in damaged_slices(corrupted, prediction, recipe.gate.unreliable_dice)
    ]
    return exams, real, damaged


def damaged_slices(corrupted: CorruptedCase, prediction: Prediction, unreliable_dice: float) -> list[Row]:
    rows = []
    for row in compare_slices(corrupted.case, prediction, unreliable_dice):
        if damage := corrupted.damage.get((corrupted.case.stack.phases[row["phase"]], row["slice_index"])):
            opened = row["open_ring"] or (damage[0] is open_ring and row["cavity_iou"] is not None)
            rows.append(row | {"damaged": True, "damage": damage[0].__name__, "open_ring": opened})
    return rows


def final_test(cases: Sequence[Case], trained: Trained, fitted: Fitted, recipe: Recipe, workers: Workers) -> Scored:
    """Nothing is chosen or fitted after this."""
    seen = predict_cases(workers, "Final test", recipe, [trained.whole()], [(0, CorruptedCase(case)) for case in cases])
    exams, slices = compare(cases, seen, recipe.gate.unreliable_dice)
    standard = [case for case in cases if case.sets_the_standard]
    kinds = [DiceTrial.plan(f"test-{k}", own, standard) for k, own in enumerate(zip(*trained.segmenters, strict=True))]
    workers.run("Labelling the test slices", kinds, standard)
    labels = label_slices(standard, [read_dice([trial]) for trial in kinds], trained.scale)
    rows = with_baselines(judged(_labelled(slices, cases, labels), fitted.gates, "risk"), fitted.baselines)
    exams = with_trust(exams, rows, fitted.ef_interval, recipe.gate.widest_ef)
    scores = summarise(exams, rows)
    scores["figures"] |= _three_classes(
        [row for row in rows if row["label"] and (row["lv_iou"], row["cavity_iou"]) != (None, None)]
    )
    return Scored(exams, rows, scores)


def _labelled(slices: Sequence[Row], cases: Sequence[Case], labels: Mapping[str, Array]) -> list[Row]:
    """With each slice's quality label, or None where its case has none."""

    def label(case: Case, phase: Phase, index: int) -> str | None:
        return labels[case.name][case.stack.phases[phase], index] if case.name in labels else None

    return [row | {"label": label(cases[row["exam"]], row["phase"], row["slice_index"])} for row in slices]


def _three_classes(rows: Sequence[Row]) -> dict[str, Row]:
    """The published gate's own score, beside that of guessing the labels in their proportions."""
    labels = column(rows, "label")
    guesses = np.random.default_rng(0).permutation(labels)
    levels = [
        {"patient": row["patient"]}
        | {
            name: QUALITIES.index(one)
            for name, one in zip("abc", (row["label"], row["published_quality"], guess), strict=True)
        }
        for row, guess in zip(rows, guesses, strict=True)
    ]
    return bootstrap(
        levels,
        lambda own: {
            "quality_macro_f1": macro_f1(own["a"], own["b"]),
            "quality_macro_f1_random": macro_f1(own["a"], own["c"]),
        },
    )
