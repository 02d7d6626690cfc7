"""What the path of a labelled image says: which exam, phase, frame and slice it holds."""

import re
from dataclasses import dataclass
from itertools import pairwise

from cardiqc_ray.archive.volumes.nifti import nifti_stem
from cardiqc_ray.core.types import Phase
from cardiqc_ray.labelled.references import is_role


def word(pattern: str) -> re.Pattern[str]:
    """Unlike `\\b`, its ends take an underscore for a gap."""
    return re.compile(rf"(?<![^\W_])(?:{pattern})(?![^\W_])", re.IGNORECASE)


_CHANNEL = re.compile(r"((?:.*/)?imagesT[rs]/.*)_(000\d)", re.IGNORECASE)
_PHASE = re.compile(
    word(r"e[ds]|(?:end[ _-]?)?(?:dia|sy)stole|single").pattern + r"|(?<=\d)(?-i:E[DS])(?![^\W_])", re.I
)
_FRAME = re.compile(r"(?:(?<![a-z])(?:frame|phase)[ _-]?|(?<![^\W_])fr|(?<=\d[_-])t)(\d+)(?![^\W_s])", re.I)
_SLICE = re.compile(r"(?:(?<![a-z])slice[ _-]?|(?<=\d[_-])(?:sl?|z))(\d+)(?![^\W_f])", re.I)
# The number in a file's name that is its last but for a patient's.
_NUMBERS = re.compile(r"(?:patient|subject)[ _-]?\d+|(\d+)", re.I)
_SHORT_AXIS = word(r"sax?|short[ _-]?axis|cine|4d")
# LA_01 may be somebody's ID.
_LONG_AXIS = word(r"la(?![ _-]\d)|(?<=\d[_-])la|lax|[hv]la|[234]ch|long[ _-]?axis")


@dataclass(frozen=True)
class Name:
    """`volume` is shared by the pictures of one stack, and `exam` by its phases too. Frames count from 0."""

    volume: str
    exam: str
    phase: Phase | None
    frame: int | None
    slice: int | None
    channel: int
    long_axis: bool


def parse_name(path: str) -> Name:
    stem = nifti_stem(path)
    text, number = stem or path.rpartition(".")[0], None
    if channel := _CHANNEL.fullmatch(text):
        text = channel[1]
    parts = (re.sub(r"(?i)^imagesTr$", "", re.sub(r"(?i)^imagesTs$", "test", part)) for part in text.split("/"))
    text = _SHORT_AXIS.sub("", "/".join("" if is_role(part) else part for part in parts))
    if stem is None and (number := _SLICE.search(text) or _last_number(text)):
        text = text[: number.start()] + text[number.end() :]
    text = tidy(text)
    phase, frame = _PHASE.findall(text), _FRAME.findall(text)
    return Name(
        text,
        tidy(_PHASE.sub("", _FRAME.sub("", text))),
        _phase(phase[-1].lower()) if phase else None,
        max(int(frame[-1]) - 1, 0) if frame else None,
        int(number[1]) if number else None,
        int(channel[2]) if channel else 0,
        bool(_LONG_AXIS.search(text)),
    )


def tidy(text: str) -> str:
    """Without the gaps that words taken out have left, or a folder whose name the next part begins with."""
    parts = [re.sub(r"([ _.-])[ _.-]+", r"\1", part).strip(" _.-") for part in text.split("/")]
    kept = pairwise([*filter(None, parts), ""])
    return "/".join(part for part, below in kept if not word(re.escape(part)).match(below))


def _last_number(text: str) -> re.Match[str] | None:
    unframed = _FRAME.sub(lambda match: "_" * len(match[0]), text)
    return next((one for one in reversed(list(_NUMBERS.finditer(unframed, text.rfind("/") + 1))) if one[1]), None)


def _phase(name: str) -> Phase | None:
    if name == "single":
        return None
    return Phase.ED if name == "ed" or "dia" in name else Phase.ES
