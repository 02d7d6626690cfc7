"""Plans and runs the classifiers' trials: caching a frozen backbone's features, and training a candidate in a fold."""

import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass

import numpy as np
import safetensors.torch
import torch
from torch import Tensor
from torch.nn import functional

from cardiqc_ray.core.types import Array
from cardiqc_ray.learn.loop import BatchLoss, Report
from cardiqc_ray.learn.split import Split
from cardiqc_ray.learn.trials import TrainingTrial, digest
from cardiqc_ray.lge.config import Arrangement, Backbone, Candidate, Classifiers, InfarctRecipe
from cardiqc_ray.lge.nets.backbones import Trunk, count_parameters
from cardiqc_ray.lge.nets.classifiers import Classifier, Head, classification, top_maps
from cardiqc_ray.lge.preparation import for_classifier
from cardiqc_ray.lge.roi import Roi
from cardiqc_ray.lge.training.cases import LgeCase
from cardiqc_ray.lge.training.patient_scores import DeciderScores
from cardiqc_ray.lge.training.unets import plan_for
from cardiqc_ray.nets.bundle import sha256
from cardiqc_ray.nets.runtime import Runtime, use_threads
from cardiqc_ray.nets.weights import filled
from cardiqc_ray.storage.atomic import write_bytes, write_json
from cardiqc_ray.storage.locations import Location


@dataclass(frozen=True)
class ClassifierData:
    """What the trials read: the patients outside the test, their crops, and the backbones' pretrained weights.

    A crop of the serial arrangement comes from the segmenter that didn't learn from its patient.
    """

    exams: Mapping[str, LgeCase]
    rois: Mapping[Arrangement, Mapping[str, Roi]]
    weights: Mapping[Backbone, bytes]

    def squares(self, key: str, candidate: Candidate, config: Classifiers, views: int) -> Array:
        """Return a patient's images (view, slice, size, size) as this candidate sees them."""
        pixels, roi = self.exams[key].pixels, self.rois[candidate.arrangement][key]
        return np.stack([for_classifier(pixels, roi, config, candidate.clahe, view) for view in range(views)])


@dataclass(frozen=True)
class FeatureTrial:
    """Stores each patient's top maps (view, slice, channel, row, column) from the one backbone of `source`."""

    source: Candidate
    config: Classifiers
    path: Location

    @property
    def name(self) -> str:
        return f"features of {self.source.name}"

    @property
    def done(self) -> bool:
        return self.path.exists()

    def __call__(self, data: ClassifierData, gpu: bool, threads: int, report: Report) -> None:
        use_threads(threads)
        runtime, (backbone,) = Runtime.choose(gpu), self.source.backbones
        trunk = runtime.place(Trunk(backbone, data.weights[backbone]).eval())
        started, maps = time.process_time(), {}
        for key in data.exams:
            squares = data.squares(key, self.source, self.config, self.config.views)
            maps[key] = torch.stack([top_maps(trunk, view, runtime) for view in squares]).half().contiguous().cpu()
        seconds = (time.process_time() - started) / sum(views.shape[:2].numel() for views in maps.values())
        costs = {"seconds": torch.tensor(seconds), "parameters": torch.tensor(count_parameters([trunk]))}
        write_bytes(self.path, safetensors.torch.save(maps | costs))


