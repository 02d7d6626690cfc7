"""A bundle's networks at work on one stack: the one path that training, evaluation and prediction share."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

from torch import nn

from cardiqc_ray.core.config import Resources
from cardiqc_ray.core.types import Array
from cardiqc_ray.lge.bundle import SHARED_LOCATOR, backbone_file, classifier_file, locator_file
from cardiqc_ray.lge.config import SIZE_RULE, Candidate, InfarctRecipe
from cardiqc_ray.lge.nets.backbones import Trunk, count_parameters
from cardiqc_ray.lge.nets.classifiers import Classifier, Head, classification, top_maps
from cardiqc_ray.lge.nets.unets import TissueSegmenter
from cardiqc_ray.lge.preparation import classifier_roi, for_classifier, laid_down
from cardiqc_ray.lge.tissues import Classification, LgePrediction, TissueMap
from cardiqc_ray.nets.bundle import segmenter_file
from cardiqc_ray.nets.runtime import Runtime, use_threads
from cardiqc_ray.nets.weights import filled


class LgePredictor:
    """Averages the networks of `folds`, from a bundle's `files`."""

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
        # Heads by the backbones that feed them. Frozen backbones are shared, and so run once.
        self._ensembles: list[tuple[list[nn.Module], list[Head]]] = []
        if not classifier:
            return
        config, contents = recipe.classifiers, [files[classifier_file(k)] for k in folds]
        if config.frozen:
            trunks = [Trunk(backbone, files[backbone_file(backbone)]) for backbone in classifier.backbones]
            heads = [Head([trunk.channels for trunk in trunks], classifier.hybrid, config) for _ in folds]
            learners, self._ensembles = list[nn.Module](heads), [(list(trunks), heads)]
        else:
            wholes = [Classifier(classifier, config, {}) for _ in folds]
            learners, self._ensembles = list(wholes), [(list(one.trunks), [one.head]) for one in wholes]
        for learner, content in zip(learners, contents, strict=True):
            filled(learner, content)
        parts = [runtime.place(part.eval()) for ensemble in self._ensembles for own in ensemble for part in own]
        self.parameters[classifier.name] = count_parameters(parts)

    def __call__(self, pixels: Array, aspect: float) -> LgePrediction:
        started = time.process_time()
        orientation, pixels, aspect = laid_down(pixels, aspect)
        found = self._segment(pixels, aspect)
        classifications, seconds = {SIZE_RULE: found.by_size}, {SIZE_RULE: time.process_time() - started}
        if candidate := self._candidate:
            started = time.process_time()
            classifications[candidate.name] = self._classify(candidate, pixels, found.tissues)
            seconds[candidate.name] = time.process_time() - started
        undo = orientation.undo
        classifications = {
            name: replace(one, attention=undo(one.attention), shown=undo(one.shown))
            for name, one in classifications.items()
        }
        return LgePrediction(
            TissueMap(undo(found.tissues.values)),
            found.agreement,
            found.slice_agreements,
            classifications,
            seconds,
            found.unsure_percent,
            None if found.right_ventricle is None else undo(found.right_ventricle),
            found.late_probability,
        )

    def _classify(self, candidate: Candidate, pixels: Array, tissues: TissueMap) -> Classification:
        roi = classifier_roi(candidate.arrangement, tissues, self._recipe.segmenter.margin)
        squares, explained = for_classifier(pixels, roi, self._recipe.classifiers, candidate.clahe), []
        for trunks, heads in self._ensembles:
            maps = [top_maps(trunk, squares, self.runtime) for trunk in trunks]
            explained += [head.explain(maps) for head in heads]
        return classification(explained, roi, pixels.shape[1:])
