"""An infarct bundle's scores as tables of text, for the terminal, the page and the model card."""

from typing import Literal

from cardiqc_ray.learn.intervals import Figure
from cardiqc_ray.learn.text_tables import TextTable, figure_text
from cardiqc_ray.lge.thresholds import RULES
from cardiqc_ray.lge.training.records import InfarctScores

_SEGMENTATION_FIGURES = {
    "myocardium_dice": "3D Dice, myocardium",
    "cavity_dice": "3D Dice, cavity",
    "infarct_dice_abnormal": "3D Dice, infarct, over abnormal patients",
    "infarct_dice": "3D Dice, infarct, over all patients",
    "no_reflow_dice_present": "3D Dice, no-reflow, over patients with any",
    "no_reflow_dice": "3D Dice, no-reflow, over all patients",
    "mean_iou": "Mean IoU of the tissues, by patient",
    "slice_mean_iou": "Mean IoU of the tissues, by slice",
    "infarct_percent_error": "Infarct's share: mean error, in points",
    "infarct_percent_bias": "Infarct's share: bias, in points",
    **{
        f"{rule}_{figure}": f"{title}: {words}, in points"
        for rule, title in RULES.items()
        for figure, words in (("error", "mean error"), ("bias", "bias"))
    },
    "interval_holds": "Share of the 90% intervals that hold the reference",
    "interval_width": "Their mean width, in points",
    "taken": "Share that predict takes for late enhancement with no header",
    "trusted": "Share that is trusted",
    "error_if_trusted": "Infarct's share: mean error of those trusted",
    "error_if_not_trusted": "Infarct's share: mean error of the others",
}
_DECISION_FIGURES = {
    name.lower(): name for name in ("AUC", "Accuracy", "Sensitivity", "Specificity", "Precision", "F1")
}


def main_tables(scores: InfarctScores) -> tuple[TextTable, TextTable]:
    """Tabulate the masks' scores, and the decisions on patients."""
    return _segmentation_table(scores), _decision_table(scores, "patients", _DECISION_FIGURES | {"brier": "Brier"})


def all_tables(scores: InfarctScores) -> list[TextTable]:
    tables = [*main_tables(scores), _decision_table(scores, "slices", _DECISION_FIGURES), _attention_table(scores)]
    if copies := scores.get("magnitude"):
        header, rows, caption = _segmentation_table(copies)
        tables.append(TextTable(header, rows, f"The same patients, turned into magnitude images. {caption}"))
    if test := scores.get("friedman"):
        caption = (
            f"Friedman's test of the {test['of']} in {test['blocks']} {test['block']}: "
            f"χ² = {test['statistic']:.1f}, p = {test['p']:.2g}. The best rank is 1."
        )
        rows = [[name, f"{rank:.1f}"] for name, rank in test["ranks"].items()]
        tables.append(TextTable(["Decided by", "Mean rank"], rows, caption))
    if ablation := scores.get("ablation"):
        rows = [[name, *(_cell(auc.get(key)) for key in ("with", "without", "gain"))] for name, auc in ablation.items()]
        header = ["Classifier", "With CLAHE", "Without", "Difference"]
        tables.append(TextTable(header, rows, "The preprocessing ablation: AUC for patients, each trained both ways."))
    return tables


def _cell(figure: Figure | None, digits: int = 2) -> str:
    """Write a figure with its interval in brackets, unless the interval has no width."""
    text, ends = figure_text(figure, digits, interval_digits=2), figure.get("interval") if figure else None
    return text.value if ends and ends[0] == ends[1] else str(text)


def _segmentation_table(scores: InfarctScores) -> TextTable:
    missed = f" No ventricle was found in {scores['missed']}: they score 0, as errors." if scores["missed"] else ""
    caption = (
        f"{scores['patients']} patients, {scores['abnormal']} of them abnormal, with {scores['slices']} slices."
        f"{missed} Brackets hold 95% intervals. Two empty masks score 1."
    )
    figures = scores["segmentation"]
    rows = [[title, _cell(figures[name], 3)] for name, title in _SEGMENTATION_FIGURES.items() if name in figures]
    return TextTable(["Segmentation", "Value"], rows, caption)


def _decision_table(scores: InfarctScores, unit: Literal["patients", "slices"], titles: dict[str, str]) -> TextTable:
    caption = f"Normal or abnormal, for {unit}. The bundle decides by: {scores['decider']}."
    rows = [[name, *(_cell(decider[unit].get(key)) for key in titles)] for name, decider in scores["deciders"].items()]
    return TextTable(["Decided by", *titles.values()], rows, caption)


def _attention_table(scores: InfarctScores) -> TextTable:
    """Tabulate where each network looks, and what it costs."""
    shares = ("in_heart", "chance_heart", "in_infarct", "chance_infarct")
    rows = [
        [
            name,
            *(_cell(decider["attention"].get(share)) for share in shares),
            f"{decider['parameters'] / 1e6:.1f}",
            f"{decider['ms_per_image']:.0f}",
        ]
        for name, decider in scores["deciders"].items()
        if decider["parameters"]
    ]
    caption = (
        "Grad-CAM's share inside the reference's ventricle and infarct, beside the share of the network's view that "
        "they fill, which is chance. Time is the processor's. A serial classifier needs the segmenter's besides."
    )
    header = ["Decided by", "In the heart", "By chance", "In the infarct", "By chance", "Parameters, M", "ms an image"]
    return TextTable(header, rows, caption)
