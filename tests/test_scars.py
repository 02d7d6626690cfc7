"""An infarct's size by segment and by the standard rules, what counts as one, and the images that training makes."""

import math

import numpy as np
import pytest

from cardiqc_ray.core.types import Grid, Spacing
from cardiqc_ray.core.verdicts import stack_verdict
from cardiqc_ray.learn.split import Split
from cardiqc_ray.lge.calibration import Calibration, Platt
from cardiqc_ray.lge.config import InfarctRecipe
from cardiqc_ray.lge.decision import decide
from cardiqc_ray.lge.interval import ShareInterval
from cardiqc_ray.lge.roi import Roi
from cardiqc_ray.lge.search import find_crop
from cardiqc_ray.lge.segments import landmark_columns, segment_rows
from cardiqc_ray.lge.thresholds import standard_sizes
from cardiqc_ray.lge.tissues import Tissue, TissueMap
from cardiqc_ray.lge.training.cases import LgeCase
from cardiqc_ray.lge.training.from_cine import FromCine, cine_case
from cardiqc_ray.lge.training.magnitude import magnitude_copy
from cardiqc_ray.lge.training.scars import with_scar
from cardiqc_ray.lge.training.scoring import fit_interval
from cardiqc_ray.lge.training.unets import plan_unets
from cardiqc_ray.lge.trust import find_doubts
from cardiqc_ray.methods.contrast import may_be_phase_sensitive
from cardiqc_ray.methods.orientation import VIEWS
from cardiqc_ray.phantom.heart import Heart
from tests.late import phantom

SPACING = Spacing(10, 1, 1)
ROWS, COLUMNS = np.indices((140, 140)) - 69.5
AWAY, DEGREES = np.hypot(ROWS, COLUMNS), np.degrees(np.arctan2(ROWS, COLUMNS))


def heart(middle, depth, slices=(3, 4, 5), reach=30, septum=120):
    """Nine slices as a cardiologist sees them: the septum on the left, anterior at the top, and lung above it."""
    values, right = np.zeros((9, 140, 140), np.uint8), np.zeros((9, 140, 140), bool)
    for k, radius in enumerate(np.linspace(28, 12, 9)):
        values[k][radius + 10 > AWAY], values[k][radius > AWAY] = Tissue.HEALTHY, Tissue.CAVITY
        sector = np.abs((DEGREES - middle + 180) % 360 - 180) < reach
        values[k][sector & (values[k] == Tissue.HEALTHY) & (radius + 10 * depth > AWAY) & (k in slices)] = (
            Tissue.INFARCT
        )
        # Towards the base, the right ventricle rises in front.
        facing = np.abs((DEGREES - 180 - 7 * (4 - k) + 180) % 360 - 180) < septum / 2
        right[k] = facing & (values[k] == 0) & (radius + 25 > AWAY)
    image = np.choose(values, [np.where(ROWS < 0, 100.0, 170.0), 200, 105, 220])
    return image, TissueMap(values), right


def segments(image, tissues, right, spacing=SPACING):
    return {
        row["segment"]: row
        for row in segment_rows(tissues, spacing, landmark_columns(image, tissues, right, Grid(spacing)))
    }


@pytest.mark.parametrize(("middle", "segment"), [(-90, 7), (-150, 8), (90, 10), (30, 11)])
@pytest.mark.parametrize("depth", [0.3, 0.6, 1])
def test_a_scar_has_its_depth_in_its_segment_however_the_stack_is_stored(middle, segment, depth):
    image, tissues, right = heart(middle, depth)
    for view, order in ((VIEWS[0], 1), (VIEWS[2], -1), (VIEWS[5], 1), (VIEWS[3], -1)):
        stored = [view.apply(array[::order]) for array in (image, tissues.values, right)]
        found = segments(stored[0], TissueMap(stored[1]), stored[2])
        scarred = found.pop(segment)
        assert scarred["transmurality"] == pytest.approx(100 * depth, abs=6)
        # The inner part of a ring from 20 to 30 mm.
        assert scarred["infarct_percent"] == pytest.approx(100 * ((20 + 10 * depth) ** 2 - 400) / 500, abs=6)
        assert max(row["transmurality"] for row in found.values()) < 6


