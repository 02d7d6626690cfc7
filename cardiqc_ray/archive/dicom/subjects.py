"""Which images are of one exam, and which exams are of one person."""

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
    """Its letters and digits, or nothing if it only stands in for an ID or a name."""
    plain = "".join(filter(str.isalnum, text.casefold()))
    return "" if _PLACEHOLDER.fullmatch(plain) else plain


def _names(exam: Exam) -> set[str]:
    return set(re.findall(r"\w+", exam.name.casefold())) if unless_placeholder(exam.name) else set()


def _birth(exam: Exam) -> str:
    """Anonymisers put people's birthdays on 1 January, so that date proves nothing."""
    return exam.birth if re.fullmatch(r"(19|20)\d\d(?!0101)(0[1-9]|1[012])\d\d", exam.birth) else ""


def _year_of_birth(exam: Exam) -> int | None:
    """Anonymisers write an age of 0, and stop counting at 89 or 90."""
    if re.fullmatch(r"0(?!00|89|9)\d\dY", exam.age) and re.match(r"(19|20)\d\d", exam.date):
        return int(exam.date[:4]) - int(exam.age[:3])
    return None


def _differ(one: str, other: str) -> bool:
    return bool(one and other and one != other)


def _conflict(one: Exam, other: Exam) -> bool:
    years = _year_of_birth(one), _year_of_birth(other)
    heights = [float(exam.height) for exam in (one, other) if re.fullmatch(r"[12]\.\d+", exam.height)]
    grown = not any(re.fullmatch(r"0[01]\dY|\d+[DWM]", exam.age) for exam in (one, other))
    ours, theirs = _names(one), _names(other)
    # A name may gain a part. With the same birthday, it may also change one, as in marriage, and a height be mistyped.
    same_birthday = bool(_birth(one)) and one.birth == other.birth
    related = ours <= theirs or theirs <= ours or bool(ours & theirs and same_birthday)
    return (
        {one.sex, other.sex} == {"M", "F"}
        or _differ(one.issuer, other.issuer)
        or _differ(_birth(one), _birth(other))
        or _differ(one.birth[:4].strip("0"), other.birth[:4].strip("0"))
        or (years[0] is not None and years[1] is not None and abs(years[0] - years[1]) > 1)
        or (grown and not same_birthday and len(heights) == 2 and abs(heights[0] - heights[1]) > 0.15)
        or not related
    )


def by_exam(images: Sequence[DicomImage]) -> dict[Exam, list[DicomImage]]:
    """The images of each exam, under one spelling of its header.

    An archive or an anonymiser may give parts of an exam, even single files, study UIDs of their own. So the studies
    of one patient, date and time are one exam, unless they are different visits by their planes.
    """
    spelling, studies = _unify({image.series.exam for image in images}), defaultdict[Exam, list[DicomImage]](list)
    for image in images:
        studies[spelling[image.series.exam]].append(image)
    exams: dict[Exam, list[DicomImage]] = {}
    visits = defaultdict[object, list[Exam]](list)
    for study in sorted(studies, key=lambda study: (-len(studies[study]), study.count(""), study)):
        known = visits[_visit(study)]
        same = (exam for exam in known if not _conflict(exam, study) and _is_part(studies[study], exams[exam]))
        if (exam := next(same, study)) is study:
            known.append(study)
        exams.setdefault(exam, []).extend(studies[study])
    return exams


def may_be_one_exam(spellings: Iterable[Exam]) -> list[list[Exam]]:
    """In groups. `by_exam` gives the same for the images of each group alone as for all at once."""
    groups = defaultdict[object, list[Exam]](list)
    for spelling, study in _unify(spellings).items():
        groups[_visit(study)].append(spelling)
    return list(groups.values())


def _visit(study: Exam) -> object:
    """What studies share if they may be one exam."""
    whose = unless_placeholder(study.patient_id) or unless_placeholder(study.name)
    return (whose, study.date, study.time) if whose or study.time.strip("0.") else study


def _is_part(study: list[DicomImage], exam: list[DicomImage]) -> bool:
    """Whether it is too small to be a visit, or adds to what was planned in the exam: two visits never lie alike."""
    planes = {image.plane for image in study if image.plane}
    if len(planes) < MIN_PLANES:
        return True
    shared = {plane.orientation for plane in planes} & {image.plane.orientation for image in exam if image.plane}
    # A hospital's axial localisers do lie alike.
    oblique = any(max(map(abs, orientation[:3])) + max(map(abs, orientation[3:])) < 1.99 for orientation in shared)
    taken = {(image.plane, image.clocks) for image in exam}
    return oblique and not any((image.plane, image.clocks) in taken for image in study)


def _unify(exams: Iterable[Exam]) -> dict[Exam, Exam]:
    """One spelling for each exam. Series of one study may give its patient differently, or in part."""
    studies, spelling = defaultdict[object, list[Exam]](list), {}
    for exam in sorted(exams, key=lambda exam: (exam.count(""), exam)):
        known = studies[exam.study, exam.date, unless_placeholder(exam.patient_id)]
        # With no patient ID, the study UID may be an anonymiser's constant too, and only the time is left.
        same = (
            e
            for e in known
            if not (_conflict(e, exam) or (_differ(e.time, exam.time) and not unless_placeholder(e.patient_id)))
        )
        spelling[exam] = next(same, exam)
        if spelling[exam] is exam:
            known.append(exam)
    return spelling


def _proven_same(one: Exam, other: Exam) -> bool:
    name = unless_placeholder(one.name)
    return bool(_birth(one) and _birth(one) == _birth(other)) or (
        name not in ("", unless_placeholder(one.patient_id)) and name == unless_placeholder(other.name)
    )


def identify(exams: Iterable[Exam]) -> dict[Exam, str]:
    """A key for each exam's person.

    A real patient ID joins exams unless something else contradicts it. Once it is seen on two people it
    proves nothing, and exams then need a birthday or a name in common. Without an ID they need both.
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
            known = (p for p in people if _proven_same(p[0], exam) and not any(_conflict(e, exam) for e in p))
            if not (person := next(known, [])):
                people.append(person)
            person.append(exam)
            keys[exam] = f"exam {tuple(person[0])}"
    return keys
