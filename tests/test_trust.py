"""The answer for an exam: both ventricles, the interval for EF, and whether it can be used unseen."""

import json
import shutil
from dataclasses import replace

import nibabel
import numpy as np
import pytest
import torch

from cardiqc_ray.cine.bundle import open_bundle
from cardiqc_ray.cine.flags import CineFlag
from cardiqc_ray.cine.gates.risk import reason
from cardiqc_ray.cine.regional import measure_regions
from cardiqc_ray.cine.settings import CineSettings
from cardiqc_ray.cine.trust import ACQUISITION_FLAGS, find_doubts, judge_stack
from cardiqc_ray.commands.curate import curate
from cardiqc_ray.core.config import Network
from cardiqc_ray.core.errors import UsageError
from cardiqc_ray.core.flags import Flag
from cardiqc_ray.core.labels import BOTH_VENTRICLES, Label, LabelMap
from cardiqc_ray.core.masked_stack import FrameMask, MaskedStack, StackRows
from cardiqc_ray.core.types import Phase
from cardiqc_ray.core.verdicts import stack_verdict
from cardiqc_ray.core.wording import wordings
from cardiqc_ray.methods.shapes import between, bounds, dice, stray_pieces
from cardiqc_ray.methods.stack_shape import base_comes_first
from cardiqc_ray.nets.ensemble import Ensemble
from cardiqc_ray.nets.runtime import Runtime
from cardiqc_ray.nets.vitunet import ViTUNeT
from cardiqc_ray.phantom.heart import Heart
from tests.support import EARLIER_STARTER, load_mask, noise, save_nifti, save_patient, table


def test_a_slice_sees_its_own_stacks_neighbours_in_either_order_and_no_other_stack():
    torch.manual_seed(0)
    network = ViTUNeT(Network(widths=(4, 8), transformer=None, context=1), 16, BOTH_VENTRICLES.classes)
    ensemble, crops = Ensemble([[network]], 2, Runtime(batch=6), schema=BOTH_VENTRICLES), noise(9, 16, 16).astype("u1")

    def first(*stacks):
        return np.stack([output.mean for output in ensemble.segment(stacks)[0]])

    alone = first(crops[:4])
    np.testing.assert_allclose(first(crops[:4], crops[4:6], crops[6:]), alone, atol=1e-6)
    np.testing.assert_allclose(first(crops[3::-1].copy())[::-1], alone, atol=1e-6)
    moved = np.abs(first(crops)[:4] - alone).max((1, 2, 3))
    assert moved[3] > 1e-5 > 1e-6 > moved[:3].max()


def test_only_small_pieces_apart_from_the_ventricle_are_strays():
    region = np.zeros((9, 8, 8), bool)
    region[0, :2, :2] = region[2:6] = region[7:, :6] = True
    assert np.flatnonzero(stray_pieces(region).any((1, 2))).tolist() == [0]


def test_a_missing_slice_lies_halfway_between_its_neighbours():
    radius = np.hypot(*np.indices((80, 80)) - 40)
    assert dice(between(radius < 10, radius < 30), radius < 20) > 0.98
    assert not between(radius < 0, radius < 30).any()


SOUND = {"flags": ["shifted_slices"], "uncertainty": 0.5, "review": None}
FLAGS = wordings(Flag, CineFlag)


def trust(stack, slices):
    verdict = stack_verdict(stack, find_doubts(stack, slices))
    return {name: verdict[name] for name in ("trusted", "doubt")}


@pytest.mark.parametrize("flag", FLAGS)
def test_only_a_fact_of_the_scan_costs_trust_by_its_flag_and_no_reviewer_can_vouch_for_that(flag):
    doubt = FLAGS[flag] if flag in ACQUISITION_FLAGS else None
    for review in (None, "keep"):
        assert trust(SOUND | {"flags": [flag], "review": review}, []) == {"trusted": not doubt, "doubt": doubt}


def test_a_reviewer_can_overrule_the_fitted_verdict():
    doubted = SOUND | {"uncertainty": 3, "model_doubt": "Slice 2"}
    assert trust(doubted, []) == {"trusted": False, "doubt": "Slice 2"}
    assert trust(doubted | {"review": "keep"}, [])["trusted"]


