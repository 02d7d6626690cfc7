"""From scored patients to calibrations, rows and scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from cardiqc_ray.core.types import Row
from cardiqc_ray.learn.conformal import fit_reach
from cardiqc_ray.learn.intervals import Columns, bootstrap
from cardiqc_ray.learn.metrics import auroc, column, error_figures, mean
from cardiqc_ray.learn.statistics import decision_figures, friedman
from cardiqc_ray.lge.calibration import Calibration, Platt
from cardiqc_ray.lge.config import ALWAYS, Candidate
from cardiqc_ray.lge.contrast import Contrasts, looks_late
from cardiqc_ray.lge.decision import decide
from cardiqc_ray.lge.interval import ShareInterval, variance_terms
from cardiqc_ray.lge.measures import REGIONS, measure, stack_flags
from cardiqc_ray.lge.thresholds import RULES
from cardiqc_ray.lge.training.patient_scores import PatientScores
from cardiqc_ray.lge.trust import trust


def calibrate(patients: Sequence[PatientScores]) -> dict[str, Calibration]:
    """A slice is only asked about in an abnormal stack, so its curve is fitted on those."""
    ill = np.array([one.reference.infarct.any() for one in patients])
    abnormal = list(compress(patients, ill)) or patients
    ill_slices = np.concatenate([one.reference.infarct.any((1, 2)) for one in abnormal])
    return {
        name: Calibration(
            patients=Platt.fit(np.array([one.scores[name].score for one in patients]), ill),
            slices=Platt.fit(np.concatenate([one.scores[name].slice_scores for one in abnormal]), ill_slices),
        )
        for name in patients[0].scores
    }


def fit_interval(patients: Sequence[Row]) -> ShareInterval | None:
    """On rows that were scored out of fold."""
    found = [row for row in patients if row["found"]]
    errors = column(found, "infarct_percent") - column(found, "reference_infarct_percent")
    weights = fit_reach([*map(variance_terms, found)], errors)
    return ShareInterval(weights=weights) if weights else None


@dataclass(frozen=True)
class ScoredPatients:
    """The rows have each decider's probability under its name, and number their `patient`."""

    patient_scores: Sequence[PatientScores]
    patients: list[Row]
    slices: list[Row]
    decider: str

    @classmethod
    def of(
        cls, patient_scores: Sequence[PatientScores], calibrations: Sequence[Mapping[str, Calibration]], decider: str
    ) -> "ScoredPatients":
        """The masks are those that `predict` would give by `decider`.

        Each patient has calibrations of their own, so that none need have been fitted on them.
        `predict` gives no answer where it finds no ventricle, so that counts as the wrong one.
        """
        patients, slices = [], []
        for number, (one, curves) in enumerate(zip(patient_scores, calibrations, strict=True)):
            findings = {
                name: decide(one.prediction.tissues, own.score, np.array(own.slice_scores), curves[name])
                for name, own in one.scores.items()
            }
            named, (patient, theirs) = {"patient": number, ALWAYS: 1.0}, one.rows(findings[decider].tissues)
            patients.append(named | patient | {name: own.probability for name, own in findings.items()})
            theirs = [
                named | row | {name: float(own.slice_probabilities[k]) for name, own in findings.items()}
                for k, row in enumerate(theirs)
            ]
            for row in [] if patient["found"] else [patients[-1], *theirs]:
                row |= dict.fromkeys(one.scores, float(not row["reference_abnormal"]))
            slices += theirs
        return cls(patient_scores, patients, slices, decider)

    @property
    def deciders(self) -> list[str]:
        return [ALWAYS, *self.patient_scores[0].scores]

    def ranking(self) -> list[str]:
        """The deciders that look at the images, best first: by AUC for patients, and then by Brier score."""
        ill = column(self.patients, "reference_abnormal")
        chances = {name: column(self.patients, name) for name in self.deciders[1:]}
        return sorted(chances, key=lambda name: (-auroc(chances[name], ill), np.mean((chances[name] - ill) ** 2)))

    def judged(self, intervals: Sequence[ShareInterval | None], widest: float, known: Contrasts) -> "ScoredPatients":
        """With the interval, `trusted`, and whether `predict` would have `taken` the stack with no header.

        Each patient has an interval of their own, so that none need have been fitted on them.
        """
        rows = []
        for row, one, interval in zip(self.patients, self.patient_scores, intervals, strict=True):
            reach = interval.around(row) if interval else {}
            stack = measure(one.prediction.tissues, one.spacing) | reach | {"abnormal_probability": row[self.decider]}
            taken = row["found"] and looks_late(one.image, one.prediction, known)
            flags = stack_flags(one.prediction, one.spacing, stack, widest) if taken else []
            trusted = taken and trust(stack | {"flags": flags})["trusted"]
            rows.append(
                row | dict.fromkeys(("infarct_low", "infarct_high")) | reach | {"taken": taken, "trusted": trusted}
            )
        return replace(self, patients=rows)

    def summary(self, folds: Sequence[int] | None = None) -> Row:
        """Friedman's blocks are the patients' `folds`, if they have any, and else the patients.

        One patient ranks the deciders only by right or wrong: by Brier score, "always abnormal" would win most.
        """
        ill = column(self.patients, "reference_abnormal")
        blocks = np.arange(len(ill)) if folds is None else np.array(folds)
        errors = {name: (column(self.patients, name) - ill) ** 2 for name in self.deciders}
        if folds is None:
            errors = {name: (column(self.patients, name) >= 0.5) != ill for name in self.deciders}
        loss, block = ("wrong decisions", "patients") if folds is None else ("Brier score", "folds")
        test = friedman({name: np.bincount(blocks, own) for name, own in errors.items()})
        by_slice = bootstrap(self.slices, lambda columns: {"slice_mean_iou": mean(columns["mean_iou"])})
        return {
            "patients": len(ill),
            "abnormal": int(ill.sum()),
            "slices": len(self.slices),
            "missed": sum(not row["found"] for row in self.patients),
            "decider": self.decider,
            "segmentation": bootstrap(self.patients, _of_segmentation) | by_slice,
            "deciders": {name: self._of_decider(name) for name in self.deciders},
            "friedman": test and test | {"of": loss, "block": block},
        }

    def ablation(self, candidates: Sequence[Candidate]) -> dict[str, Row]:
        """The AUC for patients with and without CLAHE, and their paired difference."""
        pairs = {one.model_copy(update={"clahe": True}).name: one.name for one in candidates if not one.clahe}

        def paired(name: str) -> Row:
            def figures(columns: Columns) -> dict[str, float]:
                full, bare = (auroc(columns[own], columns["reference_abnormal"] == 1) for own in (name, pairs[name]))
                return {"with": full, "without": bare, "gain": full - bare}

            return bootstrap(self.patients, figures)

        return {name: paired(name) for name in pairs}

    def _of_decider(self, name: str) -> Row:
        patients, slices = (
            decision_figures(column(rows, name), column(rows, "reference_abnormal"))
            for rows in (self.patients, self.slices)
        )
        scores = [one.scores[name] for one in self.patient_scores if name in one.scores]
        looks = [{"patient": number} | one.attention for number, one in enumerate(scores)]
        return {
            "patients": patients,
            # Intervals that took slices as independent would be too narrow.
            "slices": {figure: {"value": own["value"]} for figure, own in slices.items()},
            "attention": bootstrap(looks, lambda own: {key: mean(own[key]) for key in own if key != "patient"}),
            "parameters": scores[0].parameters if scores else 0,
            "ms_per_image": 1000 * sum(one.seconds for one in scores) / len(self.slices),
        }


def _of_segmentation(columns: Columns) -> dict[str, float]:
    truth, low, high = (columns[name] for name in ("reference_infarct_percent", "infarct_low", "infarct_high"))
    return {f"{name}_dice": mean(columns[f"{name}_dice"]) for name in REGIONS} | {
        "infarct_dice_abnormal": mean(columns["infarct_dice"][columns["reference_abnormal"] == 1]),
        "no_reflow_dice_present": mean(columns["no_reflow_dice"][columns["reference_no_reflow_percent"] > 0]),
        "mean_iou": mean(columns["mean_iou"]),
        **error_figures(columns, "infarct_percent"),
        **{
            figure: value
            for rule in RULES
            for figure, value in error_figures(columns | {f"reference_{rule}": truth}, rule).items()
        },
        "interval_holds": mean(np.where(np.isnan(low), np.nan, (low <= truth) & (truth <= high))),
        "interval_width": mean(high - low),
        "taken": mean(columns["taken"]),
        "trusted": mean(columns["trusted"]),
        "error_if_trusted": mean(np.abs(columns["infarct_percent"] - truth)[columns["trusted"] == 1]),
        "error_if_not_trusted": mean(np.abs(columns["infarct_percent"] - truth)[columns["trusted"] == 0]),
    }
