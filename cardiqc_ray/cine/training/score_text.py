"""A cine bundle's scores as text, for the terminal, the pages and the model card."""

from cardiqc_ray.cine.training.records import CineScores
from cardiqc_ray.cine.training.summary import FAR_OFF_EF_POINTS, RANKED_EF_POINTS, WRONG_EDV_SHARE, WRONG_EF_POINTS
from cardiqc_ray.learn.text_tables import FigureText, TextTable, figure_text

_INTERVAL_TITLES = {
    "ef": ("EF", "points"),
    "edv": ("EDV", "mL"),
    "esv": ("ESV", "mL"),
    "rv_ef": ("right EF", "points"),
    "rv_edv": ("right EDV", "mL"),
    "rv_esv": ("right ESV", "mL"),
}
# Each figure's title, and the digits that it is shown with.
FIGURES = {
    "cavity_dice": ("Dice, cavity", 3),
    "myocardium_dice": ("Dice, myocardium", 3),
    "trabeculae_dice": ("Dice, trabeculae", 3),
    "rv_dice": ("Dice, right ventricle", 3),
    "ef_percent_error": ("Mean absolute error, EF (points)", 1),
    "ef_percent_error_trusted": ("  of the trusted exams", 1),
    "ef_percent_bias": ("Bias, EF (points)", 1),
    "rv_ef_percent_error": ("Mean absolute error, right EF (points)", 1),
    "rv_ef_percent_error_trusted": ("  of those with a trusted right ventricle", 1),
    "rv_ef_percent_bias": ("Bias, right EF (points)", 1),
    "edv_ml_error": ("Mean absolute error, EDV (mL)", 1),
    "esv_ml_error": ("Mean absolute error, ESV (mL)", 1),
    "mass_g_error": ("Mean absolute error, mass (g)", 1),
    "tv_percent_error": ("Mean absolute error, TV% (points)", 1),
    "ed_frames_off": ("Mean distance from the reference's ED (frames)", 1),
    "es_frames_off": ("Mean distance from the reference's ES (frames)", 1),
    "beyond_ventricle": ("Share of exams with cavity drawn beyond the ventricle", 2),
    "ef_far_off": (f"Share of exams with EF off by over {FAR_OFF_EF_POINTS} points", 2),
    "trusted": ("Share of exams trusted", 2),
    "ef_far_off_trusted": (f"  of those, with EF off by over {FAR_OFF_EF_POINTS} points", 2),
    "beyond_ventricle_trusted": ("  of those, with cavity drawn beyond the ventricle", 2),
    "rv_ef_far_off": (f"Share of exams with right EF off by over {FAR_OFF_EF_POINTS} points", 2),
    "rv_trusted": ("Share of exams with a trusted right ventricle", 2),
    "rv_ef_far_off_trusted": (f"  of those, with right EF off by over {FAR_OFF_EF_POINTS} points", 2),
    "ef_width_auroc": (f"AUROC of the EF interval's width, for errors over {RANKED_EF_POINTS} points", 2),
    "ef_aurc": ("Area under the exams' risk–coverage curve (points)", 1),
    **{
        f"{stem}_interval_{figure}": text
        for stem, (title, unit) in _INTERVAL_TITLES.items()
        for figure, text in (
            ("holds", (f"Share of {title} intervals that hold the reference", 2)),
            ("width", (f"  their median width ({unit})", 1)),
        )
    },
    "detector_map50": ("Detector, mAP50", 3),
    "detector_map50_95": ("Detector, mAP50-95", 3),
    "quality_macro_f1": ("Published gate, macro-F1 of its three labels", 2),
    "quality_macro_f1_random": ("  baseline: the labels shuffled", 2),
}
GATES = {
    "risk": "risk",
    "random": "random",
    "position": "position alone",
    "size": "size alone",
    "detector": "detector confidence alone",
    "published_features": "the published features",
    "published": "the published gate",
    "cleaning": "the cleaning rules",
    "rv_risk": "rv_risk, for the right ventricle",
}
_DATA_SET_FIGURES = {
    "cavity_dice": "Dice, cavity",
    "myocardium_dice": "Dice, myocardium",
    "rv_dice": "Dice, right ventricle",
    "auroc_risk": "AUROC of risk",
    "auroc_rv_risk": "AUROC of rv_risk",
}
GATE_FIGURES = {
    "auroc": ("AUROC", 3),
    "unreliable_rejected": ("Unreliable rejected", 2),
    "reliable_kept": ("Reliable kept", 2),
    "macro_f1": ("Macro-F1", 2),
    "aurc": ("Area under risk–coverage", 3),
    "brier": ("Brier score", 3),
    "calibration_error": ("Calibration error", 3),
}
REVIEWED_NOTE = (
    "The reference masks began as a model's own, and a reviewer accepted or corrected them. "
    "That flatters the model that drew them."
)
CHANGE_BASIS = (
    "Each patient is segmented by one fold's networks: as the parent had them, and after they were adapted without "
    "that patient. The bundle's own networks then went on to learn from everyone, and it takes the mean of them all."
)


