"""The report's page of exams: the flow of patients, the baseline table, and each exam's function beside its scar."""

from collections import Counter
from itertools import groupby

from cardiqc_ray.cine.report.layout import INDEXED, MEASURES, RATES, REGIONAL, WORDS, render
from cardiqc_ray.core.types import Row
from cardiqc_ray.report.flow import FlowLoss, FlowStep
from cardiqc_ray.report.pages import counted
from cardiqc_ray.report.wording import Quantity
from cardiqc_ray.run.tables import RunTables
from cardiqc_ray.storage.atomic import write_bytes
from cardiqc_ray.study.flow import baseline_by_group, exam_flow, flow_csv, mean_and_spread

_BODY = {
    "age_years": Quantity("Age", "years", 0),
    "height_m": Quantity("Height", "m", 2),
    "weight_kg": Quantity("Weight", "kg", 0),
    "bsa_m2": Quantity("Body surface area", "m²", 2),
}
_SCAR = {
    "infarct_percent": Quantity("Infarct", "% of myocardium", 1),
    "infarct_ml": Quantity("Infarct volume", "mL", 1),
    "no_reflow_percent": Quantity("No-reflow", "% of myocardium", 1),
}
_FUNCTION = MEASURES | INDEXED | REGIONAL | RATES
_LISTED = (
    *("exam_id", "subject_id", "visit", "days_since_first", "age_years", "sex", "group", "stack_id", "reason"),
    *("vendor", "flags", "trusted", "doubt", "correction"),
    *("edv_ml", "edv_ml_m2", "ef_percent", "mass_g", "rv_ef_percent", "max_wall_mm"),
    *("infarct_stack_id", "infarct_reason", "infarct_trusted", "infarct_doubt", "abnormal", *_SCAR),
)


def write_exams_page(run: RunTables) -> None:
    """With flow.csv beside it."""
    exams = run.exams.to_pylist() if run.exams else []
    listed = [name for name in _LISTED if exams and name in exams[0]]
    groups = baseline_by_group(map(_without_doubtful_scar, exams))
    summary = [
        (quantity, cells)
        for name, quantity in (_BODY | _FUNCTION | _SCAR).items()
        if (cells := [mean_and_spread(own, name) for own in groups.values()])[0][0]
    ]
    data = WORDS | {
        "exams": {"columns": listed, "rows": [[exam[name] for name in listed] for exam in exams]},
        "function": [[name, *quantity] for name, quantity in _FUNCTION.items() if name in listed],
        "scar": [[name, *quantity] for name, quantity in _SCAR.items() if name in listed],
        "outlines": [*WORDS["outlines"], "infarct", "no-reflow"],
    }
    page = render(
        "exams.html",
        ["dom.js", "tiles.js", "selection.js", "list.js", "exams.js"],
        data=data,
        bundle=run.description.get("bundle"),
        known=run.exams is not None,
        scars="infarct_stack_id" in listed,
        steps=_diagram(exam_flow(exams)),
        groups={name: len(own) for name, own in groups.items()},
        sexes=[Counter(exam["sex"] for exam in own if exam["sex"]) for own in groups.values()],
        corrected=[sum(bool(exam["correction"]) for exam in own) for own in groups.values()],
        summary=summary,
    )
    if run.exams is not None:
        write_bytes(run.path / "report/flow.csv", flow_csv(exams))
    write_bytes(run.path / "report/exams.html", page)


def _without_doubtful_scar(exam: Row) -> Row:
    """A trusted cine doesn't vouch for the late enhancement."""
    return exam if exam.get("infarct_trusted") else exam | dict.fromkeys(_SCAR)


def _diagram(flow: list[Row]) -> list[FlowStep]:
    steps = []
    for (kind, step), group in groupby(flow, lambda row: (row["kind"], row["step"])):
        rows = list(group)
        exams, patients = (sum(row[name] for row in rows) for name in ("exams", "patients"))
        if kind == "included":
            steps.append(FlowStep(f"{counted(exams, 'exam')} {step}", f"Of {counted(patients, 'patient')}.", []))
        else:
            reasons = [(row["reason"], row["exams"]) for row in rows if row["reason"]]
            steps[-1].losses.append(FlowLoss(step, exams, reasons, f"{counted(patients, 'patient')} lost"))
    return steps
