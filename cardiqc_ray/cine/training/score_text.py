"""Scores as text, for the console, the pages and the model card."""

from cardiqc_ray.core.types import Row

FIGURES = {
    "cavity_dice": ("Dice, cavity", 3),
    "myocardium_dice": ("Dice, myocardium", 3),
    "trabeculae_dice": ("Dice, trabeculae", 3),
    "rv_dice": ("Dice, right ventricle", 3),
    "ef_percent_error": ("Mean absolute error, EF (points)", 1),
    "ef_percent_error_trusted": ("  of the trusted exams", 1),
    "rv_ef_percent_error": ("Mean absolute error, right EF (points)", 1),
    "edv_ml_error": ("Mean absolute error, EDV (mL)", 1),
    "esv_ml_error": ("Mean absolute error, ESV (mL)", 1),
    "mass_g_error": ("Mean absolute error, mass (g)", 1),
    "tv_percent_error": ("Mean absolute error, TV% (points)", 1),
    "beyond_ventricle": ("Share of exams with cavity drawn beyond the ventricle", 2),
    "trusted": ("Share of exams trusted", 2),
    "ef_interval_holds": ("Share of EF intervals that hold the reference", 2),
    "ef_interval_width": ("Median width of the EF interval (points)", 1),
    "ef_aurc": ("Area under the exams' risk–coverage curve (points)", 1),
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
STRUCTURE_TITLES = {"cavity": "Cavity", "myocardium": "Myocardium", "trabeculae": "Trabeculae", "rv": "Right ventricle"}
_OF_A_DATA_SET = {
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
ARMS = {"raw": "raw", "enhanced": "enhanced", "filtered": "filtered", "random": "dropped at random"}
REVIEWED_NOTE = (
    "The reference masks began as a model's own, and a reviewer accepted or corrected them. "
    "That flatters the model that drew them."
)
CHANGE_BASIS = (
    "Each patient is segmented by one fold's networks: as the parent had them, and after they were adapted without "
    "that patient. The bundle's own networks then went on to learn from everyone, and it takes the mean of them all."
)


def figure_text(figure: Row | None, digits: int) -> tuple[str, str]:
    """Its value and its interval."""
    if not figure:
        return "–", ""
    return f"{figure['value']:.{digits}f}", " to ".join(f"{end:.{digits}f}" for end in figure["interval"] or ())


def score_rows(scores: Row) -> list[tuple[str, str, str]]:
    """Each figure's name, value and interval."""
    figures = scores["figures"]
    return [
        (title, *figure_text(figures[name], digits)) for name, (title, digits) in FIGURES.items() if name in figures
    ]


def change_table(scores: Row) -> tuple[list[str], list[list[str]]]:
    """A header and rows for what adapting changed."""
    rows = []
    for name, one in scores["change"].items():
        title, digits = FIGURES[name]
        means = (f"{one[side]:.{digits}f}" for side in ("before", "after"))
        rows.append([title, str(one["patients"]), *means, *figure_text(one["change"], digits), one["finding"]])
    return ["Figure", "Patients", "Before", "After", "Change", "95% interval", "Finding"], rows


def gate_rows(scores: Row) -> list[tuple[str, list[tuple[str, str]]]]:
    """`risk` and each baseline, with the value and interval of each of GATE_FIGURES."""
    figures = scores["figures"]
    return [
        (title, [figure_text(figures.get(f"{name}_{gate}"), digits) for name, (_, digits) in GATE_FIGURES.items()])
        for gate, title in GATES.items()
        if any(f"{name}_{gate}" in figures for name in GATE_FIGURES)
    ]


def further_tables(scores: Row) -> list[tuple[list[str], list[list[str]]]]:
    """A header and rows for each data set that the config named, and for each flag that was raised."""
    flags = [[name, str(one["exams"]), str(one["wrong"])] for name, one in scores["flags"].items()]
    tables = [
        (["Data set", "Exams", "No heart found", *_OF_A_DATA_SET.values()], _data_set_rows(scores)),
        (["Flag", "Exams", "With EF off by over 5 points, or EDV by over 10%"], flags),
    ]
    return [(header, rows) for header, rows in tables if rows]


def _data_set_rows(scores: Row) -> list[list[str]]:
    return [
        [
            ", ".join(filter(None, (one["name"], one["phase"]))),
            str(one["exams"]),
            str(one["hearts_missed"]),
            *(figure_text(one["figures"].get(name), 3)[0] for name in _OF_A_DATA_SET),
        ]
        for one in scores["data_sets"]
    ]


def score_basis(scores: Row) -> str:
    text = (
        f"{scores['patients']} unseen patients. Of their {scores['slices']:,} slices with a ventricle in either mask, "
        f"{scores['slices_unreliable']:,} were unreliable; {scores['slices_empty_in_both']:,} more were empty in both."
    )
    if scores["exams"] > scores["patients"]:
        text += (
            f" They have {scores['exams']:,} exams or lone frames, and each patient counts once in the means of those."
        )
    if scores["hearts_missed"] or scores["patients_without_ef"]:
        text += (
            f" No heart was found in {scores['hearts_missed']} exams, which score a Dice of 0, and "
            f"{scores['patients_without_ef']} got no EF. The errors cover only what was measured."
        )
    return text


def finding(pair: Row) -> str:
    """What a difference between two arms shows, by its interval over patients."""
    if pair["low"] is None:
        return "too few patients"
    return "better" if pair["low"] > 0 else "worse" if pair["high"] < 0 else "no clear effect"
