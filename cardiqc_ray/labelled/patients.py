"""Tell from their names which exams are one person's. Every split is cut on this, so no doubt is settled by a guess."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection
from itertools import zip_longest

from cardiqc_ray.archive.file_names import tidy, word

_SPLIT = re.compile(r"(?<![^/])(?:train(?:ing)?|val(?:id(?:ation)?)?|test(?:ing)?|fold[ _-]?\d+)(?![^/])", re.I)
_VISIT = word(
    r"lv|rv|rest|stress|baseline|pre|post|rescan|retest|follow[ _-]?up\d*|(?:19|20)\d\d-?[01]\d-?[0-3]\d"
    r"|(?:visit|ses|session|scan|exam|study|series|run|acq|time[ _-]?point|slice|v)[ _-]?\d+"
)
# Unlike `scan 3`, these never number people.
_SURELY_A_VISIT = word(r"(?:19|20)\d\d-?[01]\d-?[0-3]\d|(?:visit|ses|session|time[ _-]?point|follow[ _-]?up)[ _-]?\d+")
_PERSON = word(r"(?:patient|pat|pt|p|subject|subj|sub|case|child|volunteer|participant)[ _-]?\d+")
# A word with a digit in it, unless it numbers a place.
_ID = word(r"(?:site|cent(?:re|er)|hospital|vendor|scanner|batch|cohort|dataset|task)[ _-]?\d+|([^\W_]*\d[^\W_]*)")
_NOBODY = word(r"|case|slice|im|img|image|p|pat|patient|sub|subject")


def identify(exams: Collection[str]) -> dict[str, str | None]:
    """Map each exam to its patient, or to None where the names don't say.

    An ID runs up to its number. Exams that share an ID must differ only in words that tell one person's exams apart:
    A12_1 and A12_2 may be two visits of A12, or two patients of the site A12.
    """
    bare = {exam: without_visit(tidy(_SPLIT.sub("", exam))) for exam in exams}
    shared = next((k for k, letters in enumerate(zip_longest(*bare.values())) if len(set(letters)) > 1), 0)
    found = {exam: _split(text, shared) for exam, text in bare.items()}
    spelling, surroundings = dict[str, str](), defaultdict[str, set[str]](set)
    for patient, around in found.values():
        spelling.setdefault(patient.casefold(), patient)
        surroundings[patient.casefold()].add(around.casefold())
    sure = {key: name for key, name in spelling.items() if len(surroundings[key]) == 1 and not _NOBODY.fullmatch(key)}
    # Among several folders of unnumbered names, smith/a and smith/b can't be told from DCM/smith and DCM/jones.
    homes = Counter(min(surroundings[key]) for key in sure if not re.search(r"\d", key))
    if len(homes) > 1:
        sure = {key: name for key, name in sure.items() if re.search(r"\d", key) or homes[min(surroundings[key])] == 1}
    return {exam: sure.get(patient.casefold()) for exam, (patient, _) in found.items()}


def without_visit(name: str) -> str:
    """Take the words that name a visit out of a name, unless they are all that identifies the patient (scan_001)."""
    rest = tidy(_VISIT.sub("", name))
    numbered = re.search(r"\d", rest) or not re.search(r"\d", _SURELY_A_VISIT.sub("", name))
    return rest if rest and numbered else name


def _split(text: str, shared: int) -> tuple[str, str]:
    """Split a name into the patient's ID and the rest.

    A number within the first `shared` letters, which all names have, names the data set and no patient.
    """
    numbered = [match for match in _ID.finditer(text) if match[1]]
    person = _PERSON.search(text)
    id_match = person or next(
        (match for match in numbered if match.end() >= shared), numbered[-1] if numbered else None
    )
    end = id_match.end() if id_match else len(text)
    folders, _, patient = text[:end].rpartition("/")
    return patient, folders if person else f"{folders}/{text[end:]}"
