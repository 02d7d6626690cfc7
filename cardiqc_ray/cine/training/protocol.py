"""The steps of training around the networks: the split, the predictions out of fold, and one final test."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from cardiqc_ray.cine.measures import LVNC_TV_PERCENT, trabeculated_percent
from cardiqc_ray.cine.presence.model import Presence
from cardiqc_ray.cine.published.quality_labels import label_test_slices, with_quality_labels
from cardiqc_ray.cine.published.scores import quality_figures
from cardiqc_ray.cine.settings import CineSettings
from cardiqc_ray.cine.training.cases import Case
from cardiqc_ray.cine.training.corruption import CorruptedCase, damaged_copies
from cardiqc_ray.cine.training.fitting import FittedGates
from cardiqc_ray.cine.training.folds import Trained
from cardiqc_ray.cine.training.predictions import predict_as_curated, predict_cases
from cardiqc_ray.cine.training.presence_fit import fit_presence
from cardiqc_ray.cine.training.records import Scored, ScoredSlice
from cardiqc_ray.cine.training.scoring import Compared, compare, compare_slices
from cardiqc_ray.cine.training.spoiling import SpoiltExam, measure_copies, spoilt_copies
from cardiqc_ray.cine.training.summary import judge_and_score
from cardiqc_ray.cine.types import Prediction
from cardiqc_ray.cine.verdict.model import VerdictModel
from cardiqc_ray.core.config import Recipe
from cardiqc_ray.core.errors import UsageError
from cardiqc_ray.core.labels import Label
from cardiqc_ray.core.types import Phase, fullest
from cardiqc_ray.learn.split import Split, split_sets
from cardiqc_ray.learn.workers import Workers
from cardiqc_ray.phantom.damage import open_ring


def split_cases(cases: Sequence[Case], recipe: Recipe, expert_trabeculae: bool) -> Split:
    """Split the patients into folds and a test set.

    The folds are balanced for the groups, and also for non-compaction where the labels can show it.
    """
    data, groups = recipe.data, {case.patient: case.group for case in cases}
    test_shares = {data_set.name: data_set.test_share for data_set in data.sets if data_set.test_share is not None}
    # A patient goes with the first data set that has them.
    set_of = {case.patient: case.data_set or "" for case in reversed(cases)}
    sets = [
        (
            {patient: group for patient, group in groups.items() if set_of[patient] == name},
            test_shares.get(name, data.test_share),
        )
        for name in [data_set.name for data_set in data.sets] or [""]
    ]
    split = split_sets(sets, data.folds, recipe.seed, _non_compaction_strata(cases) if expert_trabeculae else None)
    has_wall = any(Label.COMPACT in case.labelled for case in cases)
    needed = {Label.COMPACT} if has_wall else set()
    standard = {case.patient for case in cases if case.has_bundle_convention and needed <= case.labelled}
    if any(standard.isdisjoint(part) for part in (split.test, *split.folds)):
        raise UsageError(
            "The test set and every fold each need a patient whose left ventricle is drawn in the bundle's own "
            "convention, with its wall if any set has one. Add such patients, or change test_share or data.folds."
        )
    if recipe.detector.slices == "high" and not has_wall:
        raise UsageError("detector.slices: high needs masks with a wall, since the quality labels come from those.")
    return split


def _non_compaction_strata(cases: Sequence[Case]) -> dict[str, str]:
    """Give each patient a stratum: whether any of their exams reaches the cut-off for LVNC, and their group."""
    highest = defaultdict[str, float](float)
    for case in cases:
        tv_percent = trabeculated_percent(case.labels[case.stack.phases.get(fullest(case.stack.phases), 0)])
        highest[case.patient] = max(highest[case.patient], tv_percent or 0)
    return {case.patient: f"{highest[case.patient] >= LVNC_TV_PERCENT} {case.group}" for case in cases}


def with_presence(cases: Sequence[Case], split: Split, trained: Trained, recipe: Recipe, workers: Workers) -> Trained:
    """Fit presence out of fold, starting from the networks' own decision."""
    blind = [trained.blind_to(fold) for fold in range(len(split.folds))]
    return replace(trained, presence=fit_presence(cases, split.fold_of, blind, recipe, Presence(), workers))


def predict_out_of_fold(
    cases: Sequence[Case], split: Split, trained: Trained, recipe: Recipe, workers: Workers
) -> tuple[Compared, list[ScoredSlice]]:
    """Predict each case by the networks and the presence that left its fold out.

    Beside the comparison with the references, return the rows of damaged copies of some slices.
    """
    fold_of, standard = split.fold_of, [case for case in cases if case.has_bundle_convention]
    copies = damaged_copies(standard, recipe.gate.damaged_copies, recipe.seed)
    models = [(recipe, trained.blind_to(fold)) for fold in range(len(split.folds))]
    shown = [(fold_of[corrupted.case.patient], corrupted) for corrupted in (*map(CorruptedCase, cases), *copies)]
    predictions = predict_cases(workers, "Segmenting out of fold", models, shown)
    compared = compare(cases, predictions[: len(cases)], recipe.gate.unreliable_dice)
    compared = compared._replace(slices=with_quality_labels(compared.slices, cases, trained.qualities))
    compared = compared.in_folds([fold_of[case.patient] for case in cases])
    damaged = [
        row | {"fold": fold_of[copy.case.patient]}
        for copy, prediction in zip(copies, predictions[len(cases) :], strict=True)
        for row in damaged_slices(copy, prediction, recipe.gate.unreliable_dice)
    ]
    return compared._replace(slices=[row | {"damaged": False} for row in compared.slices]), damaged


def spoil_out_of_fold(
    cases: Sequence[Case], split: Split, trained: Trained, recipe: Recipe, workers: Workers
) -> list[SpoiltExam]:
    """Put copies of the cases through the simulator, and through the networks that left their fold out."""
    models = [(recipe, replace(trained.blind_to(fold), cleaner=None)) for fold in range(len(split.folds))]
    return measure_copies(workers, models, list(spoilt_copies(cases, split.fold_of, recipe)))


def damaged_slices(corrupted: CorruptedCase, prediction: Prediction, unreliable_dice: float) -> list[ScoredSlice]:
    """Score only the slices that were damaged."""
    rows = []
    for row in compare_slices(corrupted.case, prediction, unreliable_dice):
        if damage := corrupted.damage.get((corrupted.case.stack.phases[Phase(row["phase"])], row["slice_index"])):
            opened = row["open_ring"] or (damage[0] is open_ring and row["cavity_iou"] is not None)
            rows.append(row | {"damaged": True, "damage": damage[0].__name__, "open_ring": opened})
    return rows


def final_test(
    cases: Sequence[Case],
    trained: Trained,
    fitted: FittedGates,
    verdict: VerdictModel | None,
    recipe: Recipe,
    workers: Workers,
) -> Scored:
    """Score the finished bundle on the test patients. Nothing is chosen or fitted after this."""
    predictions, found = predict_as_curated(workers, "Final test", (recipe, trained.whole()), cases)
    compared = compare(cases, predictions, recipe.gate.unreliable_dice, found)
    labels = label_test_slices(cases, trained.segmenters, trained.scale, workers)
    compared = compared._replace(slices=with_quality_labels(compared.slices, cases, labels))
    scored = judge_and_score(compared, fitted.gates, "risk", fitted.baselines, CineSettings(verdict))
    scored.scores["figures"] |= quality_figures(scored.slices)
    return scored
