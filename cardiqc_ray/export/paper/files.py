"""Makes the files for a paper, which a CSV export has beside the run's tables."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from cardiqc_ray.export.cases import File
from cardiqc_ray.export.outcome import Outcome
from cardiqc_ray.export.paper.document import methods_document
from cardiqc_ray.export.paper.study import PaperKind, Study
from cardiqc_ray.report.baseline import CALIBRATED, BaselineTable, StudyMeasure
from cardiqc_ray.report.charts import histogram
from cardiqc_ray.report.figures import chart_svg, flow_svg
from cardiqc_ray.report.flow import exam_steps
from cardiqc_ray.storage.spreadsheet import encode_csv
from cardiqc_ray.study.baseline import baseline_by_group
from cardiqc_ray.study.changes import change_table, follow_ups
from cardiqc_ray.study.flow import FlowRow


def paper_files(study: Study, kind: PaperKind, flow: Sequence[FlowRow], outcome: Outcome) -> Iterator[File]:
    """Yield the files, and count what they hold in `outcome`."""
    measures = kind.measures(study.found, study.run.description)
    baseline, changes = BaselineTable.of(study.chosen, measures), _changes(study.chosen, measures)
    outcome.baseline_patients, outcome.follow_ups = baseline.groups["All"], len(changes)
    if study.where and (lost := len(follow_ups(study.found)[1]) - len(changes)):
        outcome.notes.append(f"changes.csv lacks {lost:,} later visits, since --where left out them or their baseline.")
    yield "baseline.csv", encode_csv(baseline.as_text())
    yield "changes.csv", encode_csv(changes)
    yield "methods.md", methods_document(study, kind.methods(study)).encode()
    yield "figures/flow.svg", flow_svg(exam_steps(flow))
    yield from _histograms(baseline_by_group(study.chosen)["All"], measures)
    if kind.agreement and len((agreement := kind.agreement(study)).table):
        yield "agreement.csv", encode_csv(agreement.table)
        yield from ((f"figures/{name}.svg", chart_svg(chart)) for name, chart in agreement.charts.items())
        if study.where:
            outcome.notes.append("agreement.csv and its figures are of the whole run, whatever --where chose.")


def _changes(exams: pa.Table, measures: Sequence[StudyMeasure]) -> pa.Table:
    changes = change_table(exams, {measure.column: measure.verdict for measure in measures})
    is_calibrated = any(measure.values == CALIBRATED for measure in measures)
    values = "raw, unless the column says calibrated" if is_calibrated else "raw"
    place = changes.column_names.index("interval_days") + 1
    return changes.add_column(place, "values", pa.array([values] * len(changes), pa.string()))


def _histograms(baseline: pa.Table, measures: Sequence[StudyMeasure]) -> Iterator[File]:
    """Plot each measure over the very patients whom its row of the baseline table counts."""
    for measure in measures:
        if len(values := measure.trusted_part(baseline)[measure.column].drop_null().to_numpy()):
            title = measure.quantity._replace(title=f"{measure.quantity.title}, {measure.values}").label
            chart = histogram(title, f"Patients (n = {len(values):,})", {"first": values})
            yield f"figures/baseline-{measure.column.replace('_', '-')}.svg", chart_svg(chart)
