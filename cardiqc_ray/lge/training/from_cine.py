"""Lets late enhancement learn from cine, of which far more is labelled.

Labelled cines stand in for patients, with the slices beyond the base and the apex that data sets of late
enhancement leave out. A cine network gives the first weights, and outlines the right ventricle, which those data sets
don't label and the segments of the wall are counted from.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
import safetensors.torch

from cardiqc_ray.core.config import Recipe
from cardiqc_ray.core.labels import BOTH_VENTRICLES, LabelMap
from cardiqc_ray.core.types import Array
from cardiqc_ray.lge.levels import Levels
from cardiqc_ray.lge.phantom import late_enhancement
from cardiqc_ray.lge.preparation import grey_levels
from cardiqc_ray.lge.regions import main_pieces
from cardiqc_ray.lge.roi import Roi
from cardiqc_ray.lge.tissues import Tissue, TissueMap
from cardiqc_ray.lge.training.cases import LgeCase
from cardiqc_ray.nets.runtime import Runtime
from cardiqc_ray.nets.weights import load_segmenter
from cardiqc_ray.phantom.heart import Heart

# A crop of this width holds the right ventricle too.
_CROP_LV_WIDTHS = 2.6


@dataclass(frozen=True)
class FromCine:
    """What is borrowed: a cine segmenter of both ventricles, the licence of its data, and any labelled cines."""

    recipe: Recipe
    weights: bytes
    licence: str
    cases: Sequence[LgeCase] = ()

    def first_weights(self, levels: int) -> bytes:
        """Return the weights of the segmenter's finest `levels`, named as in a network with only that many."""
        dropped = len(self.recipe.segmenter.networks[0].widths) - levels

        def renamed(name: str) -> str:
            return re.sub(r"^(decoder|narrow)\.(\d+)", lambda part: f"{part[1]}.{int(part[2]) - dropped}", name)

        weights = safetensors.torch.load(self.weights)
        return safetensors.torch.save({renamed(name): tensor for name, tensor in weights.items() if "head" not in name})

    def with_right_ventricles(self, cases: Sequence[LgeCase]) -> list[LgeCase]:
        """Outline each case's right ventricle with the cine segmenter.

        The network is shown each stack as a cine would look: dark around the heart, and with no scar.
        """
        segmenter = load_segmenter(self.recipe, [[self.weights]], Runtime.choose(False), schema=BOTH_VENTRICLES)
        labelled = []
        for case in cases:
            images, tissues = grey_levels(case.pixels, None), case.tissues
            levels = Levels.of(images, tissues).scaled(images, np.arange(len(images)))[0]
            levels = np.where(tissues.myocardium, levels.clip(max=0.1), levels).clip(-0.4, 1.2)
            roi = Roi.around(tissues.ventricle, _CROP_LV_WIDTHS)
            crops = 255 * (roi.cut((levels + 0.4) / 1.6, self.recipe.crop.size).clip(0, 1)) ** 1.5
            outputs = np.stack([output.mean for output in segmenter.segment([crops.astype(np.uint8)])[0]])
            chances = roi.paste(BOTH_VENTRICLES.probability("right_ventricle", outputs, -1), images.shape[1:])
            right = main_pieces(chances) & ~tissues.ventricle
            labelled.append(replace(case, right_ventricle=right))
        return labelled


def cine_case(name: str, frames: Array, labels: Sequence[LabelMap], aspect: float) -> LgeCase:
    """Make a case of a cine's first frame, which is ED.

    The slices before its ventricle come from the last frame, since at ES they show the atria.
    """
    ed_start, es_start = (np.flatnonzero(mask.ventricle.any((1, 2)))[0] for mask in (labels[0], labels[-1]))
    places = [(-1, k) for k in range(es_start)] + [(0, k) for k in range(ed_start, len(frames[0]))]
    pixels, values = np.stack([frames[f][k] for f, k in places]), np.stack([labels[f].values[k] for f, k in places])
    drawn = LabelMap(values)
    tissues = np.select([drawn.cavity, drawn.myocardium], [Tissue.CAVITY, Tissue.HEALTHY]).astype(np.uint8)
    return LgeCase(name, pixels, aspect, TissueMap(tissues), drawn.right_ventricle, is_cine=True)


def phantom_cases(count: int) -> list[LgeCase]:
    """Render each synthetic heart twice, as late enhancement and as a cine.

    Their scars are as bright as blood, so only the wall's shape tells where they begin. Their seeds start at a million,
    clear of those that the tests and the benchmark use.
    """
    cases = []
    for seed in range(1_000_000, 1_000_000 + count):
        rng, heart = np.random.default_rng(seed), replace(Heart.random(seed), slices=7 + seed % 3)
        share, depth = rng.uniform(0.1, 0.45) * bool(seed % 5), min(rng.uniform(0.25, 1.25), 1)
        stack, tissues = late_enhancement(heart, share, depth, rng.uniform(0, 2 * np.pi))
        cine, labels = heart.render(right_ventricle=True)
        cases.append(LgeCase("phantom", stack.pixels[0], 1, tissues, is_phantom=True))
        cases.append(replace(cine_case("phantom", cine.pixels[:1], [labels[0]], 1), is_phantom=True))
    return cases


def with_late_contrast(levels: Array, air: Array, heart: Array, rng: np.random.Generator) -> Array:
    """Brighten the tissue around the `heart` in a cine's slices, as the contrast agent does. Intensities are levels."""
    signal = ((levels - air) / (1 - air) - 0.03).clip(0)
    lifted = air + (1 - air) * rng.uniform(0.9, 1.5) * (signal / (signal + 0.04)) * signal ** rng.uniform(0.25, 0.8)
    sigma = rng.uniform(0.5, 1.2)
    inside = np.stack([cv2.GaussianBlur(region, (0, 0), sigma) for region in heart])
    mixed = lifted + inside * (levels - lifted)
    blurred = np.stack([cv2.GaussianBlur(image, (0, 0), 0.8 * sigma) for image in mixed])
    return blurred + rng.uniform(0.02, 0.15) * rng.standard_normal(levels.shape, np.float32)
