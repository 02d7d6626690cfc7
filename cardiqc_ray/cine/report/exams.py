"""Writes the page of exams: the flow of patients, the baseline table, and each exam's function beside its scar."""

from collections import Counter
from collections.abc import Mapping
from itertools import groupby

import pyarrow as pa
import pyarrow.compute as pc

from cardiqc_ray.cine.report.layout import FURTHER_MEASURES, MEASURES, WORDS, render
from cardiqc_ray.core.types import Json
from cardiqc_ray.report.flow import FlowLoss, FlowStep
from cardiqc_ray.report.pages import counted
from cardiqc_ray.report.wording import INFARCT_SIZES, Quantity, for_scripts
from cardiqc_ray.run.tables import RunTables
from cardiqc_ray.storage.atomic import write_bytes
from cardiqc_ray.storage.spreadsheet import encode_csv
from cardiqc_ray.storage.tables import table_of
from cardiqc_ray.study.baseline import baseline_by_group, mean_and_spread
from cardiqc_ray.study.flow import FlowKind, FlowRow, JudgedExam, exam_flow

_BODY = {
    "age_years": Quantity("Age", "years", 0),
    "height_m": Quantity("Height", "m", 2),
    "weight_kg": Quantity("Weight", "kg", 0),
    "bsa_m2": Quantity("Body surface area", "m²", 2),
}
_FUNCTION = MEASURES | FURTHER_MEASURES
# A run without late enhancement lacks the last of these.
_LISTED_COLUMNS = (
    *("exam_id", "subject_id", "visit", "days_since_first", "age_years", "sex", "group", "stack_id", "reason"),
    *("vendor", "flags", "trusted", "doubt", "rv_trusted", "rv_doubt", "correction"),
    *("edv_ml", "edv_ml_m2", "ef_percent", "mass_g", "rv_ef_percent", "max_wall_mm"),
    *("infarct_stack_id", "infarct_reason", "infarct_trusted", "infarct_doubt", "abnormal", *INFARCT_SIZES),
)


def write_exams_page(run: RunTables) -> None:
    """Write exams.html, and flow.csv beside it. If the run has no table of exams, the page says how to get one."""
    exams = table_of([], JudgedExam) if run.exams is None else run.exams
    flow = exam_flow(rows := exams.to_pylist())
    page = render(
        "exams.html",
        data=_script_data(exams),
        bundle=run.description.get("bundle"),
        has_exams=run.exams is not None,
        judges_right=any(exam["trusted"] and exam["rv_trusted"] is False for exam in rows),
        has_scars="infarct_stack_id" in exams.column_names,
        steps=_flow_chart(flow),
        **_baseline(baseline_by_group(_without_untrusted_parts(exams))),
    )
    if run.exams is not None:
        write_bytes(run.path / "report/flow.csv", encode_csv(table_of(flow, FlowRow)))
    write_bytes(run.path / "report/exams.html", page)


def _script_data(exams: pa.Table) -> Json:
    columns = [name for name in _LISTED_COLUMNS if name in exams.column_names]
    return {
        **WORDS,
        "exams": {"columns": columns, "rows": [list(exam.values()) for exam in exams.select(columns).to_pylist()]},
        "function": for_scripts({name: quantity for name, quantity in _FUNCTION.items() if name in columns}),
        "scar": for_scripts({name: quantity for name, quantity in INFARCT_SIZES.items() if name in columns}),
        "outlines": [*WORDS["outlines"], "infarct", "no-reflow"],
    }


def _baseline(groups: Mapping[str, pa.Table]) -> Json:
    """Work out the baseline table, which has a column for each group and a row for each measure that is known."""
    measures = [
        (quantity, [mean_and_spread(exams, name) for exams in groups.values()])
        for name, quantity in (_BODY | _FUNCTION | INFARCT_SIZES).items()
        if mean_and_spread(groups["All"], name).n
    ]
    return {
        "groups": {name: len(exams) for name, exams in groups.items()},
        "sexes": [Counter(filter(None, exams["sex"].to_pylist())) for exams in groups.values()],
        "corrected": [sum(map(bool, exams["correction"].to_pylist())) for exams in groups.values()],
        "measures": measures,
    }


def _without_untrusted_parts(exams: pa.Table) -> pa.Table:
    """Blank the measures of the scars and right ventricles that aren't trusted, since `trusted` vouches for neither.

    A release that had no `rv_trusted` left it null, and its right ventricles count.
    """
    for index, name in enumerate(exams.column_names):
        if name in INFARCT_SIZES:
            exams = exams.set_column(index, name, pc.if_else(exams["infarct_trusted"], exams[name], None))
        elif name.startswith("rv_") and name in _FUNCTION:
            exams = exams.set_column(index, name, pc.if_else(exams["rv_trusted"].fill_null(True), exams[name], None))
    return exams


def _flow_chart(flow: list[FlowRow]) -> list[FlowStep]:
    steps = []
    for (kind, step), group in groupby(flow, lambda row: (row["kind"], row["step"])):
        rows = list(group)
        exams, patients = sum(row["exams"] for row in rows), sum(row["patients"] for row in rows)
        if kind == FlowKind.INCLUDED:
            steps.append(FlowStep(f"{counted(exams, 'exam')} {step}", f"Of {counted(patients, 'patient')}.", []))
        else:
            reasons = [(row["reason"], row["exams"]) for row in rows if row["reason"]]
            steps[-1].losses.append(FlowLoss(step, exams, reasons, f"{counted(patients, 'patient')} lost"))
    return steps
