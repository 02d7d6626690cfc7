"""Works out the model's, the first reader's and the second reader's numbers for a second reading's stacks."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, cast

import pyarrow as pa
import pyarrow.compute as pc

from cardiqc_ray.core.rows import StackRow
from cardiqc_ray.core.verdicts import Review
from cardiqc_ray.review.decisions import Action, Decision, applying, standing, without_comments
from cardiqc_ray.review.log import read_decisions
from cardiqc_ray.review.second_reading.sample import Samples, read_samples, without_main_log
from cardiqc_ray.run.stack_files import file_hash
from cardiqc_ray.storage.tables import read_table, table_of, write_table
from cardiqc_ray.study.readings import (
    FIRST,
    MODEL,
    SECOND,
    SECOND_READING_FOLDER,
    Measures,
    Reading,
    read_readings,
    write_readings,
)

if TYPE_CHECKING:
    from cardiqc_ray.review.reviewed_run import ReviewedRun

SECOND_LOG = f"{SECOND_READING_FOLDER}/decisions.jsonl"
# Measuring a corrected stack takes up to a second, and the readings are brought up to date with every report.
_MEASURED_FILE = f"{SECOND_READING_FOLDER}/measured.parquet"


class _Measured(Measures):
    """A stack under the second reader's decisions. `key` stands for those and for the model's masks."""

    stack_id: str
    key: str
    accepted: bool


def update_readings(run: "ReviewedRun") -> None:
    """Store the readings as the logs now make them. `run` is under its main log. The caller holds its claim."""
    if samples := read_samples(run.path):
        readings, measured = _from_logs(run, samples)
        write_table(run.path / _MEASURED_FILE, table_of(measured, _Measured))
        write_readings(run.path, readings)


def current_readings(run: "ReviewedRun") -> list[Reading]:
    """Return what `update_readings` would store, and write nothing. A killed server leaves the stored ones behind."""
    samples = read_samples(run.path)
    return _from_logs(run, samples)[0] if samples else read_readings(run.path)


def _from_logs(run: "ReviewedRun", samples: Samples) -> tuple[list[Reading], list[_Measured]]:
    """Work out the readings of the current sample, and of each earlier stack that the second reader accepted."""
    second = standing(read_decisions(run.path, SECOND_LOG))
    named = pc.field("stack_id").isin(pa.array(list({*samples.current, *second} & run.spans.keys()), pa.string()))
    known, measured, readings = _read_measured(run), list[_Measured](), list[Reading]()
    for stack in run.stacks.filter(named).to_pylist():
        decisions, record = applying(stack, second.get(stack["stack_id"], ())), run.corrector.model_record(stack)
        by_second = None
        if acceptor := _latest_acceptor(decisions):
            basis = [stack["stack_id"], record.mask_hashes, [decision.id for decision in without_comments(decisions)]]
            key = file_hash(json.dumps(basis, sort_keys=True).encode())
            measured.append(known.get(key) or _measure(run, stack, decisions, key))
            by_second = _reading(stack, SECOND, acceptor, measured[-1]) if measured[-1]["accepted"] else None
        if not (by_second or stack["stack_id"] in samples.current):
            continue
        readings.append(_reading(stack, MODEL, None, record.columns))
        if stack["review"] == Review.KEEP:
            readings.append(_reading(stack, FIRST, _latest_acceptor(run.decisions.get(stack["stack_id"], ())), stack))
        readings += [by_second] if by_second else []
    return readings, measured


def _read_measured(run: "ReviewedRun") -> dict[str, _Measured]:
    with suppress(FileNotFoundError, pa.ArrowInvalid):
        return {row["key"]: row for row in read_table(run.path / _MEASURED_FILE).to_pylist()}
    return {}


def _measure(run: "ReviewedRun", stack: StackRow, decisions: Sequence[Decision], key: str) -> _Measured:
    row = without_main_log(run).rows_under(stack, decisions).rows.stack
    return {"stack_id": stack["stack_id"], "key": key, "accepted": row["review"] == Review.KEEP, **_measures(row)}


def _latest_acceptor(decisions: Sequence[Decision]) -> str | None:
    """Name who last accepted the stack. Release 0.2.0 logged that as `keep`."""
    of_stack = (decision for decision in reversed(decisions) if decision.phase is None)
    return next((decision.who for decision in of_stack if decision.action in (Action.ACCEPT, Action.KEEP)), None)


def _reading(stack: StackRow, reader: str, who: str | None, row: Mapping[str, object]) -> Reading:
    return {"exam_id": stack["exam_id"], "stack_id": stack["stack_id"], "reader": reader, "who": who, **_measures(row)}


def _measures(row: Mapping[str, object]) -> Measures:
    return cast(Measures, {name: row.get(name) for name in Measures.__annotations__})
