"""What the benchmark runs on: copies of a few DICOM cines, each under a patient ID and UIDs of its own."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle
from pathlib import Path

import numpy as np
import pydicom

from cardiqc_ray.core.manifest import StackRef
from cardiqc_ray.core.types import Spacing, Stack
from cardiqc_ray.io.dicom.header import open_dicom
from cardiqc_ray.io.dicom.tags import quietly
from cardiqc_ray.io.store import Store
from cardiqc_ray.phantom.dicom import PhantomExam, encode
from cardiqc_ray.phantom.heart import Heart

# Every ID holds it, so that a copy is made by replacing bytes.
_MARK = b"777000000777"
_USUAL_SPACING = Spacing(10, 1.5, 1.5)


def phantom(seed: int) -> Stack:
    """Of the size of a usual cine."""
    return replace(Heart.random(seed, frames=20), shape=(256, 256)).render()[0]


def files_of(stack: Stack) -> list[bytes]:
    """A stack of any format, as DICOM."""
    low, high, spacing = float(stack.pixels.min()), float(stack.pixels.max()), stack.grid.spacing or _USUAL_SPACING
    slices = ((stack.pixels[:, k] - np.float32(low)) * (4095 / (high - low)) for k in range(stack.pixels.shape[1]))
    return _marked([one for k, frames in enumerate(slices) for one in PhantomExam("").slice(frames, k, spacing, 1)])


def own_files(store: Store, ref: StackRef) -> list[bytes] | None:
    """A DICOM stack's own headers and pixels, if it is plain enough for the script: a file for each image."""
    places = [place for frame in ref.layout for place in frame]
    if ref.format != "dicom" or len(places) != len(ref.sources) or any(not one or one.move for one in places):
        return None
    images = []
    with quietly():
        for source in ref.sources:
            with open_dicom(store, source) as (stream, _):
                images.append(pydicom.dcmread(stream, force=True))
        plain = all(one.preamble and "ImagePositionPatient" in one and "TriggerTime" in one for one in images)
        return _marked(images) if plain and not images[0].file_meta.TransferSyntaxUID.is_deflated else None


def write_copies(cines: Sequence[Sequence[bytes]], folder: Path, numbers: range) -> None:
    """A folder for each exam."""
    for number, files in zip(numbers, cycle(cines), strict=False):
        (exam := folder / f"{number:06}").mkdir(parents=True)
        for index, content in enumerate(files):
            (exam / f"{index:04}.dcm").write_bytes(content.replace(_MARK, b"777%06d777" % number))


def _marked(images: Sequence[pydicom.Dataset]) -> list[bytes]:
    study, series = f"2.25.{_MARK.decode()}", list(dict.fromkeys(image.get("SeriesInstanceUID") for image in images))
    for number, image in enumerate(images):
        image.PatientID = image.PatientName = _MARK.decode()
        image.StudyInstanceUID, image.FrameOfReferenceUID = study, f"{study}.1"
        image.SeriesInstanceUID = f"{study}.2.{series.index(image.get('SeriesInstanceUID'))}"
        image.SOPInstanceUID = f"{study}.3.{number}"
    return list(map(encode, images))
