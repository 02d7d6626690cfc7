"""`cardiqc infarct evaluate` scores a bundle against reference masks."""

from pathlib import Path

from cardiqc_ray.cluster.session import Session
from cardiqc_ray.core.progress import SILENT, Progress
from cardiqc_ray.learn.outputs import Evaluation, check_any_unseen, write_scores
from cardiqc_ray.learn.workers import Workers
from cardiqc_ray.lge.bundle import open_infarct_bundle
from cardiqc_ray.lge.config import InfarctConfig
from cardiqc_ray.lge.report.evaluation import write_evaluation_page
from cardiqc_ray.lge.training.dataset import distinct_exams
from cardiqc_ray.lge.training.evaluator import evaluate_cases
from cardiqc_ray.lge.training.likeness import alike
from cardiqc_ray.lge.training.records import InfarctScores
from cardiqc_ray.lge.training.scoring import ScoredPatients
from cardiqc_ray.nets.bundle import check_recipe
from cardiqc_ray.report.pages import counted
from cardiqc_ray.storage.folders import claim
from cardiqc_ray.storage.locations import Location, locate
from cardiqc_ray.storage.settings import read_settings


def evaluate(
    data: Location | str,
    out: Location | str,
    *,
    bundle: Location | str | None = None,
    config: Path | None = None,
    address: str | None = None,
    progress: Progress = SILENT,
) -> Evaluation[InfarctScores]:
    """Score the bundle on the patients under `data` that it was neither trained nor calibrated on."""
    models, settings = open_infarct_bundle(bundle), read_settings(config, InfarctConfig)
    data, out, index = locate(data), locate(out), models.index
    check_recipe(settings, index.recipe)
    with claim(out, "infarct-evaluation"), Session(address) as session:
        exams, notes = distinct_exams(data, progress, without_misfits=True)
        unseen = [exam for exam in exams.values() if not any(alike(exam.likeness, known) for known in index.seen)]
        check_any_unseen(unseen, data)
        if seen := len(exams) - len(unseen):
            notes.append(f"{counted(seen, 'patient')} left out: the bundle was trained or calibrated on them.")
        workers, folds = Workers(session, settings.resources, out, progress), tuple(range(index.recipe.data.folds))
        cases = [(folds, exam) for exam in unseen]
        patient_scores = evaluate_cases(
            workers, "Scoring patients", index.recipe, models.files, index.classifier, cases
        )
        scored = ScoredPatients.of(patient_scores, [index.calibrations] * len(cases), index.decider)
        scored = scored.judged([index.interval] * len(cases), index.recipe.widest_interval, index.contrasts)
        scores = scored.summary() | {"bundle": models.hash, "patients_seen": seen}
        names = [{"patient": k, "name": exam.name} for k, exam in enumerate(unseen)]
        write_scores(out, {**scores, "cross_validation": index.development}, scored.patients, scored.slices, names)
        write_evaluation_page(out, index, scores, scored.patient_rows, notes)
    return Evaluation(out, scores, notes)
