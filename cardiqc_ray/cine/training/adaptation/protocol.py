"""The order of adapting: folds, the segmenters, predictions out of fold, the basal rule, the gates and the interval.

Each fold's segmenter learns without some of the patients, and is scored on those before and after. Then it learns as
long again with everyone. It is told which frame is ES, so that it can draw that by another rule. Without
that, a wider cavity at ES is only half learnt.

A basal slice with an open ring is kept from then on, if that gets at least two more slices right. That is chosen for ED
and ES apart. The detectors and the rest of the recipe stay the parent's.

The gates are fitted under a prior that holds them near the parent's, whose threshold counts as much as 50 unreliable
masks. Masks of the cavity alone can raise `risk`, but not lower it. The interval may narrow only with 30 patients
whose masks aren't a reviewed run's.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

from cardiqc_ray.cine.bundle import Bundle, Networks
from cardiqc_ray.cine.gates.verdicts import Gates
from cardiqc_ray.cine.interval import EfInterval
from cardiqc_ray.cine.training.adaptation.refit import gates_to_refit, refit_gates, refit_interval
from cardiqc_ray.cine.training.adaptation.trials import plan_adapting
from cardiqc_ray.cine.training.baselines import with_baselines
from cardiqc_ray.cine.training.cases import Case
from cardiqc_ray.cine.training.corruption import CorruptedCase
from cardiqc_ray.cine.training.fitting import Scored
from cardiqc_ray.cine.training.predictions import predict_under_recipes
from cardiqc_ray.cine.training.scoring import compare, judged, with_trust
from cardiqc_ray.cine.training.summary import summarise
from cardiqc_ray.cine.types import Prediction
from cardiqc_ray.core.config import Recipe, Schedule, SegmenterConfig
from cardiqc_ray.core.errors import UsageError
from cardiqc_ray.core.labels import Label, LabelMap
from cardiqc_ray.core.types import Row
from cardiqc_ray.learn.split import Split, shuffled_evenly
from cardiqc_ray.learn.workers import Workers
from cardiqc_ray.storage.locations import Location

# The basal rule is changed only if that gets so many more slices right.
_SLICES_TO_CHANGE_RULE = 2


@dataclass(frozen=True)
class Adapted:
    """In `out_of_fold`, all that judged a patient was fitted without them. `before` has the parent's exams."""

    recipe: Recipe
    networks: Networks
    gates: Gates
    ef_interval: EfInterval | None
    before: list[Row]
    out_of_fold: Scored


def for_parent(cases: Sequence[Case], parent: Bundle, expert_trabeculae: bool) -> list[Case]:
    """With only the structures that the parent has room for. Derived trabeculae mustn't overwrite an expert's."""
    known = frozenset(list(Label)[1 : parent.index.label_schema.classes])
    if parent.index.trabeculae == "labelled" and not expert_trabeculae:
        known -= {Label.TRABECULAE}
    usable = [replace(one.teaching(known), labelled=one.labelled & known) for one in cases if one.labelled & known]
    if not usable:
        raise UsageError("The masks show only the right ventricle, which that bundle doesn't know. Adapt the starter.")
    return usable


def deal(cases: Sequence[Case], recipe: Recipe) -> Split:
    """One fold for each of the parent's, and none kept back for a test. With few patients, some folds are empty."""
    patients = shuffled_evenly({case.patient: case.group for case in cases}, recipe.seed)
    if len(patients) < 2:
        raise UsageError("Adapting needs at least 2 patients, to score it on one that it left out. Ten are usual.")
    return Split([sorted(patients[k :: recipe.data.folds]) for k in range(recipe.data.folds)], [])


def adapt(
    parent: Bundle,
    recipe: Recipe,
    schedule: Schedule,
    cases: Sequence[Case],
    split: Split,
    folder: Location,
    workers: Workers,
) -> Adapted:
    old, gates = parent.networks, gates_to_refit(parent)
    trials = plan_adapting(old, recipe, schedule, cases, split.folds, folder)
    workers.run("Adapting networks", [trial for fold in trials for trial in fold], cases)
    blind = [[trial.blind.weights() for trial in fold] for fold in trials]
    networks = replace(old, segmenters=[[trial.whole.weights() for trial in fold] for fold in trials])

    fold_of = {patient: k for k, patients in enumerate(split.folds) for patient in patients}
    folds = [fold_of[case.patient] for case in cases]
    other = _with_rules_changed(recipe, True, True) if recipe.segmenter.sees_stacks else None
    arms = [(recipe, old.segmenters), (recipe, blind), *([(other, blind)] if other else [])]
    models = [(own, replace(old, segmenters=[fold])) for own, segmenters in arms for fold in segmenters]
    shown = [
        (arm * len(blind) + k, CorruptedCase(case))
        for arm in range(len(arms))
        for k, case in zip(folds, cases, strict=True)
    ]
    seen = predict_under_recipes(workers, "Segmenting before and after", models, shown)
    before, after, otherwise = (seen[k * len(cases) : (k + 1) * len(cases)] for k in range(3))
    if other:
        recipe = _with_rules_changed(recipe, *(ends_better(cases, otherwise, after, at_es) for at_es in (False, True)))
        after = chosen_without_own_fold(cases, folds, otherwise, after)

    exams, slices = (
        [row | {"fold": folds[row["exam"]]} for row in rows]
        for rows in compare(cases, after, recipe.gate.unreliable_dice)
    )
    reviewed = any(case.reviewed for case in cases)
    gates, interval, scored = _refit(parent, gates, recipe, exams, slices, reviewed)
    return Adapted(recipe, networks, gates, interval, compare(cases, before, recipe.gate.unreliable_dice)[0], scored)


