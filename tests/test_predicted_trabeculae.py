from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from cardiqc_ray import analyse
from cardiqc_ray.cine.bundle import open_bundle
from cardiqc_ray.cine.predictor import CinePredictor
from cardiqc_ray.cine.prepare import prepare
from cardiqc_ray.core.config import Config
from cardiqc_ray.core.labels import Label
from cardiqc_ray.phantom.heart import Heart


def blurred(heart):
    stack = heart.render()[0]
    return replace(stack, pixels=ndimage.gaussian_filter(stack.pixels, (0, 0, 1.2, 1.2)))


def test_a_smooth_blurred_heart_has_no_trabeculae_in_any_frame():
    heart = Heart(trabeculae=0, slices=7, frames=4)
    found = analyse(blurred(heart).pixels.T, heart.spacing[::-1], all_frames=True)
    assert found.measures["tv_percent"] < 0.5
    assert any(mask.ndim == 4 for mask in found.masks.values())
    for mask in found.masks.values():
        assert np.count_nonzero(mask == Label.TRABECULAE) <= 0.005 * np.count_nonzero(mask == Label.COMPACT)


def test_the_rule_replaces_only_the_class_of_networks_that_learnt_from_no_expert():
    derived, heart = open_bundle(None), Heart(slices=7, frames=1)
    labelled = replace(derived, index=derived.index.model_copy(update={"trabeculae": "labelled"}))
    recipe, config = derived.index.recipe, Config(curate={"folds": 1})
    stack = prepare(blurred(heart), recipe.enhancement)
    (by_rule,), (by_network,) = (
        CinePredictor(recipe, replace(bundle.networks, cleaner=None), config, False, 1)(stack).phases.values()
        for bundle in (derived, labelled)
    )
    changed = by_rule.labels.values != by_network.labels.values
    assert changed.any()
    assert (by_rule.labels.cavity & by_network.labels.cavity)[changed].all()
    assert by_rule.features == by_network.features
    trabeculae_ml = by_rule.labels.count(Label.TRABECULAE) * heart.spacing.voxel_ml
    assert trabeculae_ml == pytest.approx(heart.trabeculae_ml, rel=0.2)
