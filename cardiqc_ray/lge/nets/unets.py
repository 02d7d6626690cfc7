"""Finds the left ventricle in late enhancement, and then its tissues."""

import time
from collections.abc import Iterable, Sequence
from itertools import cycle, islice

import cv2
import numpy as np
import torch
from torch import Tensor

from cardiqc_ray.core.types import Array
from cardiqc_ray.lge.config import SIZE_RULE, InfarctRecipe, InfarctSegmenter, Locator
from cardiqc_ray.lge.measures import percent_of_myocardium
from cardiqc_ray.lge.nets.gradcam import grad_cam
from cardiqc_ray.lge.preparation import as_channels, grey_levels, standardised
from cardiqc_ray.lge.regions import agreement, decode, main_pieces
from cardiqc_ray.lge.roi import Roi
from cardiqc_ray.lge.search import CLOSE_CROP_LV_WIDTHS, find_crop
from cardiqc_ray.lge.tissues import LOCATED, TISSUES, Classification, LgePrediction, TissueMap
from cardiqc_ray.methods.contrast import is_plainly_phase_sensitive
from cardiqc_ray.methods.orientation import VIEWS
from cardiqc_ray.methods.pixels import blank_borders
from cardiqc_ray.nets.ensemble import Member
from cardiqc_ray.nets.runtime import Runtime
from cardiqc_ray.nets.vitunet import ViTUNeT
from cardiqc_ray.nets.weights import filled

_MIN_LOCATOR_PASSES = 4
# A pixel of the wall may as well be infarct as healthy where infarct has a share of its probability in this range.
_UNSURE_SHARES = 0.15, 0.85


def build_unet(config: Locator | InfarctSegmenter) -> ViTUNeT:
    if isinstance(config, InfarctSegmenter):
        return ViTUNeT(config.network, config.size, TISSUES.classes, 3 if config.neighbours else 1, config.residual)
    return ViTUNeT(config.network, config.size, 2 if config.left_only else LOCATED.classes, 1, config.residual)


