"""Writes the page of agreement: with a lab's own values, and between two readers and the model."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from cardiqc_ray.cine.report.bland_altman import BlandAltman
from cardiqc_ray.cine.report.layout import render
from cardiqc_ray.core.types import Json
from cardiqc_ray.report.charts import Chart, agreement_scatter
from cardiqc_ray.report.pages import number
from cardiqc_ray.run.tables import RunTables
from cardiqc_ray.storage.atomic import write_bytes
from cardiqc_ray.storage.locations import Location
from cardiqc_ray.storage.tables import table_of
from cardiqc_ray.study.agreement import FEWEST_PAIRS, CrossTable
from cardiqc_ray.study.agreement_rows import (
    AgreementRow,
    Compared,
    Comparison,
    agreement_rows,
    compare_readers,
    compare_with_lab,
)
from cardiqc_ray.study.calibration.line import Line
from cardiqc_ray.study.calibration.pairs import Pairs, pairs_of
from cardiqc_ray.study.readings import FIRST, MODEL, SECOND, read_readings

AGREEMENT_PAGE = "report/agreement.html"
# Guidelines decide on a defibrillator at the first, and call a ventricle impaired below the second.
_EF_THRESHOLDS = (35, 50)
_WORST_EXAMS_SHOWN = 5
# In the measure's unit. Two readers who accept a mask unchanged don't differ at all.
_LEAST_DIFFERENCE_SHOWN = 1
# The titles of the Bland–Altman plots' upright axes, which have little room.
_DIFFERENCES = {
    Compared.RAW: "Raw − lab",
    Compared.CALIBRATED: "Calibrated − lab",
    Compared.READERS: "Second − first reader",
    Compared.REPEAT: "Repeat − first reading",
    Compared.FIRST_READER: "Model − first reader",
    Compared.SECOND_READER: "Model − second reader",
}


def write_agreement_page(run: RunTables) -> Location:
    """Write agreement.html. Without a lab's values or a second reading, it says how to get them."""
    readings = read_readings(run.path)
    of_readers = list(compare_readers(readings))
    page = render(
        "agreement.html",
        bundle=run.description.get("bundle"),
        measures=[] if run.exams is None else list(map(_lab_section, pairs_of(run.exams))),
        sampled=sum(reading["reader"] == MODEL for reading in readings),
        readers={
            reader: [reading["who"] for reading in readings if reading["reader"] == reader]
            for reader in (FIRST, SECOND)
        },
        readings=[
            _readers_section(found)
            for compared in Compared
            if (found := [c for c in of_readers if c.compared is compared])
        ],
    )
    write_bytes(run.path / AGREEMENT_PAGE, page)
    return run.path / AGREEMENT_PAGE


def agreement_table(comparisons: Sequence[Comparison]) -> pa.Table:
    """Make the table of agreement.csv."""
    return table_of([row for comparison in comparisons for row in agreement_rows(comparison)], AgreementRow)


def agreement_charts(comparisons: Sequence[Comparison]) -> dict[str, Chart]:
    """Make a scatter plot and a Bland–Altman plot of every comparison, each under a name for its file."""
    charts = dict[str, Chart]()
    for comparison in comparisons:
        name = f"agreement-{comparison.measure.name}-{comparison.compared.name}".lower().replace("_", "-")
        charts |= {f"{name}-scatter": _scatter(comparison), f"{name}-bland-altman": _bland_altman(comparison)}
    return charts


def _lab_section(pairs: Pairs) -> Json:
    comparisons, line = compare_with_lab(pairs), None if pairs.refusal else pairs.line
    is_set_aside = line.is_set_aside if line else np.zeros(len(pairs.ours), bool)
    return {
        "measure": pairs.measure,
        "refusal": pairs.refusal,
        "line": line,
        "scatter": _scatter(comparisons[0], line) if comparisons else None,
        "plots": [(comparison.compared, _bland_altman(comparison)) for comparison in comparisons],
        "rows": [row for comparison in comparisons for row in agreement_rows(comparison)],
        "thresholds": _thresholds(comparisons),
        "worst": [
            {
                "stack_id": comparisons[0].stack_ids[index],
                "values": [pairs.theirs[index], *(comparison.first[index] for comparison in comparisons)],
                "is_trusted": pairs.is_trusted[index],
                "is_set_aside": is_set_aside[index],
            }
            for index in (
                dict.fromkeys([*np.flatnonzero(is_set_aside), *_worst(comparisons[-1])]) if comparisons else ()
            )
        ],
    }


def _readers_section(comparisons: Sequence[Comparison]) -> Json:
    """Describe one pair of readers. The exams that differ most are those of the first measure, which is EF if known."""
    leading = comparisons[0]
    return {
        "compared": leading.compared,
        "rows": [(comparison.measure, *agreement_rows(comparison)) for comparison in comparisons],
        "plots": [_scatter(leading), *map(_bland_altman, comparisons)],
        "thresholds": _thresholds(comparisons),
        "measure": leading.measure,
        "worst": [(leading.stack_ids[i], leading.differences[i]) for i in _worst(leading) if leading.differences[i]],
    }


def _worst(comparison: Comparison) -> list[int]:
    return [int(index) for index in np.argsort(-np.abs(comparison.differences))[:_WORST_EXAMS_SHOWN]]


def _thresholds(comparisons: Sequence[Comparison]) -> list[tuple[int, Compared, CrossTable]]:
    return [
        (threshold, comparison.compared, CrossTable.below(threshold, comparison.first, comparison.second))
        for threshold in _EF_THRESHOLDS
        for comparison in comparisons
        if comparison.measure.name == "ef"
    ]


def _scatter(comparison: Comparison, line: Line | None = None) -> Chart:
    measure = comparison.measure
    first, second = (f"{measure.title}, {side} ({measure.unit})" for side in comparison.compared.sides)
    chart = replace(agreement_scatter(first, comparison.first, second, comparison.second), caption=_counted(comparison))
    if not line:
        return chart
    # The line is drawn as far as the points go, and stays within the axes.
    on_axis = np.sort((np.array([chart.y.low, chart.y.high]) - line.intercept) / line.slope)
    ends = np.clip([comparison.first.min(), comparison.first.max()], *on_axis)
    path = "M" + "L".join(f"{chart.x.at(end)} {chart.y.at(line.intercept + line.slope * end)}" for end in ends)
    return replace(chart, paths=chart.paths | {"level": path})


def _bland_altman(comparison: Comparison) -> Chart:
    measure = comparison.measure
    plot = BlandAltman(comparison.first, comparison.second, float(comparison.differences.mean()), FEWEST_PAIRS)
    chart = plot.chart(
        f"{measure.title}, mean of the two ({measure.unit})",
        f"{_DIFFERENCES[comparison.compared]} ({measure.difference_unit})",
        _LEAST_DIFFERENCE_SHOWN,
    )
    reach = f", limits {' to '.join(number(limit, 1, '+') for limit in plot.limits)}" if plot.limits else ""
    return replace(chart, caption=f"{_counted(comparison)}: bias {number(plot.bias, 1, '+')}{reach}")


def _counted(comparison: Comparison) -> str:
    return f"n = {len(comparison.first):,}{', cross-validated' * (comparison.compared is Compared.CALIBRATED)}"
