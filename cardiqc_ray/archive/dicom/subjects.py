"""Decide which images belong to one exam, and which exams to one person."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import combinations, product

from cardiqc_ray.archive.dicom.header import DicomImage, Exam
from cardiqc_ray.archive.dicom.planes import MIN_PLANES

# What anonymisers write in place of an ID or a name, once case and punctuation are gone. Any large study has a patient
# 1111 or 12345, so only longer runs of digits are suspect.
_PLACEHOLDER = re.compile(
    r"(anon[a-z]*|deident[a-z]*|un(known|named|specified|available)|not(available|specified|provided|given)|none|null|"
    r"removed|redacted|cleaned|hidden|private|empty|blank|research|patient|subject|name|last|first|test|sample|dummy|"
    r"default|john|jane|doe|no|na|id|x|0)*+|(?P<digit>\d)(?P=digit){5,}|123456(7(8(90?)?)?)?"
)
# Letters that Unicode doesn't take apart into a plain one and an accent.
_PLAIN_LETTERS = str.maketrans("øłđæœı", "oldaoi")


def unless_placeholder(text: str) -> str:
    """Return an ID's or a name's letters and digits, or "" if it is only an anonymiser's placeholder."""
    plain = "".join(filter(str.isalnum, text.casefold()))
    return "" if _PLACEHOLDER.fullmatch(plain) else plain


def _patient_id(exam: Exam) -> str:
    """Return the ID's letters and digits, or "" if it is a placeholder. Beside a real person, 111111 is a real ID."""
    is_number = exam.patient_id.isdecimal() and exam.patient_id.strip("0")
    is_person = unless_placeholder(exam.name) or _birth(exam)
    return exam.patient_id if is_number and is_person else unless_placeholder(exam.patient_id)


def _folded(name: str) -> str:
    """Spell a name as a system without accents might, so that Müller, MUELLER and Muller are alike."""
    letters = unicodedata.normalize("NFKD", name.casefold()).translate(_PLAIN_LETTERS)
    return re.sub("(?<=[aou])e", "", "".join(letter for letter in letters if not unicodedata.combining(letter)))


def _name(exam: Exam) -> str:
    return "".join(filter(str.isalnum, _folded(exam.name))) if unless_placeholder(exam.name) else ""


def _name_parts(name: str) -> set[str]:
    return set(re.findall(r"\w+", _folded(name))) if unless_placeholder(name) else set()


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
    # A name may gain a part. With the same birthday, it may also change one, as in marriage, and a height be mistyped.
    same_birthday = bool(_birth(first)) and first.birth == second.birth
    names = product(*(map(_name_parts, {exam.name, exam.utf8_name}) for exam in (first, second)))
    related = any(one <= other or other <= one or (one & other and same_birthday) for one, other in names)
    return (
        {first.sex, second.sex} == {"M", "F"}
        or (_differ(first.issuer, second.issuer) and first.utf8_issuer != second.utf8_issuer)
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
    for study in sorted(studies, key=lambda study: (-len(studies[study]), *_fullest_first(study))):
        known = visits[_visit_key(study)]
        same = (exam for exam in known if not _conflict(exam, study) and _is_part(studies[study], exams[exam]))
        if (exam := next(same, study)) is study:
            known.append(study)
        exams.setdefault(exam, []).extend(studies[study])
    return exams


def _fullest_first(exam: Exam) -> tuple[int, tuple[str, ...], Exam]:
    return exam.identity.count(""), exam.identity, exam


def may_be_one_exam(spellings: Iterable[Exam]) -> list[list[Exam]]:
    """Group spellings so that `by_exam` gives the same for each group's images alone as for all images at once."""
    groups = defaultdict[object, list[Exam]](list)
    for spelling, study in _unify(spellings).items():
        groups[_visit_key(study)].append(spelling)
    return list(groups.values())


def _visit_key(study: Exam) -> object:
    """Return what studies have in common if they may be one exam."""
    whose = _patient_id(study) or _name(study)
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
    for exam in sorted(exams, key=_fullest_first):
        known = studies[exam.study, exam.date, _patient_id(exam)]
        # With no patient ID, the study UID may be an anonymiser's constant too, and only the time is left.
        same = (
            other
            for other in known
            if not (_conflict(other, exam) or (_differ(other.time, exam.time) and not _patient_id(other)))
        )
        spelling[exam] = next(same, exam)
        if spelling[exam] is exam:
            known.append(exam)
    return spelling


def _proven_same(exam: Exam, other: Exam) -> bool:
    is_named = unless_placeholder(exam.name) not in ("", unless_placeholder(exam.patient_id))
    return bool(_birth(exam) and _birth(exam) == _birth(other)) or (is_named and _name(exam) == _name(other))


def _key_of_person(exam: Exam) -> str:
    """Return the text that a person's pseudonym is made from. Stored runs depend on its spelling."""
    if _patient_id(exam):
        return f"id {exam.utf8_patient_id}"
    return f"name {unless_placeholder(exam.utf8_name)} {exam.birth}"


def identify(exams: Iterable[Exam]) -> dict[Exam, str]:
    """Give each exam a key that stands for its person.

    A real patient ID joins exams unless something else contradicts it. Once it is seen on two people it proves nothing,
    and exams then need a birthday or a name in common. Without an ID they need both.
    """
    keys, claims = {}, defaultdict[str, list[Exam]](list)
    for exam in sorted(set(exams)):
        if _patient_id(exam):
            claims[f"id {exam.patient_id}"].append(exam)
        elif _name(exam) and _birth(exam):
            claims[f"name {_name(exam)} {exam.birth}"].append(exam)
        else:
            keys[exam] = f"exam {exam.identity}"
    for claimants in claims.values():
        if not any(_conflict(*pair) for pair in combinations(claimants, 2)):
            keys |= dict.fromkeys(claimants, _key_of_person(claimants[0]))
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
            keys[exam] = f"exam {person[0].identity}"
    return keys
