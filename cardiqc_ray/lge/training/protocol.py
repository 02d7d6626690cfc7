"""Segmenters, then classifiers, in every fold; a choice by cross-validation; and one look at the test patients."""

from collections.abc import Mapping
from functools import partial

from cardiqc_ray.core.errors import CardiqcError
from cardiqc_ray.learn.split import Split, split_patients
from cardiqc_ray.learn.workers import Workers
from cardiqc_ray.lge.bundle import InfarctIndex, backbone_file, classifier_file
from cardiqc_ray.lge.config import SIZE_RULE, Backbone, InfarctRecipe
from cardiqc_ray.lge.contrast import Contrasts
from cardiqc_ray.lge.preparation import classifier_roi
from cardiqc_ray.lge.training.cases import LgeCase, diagnoses
from cardiqc_ray.lge.training.classifiers import ClassifierData, plan_classifiers
from cardiqc_ray.lge.training.evaluator import evaluate_cases
from cardiqc_ray.lge.training.from_cine import FromCine, phantom_cases
from cardiqc_ray.lge.training.magnitude import magnitude_copy
from cardiqc_ray.lge.training.scoring import ScoredPatients, calibrate, fit_interval
from cardiqc_ray.lge.training.unets import plan_unets
from cardiqc_ray.methods.contrast import may_be_phase_sensitive
from cardiqc_ray.nets.bundle import sha256
from cardiqc_ray.storage.locations import Location

_FEWEST_OF_A_CLASS = 2
_KNOWS_MAGNITUDE_FROM = 0.2


def split_exams(exams: Mapping[str, LgeCase], recipe: InfarctRecipe) -> Split:
    """By the patients' keys, and so by their images alone."""
    split = split_patients(diagnoses(exams.values()), recipe.data.test_share, recipe.data.folds, recipe.seed)
    ill = sum(exams[key].abnormal for key in split.development)
    if min(ill, well := len(split.development) - ill) < _FEWEST_OF_A_CLASS:
        raise CardiqcError(
            f"Outside the test there are {ill} patients with an infarct and {well} without. "
            f"A probability needs at least {_FEWEST_OF_A_CLASS} of each."
        )
    return split


def train_bundle(
    exams: Mapping[str, LgeCase],
    split: Split,
    recipe: InfarctRecipe,
    weights: Mapping[Backbone, bytes],
    cine: FromCine,
    folder: Location,
    workers: Workers,
) -> tuple[InfarctIndex, dict[str, bytes], ScoredPatients, ScoredPatients]:
    """The index and the files, and the patients as scored out of fold, in the order of the folds, and in the test."""
    folds = {key: fold for fold, keys in enumerate(split.folds) for key in keys}
    development, config = {key: exams[key] for key in folds}, recipe.classifiers
    files = _train_unets(development, split, recipe, cine, folder, workers)
    cases: list[tuple[tuple[int, ...], LgeCase]] = [((fold,), exams[key]) for key, fold in folds.items()]
    signed = [(fold, case) for fold, case in cases if may_be_phase_sensitive(case.pixels)]
    copies = [(fold, magnitude_copy(case)) for fold, case in signed]
    out_of_fold = evaluate_cases(workers, "Segmenting out of fold", recipe, files, None, [*cases, *copies])
    patient_scores = dict(zip(folds, out_of_fold, strict=False))

    rois = {
        kind: {
            key: classifier_roi(kind, one.prediction.tissues, recipe.segmenter.margin)
            for key, one in patient_scores.items()
        }
        for kind in config.arrangements
    }
    data = ClassifierData(development, rois, weights)
    features, trials = plan_classifiers(recipe, data, split, folder)
    workers.run("Caching features", features, data)
    workers.run("Training the classifiers", trials, data)
    for trial in trials:
        for key, own in trial.scores().items():
            patient_scores[key].scores[trial.candidate.name] = own

    others = [calibrate([patient_scores[key] for key in split.without(fold)]) for fold in range(len(split.folds))]
    scored = partial(ScoredPatients.of, list(patient_scores.values()), [others[fold] for fold in folds.values()])
    ranking, candidates = scored(SIZE_RULE).ranking(), {one.name: one for one in config.candidates}
    validated, widest = scored(ranking[0]), recipe.widest_interval
    as_magnitude = ScoredPatients.of(out_of_fold[len(cases) :], [others[k] for (k,), _ in copies], SIZE_RULE)
    # One interval serves both forms of image, so it is fitted on both.
    rows = list(zip([*cases, *copies], [*validated.patients, *as_magnitude.patients], strict=True))
    intervals = [fit_interval([row for ((k,), _), row in rows if k != fold]) for fold in range(len(split.folds))]
    few_magnitudes = len(development) - len(signed) < _KNOWS_MAGNITUDE_FROM * len(development)
    known = Contrasts(
        magnitude=not few_magnitudes or recipe.segmenter.augmentation != "published",
        cine=bool(cine.cases and recipe.locator and not recipe.locator.left_only),
    )
    validated = validated.judged([intervals[fold] for fold in folds.values()], widest, known)
    developed = validated.summary(list(folds.values())) | {"ablation": validated.ablation(config.candidates)}
    if copies:
        developed["magnitude"] = as_magnitude.judged([intervals[k] for (k,), _ in copies], widest, known).summary()

    best = next((candidates[name] for name in ranking if name in candidates), None)
    kept = best if best and (config.keep or ranking[0] == best.name) else None
    if kept:
        own_trials = [trial for trial in trials if trial.candidate == kept]
        files |= {classifier_file(fold): trial.weights() for fold, trial in enumerate(own_trials)}
        files |= {backbone_file(backbone): weights[backbone] for backbone in kept.backbones if config.frozen}
    curves, interval = calibrate(validated.patient_scores), fit_interval([row for _, row in rows])
    curves = {name: curves[name] for name in (SIZE_RULE, *([kept.name] if kept else []))}

    cases = [(tuple(range(len(split.folds))), exams[key]) for key in split.test]
    final = evaluate_cases(workers, "Final test", recipe, files, kept, cases)
    tested = ScoredPatients.of(final, [curves] * len(cases), ranking[0]).judged([interval] * len(cases), widest, known)
    index = InfarctIndex(
        recipe=recipe,
        classifier=kept,
        decider=ranking[0],
        calibrations=curves,
        prevalence=sum(exam.abnormal for exam in development.values()) / len(development),
        phase_sensitive=not known.magnitude,
        tells_cine=known.cine,
        interval=interval,
        hashes={name: sha256(content) for name, content in files.items()},
        seen=sorted(exam.likeness for exam in development.values()),
        scores=tested.summary(),
        development=developed | {"cine_patients": len(cine.cases), "cine_licence": cine.licence},
    )
    return index, files, validated, tested


def _train_unets(
    cases: Mapping[str, LgeCase],
    split: Split,
    recipe: InfarctRecipe,
    cine: FromCine,
    folder: Location,
    workers: Workers,
) -> dict[str, bytes]:
    """Each fold's segmenter and locator, by their files' names."""
    cases = {**cases, **{case.key: case for case in (*cine.cases, *phantom_cases(recipe.data.phantoms))}}
    first, trials = plan_unets(recipe, cases, split, cine, folder)
    if recipe.locator and not recipe.locator.left_only and not all(trial.done for trial in trials):
        cases |= {case.key: case for case in cine.with_right_ventricles([cases[key] for key in split.development])}
    workers.run("Learning from cines", first, cases)
    workers.run("Training the segmenters", trials, cases)
    return {f"{trial.name}.safetensors": trial.weights() for trial in trials}
