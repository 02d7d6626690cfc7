"""What the user asks of an export, and the checks that the options fit together."""

import os
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import TypeVar

from cardiqc_ray.core.errors import UsageError
from cardiqc_ray.export.formats import Format, Masks
from cardiqc_ray.run.description import is_run
from cardiqc_ray.storage.locations import Location

Choice = TypeVar("Choice", bound=StrEnum)


@dataclass(frozen=True)
class Request:
    """The options of `cardiqc export`. Making one with options that don't fit together raises `UsageError`."""

    format: Format
    out: Path
    where: str | None
    masks: Masks
    trabeculae: bool
    identified: bool
    source: Location | str | None
    key_file: Path | None
    folds: int
    seed: int
    all_frames: bool

    def __post_init__(self) -> None:
        if self.folds < 2 or self.seed < 0:
            raise UsageError("--folds is 2 or more, and --seed 0 or more.")
        if self.by_reference and not self.format.is_for_training:
            is_csv = self.format is Format.CSV
            why = "The tables hold measures of the model's masks" if is_csv else "DICOM has no reference masks"
            raise UsageError(f"{why}, so --masks reference is for nnunet, yolo and png.")
        if self.all_frames and not self.format.is_for_training:
            raise UsageError("--all-frames is for the training formats: nnunet, yolo and png.")
        if self.all_frames and self.by_reference:
            raise UsageError("--all-frames exports the model's masks, so it doesn't go with --masks reference.")
        if self.identified and self.format is not Format.CSV:
            raise UsageError("--identified is for --format csv.")
        if self.carries_identifiers and _lies_in_a_run(self.out):
            raise UsageError("This export carries identifiers, and a run may be shared. Choose an --out outside RUN.")

    @property
    def by_reference(self) -> bool:
        return self.masks is Masks.REFERENCE

    @property
    def carries_identifiers(self) -> bool:
        return self.identified or self.format is Format.DICOM_SEG


def parse_choice(option: str, given: str, choices: type[Choice]) -> Choice:
    """Turn an option's text into a member of its enum, for callers in Python, whose text Typer hasn't checked."""
    try:
        return choices(given)
    except ValueError:
        raise UsageError(f'{option} is one of {", ".join(choices)}, not "{given}".') from None


def _lies_in_a_run(out: Path) -> bool:
    # The path as it is written counts too, since a link that leads out of the run would still be copied with it.
    paths = (Path(os.path.normpath(out.absolute())), out.resolve())
    return any(is_run(folder) for path in paths for folder in (path, *path.parents))
