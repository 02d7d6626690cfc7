"""Which exams are of one person."""

import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import combinations

from cardiqc_ray.io.dicom.header import Exam

# What anonymisers write in place of an ID or a name, once case and punctuation are gone.
_PLACEHOLDER = re.compile(
    r"(anon[a-z]*|unknown|none|null|na|no(name|id)|removed|redacted|deidentified|hidden|private|empty|blank|"
    r"patient|subject|id|name|last|first|test|sample|dummy|default|john|jane|doe|x|0)*+|9+|1234(5(6(7(89?)?)?)?)?"
)


def _real(text: str) -> str:
    plain = "".join(filter(str.isalnum, text.casefold()))
    return "" if _PLACEHOLDER.fullmatch(plain) else plain


def _birth(exam: Exam) -> str:
    """Anonymisers put people's birthdays on 1 January, so that date proves nothing."""
    return exam.birth if re.fullmatch(r"(19|20)\d\d(?!0101)(0[1-9]|1[012])\d\d", exam.birth) else ""


def _year_of_birth(exam: Exam) -> int | None:
    if re.fullmatch(r"\d{3}Y", exam.age) and re.match(r"(19|20)\d\d", exam.date):
        return int(exam.date[:4]) - int(exam.age[:3])
    return None


def _differ(one: str, other: str) -> bool:
    return bool(one and other and one != other)


def _conflict(one: Exam, other: Exam) -> bool:
    if {one.sex, other.sex} == {"M", "F"} or _differ(one.issuer, other.issuer):
        return True
    if _birth(one) and _birth(one) == _birth(other):
        return False  # The same ID and birthday outweigh a name that changed or was mistyped.
    years = _year_of_birth(one), _year_of_birth(other)
    return (
        _differ(one.birth.strip("0"), other.birth.strip("0"))
        or _differ(_real(one.name), _real(other.name))
        or (years[0] is not None and years[1] is not None and abs(years[0] - years[1]) > 1)
    )


def _proven_same(one: Exam, other: Exam) -> bool:
    name = _real(one.name)
    return bool(_birth(one) and _birth(one) == _birth(other)) or (
        name not in ("", _real(one.patient_id)) and name == _real(other.name)
    )


def identify(exams: Iterable[Exam]) -> dict[Exam, str]:
    """A key for each exam's person.

    A real patient ID joins exams unless something else contradicts it. Once it is seen on two people it
    proves nothing, and exams then need a birthday or a name in common. Without an ID they need both.
    """
    keys, claims = {}, defaultdict[str, list[Exam]](list)
    for exam in sorted(set(exams)):
        if _real(exam.patient_id):
            claims[f"id {exam.patient_id}"].append(exam)
        elif _real(exam.name) and _birth(exam):
            claims[f"name {_real(exam.name)} {exam.birth}"].append(exam)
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