def score_basis(scores: CineScores) -> str:
    """Say how many patients and slices the scores rest on."""
    text = (
        f"{scores['patients']} unseen patients. Of their {scores['slices']:,} slices with a ventricle in either mask, "
        f"{scores['slices_unreliable']:,} were unreliable; {scores['slices_empty_in_both']:,} more were empty in both."
    )
    if scores["exams"] > scores["patients"]:
        text += (
            f" They have {scores['exams']:,} exams or lone frames, and each patient counts once in the means of those."
        )
    if found := scores.get("exams_with_found_frames"):
        text += f" In {found:,} whole cines, the measures are of the ED and ES that cardiqc found, as in curate."
    if scores["hearts_missed"] or scores["patients_without_ef"]:
        text += (
            f" No heart was found in {scores['hearts_missed']} exams, which score a Dice of 0, and "
            f"{scores['patients_without_ef']} got no EF. The errors cover only what was measured."
        )
    return text


def figure_table(scores: CineScores) -> TextTable:
    figures = scores["figures"]
    rows = [
        [title, *figure_text(figures[name], digits)] for name, (title, digits) in FIGURES.items() if name in figures
    ]
    return TextTable(["Figure", "Value", "95% interval"], rows, score_basis(scores))


def gate_rows(scores: CineScores) -> dict[str, list[FigureText]]:
    """Map the title of `risk` and of each baseline to its `GATE_FIGURES`."""
    figures = scores["figures"]
    return {
        title: [figure_text(figures.get(f"{name}_{gate}"), digits) for name, (_, digits) in GATE_FIGURES.items()]
        for gate, title in GATES.items()
        if any(f"{name}_{gate}" in figures for name in GATE_FIGURES)
    }


def gate_table(scores: CineScores, columns: int = len(GATE_FIGURES), with_intervals: int = 0) -> TextTable:
    """Tabulate the first `columns` of the gates' figures. The first `with_intervals` also show their interval."""
    titles = [title for title, _ in GATE_FIGURES.values()]
    rows = [
        [title, *map(str, figures[:with_intervals]), *(figure.value for figure in figures[with_intervals:columns])]
        for title, figures in gate_rows(scores).items()
    ]
    return TextTable(["Finding unreliable masks by", *titles[:columns]], rows)


def breakdown_tables(scores: CineScores) -> list[TextTable]:
    """Tabulate the scores by data set, if the config named any, and by flag."""
    data_sets = [
        [
            ", ".join(filter(None, (data_set["name"], data_set["phase"]))),
            str(data_set["exams"]),
            str(data_set["hearts_missed"]),
            *(figure_text(data_set["figures"].get(name), 3).value for name in _DATA_SET_FIGURES),
        ]
        for data_set in scores["data_sets"]
    ]
    flags = [[flag, str(count["exams"]), str(count["wrong"])] for flag, count in scores["flags"].items()]
    wrong = f"With EF off by over {WRONG_EF_POINTS} points, or EDV by over {WRONG_EDV_SHARE:.0%}"
    tables = [
        TextTable(["Data set", "Exams", "No heart found", *_DATA_SET_FIGURES.values()], data_sets),
        TextTable(["Flag", "Exams", wrong], flags),
    ]
    return [table for table in tables if table.rows]


def change_table(scores: CineScores) -> TextTable:
    """Tabulate what adapting changed."""
    rows = []
    for name, change in scores["change"].items():
        title, digits = FIGURES[name]
        means = (f"{mean:.{digits}f}" for mean in (change["before"], change["after"]))
        rows.append([title, str(change["patients"]), *means, *figure_text(change["change"], digits), change["finding"]])
    return TextTable(["Figure", "Patients", "Before", "After", "Change", "95% interval", "Finding"], rows)
