"""Tests how the starter's result holds up when a stack is extended, cut or framed otherwise, and in children.

    python -m benchmarks.exams DATA [FOLD ...]

DATA is the folder that configs/starter.yaml describes. Without FOLD, the whole starter sees the test patients.
With it, each of those folds' patients is seen by the one segmenter that left them out.
"""

import json
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from cardiqc_ray.cine.bundle import STARTER, Bundle, open_bundle
from cardiqc_ray.cine.gates.storage import load_gates
from cardiqc_ray.cine.predictor import CinePredictor
from cardiqc_ray.cine.settings import CineSettings
from cardiqc_ray.cine.training.cases import Case
from cardiqc_ray.cine.training.dataset import read_cases
from cardiqc_ray.cine.training.predictions import predict_here
from cardiqc_ray.cine.training.records import ScoredExam, ScoredSlice
from cardiqc_ray.cine.training.scoring import compare, judged, with_trust
from cardiqc_ray.core.config import Config
from cardiqc_ray.core.labels import LabelMap
from cardiqc_ray.core.types import Array, Json, Phase
from cardiqc_ray.labelled.label_maps import read_label_mapping
from cardiqc_ray.methods.shapes import bounds

Assess = Callable[[Case], tuple[ScoredExam, list[ScoredSlice]]]
_CLOSE_SHARE = 0.03


def assessor(bundle: Bundle, fold: int | None) -> Assess:
    networks, recipe, gates = replace(bundle.networks, cleaner=None), bundle.index.recipe, load_gates(bundle)
    networks = networks if fold is None else replace(networks, segmenters=[networks.segmenters[fold]])
    predict = CinePredictor(recipe, networks, Config(), False, 1)
    settings = CineSettings(bundle.index.gate.verdict)

    def assess(case: Case) -> tuple[ScoredExam, list[ScoredSlice]]:
        prediction = predict_here(predict, case.stack)
        exams, slices, stacks = compare([case], [prediction], recipe.gate.unreliable_dice)
        slices = judged(slices, replace(gates, cleaning=None), "risk")
        return with_trust(exams, slices, stacks, settings)[0], slices

    return assess


def changed(case: Case, change: Callable[[Array], Array]) -> Case:
    """Apply the same change to the case's pixels and to its labels, both as (frame, slice, row, column)."""
    labels = change(np.stack([frame.values for frame in case.labels]))
    return replace(case, stack=replace(case.stack, pixels=change(case.stack.pixels)), labels=(*map(LabelMap, labels),))


def with_atrial_slices(slices: Array, array: Array) -> Array:
    """Put these slices of ES before the base of both phases."""
    return np.concatenate([array[[1, 1]][:, slices], array], 1)


def variants(case: Case) -> Iterator[tuple[str, Case]]:
    """Yield the changed stacks. ACDC's begin at the base, and first slices that are empty at ES show the atria."""
    ed, es = case.labels
    if atrial := int(es.values.any((1, 2)).argmax()):
        for count in (1, 2, 3):
            added = np.arange(count) * atrial // count
            yield f"{count} atrial added", changed(case, partial(with_atrial_slices, added))
    first = int(ed.ventricle.any((1, 2)).argmax())
    yield "two basal slices removed", changed(case, lambda a: a[:, first + 2 :])
    yield "the same, and blanks added", changed(case, lambda a: np.concatenate([0 * a[:, :2], a[:, first + 2 :]], 1))
    spare = [(max(0, 512 - side) // 2,) * 2 for side in case.stack.pixels.shape[2:]]
    yield "padded to 512", changed(case, lambda a: np.pad(a, [(0, 0), (0, 0), *spare]))
    box, spacing = bounds(np.max(ed.ventricle, 0)), case.stack.grid.spacing
    assert box and spacing  # noqa: PT018
    rows, columns = (slice(max(0, round(at - 55 / spacing.row)), round(at + 55 / spacing.row)) for at in (box.y, box.x))
    yield "cropped to 110 mm", changed(case, lambda a: a[..., rows, columns])


def acdc_rows(case: Case, assess: Assess) -> Iterator[Json]:
    """Yield a row for each variant, with how far it moved the measures."""
    clean = assess(case)[0]
    for name, variant in [("as it is", case), *variants(case)]:
        exam = clean if variant is case else assess(variant)[0]
        moved = {n: abs((exam[n] or 0) / (clean[n] or np.nan) - 1) for n in ("edv_ml", "esv_ml", "mass_g")}
        yield {
            "variant": name,
            "exams": 1,
            "trusted": exam["trusted"],
            "base_not_covered": "base_not_covered" in exam["flags"],
            "volumes within 3%": max(moved["edv_ml"], moved["esv_ml"]) <= _CLOSE_SHARE,
            "largest move of a volume": max(moved["edv_ml"], moved["esv_ml"]),
            "largest move of mass": moved["mass_g"],
        }


def child_row(folder: Path, assess: Assess) -> Json:
    """Score one child. Its ED and ES are separate stacks, which hold only the contoured slices."""
    cases = [case for case in read_cases(folder, read_label_mapping({1: "cavity"})) if "lv" in case.name]
    ed, es = (assess(case)[0] for phase in Phase for case in cases if case.named == phase)
    result = {"hearts missed": not (ed["heart_found"] and es["heart_found"])}
    if result["hearts missed"]:
        return result
    ed_volumes, es_volumes = (np.array([exam["cavity_ml"], exam["reference_cavity_ml"]], float) for exam in (ed, es))
    ef, reference = (100 * (1 - es_volumes / ed_volumes)).tolist()
    return result | {"EF bias": ef - reference, "EF error": abs(ef - reference)}


def main(data: Path, folds: list[int]) -> None:
    bundle, split = open_bundle(None), json.loads((STARTER / "split.json").read_text())
    adults, children = list[Json](), list[Json]()
    for fold in list[int | None](folds) or [None]:
        assess = assessor(bundle, fold)
        for patient in split["test"] if fold is None else split["folds"][fold]:
            if patient.startswith("acdc"):
                adults += acdc_rows(read_cases(data / patient, read_label_mapping("acdc"))[0], assess)
            elif patient.startswith("children"):
                children.append(child_row(data / patient, assess))
    table = pd.DataFrame(adults).groupby("variant", sort=False)
    print(table.agg({name: "max" if "largest" in name else "sum" for name in list(adults[0])[1:]}).round(3).to_string())
    print(f"\n{len(children)} children, on average:", pd.DataFrame(children, dtype=float).mean().round(2), sep="\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]), list(map(int, sys.argv[2:])))
