"""The exams of a run: whose they are, and in what order."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date

from cardiqc_ray.archive.dicom.subjects import unless_placeholder
from cardiqc_ray.archive.patients.aliases import plain_number
from cardiqc_ray.archive.patients.table import OF_A_VISIT
from cardiqc_ray.core.manifest import ExamRef, Manifest, StackRef, Status
from cardiqc_ray.core.types import Row
from cardiqc_ray.methods.body import body_surface_area, height_and_weight

# Few people are older, so a higher age could identify one.
_OLDEST_YEARS = 90


def exams_of(manifest: Manifest, stacks: Iterable[StackRef]) -> list[ExamRef]:
    """DICOM says what an exam is. Of other files, those of one subject are one."""
    exams = {exam.name: exam for exam in manifest.exams}
    for ref in stacks:
        exams.setdefault(ref.exam_name, ExamRef(ref.exam_name, ref.subject, ref.paths, ref.patient_id, ref.facts))
    return list(exams.values())


def describe_exams(
    pseudonym: Callable[[str, str], str], exams: Sequence[ExamRef], stated: Mapping[str, Row]
) -> dict[str, Row]:
    """Each exam's row by its name, with the private columns too. `stated` has its row in the table of patients.

    The table can say whose an exam is. Files with no date of their own are one exam if it gives them one date too.
    """
    sharing = defaultdict[int | None, list[ExamRef]](list)
    for exam in exams:
        sharing[stated.get(exam.name, {}).get("line")].append(exam)
    rows, subjects, visits = dict[str, Row](), dict[str, str](), dict[tuple[str, date], Row]()
    for own in sharing.values():
        alone, recent = len(own) == 1, _within_a_year(own)
        for exam in own:
            rows[exam.name] = _combined(exam, stated.get(exam.name, {}), alone, recent)
    in_headers = _subjects_by_id(exams)
    for exam in sorted(exams, key=lambda exam: exam.name):
        row = rows[exam.name]
        by_table = row["patient_id"] and row["patient_id"] != exam.patient_id
        # A folder's name may stand in for the ID, and is then no patient's of the archive.
        known = in_headers.get(plain_number(stated.get(exam.name, {}).get("patient_id", "")), exam.subject)
        subject = subjects.setdefault(row["patient_id"], known) if by_table else exam.subject
        row |= {"exam_id": pseudonym("x", exam.name), "subject_id": pseudonym("p", subject)}
        if by_table and row["study_date"] and not exam.details.get("study_date"):
            rows[exam.name] = first = visits.setdefault((subject, row["study_date"]), row)
            first |= {name: value for name, value in row.items() if first[name] is None} | {"merged": first is not row}
    by_subject = defaultdict[str, dict[str, Row]](dict)
    for row in rows.values():
        by_subject[row["subject_id"]][row["exam_id"]] = row
    for own_rows in by_subject.values():
        _number_visits(list(own_rows.values()))
    return rows


def _subjects_by_id(exams: Iterable[ExamRef]) -> dict[str, str]:
    """Of the headers' IDs that are one person's."""
    subjects = defaultdict[str, set[str]](set)
    for exam in exams:
        if unless_placeholder(exam.patient_id):
            subjects[plain_number(exam.patient_id)].add(exam.subject)
    return {patient_id: min(own) for patient_id, own in subjects.items() if len(own) == 1}


def _within_a_year(exams: Sequence[ExamRef]) -> bool:
    dates = [date.fromisoformat(day) for exam in exams if (day := exam.details.get("study_date"))]
    return not dates or (max(dates) - min(dates)).days < 365


def _combined(exam: ExamRef, stated: Row, alone: bool, recent: bool) -> Row:
    """A row of the table that is this exam's `alone` overrules the header.

    One that several exams share only fills gaps, and gives no age, height or weight to exams that are years apart.
    """
    stated = {name: value for name, value in stated.items() if recent or name not in OF_A_VISIT}
    sources = [stated, exam.details] if alone else [exam.details, stated]

    def first(name: str, among: Iterable[Row] = sources) -> object:
        return next((source[name] for source in among if source.get(name) not in (None, "")), None)

    age, day = first("age_years"), first("study_date", [exam.details, stated])
    assert isinstance(age, int | float | None)
    # Mended apart first, so that a weight of 0 in one source doesn't hide the other's.
    sizes = [height_and_weight(source.get("height"), source.get("weight"), age) for source in sources]
    height, weight = height_and_weight(*(one or other for one, other in zip(*sizes, strict=True)))
    named = stated.get("place") if alone else None
    own_id = unless_placeholder(exam.patient_id) and exam.patient_id
    return {
        "patient_id": stated.get("hospital_id")
        or own_id
        or stated.get("patient_id")
        or named
        or exam.patient_id
        or None,
        "accession_number": first("accession_number", [exam.details, stated]),
        "study_uid": first("study_uid"),
        "study_date": date.fromisoformat(str(day)) if day else None,
        "study_time": first("study_time"),
        "path": exam.paths[0].encode(errors="backslashreplace").decode(),
        "age_years": None if age is None else min(age, _OLDEST_YEARS),
        "sex": first("sex"),
        "height_m": height,
        "weight_kg": weight,
        "bsa_m2": body_surface_area(height, weight),
        "group": first("group", [stated, exam.details]),
        "sizes_of_another_visit": stated.get("has_sizes") and not {"age_years", "height", "weight"} & stated.keys(),
        "status": exam.refusal.status if exam.refusal else Status.SKIPPED,
        "reason": exam.refusal and exam.refusal.reason,
    }


def _number_visits(exams: list[Row]) -> None:
    """One patient's. With a date missing, any exam may be the first, and a day's exams need their times."""
    if len(exams) == 1:
        exams[0] |= {"visit": 1, "days_since_first": 0}
    elif all(exam["study_date"] for exam in exams):
        exams.sort(key=lambda exam: (exam["study_date"], exam["study_time"] or ""))
        for visit, exam in enumerate(exams, 1):
            times = [other["study_time"] for other in exams if other["study_date"] == exam["study_date"]]
            in_order = len(times) == 1 or (all(times) and times.count(exam["study_time"]) == 1)
            exam["visit"] = visit if in_order else None
            exam["days_since_first"] = (exam["study_date"] - exams[0]["study_date"]).days


def exam_notes(exams: Sequence[Row], stacks: Iterable[Row]) -> list[str]:
    """What would otherwise go unnoticed in a table of first visits."""
    people, merged = defaultdict[str, set[str]](set), Counter[str]()
    for exam in exams:
        if unless_placeholder(exam["patient_id"] or ""):
            people[exam["patient_id"]].add(exam["subject_id"])
    by_table = {exam["exam_id"] for exam in exams if exam.get("merged")}
    merged.update(one["exam_id"] for one in stacks if one["exam_id"] in by_table and (one.get("n_frames") or 0) > 1)
    counts = {
        "exams have no visit number, so none of them counts as a first visit. Give each its date in --groups": sum(
            exam.get("visit") is None for exam in exams
        ),
        "patient IDs are on exams that disagree in sex, birthday, age, height or name, so each counts as several "
        "people": sum(len(own) > 1 for own in people.values()),
        "exams have several cines because the table of groups gives their files one date. If those are different "
        "visits, give each file or folder a row": sum(count > 1 for count in merged.values()),
        "exams take no age, height or weight from the table of groups, whose rows are of another day or of several "
        "visits. Give each exam a row with its study date": sum(bool(one["sizes_of_another_visit"]) for one in exams),
    }
    return [f"{count:,} {text}." for text, count in counts.items() if count]
