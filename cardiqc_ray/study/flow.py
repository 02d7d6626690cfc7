"""What a paper reports of a run: how many exams and patients were left out and why, and the baseline table."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import pyarrow as pa

from cardiqc_ray.core.manifest import Status
from cardiqc_ray.core.types import Action, Row
from cardiqc_ray.export.spreadsheet import encode_csv

_FLOW = pa.schema(
    [(name, pa.string()) for name in ("kind", "step", "reason")] + [("exams", pa.int32()), ("patients", pa.int32())]
)
# What a step is called, and why an exam leaves there, or None if it stays.
_Exclusion = tuple[str, Callable[[Row], str | None]]


def _with_status(status: Status) -> Callable[[Row], str | None]:
    return lambda exam: exam["reason"] or "" if exam["status"] == status else None


def first_doubt(doubt: str) -> str:
    """A stack may have several doubts. Counted under its first, the reasons add up to the total."""
    return doubt.partition(". ")[0]


def _doubt(exam: Row) -> str | None:
    return None if exam["trusted"] else first_doubt(exam["doubt"] or "It was curated by an earlier release")


_STEPS: dict[str, list[_Exclusion]] = {
    "found": [
        ("Nothing to measure", _with_status(Status.SKIPPED)),
        ("Failed", _with_status(Status.FAILED)),
        ("Not yet curated", _with_status(Status.PENDING)),
    ],
    "measured": [
        ("Not chosen by --where", lambda exam: None if exam.get("chosen", True) else ""),
        ("Rejected in review", lambda exam: "" if exam["review"] == Action.REJECT else None),
        ("Not trusted", _doubt),
    ],
    "with trusted measures": [],
}


def exam_flow(exams: Sequence[Row]) -> list[Row]:
    """The rows of flow.csv. An exclusion counts the patients who lose their last exam by it, so both columns add up."""
    rows, left = list[Row](), Counter(exam["subject_id"] for exam in exams)
    for step, exclusions in _STEPS.items():
        rows.append({"kind": "included", "step": step, "reason": None, "exams": len(exams), "patients": len(+left)})
        for title, why in exclusions:
            leaving = defaultdict[str | None, list[Row]](list)
            for exam in exams:
                leaving[why(exam)].append(exam)
            exams = leaving.pop(None, [])
            for reason, own in sorted(leaving.items(), key=lambda item: (-len(item[1]), item[0])):
                left.subtract(exam["subject_id"] for exam in own)
                gone = sum(not left[subject] for subject in {exam["subject_id"] for exam in own})
                rows.append({"kind": "excluded", "step": title, "reason": reason, "exams": len(own), "patients": gone})
    return rows


def flow_csv(exams: Sequence[Row]) -> bytes:
    return encode_csv(pa.Table.from_pylist(exam_flow(exams), _FLOW))


def baseline_by_group(exams: Iterable[Row]) -> dict[str, list[Row]]:
    """The first visits that are trusted: all of them, and then each group's."""
    first = [exam for exam in exams if exam["visit"] == 1 and exam["trusted"]]
    groups = sorted({exam["group"] for exam in first} - {None})
    return {"All": first} | {f"Group {name}": [exam for exam in first if exam["group"] == name] for name in groups}


def mean_and_spread(exams: Iterable[Row], column: str) -> tuple[int, float | None, float | None]:
    """How many are known, their mean, and their sample standard deviation."""
    known = [exam[column] for exam in exams if exam.get(column) is not None]
    return len(known), float(np.mean(known)) if known else None, float(np.std(known, ddof=1)) if known[1:] else None
