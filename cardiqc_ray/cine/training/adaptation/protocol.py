"""The steps of adapting: folds, the segmenters, predictions out of fold, the basal rule, the gates and the interval.

Each fold's segmenter learns without some of the patients, and is scored on those before and after. Then it learns as
long again with everyone. It is told which frame is ES, so that it can draw that by another rule. Without that, a wider
cavity at ES is only half learnt.

The basal rule says whether a basal slice with an open ring is kept. It is reversed if that gets at least two more
slices right, for ED and ES apart. The detectors and the rest of the recipe stay the parent's.

The gates are fitted under a prior that holds them near the parent's, whose threshold counts as much as 50 unreliable
masks. Masks of the cavity alone can raise `risk`, but not lower it. The interval may narrow only with 30 patients
whose masks don't come from a reviewed run.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

from cardiqc_ray.cine.bundle import Bundle, Networks
from cardiqc_ray.cine.gates.verdicts import Gates
from cardiqc_ray.cine.interval import EfInterval
from cardiqc_ray.cine.training.adaptation.refit import gates_to_refit, refit_gates, refit_interval
from cardiqc_ray.cine.training.adaptation.trials import plan_adapting
from cardiqc_ray.cine.training.baselines import with_baselines
from cardiqc_ray.cine.training.cases import Case
from cardiqc_ray.cine.training.corruption import CorruptedCase
from cardiqc_ray.cine.training.interval_fit import with_trust_out_of_fold
from cardiqc_ray.cine.training.predictions import predict_cases
from cardiqc_ray.cine.training.records import Scored, ScoredExam, ScoredSlice
from cardiqc_ray.cine.training.scoring import Compared, by_fold, compare, in_convention, judged
from cardiqc_ray.cine.training.summary import summarise
from cardiqc_ray.cine.types import Prediction
from cardiqc_ray.core.config import Recipe, Schedule, SegmenterConfig
from cardiqc_ray.core.errors import UsageError
from cardiqc_ray.core.labels import Label, LabelMap
from cardiqc_ray.learn.split import Split, shuffled_evenly
from cardiqc_ray.learn.workers import Workers
from cardiqc_ray.storage.locations import Location

# The basal rule is changed only if that gets this many more slices right.
_SLICES_TO_CHANGE_RULE = 2


@dataclass(frozen=True)
class Adapted:
    """The parts of an adapted bundle, and its evidence.

    In `out_of_fold`, everything that judged a patient was fitted without them. `before` has the same exams as the
    parent scored them.
    """

    recipe: Recipe
    networks: Networks
    gates: Gates
    ef_interval: EfInterval | None
    before: list[ScoredExam]
    out_of_fold: Scored


def teachable_to_parent(cases: Sequence[Case], parent: Bundle, expert_trabeculae: bool) -> list[Case]:
    """Keep only the structures that the parent has classes for. Derived trabeculae mustn't overwrite an expert's."""
    known = frozenset(list(Label)[1 : parent.index.label_schema.classes])
    if parent.index.trabeculae == "labelled" and not expert_trabeculae:
        known -= {Label.TRABECULAE}
    usable = [
        replace(case.for_structures(known), labelled=case.labelled & known) for case in cases if case.labelled & known
    ]
    if not usable:
        raise UsageError("The masks show only the right ventricle, which that bundle doesn't know. Adapt the starter.")
    return usable


def split_for_adapting(cases: Sequence[Case], recipe: Recipe) -> Split:
    """Make a fold for each of the parent's, and keep no test set. With few patients, some folds are empty."""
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
    """Adapt the parent's segmenters, basal rule, gates and interval to the cases."""
    old, gates = parent.networks, gates_to_refit(parent)
    trials = plan_adapting(old, recipe, schedule, cases, split.folds, folder)
    workers.run("Adapting networks", [trial for fold in trials for trial in fold], cases)
    blind = [[trial.blind.weights() for trial in fold] for fold in trials]
    networks = replace(old, segmenters=[[trial.whole.weights() for trial in fold] for fold in trials])

    folds = [split.fold_of[case.patient] for case in cases]
    # Each case is predicted by the parent, by the adapted networks, and by those under the opposite basal rule.
    arms = [(recipe, old.segmenters), (recipe, blind)]
    if recipe.segmenter.sees_stacks:
        arms.append((_with_rules_changed(recipe, True, True), blind))
    models = [(arm_recipe, replace(old, segmenters=[fold])) for arm_recipe, segmenters in arms for fold in segmenters]
    shown = [
        (arm * len(blind) + fold, CorruptedCase(case))
        for arm in range(len(arms))
        for fold, case in zip(folds, cases, strict=True)
    ]
    predictions = predict_cases(workers, "Segmenting before and after", models, shown)
    before, after, opposite = (predictions[arm * len(cases) : (arm + 1) * len(cases)] for arm in range(3))
    if opposite:
        recipe = _with_rules_changed(recipe, *(ends_better(cases, opposite, after, at_es) for at_es in (False, True)))
        after = chosen_by_other_folds(cases, folds, opposite, after)

    compared = compare(cases, after, recipe.gate.unreliable_dice).in_folds(folds)
    gates, interval, scored = _refit(parent, gates, recipe, compared, any(case.reviewed for case in cases))
    return Adapted(recipe, networks, gates, interval, compare(cases, before, recipe.gate.unreliable_dice).exams, scored)


