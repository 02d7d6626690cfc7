"""An infarct's measures from its corrected mask."""

from collections.abc import Iterable, Sequence

from cardiqc_ray.core.corrections import Brush, CorrectedStack, Corrections, Measured
from cardiqc_ray.core.labels import LabelMap
from cardiqc_ray.core.types import Array, Decision, Phase, Row
from cardiqc_ray.lge.measures import count_voxels, doubts_a_slice, mask_flags, measure, slice_measures
from cardiqc_ray.lge.segments import segment_rows
from cardiqc_ray.lge.thresholds import standard_sizes
from cardiqc_ray.lge.tissues import Tissue, TissueMap
from cardiqc_ray.lge.trust import trust
from cardiqc_ray.review.corrected_preview import redrawn
from cardiqc_ray.review.verdicts import with_verdicts

# What the model said of its own mask, which says nothing of a person's.
_OF_THE_MODELS_MASK = ("abnormal_probability", "infarct_low", "infarct_high", "unsure_percent")


def reviewed(stack: Row, slices: Sequence[Row], decisions: Iterable[Decision]) -> tuple[Row, list[Row]]:
    stack, rows = with_verdicts(stack, slices, decisions)
    return stack | (trust(stack, rows) if rows else {}), rows


def remeasure(stack: CorrectedStack) -> Measured:
    """A corrected stack is abnormal if it has any infarct. Its segments lie where the model's landmarks put them."""
    mask, spacing = stack.phases[Phase.SINGLE], stack.grid.spacing
    tissues = TissueMap(mask.labels.values)
    columns = measure(tissues, spacing) | standard_sizes(stack.image(Phase.SINGLE), tissues)
    columns |= dict.fromkeys(_OF_THE_MODELS_MASK) | {"abnormal": bool(tissues.infarct.any())}
    unseen = [
        row["agreement"] for k, row in enumerate(mask.slices) if not row.get("drawn") and tissues[k].ventricle.any()
    ]
    raised = dict.fromkeys(stack.columns["flags"], True) | mask_flags(tissues, spacing, columns)
    raised |= {"borderline": False, "wide_interval": False, "doubtful_slices": doubts_a_slice(unseen)}
    raised["doubtful_mask"] = raised.get("doubtful_mask", False) and bool(unseen)
    columns["flags"] = [name for name, holds in raised.items() if holds]
    slices = [row | slice_measures(tissues[k]) for k, row in enumerate(mask.slices)]
    return Measured(columns, slices, {"segments": segment_rows(tissues, spacing, stack.columns)})


def outlined(labels: LabelMap) -> dict[str, Array]:
    scar = {"infarct": labels.region("infarct"), "no-reflow": labels.region("no_reflow")}
    return {"epicardium": labels.ventricle, "endocardium": labels.cavity} | scar


CORRECTIONS = Corrections(
    TissueMap,
    lambda labels: count_voxels(TissueMap(labels.values)),
    remeasure,
    lambda stack, preview: redrawn(stack, preview, outlined),
    section="predict",
    brushes={
        # A scar lies in the wall, so its brushes needn't keep to the wall's edges.
        "infarct": Brush("Infarct", Tissue.INFARCT, "infarct", spares=(Tissue.BACKGROUND, Tissue.CAVITY)),
        "healthy": Brush("Myocardium", Tissue.HEALTHY, "epicardium"),
        "cavity": Brush("Cavity", Tissue.CAVITY, "endocardium"),
        "no_reflow": Brush("No-reflow", Tissue.NO_REFLOW, "no-reflow", spares=(Tissue.BACKGROUND, Tissue.CAVITY)),
    },
)