@dataclass(frozen=True)
class ClassifierTrial(TrainingTrial):
    """Learns from its plan's patients, and scores those `left_out`. With cached `features`, only the head learns."""

    candidate: Candidate
    config: Classifiers
    left_out: list[str]
    features: list[Location]
    result: Location

    @property
    def done(self) -> bool:
        return self.result.exists()

    def __call__(self, data: ClassifierData, gpu: bool, threads: int, report: Report) -> None:
        runtime, config, first = self.start_on(gpu, threads), self.config, self.left_out[0]
        cached = [safetensors.torch.load(path.read_bytes()) for path in self.features]
        classifier = None if cached else Classifier(self.candidate, config, data.weights)
        head = (
            classifier.head
            if classifier
            else Head([stored[first].shape[2] for stored in cached], self.candidate.hybrid, config)
        )
        network = runtime.place(classifier or head)

        def inputs(key: str, views: int = config.views) -> list[Tensor]:
            """Return each backbone's cached maps, or else the images, as (view, slice, channel, row, column)."""
            if cached:
                return [stored[key] for stored in cached]
            return [torch.from_numpy(data.squares(key, self.candidate, config, views))[:, :, None].half()]

        def loss_on(keys: Sequence[str]) -> tuple[BatchLoss, int]:
            parts = [torch.cat(patients, 1).flatten(0, 1) for patients in zip(*map(inputs, keys), strict=True)]
            abnormal = np.concatenate([data.exams[key].tissues.infarct.any((1, 2)) for key in keys])
            targets = torch.from_numpy(abnormal).long().repeat(config.views).to(runtime.device)
            weights = 1 / targets.bincount(minlength=2).clamp_min(1)

            def loss(rng: np.random.Generator, progress: float) -> Tensor:
                chosen = torch.from_numpy(rng.integers(len(targets), size=config.schedule.batch))
                batch = [part[chosen].to(runtime.device).float() for part in parts]
                with runtime.autocast():
                    logits = network(batch if cached else batch[0])
                return functional.cross_entropy(logits.float(), targets[chosen], weights)

            return loss, len(targets)

        self.train(network, loss_on, (lambda metrics: None) if cached else report)
        filled(network, self.weights()).eval()
        parameters = count_parameters([network]) + sum(int(stored["parameters"]) for stored in cached)
        cached_seconds_per_slice = sum(float(stored["seconds"]) for stored in cached)
        scores = {}
        for key in self.left_out:
            exam, started = data.exams[key], time.process_time()
            maps = [part[0].to(runtime.device).float() for part in inputs(key, 1)]
            if classifier:
                maps = [top_maps(trunk, maps[0][:, 0].cpu().numpy(), runtime) for trunk in classifier.trunks]
            classified = classification(
                [head.explain(maps)], data.rois[self.candidate.arrangement][key], exam.pixels.shape[1:]
            )
            seconds = time.process_time() - started + len(exam.pixels) * cached_seconds_per_slice
            scores[key] = asdict(DeciderScores.of(classified, exam.tissues, seconds, parameters))
        write_json(self.result, scores)

    def scores(self) -> dict[str, DeciderScores]:
        return {key: DeciderScores(**stored) for key, stored in json.loads(self.result.read_bytes()).items()}


def plan_classifiers(
    recipe: InfarctRecipe, data: ClassifierData, split: Split, folder: Location
) -> tuple[list[FeatureTrial], list[ClassifierTrial]]:
    """Return the trials that cache features, and a training trial for each scenario, arrangement and fold."""
    config, features, trials = recipe.classifiers, dict[Candidate, FeatureTrial](), list[ClassifierTrial]()
    weight_hashes = {backbone: sha256(content) for backbone, content in data.weights.items()}
    training_settings = config.model_dump(include={"frozen", "dense", "dropout", "transformer", "schedule"})
    for candidate in config.candidates:
        rois = data.rois[candidate.arrangement]
        crops = [(key, roi.centres.tolist(), roi.width, roi.height) for key, roi in rois.items()]
        sources = [candidate.model_copy(update={"scenario": backbone}) for backbone in candidate.backbones]
        feature_hashes = [
            digest(source, weight_hashes.get(source.backbones[0]), crops, config.size, config.clahe, config.views)
            for source in sources
        ]
        if config.frozen:
            for source, hashed in zip(sources, feature_hashes, strict=True):
                features[source] = FeatureTrial(source, config, folder / f"features-{hashed}.safetensors")
        paths = [features[source].path for source in sources if config.frozen]
        for fold, left_out in enumerate(split.folds):
            # Named alike with and without CLAHE, so that the ablation's two arms draw the same batches.
            stem, training = f"{candidate.scenario}-{candidate.arrangement}-{fold}", split.without(fold)
            exams = [data.exams[key] for key in training]
            plan = plan_for(stem, recipe.seed, exams, config.schedule, [feature_hashes, training_settings], folder)
            result = folder / plan.checkpoint.name.replace(".pt", ".json")
            trials.append(
                ClassifierTrial(f"{candidate.name}, fold {fold}", plan, candidate, config, left_out, paths, result)
            )
    return list(features.values()), trials
