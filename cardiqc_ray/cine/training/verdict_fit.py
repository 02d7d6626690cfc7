"""Fits the verdict, on intact and spoilt exams whose networks never saw their patient.

The intact exams show how far sound measures scatter, and how well the networks' doubts foretell that. The spoilt ones
teach a detector for each kind of harm, and how large an error each kind makes.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.optimize import minimize

from cardiqc_ray.cine.training.verdict_examples import Example, OtherReading
from cardiqc_ray.cine.verdict.causes import CAUSES
from cardiqc_ray.cine.verdict.exam import Side
from cardiqc_ray.cine.verdict.model import (
    MEASURES,
    Detector,
    Hazard,
    Limit,
    Measure,
    Spread,
    VentricleVerdict,
    VerdictModel,
    convention_stake,
    hazards_of,
)
from cardiqc_ray.core.config import GateConfig
from cardiqc_ray.core.types import Array
from cardiqc_ray.learn.conformal import FEWEST_EXAMS
from cardiqc_ray.learn.logistic import fit_rising
from cardiqc_ray.methods.error_sum import LARGEST_SCALE, log_likelihoods

# The detectors are fitted for an archive with this many faulty exams for each sound one, of all the simulator's kinds
# together. Real archives have fewer, but to trust a faulty exam costs more than to review a sound one.
FAULTY_RATE = 0.25
# To take one kind of harm for another only names the wrong cause, so a detector counts such copies for this little.
_OTHER_HARM_SHARE = 0.1
# A detector needs this many harmed copies.
FEWEST_HARMED = 15
_HAZARDS_FITTED = 20


def limits_of(config: GateConfig) -> dict[Side, dict[Measure, Limit]]:
    """Return each ventricle's limits. The right one's outline is about half as repeatable, and so is its EDV."""
    ef, edv = config.widest_ef / 2, config.widest_edv / 2
    return {
        "left": {"ef": Limit(reach=ef, chance=config.miss_chance), "edv": Limit(reach=edv, chance=0.1)},
        "right": {"ef": Limit(reach=ef, chance=config.rv_miss_chance), "edv": Limit(reach=2 * edv, chance=0.1)},
    }


def fit_verdict(
    examples: Sequence[Example], others: Sequence[OtherReading], config: GateConfig, fallback: VerdictModel | None
) -> VerdictModel | None:
    """Fit the verdict, or return None if the left ventricle has too few references.

    Any other part that has too few examples is the `fallback`'s: a kind of harm, a volume, or the other conventions.
    """
    fitted = {name: found for name, cause in CAUSES.items() if cause.signs and (found := fit_detector(name, examples))}
    ventricles = dict[Side, VentricleVerdict]()
    for side, limits in limits_of(config).items():
        spreads, known = dict[Measure, Spread](), fallback and fallback.ventricles.get(side)
        scatters = {measure: fit_scatter(examples, side, measure) for measure in MEASURES}
        # References with no spacing give the errors of EF alone.
        if not (scatters["ef"] and (known or all(scatters.values()))):
            continue
        for measure, scatter in scatters.items():
            spreads[measure] = start = known.spreads[measure] if known else Spread(weights={})
            if scatter:
                harms = {name: _harm_weight(name, examples, side, measure) for name in fitted}
                convention = _fit_convention(examples, others, side, measure)
                spreads[measure] = Spread(
                    weights=start.weights | scatter | harms,
                    convention=start.convention if convention is None else convention,
                )
        ventricles[side] = VentricleVerdict(limits=limits, spreads=spreads)
    detectors = (fallback.detectors if fallback else {}) | fitted
    return VerdictModel(detectors=detectors, ventricles=ventricles) if "left" in ventricles else None


def fit_detector(harm: str, examples: Sequence[Example]) -> Detector | None:
    """Fit the chance of one kind of harm at each place."""
    read_signs = CAUSES[harm].signs
    assert read_signs
    labels = [example.harmed_places(harm) for example in examples]
    if sum(map(np.any, labels)) < FEWEST_HARMED:
        return None
    signs = [read_signs(example.exam) for example in examples]
    features = np.vstack([np.column_stack(np.broadcast_arrays(*row.values())).astype(float) for row in signs])
    faulty = sum(example.harm is not None for example in examples)
    share = FAULTY_RATE * (len(examples) - faulty) / faulty
    shares = [{None: 1, harm: share}.get(example.harm, _OTHER_HARM_SHARE * share) for example in examples]
    # The few copies whose every slice was harmed would otherwise outweigh the rest.
    counts = (np.where(harmed, 3 / max(harmed.sum(), 3), 1) for harmed in labels)
    weights = np.concatenate([weight * count for weight, count in zip(shares, counts, strict=True)])
    means = weights @ np.nan_to_num(features) / (weights @ ~np.isnan(features)).clip(1e-9)
    slopes, intercept = fit_rising(np.nan_to_num(features - means), np.concatenate(labels), weights)
    pairs = zip(means.tolist(), slopes.tolist(), strict=True)
    return Detector(signs=dict(zip(signs[0], pairs, strict=True)), intercept=intercept)


def intact_hazards(examples: Sequence[Example], side: Side, measure: Measure) -> tuple[list[dict[str, Hazard]], Array]:
    """Return the hazards that need no detector, and the error's size, for each intact exam that has an error."""
    hazards, errors = [], []
    for example in examples:
        error, heart = example.errors.get(side, {}).get(measure), example.exam.ventricle(side)
        if heart and error is not None and not example.is_copy:
            hazards.append(hazards_of(example.exam, heart, {}))
            errors.append(min(abs(error), LARGEST_SCALE))
    return hazards, np.array(errors)


