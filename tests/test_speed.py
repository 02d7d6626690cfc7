"""Each fast path gives what the plain one does. How fast it is, `cardiqc bench` shows."""

import pickle
from copy import deepcopy
from dataclasses import replace
from functools import partial

import cv2
import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from cardiqc_ray.cine.bundle import GATE, PUBLISHED_GATE, STARTER, check_agrees, open_bundle
from cardiqc_ray.cine.gates.logistic import Logistic
from cardiqc_ray.cine.gates.storage import unpack_model
from cardiqc_ray.cine.phases import cavity_curve, find_phases, search_curve
from cardiqc_ray.cine.pipeline import CINE
from cardiqc_ray.cine.predictor import CinePredictor
from cardiqc_ray.cine.prepare import prepare
from cardiqc_ray.cluster.child import pack
from cardiqc_ray.core.config import Config, Enhancement, Network, Recipe, Resources
from cardiqc_ray.core.errors import UsageError
from cardiqc_ray.core.manifest import Status
from cardiqc_ray.core.records import Record, Result
from cardiqc_ray.methods.crop import Crop, z_score
from cardiqc_ray.methods.enhancement import enhance, enhance_with_opencv, window
from cardiqc_ray.methods.kernels import can_compile
from cardiqc_ray.methods.kernels.bilateral import bilateral
from cardiqc_ray.methods.kernels.clahe import clahe
from cardiqc_ray.methods.orientation import VIEWS
from cardiqc_ray.methods.shapes import bounds
from cardiqc_ray.nets import runtime
from cardiqc_ray.nets.batches import Batches
from cardiqc_ray.nets.ensemble import Ensemble
from cardiqc_ray.nets.fused import FusedConvolution, Int8Convolution, fuse_convolutions
from cardiqc_ray.nets.runtime import Runtime
from cardiqc_ray.nets.vitunet import ViTUNeT
from cardiqc_ray.phantom.heart import Heart
from cardiqc_ray.run.steps import LoadedStack, stages
from tests.conftest import starter_job
from tests.support import EARLIER_STARTER, ROOT, noise

shapes = st.tuples(st.integers(1, 70), st.integers(1, 70))


def picture(shape, levels=256):
    """Noise over blocks, so that it has both edges and flat parts."""
    rng = np.random.default_rng(shape)
    blocks = cv2.resize(rng.integers(0, levels, (5, 5), np.uint8), shape[::-1], interpolation=cv2.INTER_NEAREST)
    return np.where(rng.random(shape) < 0.3, rng.integers(0, levels, shape), blocks).astype(np.uint8)


@given(shapes, st.integers(4, 31), st.sampled_from([1, 20, 75, 1000]), st.sampled_from([0.5, 3, 75]))
@example((800, 800), 7, 75, 75)
def test_the_bilateral_filter_is_within_a_level_of_opencvs_and_repeats(shape, diameter, colour, space):
    image = picture(shape)
    ours = bilateral(image, diameter, colour, space)
    assert cv2.absdiff(ours, cv2.bilateralFilter(image, diameter, colour, space)).max() <= 1
    np.testing.assert_array_equal(ours, bilateral(image.copy(), diameter, colour, space))


def test_extreme_sigmas_leave_the_image_or_average_it():
    image = picture((40, 40))
    np.testing.assert_array_equal(bilateral(image, 7, 1e-30, 75), image)
    np.testing.assert_array_equal(bilateral(image, 7, 75, 1e-30), image)
    disc = (np.hypot(*np.indices((7, 7)) - 3) <= 3) / 29
    assert cv2.absdiff(bilateral(image, 7, 1e30, 1e30), cv2.filter2D(image, -1, disc)).max() <= 1


@given(shapes, st.sampled_from([0.01, 1, 2.3, 40]), st.integers(1, 16), st.sampled_from([3, 256]))
@example((800, 800), 1, 2, 256)
def test_clahe_is_opencvs_but_for_ties(shape, clip, tiles, levels):
    image = picture(shape, levels)
    difference = cv2.absdiff(clahe(image, clip, tiles), cv2.createCLAHE(clip, (tiles, tiles)).apply(image))
    assert difference.max() <= 1
    assert np.count_nonzero(difference) <= 1 + 0.02 * image.size


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.int64, np.float32])
@pytest.mark.parametrize("percentile", [100, 99, 73.3])
def test_the_window_clips_at_numpys_percentiles(dtype, percentile):
    volume = noise(3, 7, 11).astype(dtype).T
    low, high = np.percentile(volume, [100 - percentile, percentile])
    np.testing.assert_allclose(window(volume, percentile), np.clip((volume - low) / (high - low), 0, 1), atol=1e-6)


