"""How well the label audit finds spoilt masks: python benchmarks/audit.py ACDC PATIENT... [--bundle B]

It spoils a known share of the patients' labelled slices and sees where the audit ranks them. The rest count as sound,
though the experts' masks have faults of their own. Use patients whom the networks weren't trained on.

The figures in docs/results.md are for the starter of 0.2.0 and the patients 008 014 019 031 033 038 044 048 051 066
068 078 081 084 091. `suspicion` had an AUROC of 0.92 and `disagreement` alone 0.91, but among the first 28 slices
their precisions were 0.63 and 0.37. So the weighting by risk cleans the top of the list, and hardly improves the
whole.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np

from cardiqc_ray.cine.audit.findings import SUSPECT_FROM, audit_slice
from cardiqc_ray.cine.bundle import open_bundle
from cardiqc_ray.cine.gates.storage import load_gates
from cardiqc_ray.cine.predictor import CinePredictor
from cardiqc_ray.cine.prepare import prepare
from cardiqc_ray.cine.training.dataset import read_cases
from cardiqc_ray.core.config import Config
from cardiqc_ray.core.labels import Label, LabelMap
from cardiqc_ray.core.types import Array
from cardiqc_ray.labelled.label_maps import read_label_mapping
from cardiqc_ray.learn.metrics import auroc

_SHARE, _DRAWS = 0.1, 50
_LABELLED = (Label.CAVITY, Label.COMPACT)
_RANKINGS = ("suspicion", "disagreement")


def shift(labels: LabelMap, rng: np.random.Generator) -> Array:
    """By 2 to 6 pixels."""
    step = rng.uniform(2, 6) * np.exp(2j * np.pi * rng.random())
    return np.roll(labels.values, (round(step.real), round(step.imag)), (0, 1))


def erode(labels: LabelMap, rng: np.random.Generator) -> Array:
    """The endocardium is drawn 2 to 4 pixels too far in."""
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * int(rng.integers(2, 5)) + 1,) * 2)
    return np.where(cv2.erode(labels.cavity.astype(np.uint8), disc), Label.CAVITY, labels.ventricle * Label.COMPACT)


def swap(labels: LabelMap, rng: np.random.Generator) -> Array:
    return labels.cavity * Label.COMPACT + labels.myocardium * Label.CAVITY


def blank(labels: LabelMap, rng: np.random.Generator) -> Array:
    return np.zeros_like(labels.values)


FAULTS = (shift, erode, swap, blank)


def segment(folders: list[Path], bundle_folder: Path | None) -> list[tuple[LabelMap, LabelMap, float]]:
    """For each slice, the model's mask, the experts' and the risk."""
    bundle, slices = open_bundle(bundle_folder), []
    recipe, gate = bundle.index.recipe, load_gates(bundle).risk
    predict = CinePredictor(recipe, bundle.networks, Config(), False, 1)
    for case in (case for folder in folders for case in read_cases(folder, read_label_mapping("acdc"))):
        for phase, seen in predict(prepare(case.stack, recipe.enhancement)).phases.items():
            drawn = case.labels[case.stack.phases[phase]]
            slices += [(seen.labels[k], drawn[k], verdict.risk) for k, verdict in enumerate(gate.judge(seen.features))]
    return slices


def measure(slices: list[tuple[LabelMap, LabelMap, float]]) -> dict[str, list[float]]:
    """Each figure in each draw of the slices to spoil."""
    sound = [audit_slice(*one, _LABELLED) for one in slices]
    labelled = [k for k, (_, drawn, _) in enumerate(slices) if drawn.ventricle.any()]
    figures = defaultdict[str, list[float]](list)
    for rng in map(np.random.default_rng, range(_DRAWS)):
        rows, faults = list(sound), np.full(len(slices), -1)
        for number, k in enumerate(rng.choice(labelled, round(_SHARE * len(labelled)), replace=False)):
            faults[k], (model, drawn, risk) = number % len(FAULTS), slices[k]
            rows[k] = audit_slice(model, LabelMap(FAULTS[faults[k]](drawn, rng)), risk, _LABELLED)
        spoilt = faults >= 0
        for ranking in _RANKINGS:
            scores = np.array([dict(row)[ranking] for row in rows])
            first = np.lexsort((rng.random(len(scores)), -scores))[: spoilt.sum()]
            figures[f"AUROC, by {ranking}"].append(auroc(scores, spoilt))
            figures[f"precision among the first {len(first)}, by {ranking}"].append(spoilt[first].mean())
            for number, fault in enumerate(FAULTS):
                among = ~spoilt | (faults == number)
                figures[f"AUROC for {fault.__name__}, by {ranking}"].append(auroc(scores[among], spoilt[among]))
        doubted = np.array([row["suspicion"] >= SUSPECT_FROM for row in rows])
        figures["share of spoilt slices with a finding"].append(doubted[spoilt].mean())
        figures["share of sound slices with a finding"].append(doubted[~spoilt].mean())
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("acdc", type=Path)
    parser.add_argument("patients", nargs="+", help="such as 012")
    parser.add_argument("--bundle", type=Path)
    asked = parser.parse_args()
    slices = segment([asked.acdc / f"patient{number}" for number in asked.patients], asked.bundle)
    print(f"{len(asked.patients)} patients, {len(slices)} slices; mean and SD over {_DRAWS} draws")
    for name, values in sorted(measure(slices).items()):
        print(f"{np.mean(values):.3f} ± {np.std(values):.3f}  {name}")


if __name__ == "__main__":
    main()
