"""An archive of any size for timing the scan: python benchmarks/large_archive.py EXAM FOLDER FILES

It repeats the DICOM exam under EXAM with new patients and UIDs. Headers stay whole; pixels shrink to 32 × 32.
"""

import sys
from itertools import count, islice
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


def main() -> None:
    exam, folder, files = Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3])
    templates = [template(path) for path in sorted(exam.rglob("*")) if path.is_file()]
    copies = ((patient, *numbered) for patient in count() for numbered in enumerate(templates))
    for patient, number, content in islice(copies, files):
        path = folder / f"{patient:06}" / f"{number:04}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.replace(_MARK.encode(), f"777{patient:06}777".encode()))


if __name__ == "__main__":
    main()
