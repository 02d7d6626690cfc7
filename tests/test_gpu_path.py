"""The parts of training on a GPU that can be tested without one."""

import os

import numpy as np
import psutil
import pytest
import torch

from cardiqc_ray.cine.training import stack_samples
from cardiqc_ray.cine.training.cases import phantom_cases
from cardiqc_ray.cluster.prefetch import prefetched
from cardiqc_ray.cluster.resources import Node, plan_trials
from cardiqc_ray.core.config import Recipe, SegmenterSchedule
from cardiqc_ray.core.errors import CardiqcError
from cardiqc_ray.learn import loop
from cardiqc_ray.learn.optimisers import orthogonal, orthogonal_together
from cardiqc_ray.nets.batches import Batches
from cardiqc_ray.nets.runtime import Runtime

GIB = 2**30


@pytest.mark.parametrize("processes", [0, 1, 3])
def test_prefetched_batches_come_whole_and_in_order(processes):
    batches = prefetched(lambda step: (np.full(7, step, np.uint8), np.full(50_000, step / 2)), range(4, 12), processes)
    assert [(small.tolist(), large.sum()) for small, large in batches] == [([k] * 7, 25_000 * k) for k in range(4, 12)]


def test_prefetching_that_ends_early_leaves_no_process():
    batches = prefetched(lambda step: os.getpid(), range(100), 2)
    samplers = {next(batches), next(batches)}
    assert len(samplers - {os.getpid()}) == 2
    batches.close()
    assert not any(map(psutil.pid_exists, samplers))


@pytest.mark.parametrize(
    ("fault", "error"),
    [(lambda: 1 / 0, ZeroDivisionError), (lambda: os._exit(1), CardiqcError)],
    ids=["raises", "dies"],
)
def test_a_sampler_that_fails_stops_training(fault, error):
    batches = prefetched(lambda step: fault() if step == 3 else step, range(6), 2)
    assert [next(batches) for _ in range(3)] == [0, 1, 2]
    with pytest.raises(error):
        next(batches)


def test_training_gives_the_same_weights_whoever_draws_the_batches(tmp_path):
    def trained(processes):
        torch.manual_seed(0)
        network = torch.nn.Sequential(torch.nn.Dropout(0.2), torch.nn.Linear(8, 8))
        loss = loop.SampledLoss(
            lambda rng, progress: rng.normal(progress, size=(16, 8)).astype(np.float32),
            lambda points: (network(torch.from_numpy(points)) - 1).square().mean(),
            processes,
        )
        checkpoint = tmp_path / str(processes)
        loop.fit(network, loop.Objective(loss, 100), SegmenterSchedule(steps=20), 0, checkpoint, lambda metrics: None)
        return network[1].weight

    assert trained(0).equal(trained(3))


def test_muon_finds_the_same_directions_in_padded_batches():
    torch.manual_seed(0)
    matrices = [torch.randn(shape) for shape in ((16, 144), (96, 8), (32, 32), (130, 200), (300, 140))]
    for matrix, direction in zip(matrices, orthogonal_together(matrices), strict=True):
        torch.testing.assert_close(direction, orthogonal(matrix), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("nodes", "wanted", "at_once", "share"),
    [
        ([Node(16, 1, 128 * GIB, 80 * GIB)], 1, 1, 1),
        ([Node(16, 1, 128 * GIB, 80 * GIB)], 11, 11, 0.0909),
        ([Node(16, 1, 128 * GIB, 7 * GIB)], 11, 2, 0.5),
        ([Node(4, 1, 128 * GIB, 80 * GIB)], 11, 4, 0.25),
        ([Node(64, 4, 512 * GIB, 80 * GIB)], 11, 11, 0.3333),
    ],
)
def test_trials_share_a_gpu_as_far_as_its_memory_and_the_cores_go(nodes, wanted, at_once, share):
    pool = plan_trials(nodes, None, 11, wanted)
    assert (pool.size, pool.gpus) == (at_once, share)


@pytest.mark.parametrize("side_pixels", [96, 32])
def test_a_bend_of_nothing_leaves_crops_and_labels_where_they_were(monkeypatch, side_pixels):
    monkeypatch.setattr(stack_samples, "_MOST_BEND_CELLS", 0)
    stack = stack_samples.TrainingStack(phantom_cases(1, 0)[0], Recipe())
    crop = stack_samples.Crop(stack.shape[1] / 2, stack.shape[0] / 2, 90, side_pixels)
    place, rng = (0, 3), np.random.default_rng(0)
    (image,), (shares,) = stack_samples._bent(stack, stack.images, [(place, crop.to_image)], side_pixels, 5, rng)
    expected = stack_samples.label_shares(stack.labels[place], stack.to_labels @ crop.to_image, side_pixels, 5)
    assert expected[..., 1:].sum() > 0.05 * side_pixels**2
    assert np.abs(shares - expected).mean() < 0.002
    assert np.abs(image.astype(int) - crop.cut(stack.images[place])).mean() < 0.5


def test_a_batch_that_overflows_half_precision_is_run_again_in_fp32():
    def forward(images):
        return [torch.nn.functional.linear(images.flatten(1), torch.full((1, 1), 1000.0)).float()]

    (products,) = Batches(forward, Runtime(fp16=True))(np.array([1, 255], np.uint8).reshape(2, 1, 1))
    assert products.ravel().tolist() == [1000, 255_000]


def test_a_nan_in_fp32_fails_and_never_becomes_an_empty_mask():
    with pytest.raises(FloatingPointError):
        Batches(lambda images: [images / images], Runtime())(np.zeros((2, 1, 1), np.uint8))
