"""Trains every network of a bundle, and beside them the detectors that leave out a fold."""

from collections.abc import Sequence
from dataclasses import dataclass

from cardiqc_ray.cine.bundle import CLEANER, DETECTOR, Networks
from cardiqc_ray.cine.presence.model import Presence
from cardiqc_ray.cine.published.quality_labels import fit_scale, label_slices
from cardiqc_ray.cine.published.quality_scale import QualityScale
from cardiqc_ray.cine.published.slice_dice import DiceTrial, read_dice
from cardiqc_ray.cine.training.cases import Case, phantom_cases
from cardiqc_ray.cine.training.networks import NetworkTrial, Role, plan_trial, teachable, what_is_learnt
from cardiqc_ray.cine.training.presence_fit import FittedPresence
from cardiqc_ray.cine.training.slices import Selection
from cardiqc_ray.cine.training.stored_networks import StoredNetwork
from cardiqc_ray.cluster.trials import Trial
from cardiqc_ray.core.config import Recipe
from cardiqc_ray.core.errors import UsageError
from cardiqc_ray.core.labels import LabelSchema
from cardiqc_ray.core.types import Array
from cardiqc_ray.learn.split import Split
from cardiqc_ray.learn.workers import Workers
from cardiqc_ray.nets.bundle import segmenter_file
from cardiqc_ray.storage.locations import Location


@dataclass(frozen=True)
class Trained:
    """The finished trials of a bundle's networks.

    `segmenters` has a list for each fold. Of `detectors` and `cleaners`, the last learnt from all folds.
    `qualities` has each case's labels (frame, slice), from the segmenters that didn't see it. Until `presence` is
    fitted, the networks decide by themselves where the ventricles end.
    """

    segmenters: list[list[NetworkTrial]]
    detectors: list[NetworkTrial]
    cleaners: list[NetworkTrial]
    scale: QualityScale
    qualities: dict[str, Array]
    schema: LabelSchema
    presence: FittedPresence
    derived_trabeculae: bool = False

    def blind_to(self, fold: int) -> Networks:
        """Return networks that never saw this fold. With `detector.folds: 0`, that holds only for the segmenters."""
        return self._networks(fold % max(1, len(self.detectors) - 1), [fold], self.presence.without_fold[fold])

    def whole(self) -> Networks:
        return self._networks(-1, range(len(self.segmenters)), self.presence.whole)

    def _networks(self, detector: int, folds: Sequence[int], presence: Presence) -> Networks:
        segmenters = [[trial.weights() for trial in self.segmenters[fold]] for fold in folds]
        detectors = self.detectors[detector].weights(), self.cleaners[detector].weights()
        return Networks(*detectors, segmenters, self.schema, presence, self.derived_trabeculae)


def files_of(networks: Networks) -> dict[str, bytes]:
    assert networks.cleaner
    segmenters = (content for fold in networks.segmenters for content in fold)
    files = {segmenter_file(member): content for member, content in enumerate(segmenters)}
    return {DETECTOR: networks.detector, CLEANER: networks.cleaner} | files


def train_networks(
    cases: Sequence[Case], split: Split, recipe: Recipe, folder: Location, workers: Workers, stored: Networks | None
) -> Trained:
    """Train the networks, or take the `stored` ones, and label each slice's quality.

    `cases` are those of the folds, never a test patient's.
    """
    learnt, schema = what_is_learnt(cases, recipe)
    if stored and stored.schema != schema:
        raise UsageError("The masks don't mark the ventricles that these networks learnt. Give the same labels.")
    cases, phantoms = (teachable(part, learnt) for part in (cases, phantom_cases(recipe.data.phantoms, recipe.seed)))
    folds, kinds = range(len(split.folds)), range(len(recipe.segmenter.networks))
    judged = [case for case in cases if case.has_bundle_convention]

    def plan(name: str, role: Role, without: Sequence[int], selection: Selection | None = None) -> NetworkTrial:
        if stored:
            assert stored.cleaner
            of_detectors = {"detector": stored.detector, "cleaner": stored.cleaner}
            weights = stored.segmenters[without[0]][role] if isinstance(role, int) else of_detectors[role]
            return StoredNetwork.of(weights, recipe, role, schema, folder)
        patients = set(split.without(*without))
        training = [case for case in cases if case.patient in patients] + phantoms
        return plan_trial(name, recipe, role, training, folder, selection, schema=schema)

    def plan_detectors(role: Role, selection: Selection | None = None) -> list[NetworkTrial]:
        count = min(recipe.detector.folds, len(folds))
        blind = [plan(f"{role}-fold-{k}", role, folds[k::count], selection) for k in range(count)]
        return [*blind, plan(str(role), role, [], selection)]

    segmenters = [[plan(f"segmenter-{fold * len(kinds) + k}", k, [fold]) for k in kinds] for fold in folds]
    scoring = [
        [DiceTrial.plan(trial.name, [trial], [case for case in judged if case.patient in held]) for trial in trials]
        for trials, held in zip(segmenters, split.folds, strict=True)
    ]
    # Planned even where they wait for the labels, so that a wrong file of weights is refused before hours are spent.
    detectors, cleaners = plan_detectors("detector"), plan_detectors("cleaner")
    waits = recipe.detector.slices == "high"
    first: list[Trial] = [*(trial for fold in scoring for trial in fold), *([] if waits else detectors), *cleaners]
    workers.run("Training networks", first, [*cases, *phantoms])

    scores = [read_dice(fold[k] for fold in scoring) for k in kinds]
    scale = fit_scale(judged, scores)
    qualities = label_slices(judged, scores, scale)
    if waits:
        detectors = plan_detectors("detector", {name: labels == "high" for name, labels in qualities.items()})
        workers.run("Training detectors", detectors, [*cases, *phantoms])
    unfitted = FittedPresence(Presence(), [Presence()] * len(folds))
    return Trained(segmenters, detectors, cleaners, scale, qualities, schema, unfitted)
