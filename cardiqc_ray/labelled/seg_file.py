"""Read a DICOM SEG file: its segments, and each frame's pixels, plane and source images."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pydicom

from cardiqc_ray.archive.dicom.header import DICOM_ERRORS, Plane, open_dicom
from cardiqc_ray.archive.dicom.tags import without_pydicom_warnings
from cardiqc_ray.core.errors import BadInput
from cardiqc_ray.core.labels import Label
from cardiqc_ray.core.limits import MAX_VOXELS
from cardiqc_ray.core.manifest import Source
from cardiqc_ray.core.types import Array
from cardiqc_ray.storage.store import Store

# The classes of a segmentation, and of one that is stored as a label map.
_SOP_CLASSES = (b"1.2.840.10008.5.1.4.1.1.66.4", b"1.2.840.10008.5.1.4.1.1.66.7")
_META_BYTES = 1024
# SNOMED's codes. That of the left ventricle is used for its cavity, its wall and both, so it says nothing.
_MEANINGS = {"49848007": Label.COMPACT, "74281007": Label.COMPACT, "53085002": Label.RIGHT_VENTRICLE}
_NOT_EVALUATED = "373121007"


@dataclass(frozen=True)
class Segment:
    """One segment. `meaning` is what its code says, if beyond doubt. A `withheld` segment covers unlabelled slices."""

    name: str
    meaning: Label | None
    withheld: bool


@dataclass(frozen=True)
class SegFrame:
    """One frame's segment numbers. `images` has the UID of each image that it may be drawn on, and any frame named."""

    values: Array
    plane: Plane | None
    images: list[tuple[str, int | None]]


@dataclass(frozen=True)
class SegFile:
    """A SEG file's segments, and the frames in which something is drawn. `exported` says that cardiqc wrote it."""

    segments: dict[int, Segment]
    frames: list[SegFrame]
    exported: bool


def is_seg(store: Store, source: Source) -> bool:
    with store.open(source) as stream:
        start = stream.read(_META_BYTES)
    return start[128:132] == b"DICM" and any(uid in start for uid in _SOP_CLASSES)


def read_seg(store: Store, source: Source) -> SegFile:
    with (
        open_dicom(store, source) as (stream, _),
        without_pydicom_warnings(),
        pydicom.config.disable_value_validation(),
    ):
        try:
            return _parse(pydicom.dcmread(stream))
        except (*DICOM_ERRORS, RuntimeError, IndexError, StopIteration):
            raise BadInput("corrupt: the segmentation is damaged or cut short") from None


def _parse(seg: Any) -> SegFile:
    shape, per_frame = (int(seg.Rows), int(seg.Columns)), seg.PerFrameFunctionalGroupsSequence
    if int(seg.get("NumberOfFrames") or 1) * shape[0] * shape[1] > MAX_VOXELS:
        raise BadInput(f"too large: it has over {MAX_VOXELS:,} voxels")
    shared = (seg.get("SharedFunctionalGroupsSequence") or [{}])[0]
    series = seg.get("ReferencedSeriesSequence") or ()
    listed = [item for entry in series for item in entry.get("ReferencedInstanceSequence") or ()]
    all_images = _images(list(seg.get("SourceImageSequence") or listed))
    frames, stored = [], seg.pixel_array.reshape(-1, *shape)
    least = _least_inside(stored, int(seg.MaximumFractionalValue)) if seg.SegmentationType == "FRACTIONAL" else 1
    for groups, pixels in zip(per_frame, stored, strict=True):

        def group(name: str, groups: Any = groups) -> Any:
            return groups.get(name) or shared.get(name) or ()

        values = pixels
        if seg.SegmentationType != "LABELMAP":
            values = (pixels >= least) * np.uint16(group("SegmentIdentificationSequence")[0].ReferencedSegmentNumber)
        if values.any():
            derivations = group("DerivationImageSequence")
            named = [item for step in derivations for item in step.get("SourceImageSequence") or ()]
            geometry = map(group, ("PlaneOrientationSequence", "PlanePositionSequence", "PixelMeasuresSequence"))
            frames.append(SegFrame(values, _plane(shape, *geometry), _images(named) or all_images))
    segments = {int(item.SegmentNumber): _segment(item) for item in seg.SegmentSequence}
    return SegFile(segments, frames, seg.get("Manufacturer") == "cardiqc")


def _least_inside(frames: Array, maximum: int) -> float:
    """Return the value from which a pixel of a fractional segmentation belongs to its segment.

    That is half the maximum. But dcmjs calls a plain mask fractional in order to compress it, and fills it with 1s.
    """
    peaks, half = frames.max((1, 2)), max(maximum / 2, 1)
    if peaks.max() >= half:
        return half
    if any(((frame > 0) & (frame < peak)).any() for frame, peak in zip(frames, peaks, strict=True)):
        raise BadInput(
            f"its fractions reach only {peaks.max()} of {maximum}, so no pixel is likely to be in a segment. "
            "Save it as a binary segmentation"
        )
    return 1


def _segment(item: Any) -> Segment:
    code = next((entry.get("CodeValue") for entry in item.get("SegmentedPropertyTypeCodeSequence") or ()), None)
    return Segment(str(item.get("SegmentLabel") or ""), _MEANINGS.get(code or ""), code == _NOT_EVALUATED)


def _images(items: list[Any]) -> list[tuple[str, int | None]]:
    return [
        (str(item.ReferencedSOPInstanceUID), int(number) - 1 if number else None)
        for item in items
        for number in np.ravel(item.get("ReferencedFrameNumber") or 0)
    ]


def _plane(shape: tuple[int, int], *groups: Any) -> Plane | None:
    if not all(groups):
        return None
    keywords = ("ImageOrientationPatient", "ImagePositionPatient", "PixelSpacing")
    orientation, position, spacing = (
        tuple(map(float, group[0][keyword].value)) for group, keyword in zip(groups, keywords, strict=True)
    )
    plane = Plane(orientation, position, spacing, shape)
    np.linalg.inv(to_patient(plane))  # It raises for a plane with no extent.
    return plane


def to_patient(plane: Plane) -> Array:
    """Return the matrix from (column, row, mm above the plane, 1) to the patient's millimetres."""
    across, down = np.reshape(plane.orientation, (2, 3))
    matrix = np.eye(4)
    matrix[:3] = np.array(
        [across * plane.spacing[1], down * plane.spacing[0], np.cross(across, down), plane.position]
    ).T
    return matrix