@pytest.mark.parametrize(("inputs", "slope", "bf16"), [(1, 0, False), (4, 0.1, False), (16, 0, True), (20, 0.1, True)])
@torch.inference_mode()
def test_a_fused_convolution_is_pytorchs(inputs, slope, bf16):
    activation = torch.nn.LeakyReLU(slope) if slope else torch.nn.ReLU()
    plain = torch.nn.Sequential(torch.nn.Conv2d(inputs, 24, 3, padding=1), torch.nn.Identity(), activation)
    fuse_convolutions(fused := deepcopy(plain))
    assert isinstance(fused[0], FusedConvolution)
    for images in (torch.randn(7, inputs, 5, 19), torch.randn(1, inputs, 8, 8)):
        with Runtime(bf16=bf16 and runtime.has_bf16("cpu")).autocast():
            torch.testing.assert_close(fused(images), plain(images), atol=1e-2 if bf16 else 1e-5, rtol=1e-2)


@pytest.mark.skipif(not runtime.has_int8(), reason="int8 isn't used on this processor")
@pytest.mark.parametrize("slope", [0, 0.1])
@torch.inference_mode()
def test_an_int8_convolution_is_nearly_pytorchs_whatever_the_range(slope):
    torch.manual_seed(0)
    activation = torch.nn.LeakyReLU(slope) if slope else torch.nn.ReLU()
    plain = torch.nn.Sequential(torch.nn.Conv2d(20, 24, 3, padding=1), torch.nn.Identity(), activation)
    plain[0].weight[0] = 0.1  # With the largest features, a sum of two products would overflow 8-bit weights.
    fuse_convolutions(fused := deepcopy(plain), int8=True)
    assert isinstance(fused[0], Int8Convolution)
    signed, flat = torch.randn(7, 20, 5, 19), torch.ones(1, 20, 8, 8)
    for images in (signed, 1000 * signed.relu(), signed - 9, flat, 0 * flat):
        expected = plain(images)
        assert (fused(images) - expected).abs().max() < 0.03 * expected.abs().max()


@pytest.mark.skipif(not runtime.has_int8(), reason="int8 isn't used on this processor")
def test_int8_gives_nearly_the_mask_of_fp32(rendered, monkeypatch):
    monkeypatch.setattr(runtime, "has_bf16", lambda device: False)
    bundle, stack = open_bundle(None), replace(rendered[0], pixels=rendered[0].pixels[:1], frame_numbers=(0,))
    recipe, prepared = bundle.index.recipe, prepare(stack, bundle.index.recipe.enhancement)
    full, quick = (
        CinePredictor(recipe, bundle.networks, Config(curate={"precision": precision}), False, 1)(prepared)
        .phases["single"]
        .labels
        for precision in ("fp32", "auto")
    )
    assert 0 < (full.values != quick.values).sum() < 0.01 * np.count_nonzero(full.values)


def test_a_network_predicts_alike_with_and_without_gradients():
    network, crops = ViTUNeT(Network(widths=(4, 8, 8), transformer=None), 16).eval(), torch.randn(2, 1, 16, 16)
    expected = network(crops)
    with torch.no_grad():
        torch.testing.assert_close(network(crops), expected)


@given(st.integers(2, 60), st.floats(0, 1), st.floats(0.25, 0.6), st.booleans())
def test_the_search_finds_the_phases_that_all_frames_would_from_few(count, start, systole, spiked):
    beat = (np.arange(count) / count + start) % 1
    areas = np.outer(np.interp(beat, [0, systole, 1], [1, 0.4, 1]) + np.arange(count) * 1e-9, [3, 2, 2])
    if spiked and count >= 20:
        areas[np.argmin(np.abs(beat - (systole + 1) / 2)), 0] = 0
    asked = []
    curve = search_curve(lambda frames: asked.extend(frames) or areas[frames], count)
    assert find_phases(curve) == find_phases(cavity_curve(areas))
    assert len(set(asked)) == len(asked) <= 14 + count / 5
    assert {0, count - 1} <= set(asked)


