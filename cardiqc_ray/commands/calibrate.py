"""`cardiqc calibrate`: compare a run with a lab's own numbers, and calibrate every exam to them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

from cardiqc_ray.cine.pipeline import CINE
from cardiqc_ray.cine.report.agreement import AGREEMENT_PAGE
from cardiqc_ray.commands.runs import catch_up, open_tables
from cardiqc_ray.core.errors import UsageError
from cardiqc_ray.run.description import private_of
from cardiqc_ray.run.folder import claim_run
from cardiqc_ray.run.tables import check_tabled
from cardiqc_ray.storage.locations import Location, locate
from cardiqc_ray.storage.tables import read_table
from cardiqc_ray.study.agreement_rows import AgreementRow, agreement_rows, compare_with_lab
from cardiqc_ray.study.calibration.columns import with_lab_values
from cardiqc_ray.study.calibration.lab_table import LabTable, on_lines, read_lab_table
from cardiqc_ray.study.calibration.matching import Matched, match_exams
from cardiqc_ray.study.calibration.measures import MEASURES
from cardiqc_ray.study.calibration.pairs import Pairs, pairs_of
from cardiqc_ray.study.calibration.stored import lab_value_table, write_lab_values
from cardiqc_ray.study.exams import IDENTIFIERS_FILE


@dataclass(frozen=True)
class CalibrationSummary:
    """`agreement` has each calibrated measure's figures over all exams: raw, and then calibrated."""

    page: Location
    agreement: Sequence[tuple[AgreementRow, AgreementRow]]
    notes: list[str]


def calibrate(run: Location | str, reference: Location | str) -> CalibrationSummary:
    """Store the values of the table `reference` in place of the last. If none can be used, nothing changes."""
    check_tabled(run := locate(run))
    lab = read_lab_table(locate(reference))
    with claim_run(run):
        tables = open_tables(run)
        if tables.pipeline is not CINE:
            raise UsageError(f"{run} is a run of {tables.pipeline.command}. Only a cine's measures can be calibrated.")
        if tables.exams is None:
            raise UsageError(f"{run} has no table of exams yet. cardiqc scan INPUT --out RUN adds it.")
        if not (identifiers := private_of(run) / IDENTIFIERS_FILE).exists():
            raise UsageError(f"To find your patients, calibrate needs private/exams, which {run} lacks.")
        matched = match_exams(lab.rows, tables.exams, read_table(identifiers))
        values = lab_value_table(
            {
                exam_id: {measure: cell.value for measure, cell in cells.items()}
                for exam_id, cells in matched.cells.items()
            }
        )
        all_pairs = pairs_of(with_lab_values(tables.exams, values))
        notes = _notes(lab, matched, all_pairs)
        if not (calibrated := [pairs for pairs in all_pairs if not pairs.refusal]):
            raise UsageError("\n".join([f"{reference} calibrates nothing, so the run is as it was.", *notes]))
        write_lab_values(run, values)
        catch_up(run, opened=tables)
    rows = ([agreement_rows(comparison)[0] for comparison in compare_with_lab(pairs)] for pairs in calibrated)
    return CalibrationSummary(run / AGREEMENT_PAGE, [(raw, after) for raw, after in rows], notes)


def _notes(lab: LabTable, matched: Matched, all_pairs: Sequence[Pairs]) -> list[str]:
    """Say what became of every measure, row and column that isn't used."""
    notes, pairs_by_measure = list[str](), {pairs.measure: pairs for pairs in all_pairs}
    for measure in lab.measures:
        if not (pairs := pairs_by_measure.get(measure)):
            notes.append(f"{measure.name} isn't calibrated: too few rows. None has both a value and an exam.")
            continue
        lines = {exam_id: cells[measure].line for exam_id, cells in matched.cells.items() if measure in cells}
        paired = [lines.pop(exam_id) for exam_id in pairs.exams["exam_id"].to_pylist()]
        if pairs.refusal:
            notes.append(f"{measure.name} isn't calibrated: {pairs.refusal}.")
        elif far_off := list(compress(paired, pairs.line.is_set_aside)):
            notes.append(
                f"Not fitted: {measure.name} in {on_lines(far_off)}, which is far from ours. "
                "Check for a mistyped value, and look at the masks."
            )
        if lines:
            notes.append(
                f"Not used: {measure.name} in {on_lines(list(lines.values()))}. "
                "The exam has no such measure, or was rejected in review."
            )
    notes += [*lab.notes, *matched.notes]
    if lab.ignored:
        known = ", ".join(measure.name for measure in MEASURES)
        notes.append(f"Not used: the columns {', '.join(map(repr, lab.ignored))}. The measures' headings are {known}.")
    return notes
