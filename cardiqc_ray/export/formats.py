"""The choices of `cardiqc export`. The command line imports this, so it must stay free of heavy imports."""

from enum import StrEnum


class Format(StrEnum):
    NNUNET = "nnunet"
    YOLO = "yolo"
    PNG = "png"
    DICOM_SEG = "dicom-seg"
    CSV = "csv"

    @property
    def is_for_training(self) -> bool:
        return self in (Format.NNUNET, Format.YOLO, Format.PNG)

    @property
    def is_pictures(self) -> bool:
        """Whether it has a picture for each slice. Such a format can't mark a slice, or a part of one, as unknown."""
        return self in (Format.YOLO, Format.PNG)

    @property
    def has_boxes(self) -> bool:
        """Whether it has boxes in place of masks, and so no label values."""
        return self is Format.YOLO


class Masks(StrEnum):
    """Whose masks are exported: the model's as reviewed, or the user's that `curate --labels` audited."""

    MODEL = "model"
    REFERENCE = "reference"
