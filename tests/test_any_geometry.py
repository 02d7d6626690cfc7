"""Whatever lies in an archive, the scan ends, accounts for every file, and finds the sound exams."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from cardiqc_ray.archive.dicom.exams import assemble_exam
from cardiqc_ray.archive.dicom.header import image_of
from cardiqc_ray.archive.dicom.kinds import SeriesKind
from cardiqc_ray.archive.dicom.selection import cine_stacks, late_stacks
from cardiqc_ray.archive.dicom.slices import gather_slices
from cardiqc_ray.commands.scan import scan
from cardiqc_ray.core.manifest import Source
from cardiqc_ray.core.types import Spacing
from cardiqc_ray.phantom.dicom import SHORT_AXIS, PhantomExam
from tests import rewrites as to
from tests.support import noise, reasons, save_dicom, save_nifti, table
from tests.test_assembly import assert_clean, exam, stacks_of

GAPS_MM = [0, 0.3, 0.5, 0.9, 1, 1, 1.001, 1.2, 1.5, 2, 2.5, 3, 5, 8, 10, 10, 10, 17.7, 1e7]


def random_exam(seed):
    """Series of any direction, spacing, thickness and timing, with jitter, rounding and losses. They have no pixels."""
    rng, images = np.random.default_rng(seed), []

    def one_of(*choices):
        return choices[rng.integers(len(choices))]

    def text(numbers, digits):
        return "\\".join(map(str, np.round(np.ravel(numbers), digits)))

    main_axes, late = one_of(SHORT_AXIS, np.eye(3), Rotation.random(rng=rng).as_matrix()), rng.random() < 0.3
    usual_frames, usual_gap = one_of(1, 1, 2, 4, 6), one_of(*GAPS_MM)
    for number in range(rng.integers(1, 6)):
        axes = main_axes @ Rotation.from_rotvec(rng.normal(size=3) * one_of(0, 0, 0, 0.01, 0.1, 1)).as_matrix()
        gap, frames = one_of(usual_gap, usual_gap, one_of(*GAPS_MM)), one_of(usual_frames, usual_frames, 1, 5)
        start, beat_ms, digits = gap * one_of(0, 0.5, 2, 5, rng.normal()), one_of(900, 900, 500, 0), one_of(0, 1, 4, 6)
        jitter_mm, jitter_ms, lost = one_of(0, 0, 0.01, 0.5, 3), one_of(0, 0, 5, 200), one_of(0, 0, 0.1, 0.5)
        shared = {
            "SeriesInstanceUID": f"1.{number}",
            "SeriesNumber": str(number),
            "FrameOfReferenceUID": one_of("", "1", "1", f"2.{number}"),
            "ImageOrientationPatient": text(axes[:2], 6),
            "PixelSpacing": text(one_of([1.4, 1.4], [1.4, 1.4], [1, 1], rng.uniform(0.01, 9, 2)), 4),
            "ReconstructionDiameter": one_of("", "", "350"),
            "SliceThickness": str(one_of(0, 1, 8, 50, gap, gap)),
            "Rows": one_of("256", "256", "64"),
            "Columns": "256",
            "NominalInterval": str(one_of(0, beat_ms)),
            "CardiacNumberOfImages": str(one_of(0, frames, 20)),
            "InversionTime": str(one_of(300, 300, 600) * late),
        }
        own_series = rng.random() < 0.2
        for index in range(one_of(1, 2, 3, 3, 4, 6, 12)):
            position = axes[2] * (start + gap * index) + rng.normal(size=3) * jitter_mm - 180 * (axes[0] + axes[1])
            for frame in np.flatnonzero(rng.random(frames) >= lost * bool(images)):
                tags = shared | {
                    "SOPInstanceUID": str(len(images)),
                    "InstanceNumber": str(len(images)),
                    "ImagePositionPatient": text(position, digits),
                    "TriggerTime": str(round(frame * beat_ms / frames + rng.random() * jitter_ms)),
                    **({"SeriesInstanceUID": f"1.{number}.{index}"} if own_series else {}),
                }
                images.append(image_of(tags, Source(str(len(images))), 0, False, True, None))
    return images


@pytest.mark.parametrize("select", [cine_stacks, late_stacks])
def test_any_geometry_gives_stacks_or_reasons(select):
    measurable = 0
    for seed in range(300):
        images = random_exam(seed)
        stacks, left_out = assemble_exam(images, images[0].series.exam, select)
        used = [source for ref in stacks for source in ref.sources]
        assert len(used) == len(set(used)), seed
        assert {*used, *left_out} == {image.source for image in images}, seed
        assert len({ref.name for ref in stacks}) == len(stacks), seed
        spacings = [ref.grid.spacing for ref in stacks if ref.grid and ref.grid.spacing]
        assert all(0 < mm < np.inf for spacing in spacings for mm in spacing), seed
        measurable += len(spacings)
    assert measurable > 10


def volume(patient, gap_mm, **attributes):
    """An oblique 3D series, whose positions are rounded as a scanner's are."""
    spacing, pixels = Spacing(gap_mm, 1.5, 1.5), noise(1, 32, 32)
    stated = {"SliceThickness": gap_mm, **attributes}
    return [image for k in range(40) for image in PhantomExam(patient).slice(pixels, k, spacing, 50, **stated)]


@pytest.mark.parametrize("gap_mm", [0.5, 0.9, 1, 1.2, 2])
@pytest.mark.parametrize("patient", ["4711", "another"])
def test_a_3d_volume_is_skipped_beside_a_cine_or_alone(tmp_path, gap_mm, patient):
    assert_clean(*stacks_of(tmp_path, [*exam(), volume(patient, gap_mm)]))
    assert list(reasons(tmp_path).values()) == [SeriesKind.VOLUME.wording] * 40


def test_two_stacks_that_use_up_all_parallel_slices_are_both_found(tmp_path):
    slices = exam()
    assert len(stacks_of(tmp_path, slices + to.move(to.again(slices), 4))) == 2


def test_an_error_in_one_exam_fails_only_that_one(tmp_path, monkeypatch):
    def fails_for_one(images):
        if images[0].series.exam.patient_id == "Secret":
            raise IndexError("Secret")
        return gather_slices(images)

    monkeypatch.setattr("cardiqc_ray.archive.dicom.selection.gather_slices", fails_for_one)
    save_dicom(tmp_path / "input", to.images_of(exam()) + volume("Secret", 10))
    counts = scan(tmp_path / "input", tmp_path / "run").counts
    reason = "unexpected IndexError in putting the exam's images together"
    assert (counts.stacks, counts.reasons) == ({"pending": 1}, {"failed": {reason: 40}})
    assert sorted(table(tmp_path / "run", "exams")["status"]) == ["failed", "pending"]


def test_an_error_in_one_folder_of_volumes_fails_only_that_one(tmp_path, monkeypatch):
    def fails_for_one(headers, *rest):
        return set() if Source("sound/sa.nii") in headers else [][0]

    monkeypatch.setattr("cardiqc_ray.archive.folders.assemble_converted", fails_for_one)
    for folder in ("odd", "sound"):
        save_nifti(tmp_path / f"input/{folder}/sa.nii", noise(3, 32, 32))
    counts = scan(tmp_path / "input", tmp_path / "run").counts
    reason = "unexpected IndexError in putting the folder's files together"
    assert (counts.stacks, counts.reasons) == ({"pending": 1}, {"failed": {reason: 1}})