@pytest.mark.parametrize(("septum", "transmurality"), [(96, 100 * 42 / 48), (72, 100 * 42 / 60)])
def test_the_septum_ends_at_the_insertion_points_unless_the_right_ventricle_is_partial(septum, transmurality):
    # The scar covers the 42° next to the anterior insertion point of a septum of 96°.
    found = segments(*heart(-153, 1, reach=21, septum=septum))
    assert found[8]["transmurality"] == pytest.approx(transmurality, abs=3)
    assert max(found[segment]["transmurality"] for segment in (7, 9)) < 3


def test_a_stored_row_without_insertion_points_has_equal_segments():
    rows = segment_rows(heart(-150, 1)[1], SPACING, {"septum_degrees": 180, "anterior_side": 1})
    assert [row["transmurality"] for row in rows] == pytest.approx([0] * 7 + [100] + [0] * 8, abs=3)


def test_segments_need_no_spacing_even_in_a_squeezed_picture():
    image, tissues, right = heart(90, 0.5)
    found = segments(image[..., ::2], TissueMap(tissues.values[..., ::2]), right[..., ::2], None)
    assert found[10]["transmurality"] == pytest.approx(50, abs=7)


def test_segments_that_cant_be_placed_are_null():
    image, tissues, right = heart(90, 1)
    basal = np.arange(4)
    for found in (segments(image, tissues, None), segments(image[basal], tissues[basal], right[basal])):
        assert [row["transmurality"] for row in found.values()] == [None] * 16


def test_the_standard_rules_count_what_their_thresholds_say():
    _, tissues, _ = heart(90, 1, slices=range(9), reach=45)
    noise = np.random.default_rng(0).uniform(-1, 1, tissues.values.shape) * math.sqrt(3)
    # A quarter of the wall is scar. A further eighth is 8 SD above remote muscle, which is under half of the scar's 40.
    image = 500 + noise + 40 * tissues.infarct + 8 * ((DEGREES > 135) & tissues.myocardium)
    expected = {"infarct_percent_fwhm": 25, "infarct_percent_5sd": 37.5}
    assert standard_sizes(image, tissues) == pytest.approx(expected, abs=1)
    assert standard_sizes(3 * image - 4000, tissues) == pytest.approx(expected, abs=1)
    blocked = tissues.infarct & (DEGREES < 70)
    with_core = TissueMap(np.where(blocked, Tissue.NO_REFLOW, tissues.values))
    assert standard_sizes(image - 40 * blocked, with_core) == pytest.approx(expected, abs=1)
    assert standard_sizes(None, tissues) == dict.fromkeys(expected)


def test_a_slice_that_is_all_scar_borrows_its_remote_muscle():
    image, tissues, _ = heart(90, 1, slices=(6, 7, 8), reach=181)
    share = 100 * tissues.infarct.sum() / tissues.myocardium.sum()
    assert [*standard_sizes(image, tissues).values()] == pytest.approx([share, share])


def test_only_slices_of_an_abnormal_stack_keep_an_infarct():
    tissues, from_four = heart(90, 1)[1], Platt(slope=2, intercept=-4)
    calibration = Calibration(patients=from_four, slices=from_four)

    def marked(score, *slice_scores):
        finding = decide(tissues, score, np.array([0, 0, 0, *slice_scores, 0, 0, 0]), calibration)
        assert (finding.tissues.myocardium == tissues.myocardium).all()
        assert (finding.tissues.infarct.any((1, 2)) == (finding.slice_probabilities >= 0.5)).all()
        return np.flatnonzero(finding.tissues.infarct.any((1, 2))).tolist()

    assert (marked(3, 9, 9, 9), marked(5, 9, 1, 9), marked(5, 1, 2, 1)) == ([], [3, 5], [4])


def test_the_interval_holds_nine_in_ten_new_patients_and_is_wider_for_the_unsure():
    rng = np.random.default_rng(0)
    unsure = rng.uniform(0, 10, 2400)
    rows = [
        {"found": True, "infarct_percent": 40.0, "unsure_percent": percent, "reference_infarct_percent": 40 + error}
        for percent, error in zip(unsure, rng.normal(0, 0.5 + unsure / 2), strict=True)
    ]
    interval = fit_interval(rows[:400])
    low, high = np.array([[*interval.around(row).values()] for row in rows]).T
    truth = np.array([row["reference_infarct_percent"] for row in rows])
    assert np.mean(((low <= truth) & (truth <= high))[400:]) == pytest.approx(0.9, abs=0.03)
    assert (high - low)[unsure > 8].mean() > 2 * (high - low)[unsure < 2].mean()
    assert fit_interval(rows[:8]) is None
    assert ShareInterval(weights={"constant": 9}).around(rows[0] | {"infarct_percent": 1}) == {
        "infarct_low": 0,
        "infarct_high": 4,
    }


