"""Runs a bundle's networks on one late-enhancement stack. Training, evaluation and prediction all come through here."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

from torch import nn

from cardiqc_ray.core.config import Resources
from cardiqc_ray.core.types import Array
from cardiqc_ray.lge.bundle import SHARED_LOCATOR, backbone_file, classifier_file, locator_file
from cardiqc_ray.lge.config import SIZE_RULE, Candidate, Classifiers, InfarctRecipe
from cardiqc_ray.lge.nets.backbones import Trunk, count_parameters
from cardiqc_ray.lge.nets.classifiers import Classifier, Head, classification, top_maps
from cardiqc_ray.lge.nets.unets import TissueSegmenter
from cardiqc_ray.lge.preparation import classifier_roi, for_classifier, in_standard_orientation
from cardiqc_ray.lge.tissues import Classification, LgePrediction, TissueMap
from cardiqc_ray.nets.bundle import segmenter_file
from cardiqc_ray.nets.runtime import Runtime, use_threads
from cardiqc_ray.nets.weights import filled


class LgePredictor:
    """Segments and classifies a stack by the mean of the networks of `folds`, whose weights are in `files`.

    `parameters` counts the weights behind each way of deciding, by its name.
    """

    def __init__(
        self,
        recipe: InfarctRecipe,
        files: Mapping[str, bytes],
        classifier: Candidate | None,
        resources: Resources,
        folds: Sequence[int],
        gpu: bool,
        threads: int,
    ) -> None:
        use_threads(threads)
        self.runtime = runtime = Runtime.choose(gpu, "fp32", resources.batch)
        self._recipe, self._candidate = recipe, classifier
        locators = [files[name] for name in (SHARED_LOCATOR, *map(locator_file, folds)) if name in files]
        self._segment = TissueSegmenter(recipe, locators, [files[segmenter_file(k)] for k in folds], runtime)
        self.parameters = {SIZE_RULE: count_parameters(self._segment.networks)}
        self._heads_by_trunks = _load_classifiers(classifier, recipe.classifiers, files, folds) if classifier else []
        if classifier:
            parts = [part for trunks, heads in self._heads_by_trunks for part in (*trunks, *heads)]
            self.parameters[classifier.name] = count_parameters([runtime.place(part.eval()) for part in parts])

    def __call__(self, pixels: Array, aspect: float) -> LgePrediction:
        orientation, pixels, aspect = in_standard_orientation(pixels, aspect)
        found = self._segment(pixels, aspect)
        if candidate := self._candidate:
            started = time.process_time()
            found.classifications[candidate.name] = self._classify(candidate, pixels, found.tissues)
            found.seconds[candidate.name] = time.process_time() - started
        undo = orientation.undo
        classifications = {
            name: replace(result, attention=undo(result.attention), shown=undo(result.shown))
            for name, result in found.classifications.items()
        }
        right = None if found.right_ventricle is None else undo(found.right_ventricle)
        tissues = TissueMap(undo(found.tissues.values))
        return replace(found, tissues=tissues, classifications=classifications, right_ventricle=right)

    def _classify(self, candidate: Candidate, pixels: Array, tissues: TissueMap) -> Classification:
        roi = classifier_roi(candidate.arrangement, tissues, self._recipe.segmenter.margin)
        squares, explained = for_classifier(pixels, roi, self._recipe.classifiers, candidate.clahe), []
        for trunks, heads in self._heads_by_trunks:
            maps = [top_maps(trunk, squares, self.runtime) for trunk in trunks]
            explained += [head.explain(maps) for head in heads]
        return classification(explained, roi, pixels.shape[1:])


def _load_classifiers(
    candidate: Candidate, config: Classifiers, files: Mapping[str, bytes], folds: Sequence[int]
) -> list[tuple[Sequence[nn.Module], Sequence[Head]]]:
    """Return each set of backbones with the heads that it feeds. Frozen backbones serve every fold, and so run once."""
    contents = [files[classifier_file(fold)] for fold in folds]
    if not config.frozen:
        classifiers = [filled(Classifier(candidate, config, {}), content) for content in contents]
        return [(list(classifier.trunks), [classifier.head]) for classifier in classifiers]
    trunks = [Trunk(backbone, files[backbone_file(backbone)]) for backbone in candidate.backbones]
    channels = [trunk.channels for trunk in trunks]
    return [(trunks, [filled(Head(channels, candidate.hybrid, config), content) for content in contents])]
