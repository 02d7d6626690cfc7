"""A PACS dump of phantoms: meaningless names, mixed sequences, copies, a zip file, and some ruined slices."""

import zipfile
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

import numpy as np
from pydicom import Dataset
from pydicom.uid import SecondaryCaptureImageStorage

from cardiqc_ray.core.types import Array
from cardiqc_ray.phantom.damage import DAMAGES
from cardiqc_ray.phantom.decoy import decoy
from cardiqc_ray.phantom.dicom import LONG_AXIS, PhantomExam, encode
from cardiqc_ray.phantom.heart import Heart

_FRAMES = 12
_DAMAGED_SLICE = 4
_DAMAGE_BY_PATIENT = (None, "dropout", "noise", None, None, None, "ghosts", "dropout", None, None)
_FULL_INTENSITY = 1000


@dataclass(frozen=True)
class Truth:
    """What is known about one phantom in the archive. `sample_file` is the path of one file of its stack."""

    sample_file: str
    measures: dict[str, float]
    damage: str | None
    damaged_slice: int | None


def write_archive(root: Path, patients: int) -> list[Truth]:
    """Write the archive, and return each phantom's truth.

    Two patients in five have one damaged slice. Files that are already as they should be stay untouched.
    """
    truths = []
    files = {"export notes.txt": b"Exported for research.\n", "unsorted/IM0000.dcm": b"Not DICOM after all."}
    for number in range(patients):
        rng, heart = np.random.default_rng(number), Heart.random(number, _FRAMES)
        stack, labels = heart.render()
        damage = _DAMAGE_BY_PATIENT[number % len(_DAMAGE_BY_PATIENT)]
        if damage:
            for frame, image in enumerate(stack.pixels[:, _DAMAGED_SLICE] / np.float32(_FULL_INTENSITY)):
                ruined = DAMAGES[damage](image, labels[frame][_DAMAGED_SLICE], 1, np.random.default_rng(number))
                stack.pixels[frame, _DAMAGED_SLICE] = _FULL_INTENSITY * ruined
        exam = PhantomExam(f"PHANTOM{number:04}")
        images = _cine(exam, heart, stack.pixels, series_for_each_slice=number % 2 == 1)
        images += _other_series(exam, heart, stack.pixels, rng)
        named = {f"{rng.bytes(5).hex().upper()}": encode(image) for image in [*images, images[-1], images[_FRAMES]]}
        folder = f"export{number % 2}/{rng.bytes(3).hex().upper()}"
        if number % 4 == 2:
            files[sample_file := f"{folder}.zip"] = _zipped(named)
        else:
            files |= {f"{folder}/{name}": content for name, content in named.items()}
            sample_file = f"{folder}/{next(iter(named))}"
        truths.append(Truth(sample_file, heart.measures, damage, _DAMAGED_SLICE if damage else None))
        _write(root, files)
        files = {}
    return truths


def _cine(exam: PhantomExam, heart: Heart, pixels: Array, series_for_each_slice: bool) -> list[Dataset]:
    """Make a heart's cine images. Slice 2 is acquired badly at first, and then again at the end."""
    images = [
        image
        for k in range(heart.slices)
        for image in exam.slice(pixels[:, k], k, heart.spacing, 40 if k == 2 else 10 + k * series_for_each_slice)
    ]
    return [*images, *exam.slice(np.roll(pixels[:, 2], 9, axis=1), 2, heart.spacing, 10 + 2 * series_for_each_slice)]


def _other_series(exam: PhantomExam, heart: Heart, pixels: Array, rng: np.random.Generator) -> list[Dataset]:
    """Make the series that a scan must skip: localisers, a long axis, flow, late enhancement and a screenshot."""
    other = _FULL_INTENSITY * np.stack([decoy((96, 96), rng) for _ in range(_FRAMES)])
    spacing = heart.spacing
    return [
        *(image for k in range(3) for image in exam.slice(other[k : k + 1], k, spacing, 1, np.eye(3))),
        *exam.slice(other, 0, spacing, 5, LONG_AXIS),
        *exam.slice(other, -3, spacing, 50, ImageType=["ORIGINAL", "PRIMARY", "P"]),
        *(image for k in range(3) for image in exam.slice(pixels[:1, k], k, spacing, 60, InversionTime=280)),
        exam.image(other[0], 99, 1, SOPClassUID=SecondaryCaptureImageStorage),
    ]


def _zipped(files: dict[str, bytes]) -> bytes:
    content = BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, member in files.items():
            archive.writestr(zipfile.ZipInfo(name), member, zipfile.ZIP_DEFLATED)
    return content.getvalue()


def _write(root: Path, files: dict[str, bytes]) -> None:
    for name, content in files.items():
        path = root / name
        if not path.exists() or path.read_bytes() != content:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
