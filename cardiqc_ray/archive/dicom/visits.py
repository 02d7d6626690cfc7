"""Read from the headers the details of an exam and its patient, and the timing of a cine's heartbeat."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import date
from itertools import pairwise
from pathlib import PurePosixPath
from statistics import median, multimode
from typing import TypeVar

from cardiqc_ray.archive.dicom.header import CLOCKS_IN_MS, DicomImage, Exam
from cardiqc_ray.archive.dicom.tags import number
from cardiqc_ray.core.manifest import ExamDetails, ExamRef, Failure, Status

_Value = TypeVar("_Value", str, float)
_UNITS_PER_YEAR = {"Y": 1, "M": 12, "W": 52.18, "D": 365.25}
# Anonymisers put dates in 1900 or before.
_EARLIEST_YEAR = 1901
# A higher age is a mistake.
OLDEST_YEARS = 120
# Frames that span more than this share of the stated beat show that the stated rate is wrong.
_MOST_SPAN_BEATS = 1.2
# So do frames that span less than this, if all slices state the same rate: it was only planned.
_LEAST_SPAN_PLANNED_BEATS = 0.7


def exam_reference(images: Sequence[DicomImage], exam: Exam) -> ExamRef:
    """Describe an exam by its images' headers. Its subject is left empty."""
    all_series, day = {image.series for image in images}, _date(exam.date)
    spellings = [series.exam for series in all_series]
    sexes = (spelling.sex.upper() for spelling in spellings)
    details: ExamDetails = {
        "accession_number": _commonest(series.accession for series in all_series),
        "study_uid": exam.study,
        "study_date": day.isoformat() if day else None,
        "study_time": exam.time.replace(":", ""),
        "age_years": _age(_commonest(spelling.age for spelling in spellings) or "", _date(exam.birth), day),
        "sex": _commonest(sex for sex in sexes if sex in ("F", "M", "O")),
        "height": _commonest(number(spelling.height) for spelling in spellings),
        "weight": _commonest(series.weight for series in all_series),
    }
    fault = _commonest(image.fault or "" for image in images if not image.series.foreign)
    folder = str(PurePosixPath(min(image.source.name for image in images)).parent)
    refusal = Failure(Status.FAILED, fault) if fault else None
    return ExamRef(repr(exam.identity), "", (folder,), exam.patient_id, details, refusal)


def _commonest(values: Iterable[_Value]) -> _Value | None:
    """Return the commonest value that isn't empty or 0. A tie doesn't depend on the values' order."""
    return max(multimode(filter(None, values)), default=None)


def _date(text: str) -> date | None:
    with suppress(ValueError):
        if (day := date.fromisoformat(text.replace(".", ""))).year >= _EARLIEST_YEAR:
            return day
    return None


def _age(stated: str, birth: date | None, day: date | None) -> float | None:
    """Return the age in whole years, or in fractions below two.

    The stated age comes first, since anonymisers move birthdays.
    """
    found = re.fullmatch(r"(\d{1,3}) ?([YMWD]?)", stated.upper())
    if found and int(found[1]):
        years = int(found[1]) / _UNITS_PER_YEAR[found[2] or "Y"]
    elif birth and day and birth < day:
        whole = day.year - birth.year - ((day.month, day.day) < (birth.month, birth.day))
        years = whole if whole >= 2 else (day - birth).days / _UNITS_PER_YEAR["D"]
    else:
        return None
    return None if years > OLDEST_YEARS else float(int(years)) if years >= 2 else round(years, 2)


def heartbeat(slices: Sequence[Sequence[DicomImage | None]]) -> tuple[tuple[float, ...], float | None]:
    """Return each frame's time in ms and the beats a minute, as medians over the slices, if the headers give them.

    The frames alone give no rate, since a cine may stop short of the whole beat.
    """
    frames = [[image for image in frame if image] for frame in zip(*slices, strict=True)]
    times: tuple[float, ...] = ()
    for clock in CLOCKS_IN_MS if len(frames) > 1 else ():
        medians = [median([time for image in frame if (time := image.clocks[clock])] or [0]) for frame in frames]
        if all(earlier < later for earlier, later in pairwise(medians)):
            times = tuple(medians)
            break
    beats = [image.series.beat_ms for image in frames[0] if image.series.beat_ms]
    if not beats:
        return times, None
    if times:
        span = (times[-1] - times[0]) / median(beats)
        too_slow = len(set(beats)) == 1 and span * len(times) / (len(times) - 1) < _LEAST_SPAN_PLANNED_BEATS
        if span > _MOST_SPAN_BEATS or too_slow:
            return times, None
    return times, 60_000 / median(beats)
