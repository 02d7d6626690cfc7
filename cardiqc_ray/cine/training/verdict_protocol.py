"""The verdict's part in training: it is fitted for the bundle, and once without each fold for the scores."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from cardiqc_ray.cine.bundle import starter_gates
from cardiqc_ray.cine.gates.verdicts import Gates
from cardiqc_ray.cine.pipeline import CINE
from cardiqc_ray.cine.settings import CineSettings
from cardiqc_ray.cine.training.cases import Case
from cardiqc_ray.cine.training.records import CineScores, FaultCount, ScoredExam, ScoredSlice
from cardiqc_ray.cine.training.scoring import Compared, with_trust
from cardiqc_ray.cine.training.spoiling import SpoiltExam
from cardiqc_ray.cine.training.verdict_examples import (
    Errors,
    copy_examples,
    errors_between,
    exceeds,
    intact_examples,
    intact_results,
    other_conventions,
    with_verdicts,
)
from cardiqc_ray.cine.training.verdict_fit import fit_verdict, intact_hazards
from cardiqc_ray.cine.verdict.model import VerdictModel
from cardiqc_ray.core.config import GateConfig
from cardiqc_ray.learn.conformal import conformal_quantile

# A spoilt copy counts as wrong if it is further than this from the intact result, in points of EF or percent of EDV.
WRONG_FROM: Errors = {"ef": 5, "edv": 8}


@dataclass(frozen=True)
class FittedVerdict:
    """The bundle's verdict, with the exams and further scores under verdicts that never saw their fold."""

    model: VerdictModel | None
    exams: list[ScoredExam]
    scores: CineScores


def learn_verdict(
    cases: Sequence[Case],
    compared: Compared,
    slices: Sequence[ScoredSlice],
    copies: Sequence[SpoiltExam],
    gates: Gates,
    config: GateConfig,
) -> FittedVerdict:
    """Fit the verdict on the cases' predictions out of fold, whose `slices` must have their verdicts."""
    copies, fallback = with_verdicts(copies, gates), starter_gates().verdict
    examples = [*intact_examples(compared, slices).values(), *copy_examples(copies)]
    others = list(other_conventions(cases, compared))

    def without(fold: int | None) -> VerdictModel | None:
        learnt = [example for example in examples if example.fold != fold]
        return fit_verdict(learnt, [reading for reading in others if reading.fold != fold], config, fallback)

    blind = {fold: without(fold) for fold in {row["fold"] for row in compared.exams}}
    model, errors = without(None), intact_hazards(examples, "left", "ef")[1]
    scores = CineScores(
        constant_ef_width=2 * conformal_quantile(errors) if model else None, faults=count_faults(copies, blind)
    )
    return FittedVerdict(model, with_trust_out_of_fold(compared, slices, blind.__getitem__), scores)


def with_trust_out_of_fold(
    compared: Compared, slices: Sequence[ScoredSlice], without: Callable[[int], VerdictModel | None]
) -> list[ScoredExam]:
    """Judge each exam by the verdict that was fitted `without` its fold. The slices must have their verdicts."""
    rows = []
    for fold in {row["fold"] for row in compared.exams}:
        held_out = [row for row in compared.exams if row["fold"] == fold]
        rows += with_trust(held_out, slices, compared.stacks, CineSettings(without(fold)))
    return sorted(rows, key=lambda row: row["exam"])


def count_faults(copies: Sequence[SpoiltExam], by_fold: Mapping[int, VerdictModel | None]) -> dict[str, FaultCount]:
    """Count, for each fault, the copies that came out wrong, and those of them that were trusted all the same."""
    counts = defaultdict[str, FaultCount](lambda: FaultCount(copies=0, wrong=0, trusted=0, trusted_and_wrong=0))
    intact = intact_results(copies)
    for copy in copies:
        if copy.fault and copy.exam in intact:
            stack = copy.rows and CINE.from_measures(CineSettings(by_fold.get(copy.fold)), copy.rows).stack
            trusted = bool(stack and stack["trusted"])
            wrong = bool(stack and exceeds(errors_between(stack, intact[copy.exam]), WRONG_FROM))
            count = counts[copy.fault]
            count["copies"] += 1
            count["wrong"] += wrong
            count["trusted"] += trusted
            count["trusted_and_wrong"] += trusted and wrong
    return dict(sorted(counts.items()))
