"""Decide which images belong to one exam, and which exams to one person."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import combinations

from cardiqc_ray.archive.dicom.header import DicomImage, Exam
from cardiqc_ray.archive.dicom.planes import MIN_PLANES

# What anonymisers write in place of an ID or a name, once case and punctuation are gone.
_PLACEHOLDER = re.compile(
    r"(anon[a-z]*|deident[a-z]*|un(known|named|specified|available)|not(available|specified|provided|given)|none|null|"
    r"removed|redacted|cleaned|hidden|private|empty|blank|research|patient|subject|name|last|first|test|sample|dummy|"
    r"default|john|jane|doe|no|na|id|x|0)*+|(?P<digit>\d)(?P=digit){3,}|12345(6(7(8(90?)?)?)?)?"
)


def unless_placeholder(text: str) -> str:
    """Return an ID's or a name's letters and digits, or "" if it is only an anonymiser's placeholder."""
    plain = "".join(filter(str.isalnum, text.casefold()))
    return "" if _PLACEHOLDER.fullmatch(plain) else plain


def _names(exam: Exam) -> set[str]:
    return set(re.findall(r"\w+", exam.name.casefold())) if unless_placeholder(exam.name) else set()


def _birth(exam: Exam) -> str:
    """Return the date of birth, or "" if it proves nothing. Anonymisers put people's birthdays on 1 January."""
    return exam.birth if re.fullmatch(r"(19|20)\d\d(?!0101)(0[1-9]|1[012])\d\d", exam.birth) else ""


def _year_of_birth(exam: Exam) -> int | None:
    """Work out the year of birth from the age, unless that is an anonymiser's: 0, or capped at 89 or 90."""
    if re.fullmatch(r"0(?!00|89|9)\d\dY", exam.age) and re.match(r"(19|20)\d\d", exam.date):
        return int(exam.date[:4]) - int(exam.age[:3])
    return None


def _differ(text: str, other: str) -> bool:
    return bool(text and other and text != other)


def _conflict(first: Exam, second: Exam) -> bool:
    """Say whether two exams' headers show them to be of different people."""
    years = _year_of_birth(first), _year_of_birth(second)
    heights = [float(exam.height) for exam in (first, second) if re.fullmatch(r"[12]\.\d+", exam.height)]
    grown = not any(re.fullmatch(r"0[01]\dY|\d+[DWM]", exam.age) for exam in (first, second))
    first_names, second_names = _names(first), _names(second)
    # A name may gain a part. With the same birthday, it may also change one, as in marriage, and a height be mistyped.
    same_birthday = bool(_birth(first)) and first.birth == second.birth
    related = (
        first_names <= second_names or second_names <= first_names or bool(first_names & second_names and same_birthday)
    )
    return (
        {first.sex, second.sex} == {"M", "F"}
        or _differ(first.issuer, second.issuer)
        or _differ(_birth(first), _birth(second))
        or _differ(first.birth[:4].strip("0"), second.birth[:4].strip("0"))
        or (years[0] is not None and years[1] is not None and abs(years[0] - years[1]) > 1)
        or (grown and not same_birthday and len(heights) == 2 and abs(heights[0] - heights[1]) > 0.15)
        or not related
    )


def by_exam(images: Sequence[DicomImage]) -> dict[Exam, list[DicomImage]]:
    """Group images by exam, each under one spelling of its header.

    An archive or an anonymiser may give parts of an exam, even single files, separate study UIDs. So the studies of one
    patient, date and time are one exam, unless their planes show them to be different visits.
    """
    spelling, studies = _unify({image.series.exam for image in images}), defaultdict[Exam, list[DicomImage]](list)
    for image in images:
        studies[spelling[image.series.exam]].append(image)
    exams: dict[Exam, list[DicomImage]] = {}
    visits = defaultdict[object, list[Exam]](list)
    for study in sorted(studies, key=lambda study: (-len(studies[study]), study.count(""), study)):
        known = visits[_visit_key(study)]
        same = (exam for exam in known if not _conflict(exam, study) and _is_part(studies[study], exams[exam]))
        if (exam := next(same, study)) is study:
            known.append(study)
        exams.setdefault(exam, []).extend(studies[study])
    return exams


