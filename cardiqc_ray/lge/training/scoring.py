"""Turns the patients' raw scores into calibrations, rows and the scores of a bundle."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Self

import numpy as np

from cardiqc_ray.core.types import Json
from cardiqc_ray.learn.conformal import fit_interval_weights
from cardiqc_ray.learn.intervals import Columns, Figure, Figures, bootstrap
from cardiqc_ray.learn.metrics import Share, auroc, column, error_figures, mean
from cardiqc_ray.learn.statistics import decision_figures, friedman
from cardiqc_ray.lge.calibration import Calibration, Platt
from cardiqc_ray.lge.config import ALWAYS, Candidate
from cardiqc_ray.lge.contrast import Contrasts, looks_late
from cardiqc_ray.lge.decision import decide
from cardiqc_ray.lge.interval import ShareInterval, variance_terms
from cardiqc_ray.lge.measures import REGIONS
from cardiqc_ray.lge.rows import InfarctStack
from cardiqc_ray.lge.settings import InfarctSettings
from cardiqc_ray.lge.thresholds import RULES
from cardiqc_ray.lge.tissues import TissueMap
from cardiqc_ray.lge.training.patient_scores import PatientScores
from cardiqc_ray.lge.training.records import (
    Comparison,
    DeciderRanks,
    DeciderSummary,
    InfarctScores,
    ScoredInfarctSlice,
    ScoredPatient,
)


def calibrate(patients: Sequence[PatientScores]) -> dict[str, Calibration]:
    """Fit each decider's curves from a score to a probability.

    A slice is only asked about in an abnormal stack, so the slices' curve is fitted on those stacks.
    """
    is_abnormal = np.array([patient.reference.infarct.any() for patient in patients])
    abnormal = list(compress(patients, is_abnormal)) or patients
    has_infarct = np.concatenate([patient.reference.infarct.any((1, 2)) for patient in abnormal])
    return {
        name: Calibration(
            patients=Platt.fit(np.array([patient.scores[name].score for patient in patients]), is_abnormal),
            slices=Platt.fit(np.concatenate([patient.scores[name].slice_scores for patient in abnormal]), has_infarct),
        )
        for name in patients[0].scores
    }


def fit_interval(patients: Sequence[ScoredPatient]) -> ShareInterval | None:
    """Fit the interval for the infarct's share, on patients who were scored out of fold. None if they are too few."""
    found = [row for row in patients if row["found"]]
    errors = column(found, "infarct_percent") - column(found, "reference_infarct_percent")
    weights = fit_interval_weights([variance_terms(_interval_inputs(row)) for row in found], errors)
    return ShareInterval(weights=weights) if weights else None


def _interval_inputs(row: ScoredPatient) -> InfarctStack:
    return InfarctStack(infarct_percent=row["infarct_percent"], unsure_percent=row["unsure_percent"])