def _with_rules_changed(recipe: Recipe, at_ed: bool, at_es: bool) -> Recipe:
    """In those phases, it keeps a basal slice with an open ring where this one drops it, and the other way round."""
    rings = {}
    for name, systolic, changes in (("basal_ring", False, at_ed), ("basal_ring_at_es", True, at_es)):
        ring = recipe.segmenter.basal_ring_in(systolic)
        rings[name] = (0 if ring else SegmenterConfig().basal_ring) if changes else ring
    return recipe.model_copy(update={"segmenter": recipe.segmenter.model_copy(update=rings)})


def goes_beyond_ventricle(labels: LabelMap) -> bool:
    """Only such a stack shows where its ventricle ends. Many data sets hold only their contoured slices."""
    return bool(labels.cavity.any() and not labels.ventricle.any((1, 2)).all())


def ends_better(
    cases: Sequence[Case], these: Sequence[Prediction], those: Sequence[Prediction], systolic: bool = False
) -> bool:
    """Whether `these` predictions end the ventricle as the masks do in clearly more slices than `those`."""
    return _wrong_slices(cases, those, systolic) - _wrong_slices(cases, these, systolic) >= _SLICES_TO_CHANGE_RULE


def chosen_without_own_fold(
    cases: Sequence[Case], folds: Sequence[int], these: Sequence[Prediction], those: Sequence[Prediction]
) -> list[Prediction]:
    """Each case's phases, from `these` if they end better in the other folds. Its own would flatter the scores."""

    @cache
    def chosen(fold: int, systolic: bool) -> Sequence[Prediction]:
        others = [k for k, own in enumerate(folds) if own != fold]
        arms = [cases[k] for k in others], [these[k] for k in others], [those[k] for k in others]
        return these if ends_better(*arms, systolic) else those

    def mixed(k: int) -> Prediction:
        arms = {phase: chosen(folds[k], cases[k].systolic[frame]) for phase, frame in cases[k].stack.phases.items()}
        return replace(those[k], phases={phase: arms[phase][k].phases[phase] for phase in those[k].phases})

    return list(map(mixed, range(len(cases))))


def _wrong_slices(cases: Sequence[Case], predictions: Sequence[Prediction], systolic: bool) -> int:
    """How many slices of ES, or of the other frames, have a cavity in only one of the two masks."""
    return sum(
        int((prediction.phases[phase].labels.cavity.any((1, 2)) != case.labels[frame].cavity.any((1, 2))).sum())
        for case, prediction in zip(cases, predictions, strict=True)
        if case.sets_the_standard and any(map(goes_beyond_ventricle, case.labels))
        for phase, frame in case.stack.phases.items()
        if case.systolic[frame] == systolic
    )


def _refit(
    parent: Bundle, gates: Gates, recipe: Recipe, exams: list[Row], slices: list[Row], reviewed: bool
) -> tuple[Gates, EfInterval | None, Scored]:
    """On all patients for the bundle, and without each fold for its scores."""
    record, catch, folds = parent.index.gate, recipe.gate.catch, sorted({row["fold"] for row in exams})

    def without(rows: list[Row], fold: int | None) -> list[Row]:
        return [row for row in rows if row["fold"] != fold and not row["other_convention"]]

    rows, trusted = list[Row](), list[Row]()
    for fold in folds:
        blind = refit_gates(gates, without(slices, fold), catch)
        rows += judged([row for row in slices if row["fold"] == fold], blind, "risk")
    rows = with_baselines(rows, record.baselines)
    for fold in folds:
        interval = refit_interval(record.ef_interval, without(exams, fold), rows, reviewed)
        trusted += with_trust([row for row in exams if row["fold"] == fold], rows, interval, recipe.gate.widest_ef)
    trusted.sort(key=lambda row: row["exam"])
    return (
        refit_gates(gates, without(slices, None), catch),
        refit_interval(record.ef_interval, without(exams, None), rows, reviewed),
        Scored(trusted, rows, summarise(trusted, rows)),
    )
