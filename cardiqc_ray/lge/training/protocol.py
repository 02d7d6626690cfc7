"""The steps of infarct training: segmenters and classifiers in each fold, a choice among them, and one final test."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from cardiqc_ray.core.errors import CardiqcError
from cardiqc_ray.learn.outputs import file_hashes
from cardiqc_ray.learn.split import Split, split_sets
from cardiqc_ray.learn.workers import Workers
from cardiqc_ray.lge.bundle import InfarctIndex, backbone_file, classifier_file
from cardiqc_ray.lge.config import SIZE_RULE, Backbone, Candidate, Classifiers, InfarctRecipe
from cardiqc_ray.lge.contrast import Contrasts
from cardiqc_ray.lge.preparation import classifier_roi
from cardiqc_ray.lge.training.cases import LgeCase, diagnoses
from cardiqc_ray.lge.training.classifiers import ClassifierData, ClassifierTrial, plan_classifiers
from cardiqc_ray.lge.training.evaluator import evaluate_cases
from cardiqc_ray.lge.training.from_cine import FromCine, phantom_cases
from cardiqc_ray.lge.training.magnitude import magnitude_copy
from cardiqc_ray.lge.training.patient_scores import PatientScores
from cardiqc_ray.lge.training.records import InfarctScores
from cardiqc_ray.lge.training.scoring import ScoredPatients, calibrate, fit_interval
from cardiqc_ray.lge.training.unets import plan_unets
from cardiqc_ray.methods.contrast import may_be_phase_sensitive
from cardiqc_ray.storage.locations import Location

_FEWEST_PATIENTS_OF_A_CLASS = 2
# A bundle knows magnitude images if at least this share of its patients had them, or if its augmentation made some.
_FEWEST_MAGNITUDE_SHARE = 0.2


class TrainedBundle(NamedTuple):
    """A bundle's index and files, and its evidence. The patients in `out_of_fold` are in the order of the folds."""

    bundle_index: InfarctIndex
    files: dict[str, bytes]
    out_of_fold: ScoredPatients
    development_scores: InfarctScores
    tested: ScoredPatients
    test_scores: InfarctScores


def split_exams(exams: Mapping[str, LgeCase], recipe: InfarctRecipe) -> Split:
    """Split the patients by their keys, so that the split depends on their images and not on their names."""
    split = split_sets([(diagnoses(exams.values()), recipe.data.test_share)], recipe.data.folds, recipe.seed)
    abnormal = sum(exams[key].abnormal for key in split.development)
    if min(abnormal, normal := len(split.development) - abnormal) < _FEWEST_PATIENTS_OF_A_CLASS:
        raise CardiqcError(
            f"Outside the test there are {abnormal} patients with an infarct and {normal} without. "
            f"A probability needs at least {_FEWEST_PATIENTS_OF_A_CLASS} of each."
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
) -> TrainedBundle:
    """Train the networks, choose the decider by cross-validation, calibrate it, and score it on the test patients."""
    fold_of = split.fold_of
    development, config = {key: exams[key] for key in fold_of}, recipe.classifiers
    files = _train_unets(development, split, recipe, cine, folder, workers)

    # Each phase-sensitive stack is also scored as a magnitude image.
    phase_sensitive = [key for key, case in development.items() if may_be_phase_sensitive(case.pixels)]
    cases = [((fold_of[key],), case) for key, case in development.items()]
    cases += [((fold_of[key],), magnitude_copy(exams[key])) for key in phase_sensitive]
    folds, copy_folds = list(fold_of.values()), [fold_of[key] for key in phase_sensitive]
    raw_scores = evaluate_cases(workers, "Segmenting out of fold", recipe, files, None, cases)
    originals, copies = dict(zip(development, raw_scores, strict=False)), raw_scores[len(development) :]
    trials = _train_classifiers(development, originals, split, recipe, weights, folder, workers)

    # Out of fold, a patient's calibration and interval are fitted on the other folds.
    curves = [calibrate([originals[key] for key in split.without(fold)]) for fold in range(len(split.folds))]
    patients, patient_curves = list(originals.values()), [curves[fold] for fold in folds]
    ranking = ScoredPatients.of(patients, patient_curves, SIZE_RULE).ranking()
    validated = ScoredPatients.of(patients, patient_curves, decider := ranking[0])
    as_magnitude = ScoredPatients.of(copies, [curves[fold] for fold in copy_folds], SIZE_RULE)
    # One interval serves both forms of image, so it is fitted on both.
    rows = list(zip(folds + copy_folds, validated.patient_rows + as_magnitude.patient_rows, strict=True))
    intervals = [fit_interval([row for k, row in rows if k != fold]) for fold in range(len(split.folds))]
    few_magnitudes = len(development) - len(phase_sensitive) < _FEWEST_MAGNITUDE_SHARE * len(development)
    known = Contrasts(
        magnitude=not few_magnitudes or recipe.segmenter.augmentation != "published",
        cine=bool(cine.cases and recipe.locator and not recipe.locator.left_only),
    )
    widest = recipe.widest_interval
    validated = validated.judged([intervals[fold] for fold in folds], widest, known)
    development_scores = validated.summary(folds)
    development_scores["ablation"] = validated.ablation(config.candidates)
    if copies:
        as_magnitude = as_magnitude.judged([intervals[fold] for fold in copy_folds], widest, known)
        development_scores["magnitude"] = as_magnitude.summary()
    development_scores |= {"cine_patients": len(cine.cases), "cine_licence": cine.licence}

    kept = _classifier_to_keep(ranking, config)
    if kept:
        kept_trials = [trial for trial in trials if trial.candidate == kept]
        files |= {classifier_file(fold): trial.weights() for fold, trial in enumerate(kept_trials)}
        files |= {backbone_file(backbone): weights[backbone] for backbone in kept.backbones if config.frozen}
    every_curve, interval = calibrate(patients), fit_interval([row for _, row in rows])
    calibrations = {name: every_curve[name] for name in (SIZE_RULE, *([kept.name] if kept else []))}

    test = [(tuple(range(len(split.folds))), exams[key]) for key in split.test]
    raw_scores = evaluate_cases(workers, "Final test", recipe, files, kept, test)
    tested = ScoredPatients.of(raw_scores, [calibrations] * len(test), decider)
    tested = tested.judged([interval] * len(test), widest, known)
    test_scores = tested.summary()
    index = InfarctIndex(
        recipe=recipe,
        classifier=kept,
        decider=decider,
        calibrations=calibrations,
        prevalence=sum(exam.abnormal for exam in development.values()) / len(development),
        phase_sensitive=not known.magnitude,
        tells_cine=known.cine,
        interval=interval,
        hashes=file_hashes(files),
        seen=sorted(exam.likeness for exam in development.values()),
        scores=dict(test_scores),
        development=dict(development_scores),
    )
    return TrainedBundle(index, files, validated, development_scores, tested, test_scores)


