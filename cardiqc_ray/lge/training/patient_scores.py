"""What the networks made of a patient, set against the reference mask."""

from dataclasses import dataclass, replace

import numpy as np

from cardiqc_ray.core.types import Array, Row, Spacing
from cardiqc_ray.lge.attention import share_inside
from cardiqc_ray.lge.measures import REGIONS, has_ventricle, shares
from cardiqc_ray.lge.thresholds import standard_sizes
from cardiqc_ray.lge.tissues import Classification, LgePrediction, Tissue, TissueMap
from cardiqc_ray.methods.shapes import dice


@dataclass(frozen=True)
class DeciderScores:
    """Of one decider. `attention` has Grad-CAM's shares, and `seconds` is the processor's time."""

    score: float
    slice_scores: list[float]
    attention: Row
    seconds: float
    parameters: int

    @classmethod
    def of(
        cls, classification: Classification, reference: TissueMap, seconds: float, parameters: int
    ) -> "DeciderScores":
        attention: Row = {}
        for part, region in (("heart", reference.ventricle), ("infarct", reference.infarct)):
            attention[f"in_{part}"], attention[f"chance_{part}"] = share_inside(classification, region)
        return cls(classification.score, classification.slice_scores.tolist(), attention, seconds, parameters)


@dataclass(frozen=True)
class PatientScores:
    """`prediction` is the networks' own, without its maps, before any decision. `scores` are by decider."""

    image: Array
    reference: TissueMap
    prediction: LgePrediction
    scores: dict[str, DeciderScores]
    spacing: Spacing | None

    def rows(self, tissues: TissueMap) -> tuple[Row, list[Row]]:
        """The patient's scores and the slices', for the mask that was decided on.

        `predict` gives no mask where it finds no ventricle, so that scores 0.
        """
        found, reference = has_ventricle(self.prediction), self.reference
        tissues = TissueMap(tissues.values * found)
        patient = _overlaps(tissues, reference) | {"found": found, "agreement": self.prediction.agreement}
        patient |= {f"{name}_dice": 0.0 for name in REGIONS if not found}
        patient |= {name: value or 0 for name, value in (shares(tissues) | standard_sizes(self.image, tissues)).items()}
        patient |= {f"reference_{name}": value for name, value in shares(reference).items()}
        patient |= {"unsure_percent": self.prediction.unsure_percent}
        slices = [
            {"slice_index": k, "has_infarct": bool(tissues[k].infarct.any())} | _overlaps(tissues[k], reference[k])
            for k in range(len(reference))
        ]
        return patient, slices


def mean_iou(one: TissueMap, other: TissueMap) -> float | None:
    """Over the tissues that either mask has."""
    pairs = [(one.values == tissue, other.values == tissue) for tissue in list(Tissue)[1:]]
    overlaps = [np.count_nonzero(a & b) / union for a, b in pairs if (union := np.count_nonzero(a | b))]
    return float(np.mean(overlaps)) if overlaps else None


def score_patient(
    findings: LgePrediction,
    image: Array,
    reference: TissueMap,
    parameters: dict[str, int],
    spacing: Spacing | None = None,
) -> PatientScores:
    scores = {
        name: DeciderScores.of(classification, reference, findings.seconds[name], parameters[name])
        for name, classification in findings.classifications.items()
    }
    return PatientScores(image, reference, replace(findings, classifications={}, right_ventricle=None), scores, spacing)


def _overlaps(ours: TissueMap, reference: TissueMap) -> Row:
    overlaps = {f"{name}_dice": dice(getattr(ours, name), getattr(reference, name)) for name in REGIONS}
    return overlaps | {"mean_iou": mean_iou(ours, reference), "reference_abnormal": bool(reference.infarct.any())}