def test_a_rejected_stack_and_an_ef_with_no_verdict_arent_trusted():
    assert trust(SOUND, [{"review": "keep"}]) == {"trusted": True, "doubt": None}
    assert "rejected" in trust(SOUND | {"review": "reject"}, [])["doubt"]
    assert "rejected a slice" in trust(SOUND | {"review": "keep"}, [{"review": "reject"}])["doubt"]
    row = {"phase": "ED", "model_keep": True, "model_reason": None}
    row |= dict.fromkeys(["compact_voxels", "blood_voxels", "trabeculae_voxels"], 1)
    far_apart = StackRows(SOUND | {"review": "keep", "slice_spacing_mm": 17.7}, [row])
    assert "apart" in judge_stack(CineSettings(), far_apart).stack["doubt"]
    assert "no fitted verdict" in trust(SOUND | {"uncertainty": None, "calibrated": True}, [])["doubt"]
    assert "one moment" in trust(SOUND | {"review": "keep"}, [{"phase": "single"}])["doubt"]


@pytest.mark.parametrize("order", [1, -1])
def test_a_stack_that_starts_narrow_and_lacks_its_apex_isnt_taken_to_be_upside_down(order):
    def phase(left, right):
        values = np.zeros((len(left), 2, 100), np.uint8)
        for k, (one, other) in enumerate(zip(left, right, strict=True)):
            values[k, 0, :one], values[k, 1, :other] = Label.CAVITY, Label.RIGHT_VENTRICLE
        return LabelMap(values[::order])

    ed = phase([45, 90, 100, 100, 95, 85], [50, 95, 100, 85, 70, 55])
    es = phase([0, 45, 60, 60, 55, 45], [0, 20, 55, 50, 40, 30])
    assert base_comes_first([ed, es]) == base_comes_first([es, ed]) == (order == 1)


def test_a_stack_without_its_apical_third_has_no_segments():
    heart = Heart(slices=12, frames=1)
    stack, labels = heart.render(right_ventricle=True)

    def regions_of_first(slices):
        phases = {Phase.SINGLE: FrameMask(0, labels[0][:slices], [{}] * slices)}
        return measure_regions(MaskedStack(phases, stack.grid, {}, replace(stack, pixels=stack.pixels[:, :slices])))

    whole, cut = regions_of_first(12), regions_of_first(4)
    assert whole.segments[13]["wall_ed_mm"]
    assert whole.columns["fractal_dimension_apical_max"]
    assert not any(row.get("wall_ed_mm") for row in cut.segments)
    assert (cut.columns["fractal_dimension_apical_max"], bool(cut.columns["max_wall_mm"])) == (None, True)


def test_a_small_basal_cavity_isnt_explained_as_the_apex():
    row = dict.fromkeys(["ring_closure", "relative_sharpness", "lv_confidence", "view_agreement", "wall_share"], 1)
    row |= {"segmented": True, "interior": False, "relative_cavity": 0.1, "blood_contrast": 3, "size_jump": 0}
    assert ["apex" in reason(row | {"towards_apex": towards}) for towards in (True, False)] == [True, False]


@pytest.fixture
def curated(tmp_path, without_ray):
    """A phantom's row, after a change to its pixels (frame, slice, row, column)."""

    def run(change=lambda pixels: pixels, heart=Heart(), name="run", **options):  # noqa: B008
        stack, labels = heart.render()
        changed = replace(stack, pixels=change(stack.pixels)), LabelMap(change(labels.values))
        save_patient(tmp_path / f"{name}-input/a", *changed)
        curate(tmp_path / f"{name}-input", tmp_path / name, **options)
        return table(tmp_path / name, "stacks").iloc[0]

    return run


def test_a_sound_heart_is_trusted_and_its_right_ventricle_lies_in_a_file_of_its_own(curated, tmp_path):
    row, heart = curated(), Heart()
    truth = heart.render(right_ventricle=True)[1]
    assert row.trusted
    assert row.ef_low < 100 * heart.ejection_fraction < row.ef_high
    assert row.rv_edv_ml == pytest.approx(truth[0].right_ventricle.sum() * heart.spacing.voxel_ml, rel=0.05)
    left, right = (
        nibabel.load(tmp_path / f"run/masks/{row.stack_id}_ES{end}.nii.gz").get_fdata() for end in ("", "_rv")
    )
    assert (left.max(), right.max(), (left * right).max()) == (3, 1, 0)
    assert dice(right.T > 0, truth[1].right_ventricle) > 0.93
    assert table(tmp_path / "run", "slices")["rv_risk"].between(0, 1).all()


