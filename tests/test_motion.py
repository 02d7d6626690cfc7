"""Tracking the wall, on phantoms whose motion is known: strain, filling, and slices that beat out of time."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import cardiqc_ray
from cardiqc_ray.cine.flags import is_in_time
from cardiqc_ray.cine.measures import measure_stack
from cardiqc_ray.cine.settings import CineSettings
from cardiqc_ray.commands.correct import correct
from cardiqc_ray.commands.curate import curate
from cardiqc_ray.commands.export import export
from cardiqc_ray.commands.runs import open_reviewed
from cardiqc_ray.core.labels import LabelMap
from cardiqc_ray.core.masked_stack import FrameMask, MaskedStack
from cardiqc_ray.core.types import Phase, shift_slices
from cardiqc_ray.methods.curves import filling_peaks
from cardiqc_ray.methods.strain import mid_wall_arcs, strain_percent, track_wall, wall_thickness
from cardiqc_ray.methods.timing import compare_slices
from cardiqc_ray.methods.wall import ANGLES, find_wall
from cardiqc_ray.phantom.heart import Heart
from cardiqc_ray.phantom.motion import MovingHeart
from tests.support import load_mask, save_nifti, save_patient, table

HEART = Heart(frames=20, slices=8, shape=(128, 144))
ES = 7
SPACING = (1.5, 1.5, 10)


@pytest.fixture(scope="module")
def beating():
    return MovingHeart(HEART).render()


def tracked(stack, labels):
    walls = [find_wall(labels[frame].cavity, labels[frame].myocardium, HEART.spacing, True) for frame in (0, ES)]
    return track_wall(stack.pixels, 0, ES, *walls, walls[0].slices.tolist())


def sector_curves(lengths):
    """Six curves, of which the first is of the phantom's diseased sector."""
    sectors = np.broadcast_to((np.degrees(ANGLES) + 30) // 60 % 6, lengths.shape[1:])
    return np.array([strain_percent(lengths, 0, sectors == sector) for sector in range(6)])


def measured(stack, labels, slices=slice(None), **columns):
    """The rows of a stack whose masks are the true ones."""
    labels, stack = LabelMap(labels.values[:, slices]), replace(stack, pixels=stack.pixels[:, slices])
    rows = [{}] * stack.pixels.shape[1]
    phases = {Phase.ED: FrameMask(0, labels[0], rows), Phase.ES: FrameMask(ES, labels[ES], rows)}
    return measure_stack(CineSettings(), MaskedStack(phases, stack.grid, {"flags": []} | columns, stack))


@pytest.mark.parametrize(("ejection_fraction", "noise"), [(0.15, 60), (0.4, 20), (0.7, 40)])
def test_the_curve_of_circumferential_strain_is_the_true_one(ejection_fraction, noise):
    heart = MovingHeart(replace(HEART, ejection_fraction=ejection_fraction), noise=noise)
    curve = strain_percent(mid_wall_arcs(tracked(*heart.render())), 0)
    assert curve == pytest.approx(heart.circumferential_percent(), abs=1.5)
    assert curve.min() < -4


def test_radial_strain_is_the_walls_thickening(beating):
    full = np.array([HEART.cavity_radius(index, 0) for index in range(1, 7)])
    inner = full * np.sqrt(1 - HEART.ejection_fraction)
    true = 100 * ((np.sqrt(inner**2 + (full + 8) ** 2 - full**2) - inner).mean() / 8 - 1)
    assert strain_percent(wall_thickness(tracked(*beating)), 0).max() == pytest.approx(true, abs=3)


def test_a_heart_that_sways_has_the_same_strain_all_round():
    peaks = sector_curves(mid_wall_arcs(tracked(*MovingHeart(HEART, sway_mm=5).render()))).min(1)
    assert peaks == pytest.approx([peaks.mean()] * 6, abs=3)


def test_a_still_sector_shows_there_and_in_its_neighbours_only(beating):
    sound = sector_curves(mid_wall_arcs(tracked(*beating))).min(1).mean()
    still = sector_curves(mid_wall_arcs(tracked(*MovingHeart(HEART, sector_strength=0).render()))).min(1)
    assert still[0] > -5
    assert still[2:5] == pytest.approx([sound] * 3, abs=3)


def test_a_late_sector_peaks_late_there_and_in_its_neighbours_only():
    peak_frames = sector_curves(mid_wall_arcs(tracked(*MovingHeart(HEART, sector_delay=0.2).render()))).argmin(1)
    assert peak_frames[0] == pytest.approx(ES + 4, abs=1)
    assert peak_frames[2:5] == pytest.approx([ES] * 3, abs=1)


def test_a_stack_has_its_strain_by_frame_segment_and_slice(beating):
    rows, true = measured(*beating), MovingHeart(HEART).circumferential_percent()
    assert rows.stack["gcs_percent"] == pytest.approx(true.min(), abs=1.5)
    strain, segments = (pd.DataFrame(rows.extra_rows[name]) for name in ("strain", "segments"))
    assert strain["time_ms"].tolist() == [45 * frame for frame in range(20)]
    assert (strain["gcs_percent"].min(), strain["grs_percent"].max()) == (
        rows.stack["gcs_percent"],
        rows.stack["grs_percent"],
    )
    # The phantom has no front or back, so only the apical septum and the wall opposite can be placed for sure.
    assert segments["time_to_peak_ms"][[13, 15]].tolist() == pytest.approx([45 * ES] * 2, abs=45)
    assert [row["size_agreement"] > 0.85 for row in rows.slices[1:7]] == [True] * 6


def test_a_stack_that_lacks_its_ends_still_has_strain(beating):
    assert measured(*beating, slice(2, 5)).stack["gcs_percent"] == pytest.approx(-25, abs=1.5)


def test_a_pair_of_phases_and_an_incomplete_beat_have_no_strain(beating):
    pair = replace(beating[0], pixels=beating[0].pixels[[0, ES]], frame_numbers=(0, ES), times_ms=())
    for rows in (measured(pair, beating[1]), measured(*beating, flags=["partial_cycle"])):
        assert (rows.stack["gcs_percent"], rows.stack["grs_percent"], rows.extra_rows["strain"]) == (None, None, [])
        assert rows.stack["ef_percent"] == pytest.approx(55, abs=2)


TIMES = np.arange(40) * 25.0


@pytest.mark.parametrize(
    ("times", "volumes", "peaks"),
    [
        ([0, 300, 400, 500, 850, 950], [150, 60, 60, 120, 120, 150], (600, 300)),
        ([0, 300, 400, 550, 975], [150, 60, 60, 150, 150], (600, None)),  # No atrial kick.
        ([0, 500, 600, 975], [150, 60, 60, 150], (None, None)),  # Merged.
    ],
)
def test_filling_has_two_peaks_or_one_that_is_early_or_none(times, volumes, peaks):
    curve = np.interp(TIMES, times, volumes)
    assert filling_peaks(TIMES, curve, 0, int(curve.argmin())) == pytest.approx(peaks)


def test_filling_is_the_same_wherever_in_the_beat_the_cine_starts():
    curve = np.roll(np.interp(TIMES, [0, 300, 400, 500, 850, 950], [150, 60, 60, 120, 120, 150]), 14)
    assert filling_peaks(TIMES, curve, 14, 26) == pytest.approx((600, 300))


def test_tracking_gives_the_phantoms_filling(beating):
    stack, stroke_ml = measured(*beating).stack, HEART.edv_ml * HEART.ejection_fraction
    true = stroke_ml * 0.67 / (0.18 * 0.9), stroke_ml * 0.25 / (0.17 * 0.9)
    assert (stack["early_filling_ml_s"], stack["atrial_filling_ml_s"]) == pytest.approx(true, rel=0.2)


@pytest.mark.parametrize("late", [{}, {3: 5}, {1: 10}, {2: 7, 3: 7}, {2: 15, 5: 6}])
def test_slices_that_run_late_are_found_with_their_lag(beating, late):
    lags = [late.get(index, 0) for index in range(8)]
    timing = compare_slices(shift_slices(beating[0].pixels, [-lag for lag in lags]), (1.5, 1.5))
    assert timing.shifts.tolist() == lags
    assert timing.agreement[1:7].min() > 0.25


@pytest.mark.parametrize("disease", [{"sector_delay": 0.3}, {"sector_strength": -0.5}])
def test_a_late_or_bulging_sector_leaves_its_slices_in_time(disease):
    timing = compare_slices(MovingHeart(HEART, **disease).render()[0].pixels, (1.5, 1.5))
    assert not timing.shifts.any()
    assert timing.agreement[1:7].min() > 0.25


def test_the_gap_in_a_beat_is_small_only_if_it_is_whole(beating):
    whole, half = (compare_slices(beating[0].pixels[:frames], (1.5, 1.5)).beat_gap for frames in (20, 10))
    assert (whole < 0.1, half > 0.8) == (True, True)


def test_a_slice_that_doesnt_beat_is_named_in_the_doubt(beating):
    pixels = beating[0].pixels.copy()
    pixels[:, 2] = pixels[0, 2]
    found = cardiqc_ray.analyse(pixels, SPACING)
    assert not found.measures["trusted"]
    assert "A slice doesn't beat with the others. See slice 2" in found.measures["doubt"]
    assert found.measures["gcs_percent"] == pytest.approx(-24, abs=1.5)


def test_a_slice_with_only_half_of_the_beat_doesnt_agree(beating):
    pixels = beating[0].pixels.copy()
    pixels[:, 2] = pixels[np.arange(20) // 2, 2]
    agreement = compare_slices(pixels, SPACING[:2]).agreement
    assert agreement[2] == 0
    assert all(map(is_in_time, agreement[[1, 3, 4, 5, 6]]))  # The first and last slices lie beyond the heart.


def test_a_late_slice_takes_its_own_phases_in_every_output(beating, tmp_path, without_ray):
    pixels, run = beating[0].pixels, tmp_path / "run"
    save_nifti(tmp_path / "input/intact.nii", pixels)
    save_nifti(tmp_path / "input/late.nii", shift_slices(pixels, [0, 0, 0, -6, 0, 0, 0, 0]))
    curate(tmp_path / "input", run, all_frames=True)
    ids, stacks, slices = table(run, "files").set_index("path")["stack_id"], table(run, "stacks"), table(run, "slices")
    intact, late = (stacks.set_index("stack_id").loc[ids[name]] for name in ("intact.nii", "late.nii"))
    same = ["edv_ml", "esv_ml", "gcs_percent", "ed_frame", "es_frame", "trusted"]
    assert late[same].tolist() == intact[same].tolist()
    assert set(late["flags"]) - set(intact["flags"]) == {"retimed_slices"}
    at_es = slices[(slices["stack_id"] == late.name) & (slices["phase"] == "ES")]
    assert (at_es["frame"] - late["es_frame"]).tolist() == [0, 0, 0, 6, 0, 0, 0, 0]

    masks = [load_mask((run / f"masks/{row.name}_4d.nii.gz").read_bytes()).get_fdata().T for row in (intact, late)]
    assert np.array_equal(np.roll(masks[0][:, 3], 6, 0), masks[1][:, 3])
    reviewed = open_reviewed(run)
    images = [reviewed.corrector.images.stack(row).pixels for row in reviewed.stacks.to_pylist()]
    assert np.array_equal(*images)


def test_strain_follows_a_correction_into_the_exams_and_their_export(beating, tmp_path, without_ray):
    save_nifti(tmp_path / "input/cine.nii", beating[0].pixels)
    curate(tmp_path / "input", run := tmp_path / "run")
    (before,) = table(run, "stacks").itertuples()
    weaker = MovingHeart(replace(HEART, ejection_fraction=0.35))
    labels = weaker.render()[1][ES]
    correct(run, before.stack_id, save_nifti(tmp_path / "es.nii", labels.values * labels.ventricle), phase="ES")
    export(run, "csv", tmp_path / "csv")
    exams, strain = (pd.read_csv(tmp_path / f"csv/{name}.csv") for name in ("exams", "strain"))
    assert before.gcs_percent == pytest.approx(MovingHeart(HEART).circumferential_percent().min(), abs=1.5)
    assert exams["gcs_percent"].item() == pytest.approx(weaker.circumferential_percent().min(), abs=1.5)
    assert strain["gcs_percent"].min() == pytest.approx(exams["gcs_percent"].item())
    assert len(open_reviewed(run).outlines(before.stack_id).animation["points"]) == 20


def test_an_acdc_patients_whole_cine_gives_strain_and_its_phases_alone_dont(beating, tmp_path):
    stack, labels = beating
    patient = save_patient(tmp_path / "p", replace(stack, pixels=stack.pixels[[0, 11]]), labels[np.array([0, 11])])
    pair = cardiqc_ray.analyse(patient)
    save_nifti(patient / "p_4d.nii.gz", stack.pixels)
    whole = cardiqc_ray.analyse(patient)
    assert (pair.measures["gcs_percent"], len(pair.strain), len(whole.strain)) == (None, 0, 20)
    assert whole.measures["ef_percent"] == pair.measures["ef_percent"]
    assert whole.measures["gcs_percent"] == pytest.approx(-24, abs=3)


def test_only_the_patients_true_and_whole_cine_gives_strain(beating, tmp_path, without_ray):
    stack, labels = beating
    stack = replace(stack, pixels=stack.pixels[[0] * 4 + list(range(20))])  # The patient's ES is frame 11.
    patient = save_patient(tmp_path / "p", replace(stack, pixels=stack.pixels[[0, 11]]), labels[np.array([0, ES])])

    def curated_with(cine):
        save_nifti(patient / "p_4d.nii.gz", cine)
        curate(patient, tmp_path / "run")
        return table(tmp_path / "run", "stacks").iloc[0]

    true, blank_frame = curated_with(stack.pixels), stack.pixels.copy()
    blank_frame[5] = 0
    for cine in (stack.pixels[:, ::-1], blank_frame, stack.pixels[:12]):
        found = curated_with(cine)
        assert pd.isna(found.gcs_percent)
        assert found.ef_percent == true.ef_percent
    assert curated_with(stack.pixels * 3.0 + 100).gcs_percent == pytest.approx(true.gcs_percent, abs=0.1)
