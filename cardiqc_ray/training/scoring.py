"""Predictions against reference masks, on the native grid and over all slices."""

from collections.abc import Callable, Sequence
from dataclasses import asdict

import numpy as np

from cardiqc_ray.core.types import Array, Label, LabelMap, Observation, Row
from cardiqc_ray.methods.measures import measure
from cardiqc_ray.methods.shapes import dice
from cardiqc_ray.models.gate import Gate
from cardiqc_ray.training.cases import Case

MEASURES = ("edv_ml", "esv_ml", "ef_percent", "mass_g", "tv_percent")
_RESAMPLES = 500
# What `risk` has to beat: each ranks the slices by one thing that is known without a gate.
_BASELINES: dict[str, Callable[[Row], float]] = {
    "position": lambda row: abs(row["position"] - 0.45),
    "size": lambda row: -row["relative_size"],
    "detector": lambda row: -min(row["lv_confidence"], row["cavity_confidence"]),
}


def _overlaps(predicted: LabelMap, reference: LabelMap) -> Row:
    return {
        "cavity_dice": dice(predicted.cavity, reference.cavity),
        "myocardium_dice": dice(predicted.myocardium, reference.myocardium),
        "trabeculae_dice": dice(predicted.values == Label.TRABECULAE, reference.values == Label.TRABECULAE),
    }


def compare_slices(case: Case, observation: Observation, unreliable_dice: float) -> list[Row]:
    rows = []
    for phase, seen in observation.phases.items():
        reference = case.labels[case.stack.phases[phase]]
        for k, features in enumerate(seen.features):
            overlaps = _overlaps(seen.labels[k], reference[k])
            outcome = {
                "both_empty": not (features["segmented"] or reference[k].ventricle.any()),
                "unreliable": min(overlaps["cavity_dice"], overlaps["myocardium_dice"]) < unreliable_dice,
            }
            rows.append({"phase": phase, "slice_index": k} | overlaps | outcome | features)
    return rows


def compare(
    cases: Sequence[Case], observations: Sequence[Observation], gate: Gate, unreliable_dice: float
) -> tuple[list[Row], list[Row]]:
    """A row for each patient, with 3D Dice averaged over the phases, and a row for each slice."""
    patients, slices = [], []
    for number, (case, observation) in enumerate(zip(cases, observations, strict=True)):
        reference = {phase: case.labels[index] for phase, index in case.stack.phases.items()}
        # `curate` gives no mask where it finds no heart, so that scores 0.
        predicted = {p: LabelMap(seen.labels.values * observation.has_heart) for p, seen in observation.phases.items()}
        overlaps = [_overlaps(predicted[phase], reference[phase]) for phase in reference]
        row: Row = {"patient": number, "group": case.group, "heart_found": observation.has_heart}
        row |= {name: float(np.mean([one[name] for one in overlaps])) for name in overlaps[0]}
        ours, theirs = (measure(masks, case.stack.grid.spacing) for masks in (predicted, reference))
        patients.append(row | {n: ours[n] for n in MEASURES} | {f"reference_{n}": theirs[n] for n in MEASURES})
        rows = compare_slices(case, observation, unreliable_dice)
        slices += [{"patient": number} | asdict(v) | one for v, one in zip(gate.judge(rows), rows, strict=True)]
    return patients, slices


def summarise(patients: list[Row], slices: list[Row]) -> Row:
    """Each figure with its 95% interval from a bootstrap over patients.

    Slices that are empty in both masks are counted apart: they would flatter the gate.
    """
    judged = [row for row in slices if not row["both_empty"]]
    by_patient = _columns(patients, [name for name in patients[0] if name != "group"])
    by_slice = _columns(judged, ["patient", "unreliable", "keep", "risk"])
    by_slice |= {name: np.array([rank(row) for row in judged], float) for name, rank in _BASELINES.items()}
    slices_of = [np.flatnonzero(by_slice["patient"] == number) for number in range(len(patients))]

    def figures(chosen: Array) -> dict[str, float]:
        theirs = np.concatenate([slices_of[number] for number in chosen])
        return _patient_figures({name: column[chosen] for name, column in by_patient.items()}) | _gate_figures(
            {name: column[theirs] for name, column in by_slice.items()}
        )

    draws = np.random.default_rng(0).integers(len(patients), size=(_RESAMPLES, len(patients)))
    resampled = [figures(chosen) for chosen in draws]
    return {
        "patients": len(patients),
        "hearts_missed": sum(not row["heart_found"] for row in patients),
        "patients_without_ef": sum(row["ef_percent"] is None for row in patients),
        "slices": len(judged),
        "slices_unreliable": sum(row["unreliable"] for row in judged),
        "slices_empty_in_both": len(slices) - len(judged),
        "figures": {
            name: {"value": value, "interval": np.nanpercentile([r[name] for r in resampled], [2.5, 97.5]).tolist()}
            for name, value in figures(np.arange(len(patients))).items()
            if not np.isnan(value)
        },
    }


def _columns(rows: list[Row], names: list[str]) -> dict[str, Array]:
    return {name: np.array([row[name] for row in rows], float) for name in names}


def _mean(values: Array) -> float:
    known = values[~np.isnan(values)]
    return float(known.mean()) if len(known) else np.nan


def _patient_figures(columns: dict[str, Array]) -> dict[str, float]:
    figures = {name: _mean(column) for name, column in columns.items() if name.endswith("_dice")}
    for name in MEASURES:
        errors = columns[name] - columns[f"reference_{name}"]
        figures |= {f"{name}_error": _mean(np.abs(errors)), f"{name}_bias": _mean(errors)}
    return figures


def auroc(scores: Array, positive: Array) -> float:
    """The chance that a positive outranks a negative, with ties counting half. NaN without both."""
    negatives = np.sort(scores[~positive])
    if not len(negatives):
        return np.nan
    below, up_to = (np.searchsorted(negatives, scores[positive], side) for side in ("left", "right"))
    return _mean((below + up_to) / 2 / len(negatives))


def _gate_figures(columns: dict[str, Array]) -> dict[str, float]:
    unreliable = columns["unreliable"] == 1
    return {
        **{f"auroc_{name}": auroc(columns[name], unreliable) for name in ("risk", *_BASELINES)},
        "unreliable_rejected": _mean(1 - columns["keep"][unreliable]),
        "reliable_kept": _mean(columns["keep"][~unreliable]),
    }
