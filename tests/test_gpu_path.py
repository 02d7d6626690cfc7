"""The parts of the GPU path that can be tested without a GPU."""

import numpy as np
import pytest
import torch

from cardiqc_ray.nets.batches import Batches
from cardiqc_ray.nets.runtime import Runtime


def test_a_batch_that_overflows_half_precision_is_run_again_in_fp32():
    def forward(images):
        return [torch.nn.functional.linear(images.flatten(1), torch.full((1, 1), 1000.0)).float()]

    (products,) = Batches(forward, Runtime(fp16=True))(np.array([1, 255], np.uint8).reshape(2, 1, 1))
    assert products.ravel().tolist() == [1000, 255_000]


def test_a_nan_in_fp32_fails_and_never_becomes_an_empty_mask():
    with pytest.raises(FloatingPointError):
        Batches(lambda images: [images / images], Runtime())(np.zeros((2, 1, 1), np.uint8))