@dataclass(frozen=True)
class ScoredPatients:
    """Some patients' rows and their slices' rows, for the `masks` that `predict` would give by one `decider`."""

    patient_scores: Sequence[PatientScores]
    masks: list[TissueMap]
    patient_rows: list[ScoredPatient]
    slice_rows: list[ScoredInfarctSlice]
    decider: str

    @classmethod
    def of(
        cls, patient_scores: Sequence[PatientScores], calibrations: Sequence[Mapping[str, Calibration]], decider: str
    ) -> Self:
        """Decide on each patient, by calibrations given for each so that none need have been fitted on that patient.

        `predict` gives no answer where it finds no ventricle, so that counts as the wrong answer.
        """
        masks, patients, slices = [], list[ScoredPatient](), list[ScoredInfarctSlice]()
        for number, (patient, curves) in enumerate(zip(patient_scores, calibrations, strict=True)):
            findings = {
                name: decide(patient.prediction.tissues, scores.score, np.array(scores.slice_scores), curves[name])
                for name, scores in patient.scores.items()
            }
            masks.append(findings[decider].tissues)
            row, slice_rows = patient.rows(masks[-1])
            row |= {"patient": number, "probabilities": {name: found.probability for name, found in findings.items()}}
            for k, slice_row in enumerate(slice_rows):
                probabilities = {name: float(found.slice_probabilities[k]) for name, found in findings.items()}
                slice_row |= {"patient": number, "probabilities": probabilities}
            for missed in [] if row["found"] else list[Comparison]([row, *slice_rows]):
                missed["probabilities"] = dict.fromkeys(findings, float(not missed["reference_abnormal"]))
            patients.append(row)
            slices += slice_rows
        return cls(patient_scores, masks, patients, slices, decider)

    @property
    def patients(self) -> list[Json]:
        """The patients' table, with a column for each decider's probability."""
        return list(map(_with_decider_columns, self.patient_rows))

    @property
    def slices(self) -> list[Json]:
        """The slices' table, with a column for each decider's probability."""
        return list(map(_with_decider_columns, self.slice_rows))

    @property
    def deciders(self) -> list[str]:
        return [ALWAYS, *self.patient_scores[0].scores]

    def ranking(self) -> list[str]:
        """Rank the deciders that look at the images, the best first: by AUC for patients, and then by Brier score."""
        abnormal = column(self.patients, "reference_abnormal")
        chances = {name: column(self.patients, name) for name in self.deciders[1:]}
        return sorted(
            chances, key=lambda name: (-auroc(chances[name], abnormal), np.mean((chances[name] - abnormal) ** 2))
        )

    def judged(self, intervals: Sequence[ShareInterval | None], widest: float, known: Contrasts) -> Self:
        """Add the interval, `taken` and `trusted`. Each patient is given an interval, to allow for folds."""
        rows = []
        for row, patient, mask, interval in zip(
            self.patient_rows, self.patient_scores, self.masks, intervals, strict=True
        ):
            if row["found"]:
                stack = patient.judge(mask, row["probabilities"][self.decider], InfarctSettings(interval, widest))
            else:  # The interval is scored around a share of 0, since leaving the patient out would flatter it.
                stack = interval.around(_interval_inputs(row)) if interval else InfarctStack()
            taken = row["found"] and looks_late(patient.image, patient.prediction, known)
            ends = ScoredPatient(infarct_low=stack.get("infarct_low"), infarct_high=stack.get("infarct_high"))
            rows.append(row | ends | {"taken": taken, "trusted": taken and bool(stack["trusted"])})
        return replace(self, patient_rows=rows)

    def summary(self, folds: Sequence[int] | None = None) -> InfarctScores:
        """Sum up the rows. Give each patient's fold if they were scored out of fold."""
        by_slice = bootstrap(self.slices, lambda columns: {"slice_mean_iou": mean(columns["mean_iou"])})
        return {
            "patients": len(self.patient_rows),
            "abnormal": sum(row["reference_abnormal"] for row in self.patient_rows),
            "slices": len(self.slice_rows),
            "missed": sum(not row["found"] for row in self.patient_rows),
            "decider": self.decider,
            "segmentation": bootstrap(self.patients, _segmentation_figures) | by_slice,
            "deciders": {name: self._decider_summary(name) for name in self.deciders},
            "friedman": self._decider_ranks(folds),
        }

    def ablation(self, candidates: Sequence[Candidate]) -> dict[str, Figures]:
        """Compare each classifier's AUC for patients with CLAHE and without, where it was trained both ways."""

        def compare(with_clahe: str, without: str) -> Figures:
            def figures(columns: Columns) -> dict[str, float]:
                full, bare = (
                    auroc(columns[name], columns["reference_abnormal"] == 1) for name in (with_clahe, without)
                )
                return {"with": full, "without": bare, "gain": full - bare}

            return bootstrap(self.patients, figures)

        pairs = {bare.model_copy(update={"clahe": True}).name: bare.name for bare in candidates if not bare.clahe}
        return {name: compare(name, without) for name, without in pairs.items()}

    def _decider_ranks(self, folds: Sequence[int] | None) -> DeciderRanks | None:
        """Run Friedman's test with the folds as its blocks, or the patients if there are no folds.

        One patient ranks the deciders only by right or wrong: by Brier score, "always abnormal" would win most.
        """
        abnormal = column(self.patients, "reference_abnormal")
        chances = {name: column(self.patients, name) for name in self.deciders}
        if folds is None:
            loss, block = "wrong decisions", "patients"
            test = friedman({name: ((chance >= 0.5) != abnormal) * 1.0 for name, chance in chances.items()})
        else:
            loss, block = "Brier score", "folds"
            test = friedman({name: np.bincount(folds, (chance - abnormal) ** 2) for name, chance in chances.items()})
        return {**test, "of": loss, "block": block} if test else None

    def _decider_summary(self, name: str) -> DeciderSummary:
        patients, slices = (
            decision_figures(column(rows, name), column(rows, "reference_abnormal"))
            for rows in (self.patients, self.slices)
        )
        scores = [patient.scores[name] for patient in self.patient_scores if name in patient.scores]
        attention = [{"patient": number, **scored.attention} for number, scored in enumerate(scores)]
        return {
            "patients": patients,
            # Intervals that took slices as independent would be too narrow.
            "slices": {key: Figure(value=figure["value"]) for key, figure in slices.items()},
            "attention": bootstrap(
                attention, lambda columns: {key: mean(columns[key]) for key in columns if key != "patient"}
            ),
            "parameters": scores[0].parameters if scores else 0,
            "ms_per_image": 1000 * sum(scored.seconds for scored in scores) / len(self.slice_rows),
        }


def _with_decider_columns(row: Comparison) -> Json:
    columns: dict[str, object] = {"patient": row["patient"], ALWAYS: 1.0}
    for name, value in row.items():
        columns |= row["probabilities"] if name == "probabilities" else {name: value}
    return columns


def _segmentation_figures(columns: Columns) -> dict[str, float]:
    truth, low, high = (columns[name] for name in ("reference_infarct_percent", "infarct_low", "infarct_high"))
    errors = np.abs(columns["infarct_percent"] - truth)
    figures = {f"{name}_dice": mean(columns[f"{name}_dice"]) for name in REGIONS} | {
        "infarct_dice_abnormal": mean(columns["infarct_dice"][columns["reference_abnormal"] == 1]),
        "no_reflow_dice_present": mean(columns["no_reflow_dice"][columns["reference_no_reflow_percent"] > 0]),
        "mean_iou": mean(columns["mean_iou"]),
    }
    for name in ("infarct_percent", *RULES):
        figures |= error_figures(columns | {f"reference_{name}": truth}, name)
    return figures | {
        "interval_holds": Share(mean(np.where(np.isnan(low), np.nan, (low <= truth) & (truth <= high)))),
        "interval_width": mean(high - low),
        "taken": Share(mean(columns["taken"])),
        "trusted": Share(mean(columns["trusted"])),
        "error_if_trusted": mean(errors[columns["trusted"] == 1]),
        "error_if_not_trusted": mean(errors[columns["trusted"] == 0]),
    }
