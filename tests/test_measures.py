import math

import numpy as np
import pytest

from cardiqc_ray.cine.flags import mask_flags
from cardiqc_ray.cine.measures import count_voxels, measure_volumes
from cardiqc_ray.cine.trust import measure_kept
from cardiqc_ray.core.labels import BOTH_VENTRICLES, LabelMap
from cardiqc_ray.core.types import Phase, Spacing
from cardiqc_ray.phantom.damage import DAMAGES
from cardiqc_ray.phantom.heart import Heart

SPACING = Spacing(slice=10, row=0.5, column=1)


def cylinder(radius_mm, slices=5, wall_mm=8):
    rows, columns = np.indices((160, 80))
    distance = np.hypot((rows - 80.3) * SPACING.row, (columns - 40.2) * SPACING.column)
    ring = np.select([distance < radius_mm, distance < radius_mm + wall_mm], [2, 1]).astype(np.uint8)
    return LabelMap(np.stack([ring] * slices))


def test_a_cylinders_measures():
    measures = measure_volumes({Phase.ED: cylinder(20), Phase.ES: cylinder(10)}, SPACING)
    assert measures == {
        "edv_ml": pytest.approx(math.pi * 20**2 * 50 / 1000, rel=0.01),
        "esv_ml": pytest.approx(math.pi * 10**2 * 50 / 1000, rel=0.01),
        "ef_percent": pytest.approx(75, abs=0.3),
        "mass_g": pytest.approx(1.05 * math.pi * (28**2 - 20**2) * 50 / 1000, rel=0.01),
        "cavity_ml": None,
        "tv_percent": 0,
    } | dict.fromkeys(["rv_edv_ml", "rv_esv_ml", "rv_ef_percent", "rv_cavity_ml"])


@pytest.mark.parametrize(
    ("masks", "spacing", "known"),
    [
        ({Phase.ED: cylinder(20), Phase.ES: cylinder(10)}, None, {"ef_percent", "tv_percent"}),
        ({Phase.SINGLE: cylinder(20)}, SPACING, {"cavity_ml", "mass_g", "tv_percent"}),
        ({Phase.ED: cylinder(20, slices=2), Phase.ES: cylinder(10, slices=2)}, SPACING, {"tv_percent"}),
        ({Phase.SINGLE: cylinder(20)}, Spacing(25, 1, 1), {"tv_percent"}),
        ({Phase.ED: cylinder(20), Phase.ES: cylinder(0, wall_mm=0)}, SPACING, {"edv_ml", "mass_g", "tv_percent"}),
    ],
)
def test_what_cant_be_known_is_null(masks, spacing, known):
    assert {name for name, value in measure_volumes(masks, spacing).items() if value is not None} == known


def test_kept_slices_change_only_their_own_measures():
    labels = LabelMap(np.array([[[1, 1, 1, 3]], [[1, 3, 2, 2]], [[1, 2, 0, 0]]]))
    assert measure_volumes({Phase.SINGLE: labels}, None)["tv_percent"] == pytest.approx(100 * 2 / 7)
    slices = [count_voxels(labels[k]) | {"phase": "single", "keep": k == 0} for k in range(3)]
    assert measure_kept({"flags": []}, slices) == {"n_kept": 1, "tv_percent_kept": 25, "coverage": 0.4}


@pytest.mark.parametrize("seed", range(3))
def test_a_phantoms_labels_hold_its_closed_form_measures(seed):
    heart = Heart.random(seed)
    _, labels = heart.render()
    measured = measure_volumes({Phase.ED: labels[0], Phase.ES: labels[1]}, heart.spacing)
    assert {name: measured[name] for name in heart.measures} == pytest.approx(heart.measures, rel=0.03)


@pytest.mark.parametrize("kind", DAMAGES)
def test_damage_changes_the_ventricle_more_as_it_grows(kind, rendered):
    image, labels = rendered[0].pixels[0, 3] / np.float32(1000), rendered[1][0][3]
    slight, heavy = (
        np.abs(DAMAGES[kind](image, labels, strength, np.random.default_rng(0)) - image)[labels.ventricle].mean()
        for strength in (0.05, 1)
    )
    assert heavy > max(0.05, 2 * slight)


def raised_flags(masks, spacing):
    return [flag for flag, raised in mask_flags(masks, spacing, measure_volumes(masks, spacing)).items() if raised]


def flags_of(labels, change=lambda values: values, spacing=Spacing(10, 1.5, 1.5)):  # noqa: B008
    masks = {Phase.ED: LabelMap(change(labels.values[0].copy())), Phase.ES: LabelMap(change(labels.values[1].copy()))}
    return raised_flags(masks, spacing)


def without_slice_3(values):
    values[3] = 0
    return values


def with_slice_3_shifted(values):
    values[3] = np.roll(values[3], 7, axis=0)
    return values


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda values: values, []),
        (lambda values: values[::-1], []),
        (lambda values: values[:5], ["apex_not_covered"]),
        (lambda values: values[4::-1], ["apex_not_covered"]),
        (lambda values: values[2:4], ["too_few_slices"]),
        (without_slice_3, ["gap"]),
        (with_slice_3_shifted, ["shifted_slices"]),
    ],
)
def test_flags_of_a_stacks_shape(rendered, change, expected):
    assert flags_of(rendered[1], change) == expected


def test_flags_of_implausible_measures(rendered):
    assert flags_of(LabelMap(rendered[1].values[::-1])) == ["implausible_ef"]
    assert flags_of(rendered[1], spacing=Spacing(1, 1.5, 1.5)) == ["implausible_volume", "implausible_mass"]


def test_a_phase_that_lost_half_of_its_slices_is_flagged(rendered):
    values = rendered[1].values.copy()
    values[1, :4] = 0
    assert "uneven_phases" in flags_of(LabelMap(values))


def test_a_slice_that_was_mostly_missed_is_a_gap():
    def flags(radii):
        masks = {Phase.SINGLE: LabelMap(np.concatenate([cylinder(radius, slices=1).values for radius in radii]))}
        return raised_flags(masks, SPACING)

    assert "gap" in flags([24, 24, 8, 20, 10])
    assert "gap" not in flags([24, 22, 24, 20, 10])


def test_a_right_ventricle_is_no_part_of_the_left():
    labels = LabelMap(np.array([[[0, 1, 2, 3, 4, 4]]] * 3, np.uint8))
    sizes = [int(labels[0].region(name).sum()) for name in ("left_ventricle", "wall", "cavity", "right_ventricle")]
    assert sizes == [3, 1, 2, 2]
    assert measure_volumes({Phase.SINGLE: labels}, Spacing(10, 10, 10))["cavity_ml"] == 6
    assert BOTH_VENTRICLES.probability("cavity", np.array([[0.1, 0.1, 0.2, 0.1, 0.5]]), -1) == pytest.approx(0.3)