def test_trust_needs_an_interval_and_a_whole_ventricle():
    def trust(stack):
        return stack_verdict(stack, find_doubts(stack))

    sound = {"flags": ["no_spacing"], "infarct_low": 3}
    assert trust(sound) == {"trusted": True, "doubt": None, "corrected": False}
    assert "no interval" in trust(sound | {"infarct_low": None})["doubt"]
    assert "only part" in trust(sound | {"flags": ["partial_ventricle"], "review": "keep"})["doubt"]
    assert [trust(sound | {"flags": ["borderline"], "review": review})["trusted"] for review in (None, "keep")] == [
        False,
        True,
    ]


def test_a_magnitude_copy_has_dark_air_and_shows_what_lay_below_it_bright():
    stack, tissues = phantom(0, 0.3)
    case = LgeCase("", stack.pixels[0], 1, tissues)
    copy, fluid = magnitude_copy(case).pixels, (case.pixels > 0) & (case.pixels < 1500)
    assert may_be_phase_sensitive(case.pixels)
    assert not may_be_phase_sensitive(copy)
    muscle, scar = (np.median(copy[region]) for region in (tissues.region("healthy"), tissues.infarct))
    assert min(scar, np.median(copy[fluid])) > 2 * muscle
    assert (copy == magnitude_copy(case).pixels).all()


def test_painted_scars_are_bright_lie_in_the_wall_and_vary():
    tissues = heart(0, 0)[1][np.arange(4)]
    shares, sizes = np.eye(5, dtype=np.float32)[tissues.values][..., 1:], []
    for seed in range(12):
        levels, painted = with_scar(tissues.cavity.astype(np.float32), shares, np.random.default_rng(seed))
        assert np.allclose(painted[..., 1:].sum(-1), tissues.myocardium, atol=1e-5)
        assert levels[painted[..., 2] > 0.9].mean() > 0.4 > levels[painted[..., 1] > 0.9].mean()
        sizes.append(painted[..., 2:].sum() / tissues.myocardium.sum())
    assert min(sizes) < 0.1 < 0.25 < max(sizes)


def test_a_place_that_the_segmenter_doesnt_confirm_gives_way_to_the_next():
    true, decoy = np.zeros((2, 5, 140, 140), np.float32)
    true[:, np.hypot(ROWS - 30, COLUMNS - 30) < 15], decoy[:, np.hypot(ROWS + 30, COLUMNS + 30) < 20] = 0.6, 0.9

    def segment(roi, attempt):
        return (true > 0) & roi.covers((140, 140))

    crop = find_crop(Roi.whole(true.shape), 1.3, lambda roi: (true + decoy) * roi.covers((140, 140)), segment)
    assert (*crop.centres[2], crop.width) == pytest.approx((100, 100, 39), abs=1)


def test_no_network_of_a_fold_learns_from_that_fold(tmp_path):
    cases = [LgeCase("", stack.pixels[0], 1, tissues) for stack, tissues in (phantom(seed, 0.2) for seed in range(4))]
    stack, labels = Heart(slices=5, shape=(128, 144)).render(right_ventricle=True)
    cine, keys = cine_case("", stack.pixels, [labels[0], labels[1]], 1), [case.key for case in cases]
    split, recipe = Split([keys[:2], keys[2:3]], keys[3:]), InfarctRecipe(segmenter={"from_cine": False})
    first, trials = plan_unets(
        recipe, {case.key: case for case in (*cases, cine)}, split, FromCine(None, b"", ""), tmp_path
    )
    assert [trial.plan.training + trial.cines for trial in first] == [[cine.key]] * 2
    learnt = {trial.name: {*trial.plan.training, *trial.cines} for trial in trials}
    assert learnt == {
        f"{kind}-{fold}": {*split.folds[1 - fold], cine.key} for kind in ("segmenter", "locator") for fold in (0, 1)
    }


def test_the_apical_septum_and_lateral_wall_need_no_anterior_side():
    tissues = heart(180, 1, slices=range(9), reach=60)[1]
    rows = segment_rows(tissues, SPACING, {"septum_degrees": 180, "anterior_side": None})
    measured = {row["segment"]: row["infarct_percent"] for row in rows if row["infarct_percent"] is not None}
    assert measured == pytest.approx({14: 100, 16: 0}, abs=1)