def may_be_one_exam(spellings: Iterable[Exam]) -> list[list[Exam]]:
    """Group spellings so that `by_exam` gives the same for each group's images alone as for all images at once."""
    groups = defaultdict[object, list[Exam]](list)
    for spelling, study in _unify(spellings).items():
        groups[_visit_key(study)].append(spelling)
    return list(groups.values())


def _visit_key(study: Exam) -> object:
    """Return what studies have in common if they may be one exam."""
    whose = unless_placeholder(study.patient_id) or unless_placeholder(study.name)
    return (whose, study.date, study.time) if whose or study.time.strip("0.") else study


def _is_part(study: list[DicomImage], exam: list[DicomImage]) -> bool:
    """Say whether a study is part of an exam: too small to be a visit, or adding to what was planned in that exam.

    The oblique planes of two visits never lie alike.
    """
    planes = {image.plane for image in study if image.plane}
    if len(planes) < MIN_PLANES:
        return True
    shared = {plane.orientation for plane in planes} & {image.plane.orientation for image in exam if image.plane}
    # A hospital's axial localisers do lie alike.
    oblique = any(max(map(abs, orientation[:3])) + max(map(abs, orientation[3:])) < 1.99 for orientation in shared)
    taken = {(image.plane, image.clocks) for image in exam}
    return oblique and not any((image.plane, image.clocks) in taken for image in study)


def _unify(exams: Iterable[Exam]) -> dict[Exam, Exam]:
    """Map every spelling of an exam to one. The series of one study may give its patient differently, or in part."""
    studies, spelling = defaultdict[object, list[Exam]](list), {}
    for exam in sorted(exams, key=lambda exam: (exam.count(""), exam)):
        known = studies[exam.study, exam.date, unless_placeholder(exam.patient_id)]
        # With no patient ID, the study UID may be an anonymiser's constant too, and only the time is left.
        same = (
            other
            for other in known
            if not (
                _conflict(other, exam) or (_differ(other.time, exam.time) and not unless_placeholder(other.patient_id))
            )
        )
        spelling[exam] = next(same, exam)
        if spelling[exam] is exam:
            known.append(exam)
    return spelling


def _proven_same(exam: Exam, other: Exam) -> bool:
    name = unless_placeholder(exam.name)
    return bool(_birth(exam) and _birth(exam) == _birth(other)) or (
        name not in ("", unless_placeholder(exam.patient_id)) and name == unless_placeholder(other.name)
    )


def identify(exams: Iterable[Exam]) -> dict[Exam, str]:
    """Give each exam a key that stands for its person.

    A real patient ID joins exams unless something else contradicts it. Once it is seen on two people it proves nothing,
    and exams then need a birthday or a name in common. Without an ID they need both.
    """
    keys, claims = {}, defaultdict[str, list[Exam]](list)
    for exam in sorted(set(exams)):
        if unless_placeholder(exam.patient_id):
            claims[f"id {exam.patient_id}"].append(exam)
        elif unless_placeholder(exam.name) and _birth(exam):
            claims[f"name {unless_placeholder(exam.name)} {exam.birth}"].append(exam)
        else:
            keys[exam] = f"exam {tuple(exam)}"
    for claim, claimants in claims.items():
        if not any(_conflict(*pair) for pair in combinations(claimants, 2)):
            keys |= dict.fromkeys(claimants, claim)
            continue
        people: list[list[Exam]] = []
        for exam in claimants:
            known = (
                candidate
                for candidate in people
                if _proven_same(candidate[0], exam) and not any(_conflict(other, exam) for other in candidate)
            )
            if not (person := next(known, [])):
                people.append(person)
            person.append(exam)
            keys[exam] = f"exam {tuple(person[0])}"
    return keys