@pytest.mark.parametrize("count", [20, 25, 30, 40, 50])
def test_the_search_finds_ed_after_a_long_diastasis_wherever_the_cine_starts(count):
    beat = [150, 143, 122, 100, 82, 68, 60, 64, 84, 108, 124, 131, 133, 134, 133, 133, 132, 133, 133, 142]
    areas = np.interp(np.arange(count) * 20 / count, np.arange(20), beat, period=20)[:, None]
    for shift in range(count):
        rolled = np.roll(areas, shift, axis=0)
        curve = search_curve(partial(rolled.take, axis=0), count)
        assert find_phases(curve) == find_phases(cavity_curve(rolled)), shift


def test_a_frame_is_enhanced_only_when_asked_for_and_after_a_journey_too():
    stack = Heart(slices=3, frames=4).render()[0]
    config = Enhancement()
    whole, sent = list(prepare(stack, config).images), pickle.loads(pickle.dumps(prepare(stack, config)))
    np.testing.assert_array_equal(sent.images[-1], whole[3])
    assert list(sent.images._made) == list(sent.plain._made) == [(3, 0), (3, 1), (3, 2)]


def test_a_slice_is_the_same_made_alone_in_its_frame_or_a_second_time():
    stack = Heart(slices=3, frames=4).render()[0]
    whole, images = list(prepare(stack, Enhancement()).images), prepare(stack, Enhancement()).images
    np.testing.assert_array_equal(images.slices(1, [2, 0]), whole[1][[2, 0]])
    assert set(images._made) == {(1, 0), (1, 2)}
    np.testing.assert_array_equal(images[1], whole[1])
    images.keep_only([0])
    assert not images._made
    np.testing.assert_array_equal(images[1], whole[1])


@pytest.mark.parametrize("folder", [STARTER, EARLIER_STARTER, ROOT / "tests/formats/1/bundle"])
def test_the_gate_read_without_scikit_learn_gives_its_risks(folder):
    content = (folder / GATE).read_bytes()
    ours = Logistic.read(content)
    terms = np.random.default_rng(0).normal(size=(9, len(ours.mean)))
    np.testing.assert_allclose(ours.predict_proba(terms), unpack_model(content, []).predict_proba(terms), atol=1e-12)
    assert Logistic.read((STARTER / PUBLISHED_GATE).read_bytes()) is None


def test_a_kernel_refuses_arrays_that_it_would_overrun(monkeypatch):
    monkeypatch.setattr("cardiqc_ray.methods.kernels.clahe.between_centres", lambda n, *_: (np.full(n, 9), np.zeros(n)))
    image = picture((40, 40))
    with pytest.raises(ValueError, match="would reach past"):
        clahe(image, 1, 2)
    far = np.array([99]), np.array([0]), np.zeros(1, np.float32)
    monkeypatch.setattr("cardiqc_ray.methods.kernels.bilateral.later_neighbours", lambda *_: far)
    with pytest.raises(ValueError, match="would reach past"):
        bilateral(image, 7, 75, 75)


def test_the_libraries_take_over_where_llvm_cant_serve(monkeypatch, request):
    def forbidden(*_):
        raise OSError("cannot allocate executable memory")

    monkeypatch.setattr("cardiqc_ray.methods.kernels.jit._compiled", forbidden)
    can_compile.cache_clear()
    request.addfinalizer(can_compile.cache_clear)
    image, config = picture((40, 40)), Enhancement(bilateral_diameter=7)
    np.testing.assert_array_equal(enhance(image, config), enhance_with_opencv(image, config))


def opinionated(config, size):
    """Random weights whose norms have seen data, so that their masks are neither empty nor alike."""
    network = ViTUNeT(config, size)
    with torch.no_grad():
        network.head.weight *= 20
        for _ in range(12):
            network(torch.randn(2, 1, size, size))
    return network.eval()


