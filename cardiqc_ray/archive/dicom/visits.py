"""What the headers say of an exam and its patient, and of a cine's heartbeat."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import date
from operator import lt
from pathlib import PurePosixPath
from statistics import median
from typing import TypeVar

from cardiqc_ray.archive.dicom.header import CLOCKS_IN_MS, DicomImage, Exam
from cardiqc_ray.archive.dicom.tags import number
from cardiqc_ray.core.manifest import ExamDetails, ExamRef, Failure, Status

_Value = TypeVar("_Value", str, float)
_UNITS_PER_YEAR = {"Y": 1, "M": 12, "W": 52.18, "D": 365.25}
# Anonymisers put dates in 1900 or before, and nobody is older than this.
_EARLIEST_YEAR, _OLDEST_YEARS = 1901, 120
# Frames that span more of a beat belie the stated rate. So do fewer, if all slices state one rate: it was only planned.
_MOST_OF_A_BEAT, _LEAST_OF_A_PLANNED_BEAT = 1.2, 0.7


def exam_reference(images: Sequence[DicomImage], exam: Exam) -> ExamRef:
    series, day = {image.series for image in images}, _date(exam.date)
    spellings = [one.exam for one in series]
    details: ExamDetails = {
        "accession_number": _usual(one.accession for one in series),
        "study_uid": exam.study,
        "study_date": day.isoformat() if day else None,
        "study_time": exam.time.replace(":", ""),
        "age_years": _age(_usual(one.age for one in spellings) or "", _date(exam.birth), day),
        "sex": _usual(one.sex.upper() for one in spellings if one.sex.upper() in ("F", "M", "O")),
        "height": _usual(number(one.height) for one in spellings),
        "weight": _usual(one.weight for one in series),
    }
    fault = _usual(image.fault or "" for image in images if not image.series.foreign)
    folder = str(PurePosixPath(min(image.source.name for image in images)).parent)
    refusal = Failure(Status.FAILED, fault) if fault else None
    return ExamRef(repr(tuple(exam)), "", (folder,), exam.patient_id, details, refusal)


def _usual(values: Iterable[_Value]) -> _Value | None:
    """The commonest that isn't empty or 0, whatever their order."""
    counts = Counter(filter(None, values))
    return max(counts, key=lambda value: (counts[value], value), default=None)


def _date(text: str) -> date | None:
    with suppress(ValueError):
        if (day := date.fromisoformat(text.replace(".", ""))).year >= _EARLIEST_YEAR:
            return day
    return None


def _age(stated: str, birth: date | None, day: date | None) -> float | None:
    """In whole years, or in fractions below two. The stated age comes first, since anonymisers move birthdays."""
    found = re.fullmatch(r"(\d{1,3}) ?([YMWD]?)", stated.upper())
    if found and int(found[1]):
        years = int(found[1]) / _UNITS_PER_YEAR[found[2] or "Y"]
    elif birth and day and birth < day:
        whole = day.year - birth.year - ((day.month, day.day) < (birth.month, birth.day))
        years = whole if whole >= 2 else (day - birth).days / _UNITS_PER_YEAR["D"]
    else:
        return None
    return None if years > _OLDEST_YEARS else float(int(years)) if years >= 2 else round(years, 2)


def heartbeat(slices: Sequence[Sequence[DicomImage | None]]) -> tuple[tuple[float, ...], float | None]:
    """Each frame's time in ms and the beats a minute, as medians over the slices, where the headers give them.

    The frames alone give no rate, since a cine may stop short of the whole beat.
    """
    frames = [[image for image in frame if image] for frame in zip(*slices, strict=True)]
    readings = ([[image.clocks[clock] for image in frame] for frame in frames] for clock in CLOCKS_IN_MS)
    clocks = ([median(filter(None, own) if any(own) else [0]) for own in frame] for frame in readings)
    times = next((tuple(own) for own in clocks if all(map(lt, own, own[1:]))), ()) if len(frames) > 1 else ()
    beats = [image.series.beat_ms for image in frames[0] if image.series.beat_ms]
    if not beats:
        return times, None
    if times:
        span = (times[-1] - times[0]) / median(beats)
        too_slow = len(set(beats)) == 1 and span * len(times) / (len(times) - 1) < _LEAST_OF_A_PLANNED_BEAT
        if span > _MOST_OF_A_BEAT or too_slow:
            return times, None
    return times, 60_000 / median(beats)