def test_padding_changes_nothing_but_where_the_mask_lies(rendered, curate_directly, tmp_path):
    volume = rendered[0].pixels[0]
    save_nifti(tmp_path / "a.nii", volume)
    save_nifti(tmp_path / "b.nii", np.pad(volume, ((0, 0), (12, 300), (200, 88))))
    plain, padded = curate_directly(tmp_path)
    for name in ("cavity_ml", "mass_g", "rv_cavity_ml", "flags"):
        assert plain.record.columns[name] == padded.record.columns[name]
    masks = [load_mask(one.masks["single"]).get_fdata().T for one in (plain, padded)]
    assert np.array_equal(masks[0], masks[1][:, 12:-300, 200:-88])


def test_a_crop_close_around_the_heart_measures_the_same(rendered, curate_directly, tmp_path):
    volume, box = rendered[0].pixels[0], bounds(rendered[1][0].ventricle.any(0))
    save_nifti(tmp_path / "a.nii", volume)
    save_nifti(tmp_path / "b.nii", volume[:, int(box.y) - 36 : int(box.y) + 37, int(box.x) - 36 : int(box.x) + 37])
    plain, cropped = curate_directly(tmp_path)
    assert load_mask(cropped.masks["single"]).shape[:2] == (73, 73)
    for name, within in (("cavity_ml", 0.03), ("mass_g", 0.06)):
        assert cropped.record.columns[name] == pytest.approx(plain.record.columns[name], rel=within)


@pytest.mark.parametrize(
    ("change", "doubt"),
    [
        (lambda pixels: pixels[:, 3:], FLAGS["base_not_covered"]),
        (lambda pixels: np.concatenate([0 * pixels[:, :2], pixels[:, 3:]], 1), "See slice 1 at E"),
        (lambda pixels: np.concatenate([pixels[:, :6], 0 * pixels[:, :1]], 1), "See slice 6 at E"),
    ],
)
def test_a_part_of_a_heart_isnt_trusted(curated, change, doubt):
    row = curated(change)
    assert not row.trusted
    assert doubt in row.doubt


def test_a_spoilt_slice_that_parts_the_base_from_the_rest_isnt_trusted(curated):
    def spoil(pixels):
        pixels = pixels.copy()
        pixels[:, 2] = np.roll(pixels[:, 2], 90, -1)
        return pixels

    row, heart = curated(spoil, Heart(slices=12)), Heart(slices=12)
    assert not row.trusted or row.edv_ml == pytest.approx(heart.edv_ml, rel=0.03)


def test_slices_far_apart_are_measured_but_not_trusted(curated):
    row = curated(heart=Heart(slices=7, spacing=Heart().spacing._replace(slice=17.7)))
    assert (row.edv_ml > 0, row.trusted, "slices_far_apart" in row["flags"]) == (True, False, True)


def test_a_run_goes_on_with_its_own_bundle_when_that_has_gone(curated, tmp_path, rendered):
    users = shutil.copytree(EARLIER_STARTER, tmp_path / "users")
    index = json.loads((users / "bundle.json").read_text())
    (users / "bundle.json").write_text(json.dumps(index | {"labels": {}}))
    made_by, row = open_bundle(users).hash, curated(bundle=users)
    assert (row.edv_ml > 0, np.isnan(row.rv_edv_ml), row.trusted) == (True, True, False)
    assert not list(tmp_path.glob("run/masks/*_rv*"))
    shutil.rmtree(users)
    save_patient(tmp_path / "run-input/b", *rendered)
    assert curate(tmp_path / "run-input", tmp_path / "run").counts.stacks["ok"] == 2
    assert json.loads((tmp_path / "run/run.json").read_text())["bundle"]["hash"] == made_by
    with pytest.raises(UsageError, match="curated otherwise"):
        curate(tmp_path / "run-input", tmp_path / "run", bundle=EARLIER_STARTER)
    assert open_bundle(tmp_path / "run/private/bundle").hash == made_by
