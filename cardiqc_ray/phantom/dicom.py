"""A phantom's images as the DICOM files that a scanner would write."""

import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from io import BytesIO
from typing import Any

import numpy as np
from pydicom import Dataset, FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian, MRImageStorage

from cardiqc_ray.core.types import Array, Spacing

# Rows are the directions (LPS) of an image's rows, its columns and their normal, for a heart that lies as most do.
SHORT_AXIS = np.array([[0.8, 0.6, 0], [-0.36, 0.48, -0.8], [-0.48, 0.64, 0.6]])
LONG_AXIS = SHORT_AXIS[[2, 0, 1]]


def uid(*parts: object) -> str:
    """Derive a UID from `parts`, so that a phantom archive can be written again byte for byte."""
    return f"2.25.{uuid.uuid5(uuid.NAMESPACE_OID, repr(parts)).int}"


@dataclass(frozen=True)
class PhantomExam:
    patient_id: str
    visit: int = 1

    def image(self, pixels: Array, series: int, instance: int, **attributes: object) -> Dataset:
        image: Any = Dataset()  # pydicom's types leave out that `update` takes keywords.
        image.file_meta = FileMetaDataset()
        image.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        image.update(
            {
                "SOPClassUID": MRImageStorage,
                "SOPInstanceUID": uid(self, series, instance),
                "StudyInstanceUID": uid(self),
                "SeriesInstanceUID": uid(self, series),
                "PatientID": self.patient_id,
                "PatientName": f"Phantom^{self.patient_id}",
                "StudyDate": f"202001{self.visit:02}",
                "Modality": "MR",
                "ImageType": ["ORIGINAL", "PRIMARY", "M"],
                "ScanningSequence": "GR",
                "MagneticFieldStrength": 1.5,
                "SeriesNumber": series,
                "InstanceNumber": instance,
                **attributes,
            }
        )
        image.set_pixel_data(pixels.astype(np.uint16), "MONOCHROME2", 16, generate_instance_uid=False)
        return image

    def slice(
        self, frames: Array, index: float, spacing: Spacing, series: int, axes: Array = SHORT_AXIS, **attributes: object
    ) -> Iterator[Dataset]:
        """Yield the frames of slice number `index`. As in a real exam, the heart rate differs a little by slice."""
        heartbeat_ms = 900 + 40 * np.sin(2.4 * index)
        extent = np.array(
            [-frames.shape[2] * spacing.column / 2, -frames.shape[1] * spacing.row / 2, index * spacing.slice]
        )
        geometry = {
            "ImageOrientationPatient": axes[:2].round(6).ravel().tolist(),
            "ImagePositionPatient": (extent @ axes).round(4).tolist(),
            "PixelSpacing": [spacing.row, spacing.column],
            "SliceThickness": round(0.8 * spacing.slice, 2),
        }
        for frame, pixels in enumerate(frames):
            timing = {"TriggerTime": round(frame * heartbeat_ms / len(frames), 1)}
            yield self.image(pixels, series, 1 + round(index * len(frames)) + frame, **(geometry | timing | attributes))


def encode(image: Dataset) -> bytes:
    content = BytesIO()
    image.save_as(content, enforce_file_format=True)
    return content.getvalue()