def _with_rules_changed(recipe: Recipe, at_ed: bool, at_es: bool) -> Recipe:
    """Reverse the basal rule in those phases: keep a slice with an open ring if it was dropped, or else drop it."""
    rings = {}
    for name, systolic, reverse in (("basal_ring", False, at_ed), ("basal_ring_at_es", True, at_es)):
        ring = recipe.segmenter.basal_ring_in(systolic)
        rings[name] = (0 if ring else SegmenterConfig().basal_ring) if reverse else ring
    return recipe.model_copy(update={"segmenter": recipe.segmenter.model_copy(update=rings)})


def goes_beyond_ventricle(labels: LabelMap) -> bool:
    """Tell whether a stack shows where its ventricle ends. Many data sets hold only their contoured slices."""
    return bool(labels.cavity.any() and not labels.ventricle.any((1, 2)).all())


def ends_better(
    cases: Sequence[Case], candidate: Sequence[Prediction], current: Sequence[Prediction], systolic: bool = False
) -> bool:
    """Tell whether the `candidate` predictions end the ventricle as the masks do in clearly more slices."""
    return _wrong_slices(cases, current, systolic) - _wrong_slices(cases, candidate, systolic) >= _SLICES_TO_CHANGE_RULE


def chosen_by_other_folds(
    cases: Sequence[Case], folds: Sequence[int], candidate: Sequence[Prediction], current: Sequence[Prediction]
) -> list[Prediction]:
    """Take each phase of each case from `candidate` if that ends better in the other folds, and else from `current`.

    Letting the case's fold take part in the choice would flatter the scores.
    """

    @cache
    def better_arm(fold: int, systolic: bool) -> Sequence[Prediction]:
        others = [k for k, case_fold in enumerate(folds) if case_fold != fold]
        evidence = [cases[k] for k in others], [candidate[k] for k in others], [current[k] for k in others]
        return candidate if ends_better(*evidence, systolic) else current

    def combined(k: int) -> Prediction:
        arms = {phase: better_arm(folds[k], cases[k].systolic[frame]) for phase, frame in cases[k].stack.phases.items()}
        return replace(current[k], phases={phase: arms[phase][k].phases[phase] for phase in current[k].phases})

    return list(map(combined, range(len(cases))))


def _wrong_slices(cases: Sequence[Case], predictions: Sequence[Prediction], systolic: bool) -> int:
    """Count the slices of ES, or of the other frames, that have a cavity in only one of the two masks."""
    return sum(
        int((prediction.phases[phase].labels.cavity.any((1, 2)) != case.labels[frame].cavity.any((1, 2))).sum())
        for case, prediction in zip(cases, predictions, strict=True)
        if case.has_bundle_convention and any(map(goes_beyond_ventricle, case.labels))
        for phase, frame in case.stack.phases.items()
        if case.systolic[frame] == systolic
    )


def _refit(
    parent: Bundle, gates: Gates, recipe: Recipe, compared: Compared, reviewed: bool
) -> tuple[Gates, EfInterval | None, Scored]:
    """Refit the gates and the interval: on all patients for the bundle, and without each fold for its scores."""
    exams, slices, record, catch = compared.exams, compared.slices, parent.index.gate, recipe.gate.catch
    rows = list[ScoredSlice]()
    for held_out, others in by_fold(slices):
        rows += judged(held_out, refit_gates(gates, others, catch), "risk")
    rows = with_baselines(rows, record.baselines)
    interval_on = partial(refit_interval, record.ef_interval, slices=rows, reviewed=reviewed)
    scored = with_trust_out_of_fold(compared, rows, interval_on, recipe.gate.widest_ef)
    gates = refit_gates(gates, in_convention(slices), catch)
    return gates, interval_on(in_convention(exams)), Scored(scored, rows, summarise(scored, rows))