class TissueSegmenter:
    """Finds the crop that holds the ventricle (see search.py), and averages all segmenters in it."""

    def __init__(
        self, recipe: InfarctRecipe, locators: Sequence[bytes], segmenters: Sequence[bytes], runtime: Runtime
    ) -> None:
        def load(config: Locator | InfarctSegmenter, content: bytes) -> ViTUNeT:
            return runtime.place(filled(build_unet(config), content).eval().requires_grad_(False))

        self._config, self._locator_config, self._runtime = recipe.segmenter, recipe.locator, runtime
        self._locators = [Member(load(recipe.locator, content), runtime) for content in locators if recipe.locator]
        self._segmenters = [Member(load(recipe.segmenter, content), runtime) for content in segmenters]

    @property
    def networks(self) -> list[ViTUNeT]:
        return [member.network for member in (*self._segmenters, *self._locators)]

    def __call__(self, pixels: Array, aspect: float) -> LgePrediction:
        """Segment a stack, and classify it by the size of its infarct."""
        config, shape, started = self._config, pixels.shape[1:], time.process_time()
        images = grey_levels(pixels, config.clahe)
        roi = self._find_roi(pixels, images, aspect)
        crops = self._crops(images, roi)
        # Agreement needs two passes, so a lone segmenter gets at least two views.
        views = max(config.views, 2 // len(self._segmenters))
        passes = _passes([member for member in self._segmenters for _ in range(views)], crops)
        probabilities = roi.paste(passes.mean(0), shape)
        signed = is_plainly_phase_sensitive(pixels)
        infarct_above = config.infarct_above if signed else config.infarct_above_in_magnitude
        tissues = decode(probabilities, infarct_above, config.ventricle_above)
        slice_percents = np.array([_infarct_percent(tissues[k]) for k in range(len(tissues))])
        attention = roi.paste(self._attention(crops), shape)
        walls = passes[..., 1:].sum(-1) > 0.5
        by_size = Classification(_infarct_percent(tissues), slice_percents, attention, roi.covers(shape))
        right_ventricle, late_probability = self._right_ventricle_and_late_probability(pixels, tissues)
        return LgePrediction(
            tissues,
            agreement(walls),
            np.array([agreement(slice_walls) for slice_walls in walls.swapaxes(0, 1)]),
            {SIZE_RULE: by_size},
            {SIZE_RULE: time.process_time() - started},
            _unsure_percent(probabilities[tissues.myocardium]),
            right_ventricle,
            late_probability,
        )

    def _locate(self, pixels: Array, roi: Roi, config: Locator) -> Array:
        """Return the locators' mean probabilities (slice, row, column, class), without the background."""
        squares = roi.cut(grey_levels(pixels, None), config.size, interpolation=cv2.INTER_LINEAR)
        crops = np.stack([standardised(square, None) for square in squares])[:, None]
        members = islice(cycle(self._locators), max(_MIN_LOCATOR_PASSES, len(self._locators)))
        return roi.paste(_passes(members, crops).mean(0), pixels.shape[1:]).reshape(*pixels.shape, -1)

    def _right_ventricle_and_late_probability(
        self, pixels: Array, tissues: TissueMap
    ) -> tuple[Array | None, float | None]:
        config = self._locator_config
        if not config or config.left_only or not tissues.ventricle.any():
            return None, None
        located = self._locate(pixels, Roi.around(tissues.ventricle, CLOSE_CROP_LV_WIDTHS), config)
        left_if_late, right = located[..., 0], located[..., 1]
        return main_pieces(right) & ~tissues.ventricle, float(left_if_late[tissues.ventricle].mean())

    def _find_roi(self, pixels: Array, images: Array, aspect: float) -> Roi:
        if not (config := self._locator_config):
            return Roi.whole(pixels.shape)

        def locate(roi: Roi) -> Array:
            # The left ventricle has one class in late enhancement and another in a cine, with the right one between.
            return self._locate(pixels, roi, config)[..., ::2].sum(-1)

        def segment(roi: Roi, attempt: int) -> Array:
            member = self._segmenters[attempt % len(self._segmenters)]
            (probabilities,) = _passes([member], self._crops(images, roi), first_view=attempt)
            return decode(roi.paste(probabilities, pixels.shape[1:]), self._config.infarct_above).ventricle

        whole = Roi.padded(pixels.shape, aspect, blank_borders(pixels[None]))
        return find_crop(whole, self._config.margin, locate, segment)

    def _crops(self, images: Array, roi: Roi) -> Array:
        """Return the segmenters' input (slice, channel, size, size)."""
        margin = self._config.margin if self._locators else None
        squares = np.stack([standardised(square, margin) for square in roi.cut(images, self._config.size)])
        return as_channels(squares, self._config.neighbours)

    def _attention(self, crops: Array) -> Array:
        """Return the Grad-CAM of the infarct's expected area at the last convolutions, averaged over the segmenters."""
        batch_size = len(crops) if self._config.network.context else self._runtime.batch
        batches = torch.as_tensor(crops, device=self._runtime.device).float().split(batch_size)
        maps = [
            np.concatenate([_infarct_cam(member.network, batch) for batch in batches]) for member in self._segmenters
        ]
        return np.stack([cv2.resize(cam, (self._config.size, self._config.size)) for cam in np.mean(maps, 0)])


def _passes(members: Iterable[Member[ViTUNeT]], crops: Array, first_view: int = 0) -> Array:
    """Show each member the crops in the next view. Return (pass, slice, size, size, class), without the background."""
    views = islice(cycle(VIEWS), first_view, None)
    passes = [member.probabilities(crops, view)[..., 1:] for member, view in zip(members, views, strict=False)]
    return np.ascontiguousarray(passes)


def _infarct_percent(tissues: TissueMap) -> float:
    return percent_of_myocardium(tissues.infarct, tissues) or 0


def _unsure_percent(wall: Array) -> float:
    """Return the share of the wall's pixels, given as probabilities (pixel, tissue), that are unsure to be infarct."""
    _, healthy, infarct, no_reflow = wall.T
    scar = infarct + no_reflow
    unsure = np.digitize(scar / (healthy + scar), _UNSURE_SHARES) == 1
    return float(100 * unsure.sum() / max(len(unsure), 1))


def _infarct_cam(network: ViTUNeT, crops: Tensor) -> Array:
    features: list[Tensor] = []

    def keep_features(module: object, inputs: object, output: Tensor) -> Tensor:
        features.append(output.detach().requires_grad_())
        return features[-1]

    with network.decoder[-1].register_forward_hook(keep_features):
        areas = TISSUES.probability("infarct", network(crops).softmax(1), 1).sum((1, 2))
    return grad_cam(areas, features[0])
