"""Naming the DICOM files that can't belong to a short-axis stack.

The scanner's attributes decide. Descriptions and `BodyPartExamined` are often wrong, so they rule out only a still
stack or a tagged cine.
"""

import re
from typing import Literal

from cardiqc_ray.archive.dicom.tags import Tags, number

FLOW = "a flow or phase image"
LOCALISER = "a localiser or other still image"
OTHER_BODY_PART = "another body part"
_MAP = "a parametric map, or one of its source images"
PERFUSION = "perfusion or real-time imaging: its frames don't step through one heartbeat"
LATE = "late enhancement, or another inversion-recovery image"

_SOP = "1.2.840.10008."
_CLASSES = (
    ("1.3.10", "a DICOMDIR index: the files that it lists are read directly"),
    ("5.1.4.1.1.7", "a screen capture"),
    ("5.1.4.1.1.88", "a report"),
    ("5.1.4.1.1.104", "a report"),
    ("5.1.4.1.1.11", "a presentation state"),
    ("5.1.4.1.1.66.4", "a DICOM segmentation: a reference mask, not an image"),
    ("5.1.4.1.1.66", "raw data, not an image"),
    ("5.1.4.1.1.30", _MAP),
    ("5.1.4.1.1.4.2", "spectroscopy, not an image"),
)
_OTHER_BODY_PART = re.compile(
    "BRAIN|HEAD|SKULL|NECK|SPINE|KNEE|HIP|ANKLE|FOOT|LEG|SHOULDER|ELBOW|WRIST|HAND|ARM|EXTREMITY|"
    "PELVIS|PROSTATE|ABDOMEN|LIVER|KIDNEY|BREAST"
)
# Classic DICOM has no attribute for tagging, so here alone the description counts against a cine.
_TAGGED = re.compile(r"(?<![a-z])(tag(s|ged|ging)?|c?spamm|grid)(?![a-z])", re.I)
_MAY_NAME_TAGGING = (
    "AcquisitionContrast",
    "FrameType",
    "ImageType",
    "ScanOptions",
    "SequenceName",
    "SeriesDescription",
)
_STRESS = re.compile(r"(?<![a-z])(stress|dobu|exercise|adenosin|regadenoson|dipyridamol)", re.I)
_AT_REST = re.compile(r"(?<![a-z])(rest(ing)?|baseline|before|pre)(?![a-z])", re.I)
_GE_COMPONENTS = {"1": "PHASE", "2": "REAL", "3": "IMAGINARY"}
# Cine and late enhancement have echoes of a few milliseconds, and T2-weighted images of 50 or more.
_LONG_ECHO_MS = 30
_DESCRIBED = (
    (re.compile(r"map|molli|sasha", re.I), _MAP),
    (re.compile(r"locali[sz]|scout|survey|(?<![a-z])loc(?![a-z])", re.I), LOCALISER),
    (re.compile(r"(?<![a-z])(lge|(ps)?mde|de|late|ir.?tfe)(?![a-z])|psir|delayed|viab|scar", re.I), LATE),
)
_NOT_LATE = re.compile(r"(?<![a-z])(ege|early)(?![a-z])|thromb|long.?ti|(dark|black).?blood", re.I)
# In several languages "de" is just a word.
_NO_PROOF_OF_LATE = re.compile(r"(?<![a-z])de (?=[a-z])", re.I)


def foreign_object(sop_class: str, tags: Tags) -> str | None:
    """Why a whole file isn't an MR image."""
    for suffix, reason in _CLASSES:
        if f"{sop_class}.".startswith(f"{_SOP}{suffix}."):
            return reason
    if tags.get("Modality", "MR") != "MR":
        return "a report" if tags["Modality"] in ("SR", "DOC") else "not MRI: another modality"
    if tags.get("SamplesPerPixel", "1") != "1" or tags.get("PhotometricInterpretation") == "PALETTE COLOR":
        return "a colour image: a screen capture or a rendered map"
    return None


def foreign_contrast(tags: Tags) -> str | None:
    """Why an MR image is no bright-blood magnitude image, by what the scanner recorded of it."""
    words, sequences, described = _type_words(tags), _sequences(tags), described_as(tags)
    if {"SCREEN", "SCREENSHOT"} & words:
        return "a screen capture"
    if {"MAP", "T1MAP", "T2MAP", "ADC"} & words:
        return _MAP
    if "IR" in sequences or {"IR", "PSIR"} & words or inversion_ms(tags):
        return _MAP if described == _MAP else LATE
    if (
        {"P", "PHASE", "VELOCITY", "FLOW", "PCA"} & words
        or _component(tags) != "MAGNITUDE"
        or tags.get("PhaseContrast") == "YES"
        or re.search(r"_v\d{2,}", tags.get("SequenceName", ""))
        or "VASCPC" in tags.get("ScanOptions", "")
    ):
        return FLOW
    if tags.get("Tagging", "NONE") != "NONE" or any(_TAGGED.search(tags.get(key, "")) for key in _MAY_NAME_TAGGING):
        return "a tagged cine"
    if "PERFUSION" in {*words, tags.get("AcquisitionContrast")}:
        return PERFUSION
    if {"LOCALIZER", "SCOUT"} & words:
        return LOCALISER
    if "MOSAIC" in words or ("EP" in sequences and "GR" not in sequences):
        return "an echo-planar image (diffusion or functional), not a cine of the heart"
    if _is_dark_blood(tags):
        return described if described == OTHER_BODY_PART else "a spin-echo (dark-blood) image"
    return None


