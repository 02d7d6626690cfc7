import json
import shutil
from fractions import Fraction

import numpy as np
import pytest
import skops.io
import torch

from cardiqc_ray.cine.bundle import GATE, STARTER, Bundle, open_bundle
from cardiqc_ray.cine.gates.storage import load_gates
from cardiqc_ray.cine.predictor import CinePredictor
from cardiqc_ray.cine.prepare import prepare
from cardiqc_ray.cine.training.loss import segmentation_loss
from cardiqc_ray.core.config import Config, Loss, Network, SegmenterSchedule
from cardiqc_ray.core.errors import UsageError
from cardiqc_ray.learn.optimisers import optimisers
from cardiqc_ray.methods.orientation import VIEWS
from cardiqc_ray.nets import runtime
from cardiqc_ray.nets.bundle import CARD, INDEX, sha256
from cardiqc_ray.nets.detector import build_detector, detection_loss
from cardiqc_ray.nets.ensemble import Ensemble
from cardiqc_ray.nets.runtime import Runtime
from cardiqc_ray.nets.vitunet import ViTUNeT
from cardiqc_ray.nets.weights import load_detector
from cardiqc_ray.storage.settings import read_config
from tests.support import ROOT, noise


def take_step(network, size, batch, loss, schedule):
    """The names of the weights that one training step left as they were."""
    before = {name: weights.detach().clone() for name, weights in network.named_parameters()}
    logits = network(torch.randn(batch, 1, size, size))
    assert logits.shape == (batch, 4, size, size)
    target = torch.nn.functional.one_hot(torch.randint(4, (batch, size, size))).movedim(3, 1).float()
    segmentation_loss(logits, target, loss).backward()
    for optimiser in optimisers(network, schedule):
        optimiser.step()
    return [name for name, weights in network.named_parameters() if weights.ndim > 1 and weights.equal(before[name])]


@pytest.mark.parametrize(
    "config",
    [
        Network(),
        Network(context=2, slope=0),
        Network(transformer=None),
        Network(widths=(4, 12), norm="instance", transformer=None),
    ],
)
def test_every_architecture_learns_with_all_its_weights(config):
    assert not take_step(ViTUNeT(config, 32), 32, 2, Loss(), SegmenterSchedule(weight_decay=0))


def test_the_published_size_takes_a_training_step():
    torch.manual_seed(0)
    paper = read_config(ROOT / "configs/paper.yaml")
    network = ViTUNeT(paper.segmenter.networks[-1], paper.crop.size)
    assert network.attention.positions.shape == (1, 625, 768)
    assert len(network.attention.layers) == 12 + 1
    assert not take_step(network, 800, 1, paper.segmenter.loss, paper.segmenter.schedule)


def test_views_return_to_the_crops_own_orientation():
    pointwise, crops = torch.nn.Conv2d(1, 4, 1), noise(3, 16, 16).astype(np.uint8)
    for all_views, few in zip(
        *(Ensemble([[pointwise]], n, Runtime()).segment([crops])[0] for n in (len(VIEWS), 2)), strict=True
    ):
        assert few.mean.std((0, 1)).min() > 0
        np.testing.assert_allclose(all_views.mean, few.mean, atol=1e-6)


def test_a_slices_boxes_dont_depend_on_its_batch(rendered):
    bundle = open_bundle(None)
    images, config = prepare(rendered[0], bundle.index.recipe.enhancement).images[0], bundle.index.recipe.detector
    detect = load_detector(config, bundle.networks.detector, Runtime()).candidates
    together, alone = detect(images, config)[3][0].ventricle, detect(images[3:4], config)[0][0].ventricle
    assert vars(together) == pytest.approx(vars(alone), abs=1e-3)


@pytest.mark.parametrize("supported", [False, True])
def test_bf16_is_used_where_the_processor_has_it(monkeypatch, supported):
    monkeypatch.setattr(runtime, "has_bf16", lambda device: supported)
    with Runtime.choose(gpu=False).autocast():
        assert (torch.ones(2, 2) @ torch.ones(2, 2)).dtype == (torch.bfloat16 if supported else torch.float32)
    assert not Runtime.choose(gpu=False, precision="fp32").bf16


def test_bf16_gives_nearly_the_mask_of_fp32(rendered):
    bundle = open_bundle(None)
    stack = type(rendered[0])(rendered[0].pixels[:1, 2:4], rendered[0].grid, (0,))
    prepared = prepare(stack, bundle.index.recipe.enhancement)
    full, half = (
        CinePredictor(bundle.index.recipe, bundle.networks, Config(curate={"precision": precision}), False, 1)(prepared)
        .phases["single"]
        .labels
        for precision in ("fp32", "bf16")
    )
    assert (full.values != half.values).sum() < 0.02 * full.ventricle.sum()


def test_boxes_are_decoded_and_learnt_in_fp32_under_bf16():
    network, bf16 = build_detector(Config().detector), Runtime(bf16=True)
    with bf16.autocast():
        trained, inferred = network.train()(torch.rand(2, 1, 64, 64)), network.eval()(torch.rand(1, 1, 64, 64))[0]
    assert {tensor.dtype for tensor in (inferred, trained["boxes"], trained["feats"][0])} == {torch.float32}
    assert detection_loss(network.train())(trained, torch.zeros(0, 6)) > 0


def test_the_starter_bundle_is_small_honest_and_made_by_its_config():
    bundle, card = open_bundle(None), (STARTER / CARD).read_text()
    assert sum(path.stat().st_size for path in STARTER.iterdir()) < 25e6
    assert bundle.index.recipe == read_config(ROOT / "configs/starter.yaml").recipe
    assert bundle.trabeculae_note in card
    assert "non-commercial" in card


@pytest.fixture
def copied(tmp_path):
    return shutil.copytree(STARTER, tmp_path / "bundle")


def edit_index(folder, change):
    index = json.loads((folder / INDEX).read_text())
    change(index)
    (folder / INDEX).write_text(json.dumps(index))


def test_a_damaged_or_newer_bundle_is_refused(copied):
    (copied / "detector.safetensors").write_bytes(b"other")
    with pytest.raises(UsageError, match=r"detector\.safetensors isn't the file"):
        open_bundle(copied)
    edit_index(copied, lambda index: index["hashes"].update({"detector.safetensors": sha256(b"other")}))
    with pytest.raises(UsageError, match="fitted for other networks"):
        open_bundle(copied)
    edit_index(copied, lambda index: index.update(format_version=5))
    with pytest.raises(UsageError, match="format 5"):
        open_bundle(copied)


def test_a_gate_holding_anything_but_a_model_isnt_loaded():
    bundle = open_bundle(None)
    with pytest.raises(UsageError, match="aren't safe"):
        load_gates(Bundle(bundle.index, {GATE: skops.io.dumps(Fraction)}, ""))
