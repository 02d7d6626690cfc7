"""The few DICOM attributes that assembly needs, as text.

pydicom's own conversion of a value takes most of a scan's time, and its warnings quote identifiers.
"""

import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BytesIO
from typing import IO, Any

from pydicom import Dataset, config
from pydicom.datadict import dictionary_VR
from pydicom.filereader import read_partial
from pydicom.multival import MultiValue
from pydicom.tag import Tag
from pydicom.uid import DeflatedExplicitVRLittleEndian
from pydicom.valuerep import STR_VR

from cardiqc_ray.io.limits import check_unpacked

Tags = dict[str, str]

_KEYWORDS = """
    SOPClassUID SOPInstanceUID Modality ImageType FrameType ComplexImageComponent SeriesDescription
    BodyPartExamined Manufacturer
    PatientID IssuerOfPatientID PatientName PatientBirthDate PatientSex PatientAge PatientSize
    StudyInstanceUID StudyDate StudyTime SeriesInstanceUID SeriesNumber InstanceNumber
    AcquisitionDate AcquisitionTime AcquisitionDateTime FrameAcquisitionDateTime
    ScanningSequence SequenceName PulseSequenceName EchoNumbers InversionTime InversionRecovery PhaseContrast
    SequenceVariant ScanOptions EchoTime FlipAngle Tagging SliceThickness
    EchoPulseSequence MagneticFieldStrength
    TriggerTime NominalCardiacTriggerDelayTime TemporalPositionIdentifier TemporalPositionIndex CardiacNumberOfImages
    ImageOrientationPatient ImagePositionPatient PixelSpacing Rows Columns NumberOfFrames BitsAllocated
    SamplesPerPixel PhotometricInterpretation RescaleSlope RescaleIntercept LossyImageCompression
"""
_WANTED = {int(Tag(keyword)): (keyword, dictionary_VR(keyword) in STR_VR) for keyword in _KEYWORDS.split()}
_GROUPS = (
    *("PlanePositionSequence", "PlaneOrientationSequence", "PixelMeasuresSequence", "FrameContentSequence"),
    *("CardiacSynchronizationSequence", "PixelValueTransformationSequence", "MRImageFrameTypeSequence"),
    *("MRModifierSequence", "MRImagingModifierSequence", "MRTimingAndRelatedParametersSequence"),
    *("UnassignedSharedConvertedAttributesSequence", "UnassignedPerFrameConvertedAttributesSequence"),
)
_READ = list(map(int, [*_WANTED, Tag("SharedFunctionalGroupsSequence"), Tag("PerFrameFunctionalGroupsSequence")]))
_USUAL_HEADER_BYTES = 2**17
_PIXEL_DATA = 0x7FE00008


@contextmanager
def quietly() -> Iterator[None]:
    disabled, config.logger.disabled = config.logger.disabled, True
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        config.logger.disabled = disabled


def read_header(stream: IO[bytes]) -> tuple[Dataset, bool]:
    """The attributes before the pixels, and whether any pixels follow. The stream is left at them."""
    _check_deflated(stream)
    # pydicom asks where it is after every element, which on a file is a system call. Most headers fit in this copy.
    head = BytesIO(stream.read(_USUAL_HEADER_BYTES))
    with suppress(Exception):  # Whatever is wrong beyond being cut short is met again below.
        dataset, has_pixels = _up_to_pixels(head)
        if has_pixels:
            stream.seek(head.tell())
            return dataset, True
    stream.seek(0)
    return _up_to_pixels(stream)


def _up_to_pixels(stream: IO[bytes]) -> tuple[Dataset, bool]:
    reached = []

    def at_pixels(tag: int, vr: str | None, length: int) -> bool:
        if int.__ge__(tag, _PIXEL_DATA):  # A tag's own comparison is slow, and this runs for every element.
            reached.append(tag)
        return bool(reached)

    return read_partial(stream, at_pixels, force=True, specific_tags=_READ), bool(reached)  # type: ignore[arg-type]


def _check_deflated(stream: IO[bytes]) -> None:
    """pydicom inflates such a file whole, so its size is checked first, without keeping what comes out."""
    start = stream.read(1024)
    if DeflatedExplicitVRLittleEndian.encode() in start:
        stream.seek(144 + int.from_bytes(start[140:144], "little"))
        inflater, size = zlib.decompressobj(-zlib.MAX_WBITS), 0
        while not inflater.eof and (block := stream.read(2**14)):
            size += len(inflater.decompress(block))
            check_unpacked(size)
    stream.seek(0)


def own_tags(dataset: Dataset) -> Tags:
    tags = {}
    for tag, element in dataset.items():
        if (wanted := _WANTED.get(int(tag))) and element.value is not None:
            keyword, is_text = wanted
            if is_text and isinstance(element.value, bytes):
                text = element.value.decode(errors="backslashreplace").strip(" \0")
            else:
                text = _joined(dataset[tag].value)
            if text:
                tags[keyword] = text
    return tags


def frame_tags(dataset: Dataset, tags: Tags) -> list[Tags]:
    """For each frame of an enhanced file, its own attributes over the shared ones. A classic file has one frame."""
    if "PerFrameFunctionalGroupsSequence" not in dataset:
        return [tags]
    for shared in dataset.get("SharedFunctionalGroupsSequence") or ():
        tags = tags | _grouped(shared)
    return [tags | _grouped(frame) for frame in dataset.PerFrameFunctionalGroupsSequence]


def _grouped(groups: Dataset) -> Tags:
    return {key: text for name in _GROUPS for item in groups.get(name) or () for key, text in own_tags(item).items()}


def _joined(value: Any) -> str:
    if value is None:
        return ""
    return "\\".join(map(str, value)) if isinstance(value, MultiValue | list) else str(value)