@pytest.mark.parametrize(
    "kinds",
    [
        [Network(widths=(24, 48, 80), patch=2, skips="add", transformer=None), *Recipe().segmenter.networks],
        [Network(widths=(16, 24)), Network(widths=(4, 16), norm="instance", transformer=None)],
        [Network(widths=(16, 24), norm="instance", patch=2, skips="add", transformer=None)] * 2,
    ],
)
def test_an_ensemble_gives_the_mean_and_agreement_of_its_networks_views(kinds):
    torch.manual_seed(0)
    pair, crops = [opinionated(kind, 32) for kind in kinds], np.stack([picture((32, 32)), picture((32, 32), 99)])
    folds, passes = [deepcopy(pair) for _ in range(4)], []
    for network, view in zip(pair * 4, VIEWS, strict=True):
        with torch.no_grad():
            logits = network(Runtime().images(view.apply(np.stack(list(map(z_score, crops))))))
        passes.append(view.undo(logits.softmax(1).numpy()))
    (outputs,) = Ensemble(folds, 1, Runtime()).segment([crops])
    for output, votes in zip(outputs, np.stack(passes, 1), strict=True):
        np.testing.assert_allclose(output.mean, np.moveaxis(votes.mean(0), 0, -1), atol=1e-3)
        agreements = [
            np.mean([2 * (a & b).sum() / (a.sum() + b.sum()) for a in masks[::2] for b in masks[1::2]])
            for masks in (votes[:, 1] > 0.5, votes[:, 2:].sum(1) > 0.5)
        ]
        assert 0 < output.agreement == pytest.approx(min(agreements), abs=2e-3)


@pytest.mark.parametrize("half", [Runtime(bf16=True), Runtime(fp16=True)])
def test_half_precision_gives_nearly_the_same_and_counts_pixels_exactly(half):
    torch.manual_seed(0)
    networks, crops = [torch.nn.Conv2d(1, 4, 1), torch.nn.Conv2d(1, 4, 1)], picture((96, 96))[None]
    for network, cut in zip(networks, (0, 1), strict=True):
        network.weight.data[:, 0, 0, 0], network.bias.data[:] = (
            torch.tensor([0, -9, 9, 0]),
            torch.tensor([-99, 0, cut, -99]),
        )
    (ours,), (full,) = (Ensemble([networks], 1, one).segment([crops])[0] for one in (half, Runtime()))
    assert 0 < np.abs(ours.mean - full.mean).max() < 0.02
    assert 0.9 < ours.agreement == pytest.approx(full.agreement, abs=5e-3)


