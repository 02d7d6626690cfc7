"""The benchmark's input: copies of a few DICOM cines, each with a different patient ID and UIDs."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle
from pathlib import Path

import numpy as np
import pydicom
from pydicom.datadict import dictionary_VR, keyword_for_tag

from cardiqc_ray.archive.dicom.header import open_dicom
from cardiqc_ray.archive.dicom.tags import without_pydicom_warnings
from cardiqc_ray.core.manifest import StackRef
from cardiqc_ray.core.types import Spacing, Stack
from cardiqc_ray.phantom.dicom import PhantomExam, encode
from cardiqc_ray.phantom.heart import Heart
from cardiqc_ray.storage.store import Store

# Every ID holds these digits, so that a copy is made by replacing bytes.
_ID_PLACEHOLDER = b"777000000777"
_USUAL_SPACING = Spacing(10, 1.5, 1.5)
# A copy keeps the standard's numbers and codes, and of its texts, dates and sequences only these.
_KEPT_VRS = {"CS", "DS", "IS", "FL", "FD", "SS", "US", "SL", "UL", "US or SS"}
_KEPT_KEYWORDS = {
    *("SOPClassUID", "SeriesInstanceUID", "Manufacturer", "SeriesDescription", "ProtocolName", "SequenceName"),
    *("AcquisitionTime", "PixelData"),
}
_PATIENT_GROUP = 0x0010


def phantom(seed: int) -> Stack:
    """Render a phantom of the size of a usual cine."""
    return replace(Heart.random(seed, frames=20), shape=(256, 256)).render()[0]


def as_dicom_files(stack: Stack) -> list[bytes]:
    """Encode a stack of any format as DICOM files."""
    low, high, spacing = float(stack.pixels.min()), float(stack.pixels.max()), stack.grid.spacing or _USUAL_SPACING
    slices = ((stack.pixels[:, k] - np.float32(low)) * (4095 / (high - low)) for k in range(stack.pixels.shape[1]))
    return _with_placeholder_ids(
        [image for k, frames in enumerate(slices) for image in PhantomExam("").slice(frames, k, spacing, 1)]
    )


def original_files(store: Store, ref: StackRef) -> list[bytes] | None:
    """Return a DICOM stack's files without their identifiers, or None if the baseline script couldn't read them."""
    places = [place for frame in ref.layout for place in frame]
    if ref.format != "dicom" or len(places) != len(ref.sources) or any(not place or place.move for place in places):
        return None
    images = []
    with without_pydicom_warnings():
        for source in ref.sources:
            with open_dicom(store, source) as (stream, _):
                images.append(pydicom.dcmread(stream, force=True))
        plain = all(image.preamble and "ImagePositionPatient" in image and "TriggerTime" in image for image in images)
        if not plain or images[0].file_meta.TransferSyntaxUID.is_deflated:
            return None
        return _with_placeholder_ids([_without_identity(image) for image in images])


def write_copies(cines: Sequence[Sequence[bytes]], folder: Path, numbers: range) -> None:
    """Write an exam for each of the `numbers`, in a folder of that name, taking the `cines` in turn."""
    for number, files in zip(numbers, cycle(cines), strict=False):
        (exam := folder / f"{number:06}").mkdir(parents=True)
        for index, content in enumerate(files):
            (exam / f"{index:04}.dcm").write_bytes(content.replace(_ID_PLACEHOLDER, b"777%06d777" % number))


def _without_identity(image: pydicom.Dataset) -> pydicom.Dataset:
    """Remove all that could identify the patient, since a killed benchmark would leave its copies behind."""
    for tag in list(image.keys()):
        keyword = keyword_for_tag(tag) if not (tag.is_private or tag.group == _PATIENT_GROUP) else ""
        if not (keyword and (keyword in _KEPT_KEYWORDS or dictionary_VR(tag) in _KEPT_VRS)):
            del image[tag]
    syntax = image.file_meta.TransferSyntaxUID
    image.preamble, image.file_meta = bytes(128), pydicom.FileMetaDataset()
    image.file_meta.TransferSyntaxUID = syntax
    return image


def _with_placeholder_ids(images: Sequence[pydicom.Dataset]) -> list[bytes]:
    study = f"2.25.{_ID_PLACEHOLDER.decode()}"
    series = list(dict.fromkeys(image.get("SeriesInstanceUID") for image in images))
    for number, image in enumerate(images):
        image.PatientID = image.PatientName = _ID_PLACEHOLDER.decode()
        image.StudyInstanceUID, image.FrameOfReferenceUID = study, f"{study}.1"
        image.SeriesInstanceUID = f"{study}.2.{series.index(image.get('SeriesInstanceUID'))}"
        image.SOPInstanceUID = f"{study}.3.{number}"
    return list(map(encode, images))
