"""The published experiment: whether enhancing the images, or filtering the slices, trains a better segmenter."""

from collections.abc import Sequence

import numpy as np

from cardiqc_ray.cine.published.arms import ARMS, ArmSlice
from cardiqc_ray.cine.published.quality_labels import ventricle_slices
from cardiqc_ray.cine.published.slice_dice import DiceTrial, read_dice
from cardiqc_ray.cine.training.cases import Case
from cardiqc_ray.cine.training.networks import plan_trial, teachable, what_is_learnt
from cardiqc_ray.cine.training.slices import Selection
from cardiqc_ray.core.config import Config, Recipe
from cardiqc_ray.core.errors import CardiqcError
from cardiqc_ray.core.types import Array
from cardiqc_ray.learn.workers import Workers
from cardiqc_ray.storage.locations import Location


def run_arms(
    training: Sequence[Case],
    test: Sequence[Case],
    kept: Selection,
    settings: Config,
    folder: Location,
    workers: Workers,
) -> list[ArmSlice]:
    """Train every repeat of every arm, and score each on the test slices with a ventricle that the gate `kept`.

    Within a repeat, the arms start from the same weights.
    """
    scored = {case.name: kept[case.name] & ventricle_slices(case) for case in test}
    if not _verdicts(training, kept).any() or _verdicts(test, scored).sum() < 2:
        raise CardiqcError(f"The {settings.curate.gate} gate keeps too few slices to train and to compare on.")
    learnt, schema = what_is_learnt(training, settings.recipe)
    training, trials = teachable(training, learnt), {}
    last_network = len(settings.segmenter.networks) - 1
    for repeat in range(settings.compare.repeats):
        selections = {
            "filtered": {case.name: kept[case.name] for case in training},
            "random": _random_control(training, kept, np.random.default_rng([settings.seed, repeat])),
        }
        for arm in ARMS:
            name, recipe = f"{arm}-{repeat}", _arm_recipe(settings, arm)
            network = plan_trial(
                name, recipe, last_network, training, folder, selections.get(arm), f"repeat-{repeat}", schema
            )
            trials[arm, repeat] = DiceTrial.plan(name, [network], test)
    workers.run("Training the arms", list(trials.values()), [*training, *test])

    rows, patients = list[ArmSlice](), list(dict.fromkeys(case.patient for case in test))
    for (arm, repeat), trial in trials.items():
        dice = read_dice([trial])
        for exam, case in enumerate(test):
            for phase, frame in case.stack.phases.items():
                for k in np.flatnonzero(scored[case.name][frame]).tolist():
                    trabeculae, myocardium, cavity = dice[case.name][frame, k].tolist()
                    rows.append(
                        ArmSlice(
                            arm=arm,
                            repeat=repeat,
                            patient=patients.index(case.patient),
                            exam=exam,
                            group=case.group,
                            phase=phase,
                            slice_index=k,
                            trabeculae=trabeculae,
                            myocardium=myocardium,
                            cavity=cavity,
                        )
                    )
    return rows


def describe_experiment(training: Sequence[Case], test: Sequence[Case], kept: Selection, settings: Config) -> str:
    """Say what the arms were trained and compared on."""
    verdicts = _verdicts(training, kept)
    return (
        f"Each arm was trained {settings.compare.repeats} times on {len({case.patient for case in training})} "
        f"patients. The {settings.curate.gate} gate, out of fold, rejected {(~verdicts).sum():,} of their "
        f"{len(verdicts):,} slices, and the control dropped as many at random, among slices with a ventricle and "
        "among those without. Dice is compared on the slices "
        f"with a ventricle that the gate keeps in {len({case.patient for case in test})} other patients."
    )


def _arm_recipe(settings: Config, arm: str) -> Recipe:
    segmenter = settings.segmenter.model_copy(update={"schedule": settings.compare.schedule})
    enhancement = settings.enhancement.model_copy(update={"filters": arm != "raw"})
    return settings.recipe.model_copy(update={"segmenter": segmenter, "enhancement": enhancement})


def _random_control(cases: Sequence[Case], kept: Selection, rng: np.random.Generator) -> Selection:
    """Keep as many slices as the gate did, at random.

    Slices with a ventricle and those without are drawn apart, so a gate can't win merely by dropping the empty ones.
    """
    verdicts, shown = _verdicts(cases, kept), np.concatenate([ventricle_slices(case).ravel() for case in cases])
    for alike in (shown, ~shown):
        verdicts[alike] = rng.permutation(verdicts[alike])
    parts = np.split(verdicts, np.cumsum([kept[case.name].size for case in cases])[:-1])
    return {case.name: part.reshape(kept[case.name].shape) for case, part in zip(cases, parts, strict=True)}


def _verdicts(cases: Sequence[Case], kept: Selection) -> Array:
    return np.concatenate([kept[case.name].ravel() for case in cases])
