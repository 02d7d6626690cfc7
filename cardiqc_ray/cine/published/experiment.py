"""Does enhancing the images, or filtering the slices, train a better segmenter?"""

from collections.abc import Sequence

import numpy as np

from cardiqc_ray.cine.published.slice_dice import STRUCTURES, DiceTrial, read_dice
from cardiqc_ray.cine.training.cases import Case
from cardiqc_ray.cine.training.networks import plan_trial, teachable, what_is_learnt
from cardiqc_ray.cine.training.score_text import ARMS
from cardiqc_ray.cine.training.slices import Selection
from cardiqc_ray.core.config import Config
from cardiqc_ray.core.types import Row
from cardiqc_ray.learn.paired import paired
from cardiqc_ray.learn.workers import Workers
from cardiqc_ray.storage.locations import Location

# The last asks whether the gate chooses better than chance.
PAIRS = (("enhanced", "raw"), ("filtered", "enhanced"), ("filtered", "raw"), ("filtered", "random"))


def as_many_at_random(cases: Sequence[Case], kept: Selection, rng: np.random.Generator) -> Selection:
    """As many with a ventricle, and as many without: a gate mustn't win merely by dropping the empty slices."""
    verdicts = np.concatenate([kept[case.name].ravel() for case in cases])
    shown = np.concatenate([labels.ventricle.any((1, 2)) for case in cases for labels in case.labels])
    for alike in (shown, ~shown):
        verdicts[alike] = rng.permutation(verdicts[alike])
    parts = np.split(verdicts, np.cumsum([kept[case.name].size for case in cases])[:-1])
    return {case.name: part.reshape(kept[case.name].shape) for case, part in zip(cases, parts, strict=True)}


def run_arms(
    training: Sequence[Case],
    test: Sequence[Case],
    kept: Selection,
    settings: Config,
    folder: Location,
    workers: Workers,
) -> list[Row]:
    """A row of Dice for each arm, repeat and test slice with a ventricle that `kept` retains.

    Within a repeat, the arms start from the same weights.
    """
    segmenter = settings.segmenter.model_copy(update={"schedule": settings.compare.schedule})
    enhanced = settings.recipe.model_copy(update={"segmenter": segmenter})
    recipes = {
        arm: enhanced.model_copy(
            update={"enhancement": enhanced.enhancement.model_copy(update={"filters": arm != "raw"})}
        )
        for arm in ARMS
    }
    learnt, schema = what_is_learnt(training, enhanced)
    training = teachable(training, learnt)
    filtered, trials = {case.name: kept[case.name] for case in training}, {}
    for repeat in range(settings.compare.repeats):
        selections = {
            "filtered": filtered,
            "random": as_many_at_random(training, kept, np.random.default_rng([settings.seed, repeat])),
        }
        for arm in ARMS:
            name, kind = f"{arm}-{repeat}", len(segmenter.networks) - 1
            network = plan_trial(
                name, recipes[arm], kind, training, folder, selections.get(arm), f"repeat-{repeat}", schema
            )
            trials[arm, repeat] = DiceTrial.plan(name, [network], test)
    workers.run("Training the arms", list(trials.values()), [*training, *test])
    rows, patients = [], list(dict.fromkeys(case.patient for case in test))
    for (arm, repeat), trial in trials.items():
        scores = read_dice([trial])
        for exam, case in enumerate(test):
            for phase, frame in case.stack.phases.items():
                who = {"patient": patients.index(case.patient), "exam": exam, "group": case.group, "phase": phase}
                for k in np.flatnonzero(kept[case.name][frame] & case.labels[frame].ventricle.any((1, 2))).tolist():
                    dice = dict(zip(STRUCTURES, scores[case.name][frame, k].tolist(), strict=True))
                    rows.append({"arm": arm, "repeat": repeat} | who | {"slice_index": k} | dice)
    return rows


def pair_up(rows: Sequence[Row]) -> list[Row]:
    """The paired statistics, for all patients (a `group` of None) and for each group."""
    repeats, results = 1 + max(row["repeat"] for row in rows), []
    for group in [None, *sorted({row["group"] for row in rows if row["group"]})]:
        own = {arm: [row for row in rows if row["arm"] == arm and group in (None, row["group"])] for arm in ARMS}
        patients = np.array([row["patient"] for row in own["raw"] if row["repeat"] == 0])
        for structure in STRUCTURES:
            dice = {arm: np.array([row[structure] for row in own[arm]]).reshape(repeats, -1) for arm in ARMS}
            results += [
                {"group": group, "structure": structure, "arm": arm, "against": against} | figures
                for arm, against in PAIRS
                if (figures := paired(dice[arm], dice[against], patients))
            ]
    return results