def test_the_segmenters_votes_stay_on_their_device():
    """PyTorch's `meta` device, like a GPU, refuses to mix with the CPU."""
    segmenter = Ensemble([[ViTUNeT(kind, 32) for kind in Recipe().segmenter.networks]], 1, Runtime("meta"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch, "autocast", lambda *_, **__: torch.no_grad())
        mean, shared, sureness = segmenter._votes(torch.empty(3, 1, 32, 32, device="meta"))
    assert (mean.shape, shared.shape, mean.is_meta) == ((3, 32, 32, 4), (3, 2, 2, 2), True)
    assert (sureness.shape, sureness.is_meta) == ((3, 1, 1, 2), True)


@pytest.mark.parametrize(
    ("gpu", "has_bf16", "precision", "compiled", "expected"),
    [
        (False, True, "auto", True, "cpu bf16"),
        (False, False, "auto", True, "cpu int8"),
        (False, False, "fp32", True, "cpu fp32"),
        (False, True, "auto", False, "cpu bf16"),
        (False, False, "auto", False, "cpu fp32"),
        (False, True, "bf16", True, "cpu bf16"),
        (True, True, "auto", True, "cuda bf16"),
        (True, False, "auto", True, "cuda fp16"),
        (True, False, "fp32", True, "cuda fp32"),
    ],
)
def test_the_precision_follows_the_hardware(monkeypatch, gpu, has_bf16, precision, compiled, expected):
    monkeypatch.setattr(runtime, "has_bf16", lambda device: has_bf16)
    monkeypatch.setattr(runtime, "has_int8", lambda: True)
    chosen = Runtime.for_curation(gpu, precision, Resources(batch=3, gpu_batch=50, compiled=compiled))
    assert (str(chosen), chosen.batch) == (expected, 50 if gpu else 3)


def test_batches_shrink_for_good_when_memory_runs_out():
    sizes, room = [], 5

    def forward(batch):
        sizes.append(len(batch))
        if len(batch) > room:
            raise torch.OutOfMemoryError
        return [batch[:, 0, 0, 0]]

    batches, images = Batches(forward, Runtime(batch=16)), np.arange(18, dtype=np.uint8).reshape(-1, 1, 1)
    assert batches(images)[0].tolist() == batches(images)[0].tolist() == list(range(18))
    assert sizes == [16, 8, *[4, 4, 4, 4, 2] * 2]
    room = 0
    with pytest.raises(torch.OutOfMemoryError):
        batches(images)


@given(st.integers(-30, 150), st.integers(-30, 150), st.integers(20, 200))
def test_a_crops_footprint_holds_all_that_it_pastes(x, y, side):
    values, crop, grids = np.zeros((32, 32), np.float32), Crop(x, y, side, 32), ((144, 120), (100, 90))
    values[:9, 20:27] = 1
    within, pasted = crop.footprint(bounds(values > 0), *grids), np.zeros(grids[1], np.float32)
    pasted[within] = crop.paste(values, *grids, within)
    np.testing.assert_allclose(pasted, crop.paste(values, *grids), atol=0.04)


@pytest.fixture(scope="module")
def stacks_loaded():
    """A cine and a single frame, of different sizes."""
    enhancement = open_bundle(None).index.recipe.enhancement
    hearts = Heart(slices=4, frames=4), Heart(slices=5, frames=1, shape=(150, 224))
    stacks = [heart.render()[0] for heart in hearts]
    prepared = [prepare(stack, enhancement) for stack in stacks]
    return [LoadedStack(f"s{k}", stack, (), "") for k, stack in enumerate(prepared)]


def test_a_cines_metrics_wait_until_its_phases_are_known(stacks_loaded, analyse):
    cine = stacks_loaded[0].stack
    assert (list(cine.metrics), list(stacks_loaded[1].stack.metrics)) == ([], [0])
    record = analyse(stacks_loaded[0]).record
    assert record.slices[-1]["rms_contrast_after"] == pytest.approx(cine.images[record.columns["es_frame"]][-1].std())


def test_a_stack_is_exactly_the_same_whether_its_stages_are_one_process_or_it_travels(stacks_loaded, analyse):
    _, build_model, build_finish = stages(CINE, starter_job(ROOT))
    model, finish = build_model(False, 1), build_finish()
    apart = [finish(pickle.loads(pack(model(pickle.loads(pack(loaded)))))) for loaded in stacks_loaded]
    assert apart == list(map(analyse, stacks_loaded))
    assert [len(result.record.slices) for result in apart] == [2 * 4, 5]


def test_only_the_images_of_ed_and_es_leave_the_models_stage(stacks_loaded):
    output = stages(CINE, starter_job(ROOT)).build_model(False, 1)(stacks_loaded[0]).stack.stack
    phases, prepared = {frame.index for frame in output.frames.values()}, output.prepared
    assert len(phases) == 2 < len(prepared.images)
    assert {frame for frame, _ in [*prepared.images._made, *prepared.plain._made]} == phases


def test_on_a_gpu_stacks_share_batches_and_a_bad_one_fails_alone(stacks_loaded, monkeypatch):
    monkeypatch.setattr(runtime, "has_int8", lambda: False)  # A GPU never uses it.
    _, build_model, build_finish = stages(CINE, starter_job(ROOT))
    model, finish = build_model(False, 1), build_finish()
    alone, batches, segmenter = [finish(model(loaded)) for loaded in stacks_loaded], [], model.models.segmenter
    poll = segmenter._poll
    monkeypatch.setattr(segmenter, "_poll", lambda crops, lengths: batches.append(len(crops)) or poll(crops, lengths))
    refused = Result(Record("r", Status.SKIPPED, "not ours"))
    first, between, last = map(finish, model.together([stacks_loaded[0], refused, stacks_loaded[1]]))
    assert (batches, between) == ([2 * 4 + 5], refused)
    for shared, single in zip((first, last), alone, strict=True):
        for column in ("blood_voxels", "lv_confidence", "sharpness_after", "sharpness_crop"):
            ours, expected = ([row[column] for row in one.record.slices] for one in (shared, single))
            assert ours == pytest.approx(expected, rel=0.01)
    broken = replace(stacks_loaded[0], stack=replace(stacks_loaded[0].stack, phases={"ED": 99}))
    assert [finish(one).record.status for one in model.together([broken, stacks_loaded[1]])] == ["failed", "ok"]


def test_only_the_first_folds_are_loaded_and_no_more_than_there_are():
    bundle = open_bundle(None)
    networks = replace(bundle.networks, segmenters=[bundle.networks.segmenters[0], [b"never read"]])
    CinePredictor(bundle.index.recipe, networks, Config(curate={"folds": 1}), False, 1)
    with pytest.raises(UsageError, match=r"curate\.folds is 21, but the bundle has"):
        check_agrees(Config(curate={"folds": 21}), bundle)
