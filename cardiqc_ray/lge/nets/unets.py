"""Finding the ventricle in late enhancement, and then its tissues."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle

import cv2
import numpy as np
import torch
from torch import Tensor

from cardiqc_ray.core.types import Array
from cardiqc_ray.lge.config import InfarctRecipe, InfarctSegmenter, Locator
from cardiqc_ray.lge.measures import percent_of_myocardium
from cardiqc_ray.lge.nets.gradcam import grad_cam
from cardiqc_ray.lge.preparation import grey_levels, standardised, with_neighbours
from cardiqc_ray.lge.regions import agreement, decode, heaviest
from cardiqc_ray.lge.roi import Roi
from cardiqc_ray.lge.search import CLOSE_LOOK, find_crop
from cardiqc_ray.lge.tissues import LOCATED, TISSUES, Classification, TissueMap
from cardiqc_ray.methods.contrast import is_plainly_phase_sensitive
from cardiqc_ray.methods.orientation import VIEWS, Orientation
from cardiqc_ray.methods.pixels import blank_borders
from cardiqc_ray.nets.runtime import Runtime
from cardiqc_ray.nets.vitunet import ViTUNeT
from cardiqc_ray.nets.weights import filled

_LOCATOR_VIEWS = 4
# Between these shares of a wall pixel's probability, it may as well be infarct as healthy.
_UNSURE = 0.15, 0.85


def build_unet(config: Locator | InfarctSegmenter) -> ViTUNeT:
    if isinstance(config, InfarctSegmenter):
        return ViTUNeT(config.network, config.size, TISSUES.classes, 3 if config.neighbours else 1, config.residual)
    return ViTUNeT(config.network, config.size, 2 if config.left_only else LOCATED.classes, 1, config.residual)


@dataclass(frozen=True)
class Segmentation:
    tissues: TissueMap
    agreement: float
    slice_agreements: Array
    by_size: Classification
    unsure_percent: float
    right_ventricle: Array | None
    late_probability: float | None


class TissueSegmenter:
    """Finds the crop (search.py), and then averages all networks in it."""

    def __init__(
        self, recipe: InfarctRecipe, locators: Sequence[bytes], segmenters: Sequence[bytes], runtime: Runtime
    ) -> None:
        def load(config: Locator | InfarctSegmenter, content: bytes) -> ViTUNeT:
            filled(network := build_unet(config), content)
            return runtime.place(network.eval().requires_grad_(False))

        self._recipe, self._config, self._runtime = recipe, recipe.segmenter, runtime
        self._locators = [load(recipe.locator, content) for content in locators if recipe.locator]
        self._networks = [load(recipe.segmenter, content) for content in segmenters]

    @property
    def networks(self) -> list[ViTUNeT]:
        return [*self._networks, *self._locators]

    def __call__(self, pixels: Array, aspect: float) -> Segmentation:
        images, shape = grey_levels(pixels, self._config.clahe), pixels.shape[1:]
        roi = self._place(pixels, images, aspect)
        crops, views = self._crops(images, roi), max(self._config.views, 2 // len(self._networks))
        passes = np.stack(
            [
                self._forward(network, crops, VIEWS[(member * views + k) % len(VIEWS)])
                for member, network in enumerate(self._networks)
                for k in range(views)
            ]
        )
        probabilities = roi.paste(passes.mean(0), shape)
        config = self._config
        infarct_above = (
            config.infarct_above if is_plainly_phase_sensitive(pixels) else config.infarct_above_in_magnitude
        )
        tissues = decode(probabilities, infarct_above, config.ventricle_above)
        _, healthy, *infarct = probabilities[tissues.myocardium].T
        unsure = np.digitize(sum(infarct) / (healthy + sum(infarct)), _UNSURE) == 1
        walls = passes[..., 1:].sum(-1) > 0.5
        sizes = [
            percent_of_myocardium(one.infarct, one) or 0
            for one in (tissues, *map(tissues.__getitem__, range(len(tissues))))
        ]
        attention = roi.paste(self._attention(crops), shape)
        by_size = Classification(sizes[0], np.array(sizes[1:]), attention, roi.covers(shape))
        agreements = agreement(walls), np.array([*map(agreement, walls.swapaxes(0, 1))])
        unsure_percent = float(100 * unsure.sum() / max(len(unsure), 1))
        return Segmentation(tissues, *agreements, by_size, unsure_percent, *self._look_around(pixels, tissues))

    def _locate(self, pixels: Array, roi: Roi, config: Locator) -> Array:
        """The locators' mean (slice, row, column, class), without the background. They share out the views."""
        squares = roi.cut(grey_levels(pixels, None), config.size, how=cv2.INTER_LINEAR)
        shown = np.stack([standardised(square, None) for square in squares])[:, None]
        turns = zip(range(max(_LOCATOR_VIEWS, len(self._locators))), cycle(self._locators), cycle(VIEWS))
        seen = np.mean([self._forward(locator, shown, view) for _, locator, view in turns], 0)
        return roi.paste(seen, pixels.shape[1:]).reshape(*pixels.shape, -1)

    def _look_around(self, pixels: Array, tissues: TissueMap) -> tuple[Array | None, float | None]:
        """The right ventricle, and the `late_probability` of `LgePrediction`."""
        if not (config := self._recipe.locator) or config.left_only or not tissues.ventricle.any():
            return None, None
        chances = self._locate(pixels, Roi.around(tissues.ventricle, CLOSE_LOOK), config)
        right = np.stack([heaviest(own > 0.5, own) for own in chances[..., 1]]) & ~tissues.ventricle
        return right, float(chances[..., 0][tissues.ventricle].mean())

    def _place(self, pixels: Array, images: Array, aspect: float) -> Roi:
        if not (config := self._recipe.locator):
            return Roi.whole(pixels.shape)

        def locate(roi: Roi) -> Array:
            return self._locate(pixels, roi, config)[..., ::2].sum(-1)

        def segment(roi: Roi, look: int) -> Array:
            seen = self._forward(self._networks[look % len(self._networks)], self._crops(images, roi), VIEWS[look])
            return decode(roi.paste(seen, pixels.shape[1:]), self._config.infarct_above).ventricle

        return find_crop(
            Roi.padded(pixels.shape, aspect, blank_borders(pixels[None])), self._config.margin, locate, segment
        )

    def _crops(self, images: Array, roi: Roi) -> Array:
        """(slice, channel, size, size)"""
        margin = self._config.margin if self._locators else None
        squares = np.stack([standardised(square, margin) for square in roi.cut(images, self._config.size)])
        if not self._config.neighbours:
            return squares[:, None]
        return squares[[with_neighbours(k, len(squares)) for k in range(len(squares))]]

    def _batches(self, images: Array) -> Sequence[Tensor]:
        """A segmenter that looks across slices gets the whole stack at once."""
        size = len(images) if self._config.network.context else self._runtime.batch
        return torch.as_tensor(images, device=self._runtime.device).float().split(size)

    @torch.no_grad()
    def _forward(self, network: ViTUNeT, images: Array, view: Orientation) -> Array:
        """Probabilities (slice, size, size, class), without the background."""
        with self._runtime.autocast():
            logits = torch.cat([network(batch) for batch in self._batches(view.apply(images))])
        probabilities = logits.float().contiguous().softmax(1)[:, 1:].cpu().numpy()
        return np.ascontiguousarray(np.moveaxis(view.undo(probabilities), 1, -1))

    def _attention(self, crops: Array) -> Array:
        """Grad-CAM of the infarct's expected area, at the last convolutions, averaged over the networks."""
        maps, size = [], self._config.size
        for network in self._networks:
            features: list[Tensor] = []

            def tap(module: object, inputs: object, output: Tensor, features: list[Tensor] = features) -> Tensor:
                features.append(output.detach().requires_grad_())
                return features[-1]

            with network.decoder[-1].register_forward_hook(tap):
                areas = (
                    TISSUES.probability("infarct", network(batch).softmax(1), 1).sum((1, 2))
                    for batch in self._batches(crops)
                )
                maps.append(np.concatenate([grad_cam(area, features.pop()) for area in areas]))
        return np.stack([cv2.resize(one, (size, size)) for one in np.mean(maps, 0)])
