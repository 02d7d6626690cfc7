"""DICOM SEG, which names its patient and its source images.

highdicom takes one tidy series, and archives hold a series for each slice, several multi-frame files, and
dates such as 00000000. So it is given a clean stand-in for each slice, and the true references are put in later.

A realigned slice's mask goes back onto its own image, to the nearest pixel. Invalid dates are left empty, and a
missing frame of reference is made up. Stacks that have no distinct UIDs, or mix matrices, are counted and left out.
"""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from io import BytesIO
from typing import Any

import cv2
import highdicom
import numpy as np
import pydicom
from highdicom.seg import Segmentation, SegmentDescription
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.uid import MRImageStorage, generate_uid
from pydicom.valuerep import DA, TM, format_number_as_ds

from cardiqc_ray import __version__
from cardiqc_ray.archive.dicom.header import DicomImage, open_dicom, read_images
from cardiqc_ray.archive.dicom.tags import without_pydicom_warnings
from cardiqc_ray.archive.volumes.nifti import header_of
from cardiqc_ray.core.errors import NotOurs
from cardiqc_ray.core.labels import Label
from cardiqc_ray.core.manifest import Place, Source, StackRef
from cardiqc_ray.core.types import Array
from cardiqc_ray.export.cases import ExportCase, File, Structure
from cardiqc_ray.storage.store import Store

NOT_EVALUATED = "not evaluated"
_TYPES = {
    Label.COMPACT: codes.SCT.LeftVentricleMyocardium,
    Label.CAVITY: codes.SCT.LeftVentricle,
    Label.TRABECULAE: codes.SCT.TrabeculaeCarneaeCordis,
    Label.RIGHT_VENTRICLE: codes.SCT.RightVentricle,
}
_COPIED_KEYWORDS = (
    "PatientID",
    "IssuerOfPatientID",
    "PatientName",
    "AccessionNumber",
    "StudyID",
    "ReferringPhysicianName",
)
_DATE_AND_TIME_TYPES = {"PatientBirthDate": DA, "StudyDate": DA, "StudyTime": TM}
_FIRST_SERIES_NUMBER = 9001


@dataclass(frozen=True)
class _Origin:
    """The image that a slice came from, and the header of its file."""

    image: DicomImage
    header: Dataset
    place: Place

    @property
    def sop_class(self) -> str:
        return self.header.get("SOPClassUID") or self.header.file_meta.get("MediaStorageSOPClassUID") or MRImageStorage


def seg_file(case: ExportCase, structures: list[Structure], derived: bool, store: Store, ref: StackRef) -> File:
    """Make a case's SEG file.

    A slice that isn't usable is filled with the segment "not evaluated", since an empty one would read as background.
    """
    # The header has this distance even for a stack that has no spacing because its pixel size is contradicted.
    distance = case.grid.spacing.slice if case.grid.spacing else float(header_of(case.grid)["pixdim"][3])
    # pydicom's warnings quote identifiers, and a UID must be repeated as it is even where it breaks the rules.
    with without_pydicom_warnings(), pydicom.config.disable_value_validation():
        places = [ref.layout[case.source_frame(k)][k] for k in range(len(case.values))]
        origins = _origins(store, ref, list(filter(None, places)))
        present = np.array([place is not None for place in places])
        masks = zip(case.labelled(len(structures) + 1)[present], origins, strict=True)
        values = np.stack([_as_acquired(mask, origin.place) for mask, origin in masks])
        values[~case.usable[present]] = len(structures) + 1
        stand_ins = [_stand_in(origin, origins[0], distance) for origin in origins]
        seg = Segmentation(
            stand_ins,
            values,
            "BINARY",
            _segments(structures, derived, case.corrected),
            series_instance_uid=generate_uid(None),
            series_number=_FIRST_SERIES_NUMBER + case.frame,
            sop_instance_uid=generate_uid(None),
            instance_number=1,
            manufacturer="cardiqc",
            manufacturer_model_name="cardiqc",
            software_versions=__version__,
            device_serial_number="none",
            omit_empty_frames=False,
            content_label=f"LV_{case.phase.upper()}",
            content_description="For research, not for diagnosis",
            series_description=f"cardiqc left ventricle, {case.phase}",
        )
        _refer(seg, {stand_in.SOPInstanceUID: origin for stand_in, origin in zip(stand_ins, origins, strict=True)})
        content = BytesIO()
        seg.save_as(content)
    return f"{case.name}.dcm", content.getvalue()


def _origins(store: Store, ref: StackRef, places: list[Place]) -> list[_Origin]:
    files = {index: _read_file(store, ref.sources[index]) for index in {place.source for place in places}}
    origins = [_Origin(files[place.source][0][place.frame], files[place.source][1], place) for place in places]
    images = [origin.image for origin in origins]
    if not all(image.uid and image.series.uid and image.series.exam.study for image in images):
        raise NotOurs("its DICOM files lack a study, series or instance UID for a SEG to name")
    turned = any(place.move and (*place.move[:2], *place.move[3:5]) != (1, 0, 0, 1) for place in places)
    if turned or any(image.plane and image.plane.shape != ref.shape for image in images):
        raise NotOurs("its slices differ in matrix, pixel size or rotation, and one SEG has one of each")
    if len({(image.uid, image.frame) for image in images}) < len(images):
        raise NotOurs("its slices share an instance UID, so a SEG couldn't tell them apart")
    return origins