def late_enhancement(tags: Tags) -> Literal["real", "named phase-sensitive", "magnitude", "magnitude copy"] | None:
    """Which reconstruction of late enhancement an image is, if any. Dark-blood oedema imaging inverts too."""
    words, described = _type_words(tags), described_as(tags)
    component = _component(tags)
    real = bool({"R", "REAL", "CR"} & words) or component == "REAL"
    # A real part is foreign to a cine as a flow image is, but is just what a described PSIR holds.
    foreign = foreign_contrast(tags)
    if not (foreign == LATE or (_is_named_late(tags) and (foreign is None or (foreign == FLOW and real)))):
        return None
    if _NOT_LATE.search(description := tags.get("SeriesDescription", "").upper()):
        return None
    if described == _MAP or _is_dark_blood(tags) or "EP" in _sequences(tags) or "LOCALIZER" in words:
        return None
    # GE saves the magnitude of a phase-sensitive series under that series' name, with this before it.
    if re.match(r"MAG(?![A-Z])", description):
        return "magnitude copy"
    if real:
        return "real"
    if {"P", "PHASE", "I", "IMAGINARY"} & words or component != "MAGNITUDE":
        return None
    # Both are named after the protocol. Siemens ends the name with the reconstruction.
    named = description.endswith("PSIR") or "PSMDE" in description
    return "named phase-sensitive" if named or "PSIR" in words else "magnitude"


def _is_named_late(tags: Tags) -> bool:
    """One exported frame of a cine may have nothing but its description to show for it."""
    description = _NO_PROOF_OF_LATE.sub("", tags.get("SeriesDescription", ""))
    return "cine" not in description.lower() and described_as({"SeriesDescription": description}) == LATE


def _type_words(tags: Tags) -> set[str]:
    return set(re.split(r"[\\_ ]+", (tags.get("FrameType") or tags.get("ImageType", "")).upper()))


def _component(tags: Tags) -> str:
    component = tags.get("ComplexImageComponent") or _GE_COMPONENTS.get(tags.get("GEImageComponent", ""))
    return component if component and component != "MIXED" else "MAGNITUDE"


def _sequences(tags: Tags) -> set[str]:
    """The terms of ScanningSequence, with those that enhanced files and Philips give in other attributes."""
    elsewhere = {
        "SE": tags.get("EchoPulseSequence") == "SPIN",
        "GR": tags.get("EchoPulseSequence") == "GRADIENT",
        "EP": tags.get("EchoPlanarPulseSequence") == "YES",
        "IR": tags.get("InversionRecovery") == "YES" or tags.get("PrepulseType") == "INV",
    }
    return {*tags.get("ScanningSequence", "").split("\\"), *(term for term, holds in elsewhere.items() if holds)}


def _is_dark_blood(tags: Tags) -> bool:
    return "SE" in _sequences(tags) or echo_ms(tags) >= _LONG_ECHO_MS or tags.get("PrepulseType", "").startswith("BB")


def described_as(tags: Tags) -> str | None:
    """What the free text says. It is often wrong, so it counts only where the attributes leave a doubt."""
    description = tags.get("SeriesDescription", "")
    elsewhere = OTHER_BODY_PART if _OTHER_BODY_PART.search(tags.get("BodyPartExamined", "").upper()) else None
    return next((reason for pattern, reason in _DESCRIBED if pattern.search(description)), elsewhere)


def is_named_stress(tags: Tags) -> bool:
    """A stress protocol names its scans at rest too, as in "pre-dobutamine". Late enhancement has no such state."""
    description = tags.get("SeriesDescription", "")
    named = "STRESS" in _type_words(tags) or bool(_STRESS.search(description) and not _AT_REST.search(description))
    return named and not late_enhancement(tags)


def is_derived(tags: Tags) -> bool:
    return bool({"DERIVED", "SECONDARY"} & _type_words(tags))


def vendor(tags: Tags) -> str | None:
    """One of a fixed list, so that no free text leaves the header."""
    name = tags.get("Manufacturer", "").upper()
    known = ("Siemens", "Philips", "GE", "Canon", "Toshiba", "Hitachi", "Fujifilm", "United Imaging", "UIH")
    return next((maker for maker in known if re.search(rf"\b{maker.upper()}\b", name)), "other" if name else None)


def echo_ms(tags: Tags) -> float:
    return number(tags.get("EffectiveEchoTime")) or number(tags.get("EchoTime"))


def inversion_ms(tags: Tags) -> float:
    """0 without one. For such sequences scanners write 0, a token few milliseconds, or the largest number there is."""
    times = (
        tags.get("InversionTime"),
        tags.get("InversionTimes") if tags.get("InversionRecovery") != "NO" else None,
        tags.get("PrepulseDelay") if tags.get("PrepulseType") == "INV" else None,
    )
    return next((time for time in map(number, times) if 50 <= time <= 100_000), 0)
