"""Parse the path of a volume or a picture: which exam, phase, frame and slice it holds, and whether it is a mask."""

import re
from dataclasses import dataclass
from itertools import pairwise

from cardiqc_ray.archive.mask_detection import named_like_mask
from cardiqc_ray.archive.volumes.nifti import nifti_stem
from cardiqc_ray.core.types import Phase


def word(pattern: str) -> re.Pattern[str]:
    """Compile a pattern that matches only whole words. Unlike a regular word boundary, an underscore ends a word."""
    return re.compile(rf"(?<![^\W_])(?:{pattern})(?![^\W_])", re.IGNORECASE)


_IMAGE_WORD = re.compile(r"(image|img|volume|scan)s?")
_CHANNEL = re.compile(r"((?:.*/)?imagesT[rs]/.*)_(000\d)", re.IGNORECASE)
_PHASE = re.compile(
    word(r"e[ds]|(?:end[ _-]?)?(?:dia|sy)stole|single").pattern + r"|(?<=\d)(?-i:E[DS])(?![^\W_])", re.I
)
_FRAME = re.compile(r"(?:(?<![a-z])(?:frame|phase)[ _-]?|(?<![^\W_])fr|(?<=\d[_-])t)(\d+)(?![^\W_s])", re.I)
_SLICE = re.compile(r"(?:(?<![a-z])slice[ _-]?|(?<=\d[_-])(?:sl?|z))(\d+)(?![^\W_f])", re.I)
# Only the group captures, so a patient's number isn't taken for a slice's.
_NUMBERS = re.compile(r"(?:patient|subject)[ _-]?\d+|(\d+)", re.I)
_SHORT_AXIS = word(r"sax?|short[ _-]?axis|cine|4d")
# LA_01 may be somebody's ID.
_LONG_AXIS = word(r"la(?![ _-]\d)|(?<=\d[_-])la|lax|[hv]la|[234]ch|long[ _-]?axis")


@dataclass(frozen=True)
class Name:
    """What a path says. The pictures of one stack share `volume`, and its phases share `exam`. Frames count from 0."""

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
    text = _SHORT_AXIS.sub("", "/".join("" if _is_role(part) else part for part in parts))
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


def without_role_words(stem: str) -> tuple[tuple[tuple[str, ...], ...], int]:
    """Take words such as `gt`, `labels` and `images` out of a lower-case path without its extension.

    Return the other words of each of its parts, which an image and its mask share, and how many words named a mask.
    """
    stem = re.sub(r"\b(images|labels)(t[rs])\b", r"\1 \2", re.sub(r"ground.?truth", "gt", stem))
    parts = [re.findall(r"[^\W\d_]+|\d+", part) for part in stem.split("/")]
    rest = (tuple(w for w in words if not (named_like_mask(w) or _IMAGE_WORD.fullmatch(w))) for words in parts)
    return tuple(filter(None, rest)), sum(named_like_mask(w) for words in parts for w in words)


def _is_role(part: str) -> bool:
    """Say whether a part of a path only tells an image from a mask, and doesn't say whose it is."""
    return not without_role_words(part.casefold())[0]


def tidy(text: str) -> str:
    """Close the gaps that removed words have left in a path, and drop a folder whose name the next part begins with."""
    parts = [re.sub(r"([ _.-])[ _.-]+", r"\1", part).strip(" _.-") for part in text.split("/")]
    kept = pairwise([*filter(None, parts), ""])
    return "/".join(part for part, below in kept if not word(re.escape(part)).match(below))


def _last_number(text: str) -> re.Match[str] | None:
    """Find the last number in a file's name that counts neither frames nor patients."""
    unframed = _FRAME.sub(lambda match: "_" * len(match[0]), text)
    numbers = [match for match in _NUMBERS.finditer(unframed, text.rfind("/") + 1) if match[1]]
    return numbers[-1] if numbers else None


def _phase(name: str) -> Phase | None:
    if name == "single":
        return None
    return Phase.ED if name == "ed" or "dia" in name else Phase.ES