def fit_scatter(examples: Sequence[Example], side: Side, measure: Measure) -> dict[str, float] | None:
    """Find the likeliest weights of the causes that need no detector. None from too few exams."""
    hazards, errors = intact_hazards(examples, side, measure)
    if len(errors) < FEWEST_EXAMS:
        return None
    names = list(hazards[0])
    numbers, chances, stakes = np.stack([_largest_hazards(exam, measure) for exam in hazards], 1)
    causes, guesses = numbers.astype(int), np.array([CAUSES[name].weight for name in names])
    is_constant = np.array(names) == "constant"
    prior_sd = np.array([CAUSES[name].weight_log_sd for name in names])

    def cost(moves: Array) -> tuple[float, Array]:
        likelihoods, slopes = log_likelihoods(chances, (guesses * np.exp(prior_sd * moves))[causes] * stakes, errors)
        gradient = moves - prior_sd * np.bincount(causes.ravel(), slopes.ravel(), len(names))
        return float(moves @ moves / 2 - likelihoods.sum()), gradient

    # Under a start that is too narrow, no small change of a weight would explain a large error.
    start = is_constant * np.log(max(errors.mean() / 2, 1)) / prior_sd
    moves = minimize(cost, start, jac=True, method="L-BFGS-B", tol=1e-4).x
    return dict(zip(names, (guesses * np.exp(prior_sd * moves)).tolist(), strict=True))


def _largest_hazards(hazards: Mapping[str, Hazard], measure: Measure) -> Array:
    """List an exam's largest hazards in three rows: each one's cause by its number, its chance, and its stake."""
    rows = [
        [np.full(len(one.chances), number), one.chances, one.stakes[measure]]
        for number, one in enumerate(hazards.values())
    ]
    listed = np.hstack([*rows, np.zeros((3, _HAZARDS_FITTED))])
    return listed[:, np.argsort(-listed[1] * listed[2])[:_HAZARDS_FITTED]]


def _harm_weight(harm: str, examples: Sequence[Example], side: Side, measure: Measure) -> float:
    """Compare how far a kind of harm moved a measure with what its stakes say."""
    moves, stakes = 1.0, 1.0
    for example in examples:
        move, heart = example.errors.get(side, {}).get(measure), example.exam.ventricle(side)
        if example.harm == harm and heart and move is not None and (places := example.harmed_places(harm)).any():
            at_stake = hazards_of(example.exam, heart, {harm: places})[harm].stakes[measure][places]
            moves += min(abs(move), LARGEST_SCALE) ** 2
            stakes += min(float(at_stake @ at_stake), LARGEST_SCALE**2)
    return (moves / stakes) ** 0.5


def _fit_convention(
    examples: Sequence[Example], others: Sequence[OtherReading], side: Side, measure: Measure
) -> float | None:
    """Find how much further off the measures are from other conventions' references than from the bundle's."""
    readings = [reading for reading in others if reading.side == side]
    if len(readings) < FEWEST_EXAMS:
        return None
    errors = np.minimum([abs(reading.errors[measure]) for reading in readings], LARGEST_SCALE)
    excess = np.mean(errors**2) - np.mean(intact_hazards(examples, side, measure)[1] ** 2)
    stakes = np.array([convention_stake(measure, reading.ef_percent) for reading in readings])
    return float(np.sqrt(max(excess, 0) / np.mean(stakes**2)))