def _classifier_to_keep(ranking: Sequence[str], config: Classifiers) -> Candidate | None:
    """Pick the best classifier, if it beat the infarct's size or the config keeps one anyway."""
    candidates = {candidate.name: candidate for candidate in config.candidates}
    best = next((candidates[name] for name in ranking if name in candidates), None)
    return best if best and (config.keep or ranking[0] == best.name) else None


def _train_classifiers(
    cases: Mapping[str, LgeCase],
    out_of_fold: Mapping[str, PatientScores],
    split: Split,
    recipe: InfarctRecipe,
    weights: Mapping[Backbone, bytes],
    folder: Location,
    workers: Workers,
) -> list[ClassifierTrial]:
    """Train every candidate in every fold, and add its scores on the patients left out to `out_of_fold`."""
    rois = {
        arrangement: {
            key: classifier_roi(arrangement, patient.prediction.tissues, recipe.segmenter.margin)
            for key, patient in out_of_fold.items()
        }
        for arrangement in recipe.classifiers.arrangements
    }
    data = ClassifierData(cases, rois, weights)
    features, trials = plan_classifiers(recipe, data, split, folder)
    workers.run("Caching features", features, data)
    workers.run("Training the classifiers", trials, data)
    for trial in trials:
        for key, scores in trial.scores().items():
            out_of_fold[key].scores[trial.candidate.name] = scores
    return trials


def _train_unets(
    cases: Mapping[str, LgeCase],
    split: Split,
    recipe: InfarctRecipe,
    cine: FromCine,
    folder: Location,
    workers: Workers,
) -> dict[str, bytes]:
    """Train each fold's segmenter and locator, and return their weights by file name."""
    cases = {**cases, **{case.key: case for case in (*cine.cases, *phantom_cases(recipe.data.phantoms))}}
    pretraining, trials = plan_unets(recipe, cases, split, cine, folder)
    if recipe.locator and not recipe.locator.left_only and not all(trial.done for trial in trials):
        cases |= {case.key: case for case in cine.with_right_ventricles([cases[key] for key in split.development])}
    workers.run("Learning from cines", pretraining, cases)
    workers.run("Training the segmenters", trials, cases)
    return {f"{trial.name}.safetensors": trial.weights() for trial in trials}
