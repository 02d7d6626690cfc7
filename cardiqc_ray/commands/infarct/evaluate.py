"""`cardiqc infarct evaluate`: a bundle against reference masks."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from cardiqc_ray.cluster.dataflow import Lost, through_models
from cardiqc_ray.cluster.session import Session
from cardiqc_ray.commands.evaluate import Evaluation
from cardiqc_ray.commands.progress import SILENT, Progress
from cardiqc_ray.commands.runs import check_recipe
from cardiqc_ray.core.config import Resources
from cardiqc_ray.core.errors import CardiqcError
from cardiqc_ray.core.infarct_config import Candidate, InfarctConfig, InfarctRecipe
from cardiqc_ray.core.types import Row
from cardiqc_ray.io.atomic import write_bytes, write_json
from cardiqc_ray.io.folders import claim, private_folder
from cardiqc_ray.io.locations import Location, locate
from cardiqc_ray.io.settings import read_settings
from cardiqc_ray.io.tables import write_table
from cardiqc_ray.methods.infarct.likeness import alike
from cardiqc_ray.models.infarct.bundle import InfarctIndex, open_infarct_bundle
from cardiqc_ray.report.infarct import evaluation_page
from cardiqc_ray.report.pages import counted
from cardiqc_ray.training.infarct.cases import Exam
from cardiqc_ray.training.infarct.dataset import read_exams
from cardiqc_ray.training.infarct.examiner import Sitting, build_examiner
from cardiqc_ray.training.infarct.marks import Marked
from cardiqc_ray.training.infarct.scoring import Scored
from cardiqc_ray.training.infarct.tables import all_tables


def evaluate(
    data: Location | str,
    out: Location | str,
    *,
    bundle: Location | str | None = None,
    config: Path | None = None,
    address: str | None = None,
    progress: Progress = SILENT,
) -> Evaluation:
    """Score the bundle on the patients under `data` that it was neither trained nor calibrated on."""
    models, settings = open_infarct_bundle(bundle), read_settings(config, InfarctConfig)
    data, out, index = locate(data), locate(out), models.index
    check_recipe(settings, index.recipe)
    with claim(out, "infarct-evaluation"), Session(address) as session:
        exams, notes = distinct_exams(data, progress)
        unseen = [exam for exam in exams.values() if not any(alike(exam.likeness, known) for known in index.seen)]
        if not unseen:
            raise CardiqcError(f"The bundle was trained or calibrated on every patient in {data}: none can score it.")
        if seen := len(exams) - len(unseen):
            notes.append(f"{counted(seen, 'patient')} left out: the bundle was trained or calibrated on them.")
        examine, folds = Examiner(session, index.recipe, settings.resources, progress), range(index.recipe.data.folds)
        marked = examine("Scoring patients", models.files, index.classifier, [(exam, tuple(folds)) for exam in unseen])
        scored = Scored.of(marked, [index.calibrations] * len(marked))
        scores = scored.summary(index.decider) | {"bundle": models.hash, "patients_seen": seen}
        write_table(out / "patients.parquet", scored.patients)
        write_table(out / "slices.parquet", scored.slices)
        write_table(
            private_folder(out) / "names.parquet", [{"patient": k, "name": one.name} for k, one in enumerate(unseen)]
        )
        write_json(out / "scores.json", scores | {"cross_validation": index.development})
        write_page(out, index, scores, scored, notes)
    return Evaluation(out, scores, notes)


def distinct_exams(data: Location, progress: Progress) -> tuple[dict[str, Exam], list[str]]:
    """And notes on those left out, which name none."""
    dataset = read_exams(data)
    for name, reason in dataset.left_out.items():
        progress.say(f"{name} was left out: {reason}.")
    for repeat, first in dataset.repeats.items():
        progress.say(f"{repeat} shows the same scan as {first}, and was left out.")
    reasons = Counter([*dataset.left_out.values(), *["it shows the same scan as another"] * len(dataset.repeats)])
    return dataset.exams, [f"{counted(count, 'stack')} left out: {reason}." for reason, count in reasons.items()]


def write_page(folder: Location, index: InfarctIndex, scores: Row, scored: Scored, notes: Sequence[str]) -> None:
    parts = {
        "Patients that the bundle never saw": all_tables(scores),
        "The bundle's own cross-validation, on its training data": all_tables(index.development),
    }
    write_bytes(folder / "index.html", evaluation_page(parts, scored.patients, [*notes, index.decision_rule]))


def _as_it_is(sitting: Sitting) -> Sitting:
    return sitting


@dataclass(frozen=True)
class Examiner:
    session: Session
    recipe: InfarctRecipe
    resources: Resources
    progress: Progress

    def __call__(
        self, task: str, files: Mapping[str, bytes], classifier: Candidate | None, sittings: Sequence[Sitting]
    ) -> list[Marked]:
        build, marked = (
            partial(build_examiner, self.recipe, files, classifier, self.resources.batch),
            dict[str, Marked](),
        )
        for outcome in through_models(self.session, sittings, _as_it_is, build, self.resources):
            if isinstance(outcome, Lost):  # A score without that patient would flatter the bundle.
                raise CardiqcError(f"{outcome.item[0].name} {outcome.cause}.")
            marked[outcome[0]] = outcome[1]
            self.progress.count(task, len(marked), len(sittings))
        return [marked[exam.key] for exam, _ in sittings]
