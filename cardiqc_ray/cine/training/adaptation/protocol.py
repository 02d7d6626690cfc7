"""The steps of adapting: folds, the segmenters, presence, predictions out of fold, the gates and the verdict.

Each fold's segmenter learns without some of the patients, and is scored on those before and after. Then it learns as
long again with everyone. It is told which frame is ES, so that it can draw that by another rule. Without that, a wider
cavity at ES is only half learnt.

Presence is moved towards the new masks, so it learns where these end the ventricle. The detectors and the recipe stay
the parent's.

The gates are fitted under a prior that holds them near the parent's, whose threshold counts as much as 50 unreliable
masks. Masks of the cavity alone can raise `risk`, but not lower it. The verdict may narrow only with 30 patients
whose masks don't come from a reviewed run.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from cardiqc_ray.cine.bundle import Bundle, Networks, starter_gates
from cardiqc_ray.cine.gates.verdicts import Gates
from cardiqc_ray.cine.training.adaptation.refit import gates_to_refit, refit_gates, refit_verdict
from cardiqc_ray.cine.training.adaptation.trials import plan_adapting
from cardiqc_ray.cine.training.baselines import with_baselines
from cardiqc_ray.cine.training.cases import Case
from cardiqc_ray.cine.training.corruption import CorruptedCase
from cardiqc_ray.cine.training.predictions import predict_cases
from cardiqc_ray.cine.training.presence_fit import fit_presence
from cardiqc_ray.cine.training.records import Scored, ScoredExam, ScoredSlice
from cardiqc_ray.cine.training.scoring import Compared, by_fold, compare, in_convention, judged
from cardiqc_ray.cine.training.summary import summarise
from cardiqc_ray.cine.training.verdict_examples import intact_examples
from cardiqc_ray.cine.training.verdict_protocol import with_trust_out_of_fold
from cardiqc_ray.cine.verdict.model import VerdictModel
from cardiqc_ray.core.config import Recipe, Schedule
from cardiqc_ray.core.errors import UsageError
from cardiqc_ray.core.labels import Label
from cardiqc_ray.learn.split import Split, shuffled_evenly
from cardiqc_ray.learn.workers import Workers
from cardiqc_ray.storage.locations import Location


@dataclass(frozen=True)
class Adapted:
    """The parts of an adapted bundle, and its evidence.

    In `out_of_fold`, everything that judged a patient was fitted without them. `before` has the same exams as the
    parent scored them.
    """

    networks: Networks
    gates: Gates
    verdict: VerdictModel | None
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
    expert_trabeculae: bool,
) -> Adapted:
    """Adapt the parent's segmenters, presence, gates and verdict to the cases."""
    old, gates = parent.networks, gates_to_refit(parent)
    trials = plan_adapting(old, recipe, schedule, cases, split.folds, folder)
    workers.run("Adapting networks", [trial for fold in trials for trial in fold], cases)
    parents = [replace(old, segmenters=[fold]) for fold in old.segmenters]
    new = replace(old, derived_trabeculae=parent.index.trabeculae == "derived" and not expert_trabeculae)
    blind = [replace(new, segmenters=[[trial.blind.weights() for trial in fold]]) for fold in trials]
    presence = fit_presence(cases, split.fold_of, blind, recipe, old.presence, workers)
    blind = [replace(one, presence=fitted) for one, fitted in zip(blind, presence.without_fold, strict=True)]
    segmenters = [[trial.whole.weights() for trial in fold] for fold in trials]
    networks = replace(new, segmenters=segmenters, presence=presence.whole)

    folds, models = [split.fold_of[case.patient] for case in cases], [(recipe, one) for one in parents + blind]
    shown = [
        (first + fold, CorruptedCase(case))
        for first in (0, len(parents))
        for fold, case in zip(folds, cases, strict=True)
    ]
    predictions = predict_cases(workers, "Segmenting before and after", models, shown)
    before, after = predictions[: len(cases)], predictions[len(cases) :]
    compared = compare(cases, after, recipe.gate.unreliable_dice).in_folds(folds)
    gates, verdict, scored = _refit(parent, gates, recipe, compared, any(case.reviewed for case in cases))
    return Adapted(networks, gates, verdict, compare(cases, before, recipe.gate.unreliable_dice).exams, scored)


def _refit(
    parent: Bundle, gates: Gates, recipe: Recipe, compared: Compared, reviewed: bool
) -> tuple[Gates, VerdictModel | None, Scored]:
    """Refit the gates and the verdict: on all patients for the bundle, and without each fold for its scores."""
    slices, record, catch = compared.slices, parent.index.gate, recipe.gate.catch
    rows = list[ScoredSlice]()
    for held_out, others in by_fold(slices):
        rows += judged(held_out, refit_gates(gates, others, catch), "risk")
    rows = with_baselines(rows, record.baselines)
    start, examples = record.verdict or starter_gates().verdict, intact_examples(compared, rows).values()

    def without(fold: int | None) -> VerdictModel | None:
        learnt = [example for example in examples if example.fold != fold]
        return start and refit_verdict(start, learnt, recipe.gate, reviewed)

    scored, gates = with_trust_out_of_fold(compared, rows, without), refit_gates(gates, in_convention(slices), catch)
    return gates, without(None), Scored(scored, rows, summarise(scored, rows))