def _read_file(store: Store, source: Source) -> tuple[list[DicomImage], Dataset]:
    with open_dicom(store, source) as (stream, size):
        images = read_images(stream, source, size)
        stream.seek(0)
        return images, pydicom.dcmread(stream, stop_before_pixels=True, force=True)


def _as_acquired(mask: Array, place: Place) -> Array:
    """Move the mask of a slice that was realigned to its stack back onto the original image, to the nearest pixel."""
    if not place.move:
        return mask
    back = np.array([[1, 0, -round(place.move.across)], [0, 1, -round(place.move.down)]], float)
    return cv2.warpAffine(mask, back, mask.shape[::-1], flags=cv2.INTER_NEAREST)


def _stand_in(origin: _Origin, first: _Origin, distance: float) -> Dataset:
    """Make a clean header for a slice. Only its position isn't the `first` slice's: highdicom allows no difference."""
    plane, series, slice_plane = first.image.plane, first.image.series, origin.image.plane
    assert plane
    assert slice_plane
    numbers = {
        "ImagePositionPatient": slice_plane.position,
        "ImageOrientationPatient": plane.orientation,
        "PixelSpacing": plane.spacing,
        "SliceThickness": [series.thickness or distance],
        "SpacingBetweenSlices": [distance],
    }
    image: Any = Dataset()
    image.update(
        {keyword: [format_number_as_ds(float(number)) for number in values] for keyword, values in numbers.items()}
        | {keyword: str(first.header.get(keyword) or "") for keyword in _COPIED_KEYWORDS}
        | {keyword: _valid_date_or_time(first.header, keyword) for keyword in _DATE_AND_TIME_TYPES}
        | {
            "SpecificCharacterSet": "ISO_IR 192",
            "SOPClassUID": MRImageStorage,
            "SOPInstanceUID": generate_uid(None),
            "StudyInstanceUID": series.exam.study,
            "SeriesInstanceUID": series.uid,
            "FrameOfReferenceUID": first.header.get("FrameOfReferenceUID") or generate_uid(entropy_srcs=[series.uid]),
            "Modality": "MR",
            "PatientSex": series.exam.sex if series.exam.sex in ("M", "F", "O") else "",
            "Rows": plane.shape[0],
            "Columns": plane.shape[1],
            "LossyImageCompression": "01" if first.image.lossy else "00",
        }
    )
    return image


def _valid_date_or_time(header: Dataset, keyword: str) -> str:
    with suppress(ValueError):
        return str(_DATE_AND_TIME_TYPES[keyword](str(header.get(keyword) or "")) or "")
    return ""


def _segments(structures: list[Structure], derived: bool, corrected: bool) -> list[SegmentDescription]:
    algorithm = highdicom.AlgorithmIdentificationSequence("cardiqc", codes.DCM.ArtificialIntelligence, __version__)
    kinds = [
        (
            f"{structure.name} (derived by an intensity rule)"
            if derived and structure.meaning == Label.TRABECULAE
            else structure.name,
            codes.SCT.AnatomicalStructure,
            _TYPES[structure.meaning],
        )
        for structure in structures
    ]
    kinds.append((NOT_EVALUATED, codes.SCT.SpatialAndRelationalConcept, codes.SCT.NotEvaluated))
    how = "SEMIAUTOMATIC" if corrected else "AUTOMATIC"
    return [SegmentDescription(number, *kind, how, algorithm) for number, kind in enumerate(kinds, 1)]


def _refer(seg: Segmentation, origins: dict[str, _Origin]) -> None:
    """Replace the SEG's references to stand-ins with the true images. `origins` is keyed by the stand-ins' UIDs."""
    items = [frame.DerivationImageSequence[0].SourceImageSequence[0] for frame in seg.PerFrameFunctionalGroupsSequence]
    # All are looked up before any is changed, since the segments of a slice share one item.
    for item, origin in [(item, origins[item.ReferencedSOPInstanceUID]) for item in items]:
        item.update(_reference(origin))
        if origin.header.get("PerFrameFunctionalGroupsSequence"):
            item.ReferencedFrameNumber = origin.place.frame + 1
    files, by_series = {origin.image.uid: origin for origin in origins.values()}, defaultdict(list)
    for origin in files.values():
        by_series[origin.image.series.uid].append(_reference(origin))
    seg.SourceImageSequence = list(map(_reference, files.values()))
    seg.ReferencedSeriesSequence = [
        _item(SeriesInstanceUID=uid, ReferencedInstanceSequence=items) for uid, items in by_series.items()
    ]


def _reference(origin: _Origin) -> Dataset:
    return _item(ReferencedSOPClassUID=origin.sop_class, ReferencedSOPInstanceUID=origin.image.uid)


def _item(**attributes: object) -> Dataset:
    item: Any = Dataset()
    item.update(attributes)
    return item
