"""Which exams are one person's, by their names. Every split is cut on this, so a doubt is never settled by a guess."""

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
    """Each exam's patient, or None where the names don't say.

    An ID runs up to its number. Exams that share one must differ only in words that tell one person's exams apart:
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
    """Unless that is all there is to know the patient by, as in scan_001."""
    rest = tidy(_VISIT.sub("", name))
    numbered = re.search(r"\d", rest) or not re.search(r"\d", _SURELY_A_VISIT.sub("", name))
    return rest if rest and numbered else name


def _split(text: str, shared: int) -> tuple[str, str]:
    """The ID, and what else is said. A number within the first `shared` letters, which all have, names the data set."""
    numbered = [one for one in _ID.finditer(text) if one[1]]
    person = _PERSON.search(text)
    own = person or next((one for one in numbered if one.end() >= shared), numbered[-1] if numbered else None)
    end = own.end() if own else len(text)
    folders, _, patient = text[:end].rpartition("/")
    return patient, folders if person else f"{folders}/{text[end:]}"
