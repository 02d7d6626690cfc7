"""Compares what the networks made of one patient with the reference mask.

Both masks are measured, and the model's is judged, by the steps in lge/pipeline.py that `infarct predict` runs.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cardiqc_ray.core.masked_stack import FrameMask, MaskedStack
from cardiqc_ray.core.types import Array, Grid, Phase, Spacing, Stack
from cardiqc_ray.lge.attention import share_inside
from cardiqc_ray.lge.measures import has_ventricle
from cardiqc_ray.lge.pipeline import LGE
from cardiqc_ray.lge.rows import InfarctSlice, InfarctStack
from cardiqc_ray.lge.settings import InfarctSettings
from cardiqc_ray.lge.tissues import Classification, LgePrediction, Tissue, TissueMap
from cardiqc_ray.lge.training.records import Comparison, ScoredInfarctSlice, ScoredPatient
from cardiqc_ray.methods.shapes import dice


@dataclass(frozen=True)
class DeciderScores:
    """One decider's raw scores for a patient. `attention` has Grad-CAM's shares, and `seconds` is processor time."""

    score: float
    slice_scores: list[float]
    attention: dict[str, float | None]
    seconds: float
    parameters: int

    @classmethod
    def of(cls, classification: Classification, reference: TissueMap, seconds: float, parameters: int) -> Self:
        attention = dict[str, float | None]()
        for part, region in (("heart", reference.ventricle), ("infarct", reference.infarct)):
            attention[f"in_{part}"], attention[f"chance_{part}"] = share_inside(classification, region)
        return cls(classification.score, classification.slice_scores.tolist(), attention, seconds, parameters)


@dataclass(frozen=True)
class PatientScores:
    """All that is needed to score a patient under any calibration.

    `prediction` is the networks' output before any decision, without its attention maps. `scores` are by decider.
    """

    image: Array
    reference: TissueMap
    prediction: LgePrediction
    scores: dict[str, DeciderScores]
    spacing: Spacing | None

    def judge(self, tissues: TissueMap, probability: float | None, settings: InfarctSettings) -> InfarctStack:
        """Make the row that `predict` would give this patient for this mask and this probability of an infarct."""
        found, grid = self.prediction, Grid(self.spacing)
        slices = [InfarctSlice(agreement=agreement) for agreement in found.slice_agreements.tolist()]
        columns = InfarctStack(
            abnormal_probability=probability, agreement=found.agreement, unsure_percent=found.unsure_percent
        )
        source = Stack(self.image[None], grid, (0,))
        stack = MaskedStack({Phase.SINGLE: FrameMask(0, tissues, slices)}, grid, columns, source)
        return LGE.from_measures(settings, LGE.from_masks(settings, stack)).stack

    def rows(self, decided: TissueMap) -> tuple[ScoredPatient, list[ScoredInfarctSlice]]:
        """Make the patient's row and the slices' rows, for the mask that was `decided` on.

        `predict` gives no mask where it finds no ventricle, so that scores 0.
        """
        found, reference = has_ventricle(self.prediction), self.reference
        tissues = TissueMap(decided.values * found)
        predicted, true = (self.judge(mask, None, InfarctSettings()) for mask in (tissues, reference))
        sizes = ScoredPatient(
            found=found,
            agreement=self.prediction.agreement,
            infarct_percent=predicted["infarct_percent"] or 0,
            no_reflow_percent=predicted["no_reflow_percent"] or 0,
            infarct_percent_fwhm=predicted["infarct_percent_fwhm"] or 0,
            infarct_percent_5sd=predicted["infarct_percent_5sd"] or 0,
            reference_infarct_percent=true["infarct_percent"],
            reference_no_reflow_percent=true["no_reflow_percent"],
            unsure_percent=self.prediction.unsure_percent,
        )
        patient: ScoredPatient = {**_compare_masks(tissues, reference), **sizes}
        if not found:
            patient |= {"cavity_dice": 0.0, "myocardium_dice": 0.0, "infarct_dice": 0.0, "no_reflow_dice": 0.0}
        slices: list[ScoredInfarctSlice] = [
            {
                "slice_index": k,
                "has_infarct": bool(tissues[k].infarct.any()),
                **_compare_masks(tissues[k], reference[k]),
            }
            for k in range(len(reference))
        ]
        return patient, slices


def score_patient(
    prediction: LgePrediction,
    image: Array,
    reference: TissueMap,
    parameters: dict[str, int],
    spacing: Spacing | None = None,
) -> PatientScores:
    """Score each decider, and drop the large arrays that no later step needs. `parameters` is by decider."""
    scores = {
        name: DeciderScores.of(classification, reference, prediction.seconds[name], parameters[name])
        for name, classification in prediction.classifications.items()
    }
    slim = replace(prediction, classifications={}, right_ventricle=None)
    return PatientScores(image, reference, slim, scores, spacing)


def mean_iou(predicted: TissueMap, reference: TissueMap) -> float | None:
    """Average the IoU over the tissues that either mask has."""
    pairs = [(predicted.values == tissue, reference.values == tissue) for tissue in list(Tissue)[1:]]
    overlaps = [np.count_nonzero(a & b) / union for a, b in pairs if (union := np.count_nonzero(a | b))]
    return float(np.mean(overlaps)) if overlaps else None


def _compare_masks(predicted: TissueMap, reference: TissueMap) -> Comparison:
    return Comparison(
        cavity_dice=dice(predicted.cavity, reference.cavity),
        myocardium_dice=dice(predicted.myocardium, reference.myocardium),
        infarct_dice=dice(predicted.infarct, reference.infarct),
        no_reflow_dice=dice(predicted.no_reflow, reference.no_reflow),
        mean_iou=mean_iou(predicted, reference),
        reference_abnormal=bool(reference.infarct.any()),
    )
