"""An archive of any size for timing the scan: python benchmarks/large_archive.py EXAM FOLDER FILES

It repeats the DICOM exam under EXAM with new patients and UIDs. Headers stay whole; pixels shrink to 32 × 32.
"""

import sys
from pathlib import Path

import numpy as np
import pydicom

from cardiqc_ray.phantom.dicom import encode

_MARK = "777000000777"


def template(path: Path) -> bytes:
    image = pydicom.dcmread(path)
    image.PatientID = f"P{_MARK}"
    image.StudyInstanceUID = f"2.25.{_MARK}"
    image.SeriesInstanceUID = f"2.25.{_MARK}.{image.SeriesNumber}"
    image.set_pixel_data(np.zeros((32, 32), np.uint16), "MONOCHROME2", 16)
    return encode(image)


def templates_of(exam: Path) -> list[bytes]:
    return [template(path) for path in sorted(exam.rglob("*")) if path.is_file()]


def write_files(templates: list[bytes], folder: Path, numbers: range) -> None:
    for file in numbers:
        patient, number = divmod(file, len(templates))
        path = folder / f"{patient:06}/{number:04}"
        if not number or file == numbers.start:
            path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(templates[number].replace(_MARK.encode(), f"777{patient:06}777".encode()))


def main() -> None:
    write_files(templates_of(Path(sys.argv[1])), Path(sys.argv[2]), range(int(sys.argv[3])))


if __name__ == "__main__":
    main()
