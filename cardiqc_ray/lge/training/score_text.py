"""An infarct bundle's scores as tables of text."""

from cardiqc_ray.core.types import Row
from cardiqc_ray.lge.thresholds import RULES
from cardiqc_ray.report.text_tables import TextTable

_SEGMENTATION = {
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
_VERDICTS = {name.lower(): name for name in ("AUC", "Accuracy", "Sensitivity", "Specificity", "Precision", "F1")}


def _shown(figure: Row | None, digits: int = 2) -> str:
    if not figure:
        return "–"
    low, high = figure.get("interval") or (0, 0)
    interval = f" ({low:z.2f} to {high:z.2f})" if low < high else ""
    return f"{figure['value']:z.{digits}f}{interval}"


def basis(scores: Row) -> str:
    missed = f" No ventricle was found in {scores['missed']}: they score 0, as errors." if scores["missed"] else ""
    return (
        f"{scores['patients']} patients, {scores['abnormal']} of them abnormal, with {scores['slices']} slices.{missed}"
    )


def main_tables(scores: Row) -> list[TextTable]:
    figures = scores["segmentation"]
    segmentation = TextTable(
        f"{basis(scores)} Brackets hold 95% intervals. Two empty masks score 1.",
        ["Segmentation", "Value"],
        [[title, _shown(figures[name], 3)] for name, title in _SEGMENTATION.items() if name in figures],
    )
    return [segmentation, _verdicts(scores, "patients", _VERDICTS | {"brier": "Brier"})]


def _verdicts(scores: Row, unit: str, titles: dict[str, str]) -> TextTable:
    caption = f"Normal or abnormal, for {unit}. The bundle decides by: {scores['decider']}."
    rows = [[name, *(_shown(own[unit].get(figure)) for figure in titles)] for name, own in scores["deciders"].items()]
    return TextTable(caption, ["Decided by", *titles.values()], rows)


def _looks_and_costs(scores: Row) -> TextTable:
    rows = [
        [
            name,
            *(
                _shown(own["attention"].get(f"{kind}_{part}"))
                for part in ("heart", "infarct")
                for kind in ("in", "chance")
            ),
            f"{own['parameters'] / 1e6:.1f}",
            f"{own['ms_per_image']:.0f}",
        ]
        for name, own in scores["deciders"].items()
        if own["parameters"]
    ]
    caption = (
        "Grad-CAM's share inside the reference's ventricle and infarct, beside the share of the network's view that "
        "they fill, which is chance. Time is the processor's. A serial classifier needs the segmenter's besides."
    )
    header = ["Decided by", "In the heart", "By chance", "In the infarct", "By chance", "Parameters, M", "ms an image"]
    return TextTable(caption, header, rows)


def all_tables(scores: Row) -> list[TextTable]:
    tables = [*main_tables(scores), _verdicts(scores, "slices", _VERDICTS), _looks_and_costs(scores)]
    if copies := scores.get("magnitude"):
        caption, header, rows = main_tables(copies)[0]
        tables.append(TextTable(f"The same patients, turned into magnitude images. {caption}", header, rows))
    if test := scores.get("friedman"):
        caption = (
            f"Friedman's test of the {test['of']} in {test['blocks']} {test['block']}: "
            f"χ² = {test['statistic']:.1f}, p = {test['p']:.2g}. The best rank is 1."
        )
        tables.append(
            TextTable(caption, ["Decided by", "Mean rank"], [[n, f"{r:.1f}"] for n, r in test["ranks"].items()])
        )
    if ablation := scores.get("ablation"):
        rows = [
            [name, *(_shown(own.get(part)) for part in ("with", "without", "gain"))] for name, own in ablation.items()
        ]
        header = ["Classifier", "With CLAHE", "Without", "Difference"]
        tables.append(TextTable("The preprocessing ablation: AUC for patients, each trained both ways.", header, rows))
    return tables
