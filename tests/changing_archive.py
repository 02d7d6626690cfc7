"""An archive of small phantoms, and the ways in which real ones change while their pixels stay."""

import os
import shutil
import subprocess
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

import dcm2niix
import numpy as np
import pytest

from cardiqc_ray.core.labels import LabelMap
from cardiqc_ray.phantom.dicom import LONG_AXIS, PhantomExam, uid
from cardiqc_ray.phantom.heart import Heart
from cardiqc_ray.review.corrections import UNTOUCHED, pack
from cardiqc_ray.review.decisions import Action, new_decision
from cardiqc_ray.review.log import append_decision
from tests.support import noise, save_dicom, save_nifti, save_patient, save_pictures, table

SHAPE = (120, 128)
SPACING = Heart().spacing
_numbers = count()


@pytest.fixture
def root(tmp_path):
    return tmp_path / "input"


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


def rendered(seed):
    return Heart(slices=5, shape=SHAPE, seed=seed).render()[0]


def cine_images(pixels, patient="4711", visit=1, export=0, **attributes):
    """A cine as a PACS writes it. Each `export` has UIDs of its own."""
    images = [
        image
        for k in range(pixels.shape[1])
        for image in PhantomExam(patient, visit).slice(pixels[:, k], k, SPACING, 10, **attributes)
    ]
    return exported(images, export)


def exported(images, export):
    for image in images:
        for name in ("SOPInstanceUID", "SeriesInstanceUID", "StudyInstanceUID"):
            setattr(image, name, uid(getattr(image, name), export))
    return images


def convert(dicom, out):
    out.mkdir(parents=True)
    subprocess.run([dcm2niix.bin_path, "-o", out, dicom], check=True, capture_output=True)


def decide(run, stack, action, who="Ada", **fields):
    decision = new_decision(who, action=action, stack_id=stack["stack_id"], image_id=stack["image_id"], **fields)
    append_decision(run, decision)
    return decision


def paint(run, stack, who="Ada", index=2):
    """Draw a square of cavity in a corner of a slice."""
    labels, phase = np.full(SHAPE, UNTOUCHED), "single" if stack["format"] == "pictures" else "ED"
    labels[:12, :12] = 2
    frame = 0 if phase == "single" else int(stack["ed_frame"])
    where = {"phase": phase, "slice_index": index, "frame": frame, "region": "left_ventricle"}
    return decide(run, stack, Action.PAINT, who, labels=pack(labels), **where)


def stack_at(run, place):
    """Return the row of the stack whose files' paths start so."""
    files = table(run, "files").dropna(subset="stack_id")
    (stack_id,) = set(files[files["path"].str.startswith(place)]["stack_id"])
    return table(run, "stacks").set_index("stack_id", drop=False).loc[stack_id]


@dataclass
class Visit:
    """One acquisition, with how it is stored now. Its `places` under the archive are its own and then its copies'."""

    seed: int
    format: str
    patient: str = ""
    number: int = 1
    places: list[str] = field(default_factory=list)
    export: int = 0
    header: dict = field(default_factory=dict)
    is_away: bool = False


class ChangingArchive:
    """Each change takes a random generator and a visit that it may apply to."""

    def __init__(self, root: Path):
        self.root = root
        self.visits = [
            Visit(1, "dicom", "4711"),
            Visit(2, "dicom", "4711", 2),
            Visit(3, "dicom", "anonymous"),
            *(Visit(seed, "nifti") for seed in (4, 5)),
            Visit(6, "acdc"),
            Visit(7, "pictures"),
        ]
        for visit in self.visits:
            visit.places.append(self._new_place(visit))
            self._write(visit)

    def changes(self, visit):
        """List the changes that can happen to a visit now."""
        if visit.is_away:
            return [self.come_back]
        common = [self.rename, self.write_again, self.copy, self.leave]
        if visit.format == "dicom":
            of_headers = [self.fill_header, self.export_again, self.export_beside, self.change_patient_id]
            return [*common, *of_headers, self.add_fuller_series, self.add_earlier_attempt, self.convert_beside]
        return [*common, self.swap_names] if visit.format == "nifti" else common

    def rename(self, visit):
        old, visit.places[0] = visit.places[0], self._new_place(visit)
        os.renames(self.root / old, self.root / visit.places[0])

    def swap_names(self, visit):
        for other in (one for one in self.visits if one.format == "nifti" and one is not visit and not one.is_away):
            mine, theirs = (self.root / one.places[0] for one in (visit, other))
            spare = mine.rename(self.root / "spare")
            theirs.rename(mine)
            spare.rename(theirs)
            visit.places[0], other.places[0] = other.places[0], visit.places[0]

    def write_again(self, visit):
        self._remove(visit.places[0])
        self._write(visit)

    def copy(self, visit):
        visit.places.append(self._new_place(visit))
        self._write(visit, visit.places[-1])

    def leave(self, visit):
        for place in visit.places:
            self._remove(place)
        visit.places, visit.is_away = visit.places[:1], True

    def come_back(self, visit):
        visit.is_away = False
        self._write(visit)

    def fill_header(self, visit):
        visit.header = {"PatientSex": "F", "PatientAge": "050Y", "StudyTime": "101500"}
        self.export_again(visit)

    def export_again(self, visit):
        visit.export = 1 + next(_numbers)
        self.write_again(visit)

    def export_beside(self, visit):
        visit.places.append(self._new_place(visit))
        self._write(visit, visit.places[-1], 1 + next(_numbers))

    def change_patient_id(self, visit):
        old, new = visit.patient, f"STUDY{next(_numbers)}"
        for other in (one for one in self.visits if one.patient == old):
            other.patient = new
            if not other.is_away:
                self.leave(other)
                self.come_back(other)

    def add_fuller_series(self, visit):
        fuller = visit.header | {"PatientBirthDate": "19690304", "PatientSex": "F"}
        self._add(visit, noise(2, *SHAPE), 0, 30, LONG_AXIS, **fuller)

    def add_earlier_attempt(self, visit):
        self._add(visit, np.roll(rendered(visit.seed).pixels[:, 2], 9, 1), 2, 3, **visit.header)

    def convert_beside(self, visit):
        visit.places.append(f"converted{next(_numbers)}")
        source = self.root.parent / f"to convert {next(_numbers)}"
        convert(save_dicom(source, cine_images(rendered(visit.seed).pixels)), self.root / visit.places[-1])

    def _add(self, visit, frames, index, series, *axes, **attributes):
        images = PhantomExam(visit.patient, visit.number).slice(frames, index, SPACING, series, *axes, **attributes)
        save_dicom(self.root / visit.places[0], exported(list(images), visit.export))

    def _new_place(self, visit):
        number = next(_numbers)
        return f"site{number % 3}/secret{number}x" + ".nii" * (visit.format == "nifti")

    def _remove(self, place):
        (shutil.rmtree if (self.root / place).is_dir() else os.remove)(self.root / place)

    def _write(self, visit, place=None, export=None):
        path, stack = self.root / (place or visit.places[0]), rendered(visit.seed)
        if visit.format == "dicom":
            export = export or visit.export
            save_dicom(path, cine_images(stack.pixels, visit.patient, visit.number, export, **visit.header))
        elif visit.format == "nifti":
            os.utime(save_nifti(path, stack.pixels), (1e9, 1e9))  # As from one zip file: all of one size and time.
        elif visit.format == "acdc":
            save_patient(path, stack, LabelMap(np.zeros(stack.pixels.shape, np.uint8)))
        else:
            save_pictures(path, stack.pixels[0])
