"""`cardiqc evaluate`: a bundle against reference masks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from cardiqc_ray.cluster.dataflow import Lost, through_models
from cardiqc_ray.cluster.session import Session
from cardiqc_ray.commands.curate import check_agrees
from cardiqc_ray.commands.progress import SILENT, Progress
from cardiqc_ray.core.config import Config, Recipe
from cardiqc_ray.core.errors import CardiqcError
from cardiqc_ray.core.types import Observation, Row
from cardiqc_ray.io.atomic import write_json
from cardiqc_ray.io.folders import claim, private_folder
from cardiqc_ray.io.label_maps import read_legend
from cardiqc_ray.io.locations import Location, locate
from cardiqc_ray.io.settings import read_config
from cardiqc_ray.io.tables import write_table
from cardiqc_ray.models.bundle import open_bundle
from cardiqc_ray.models.gate_file import load_gate
from cardiqc_ray.pipelines.stages import build_numbered_observer, prepare_numbered
from cardiqc_ray.report.evaluation import write_evaluation_page
from cardiqc_ray.training.cases import Case
from cardiqc_ray.training.dataset import read_cases, without_repeats
from cardiqc_ray.training.scoring import compare, summarise


@dataclass(frozen=True)
class Evaluation:
    folder: Location
    scores: Row
    notes: list[str]


def evaluate(
    data: Location | str,
    labels: str,
    out: Location | str,
    *,
    bundle: Location | str | None = None,
    config: Path | None = None,
    address: str | None = None,
    progress: Progress = SILENT,
) -> Evaluation:
    """Score the bundle on the patients under `data` that it was neither trained nor calibrated on."""
    models, settings, legend = open_bundle(bundle), read_config(config), read_legend(labels)
    check_agrees(settings, models)
    data, out = locate(data), locate(out)
    recipe, gate = models.index.recipe, load_gate(models, settings.curate.max_risk)
    with claim(out, "evaluation"), Session(address) as session:
        distinct, repeats = without_repeats(read_cases(data, legend))
        for note in repeat_notes(repeats):
            progress.say(note)
        cases = [case for case in distinct if set(models.index.seen).isdisjoint(case.fingerprints)]
        if not cases:
            raise CardiqcError(f"The bundle was trained or calibrated on every patient in {data}: none can score it.")
        observations = observe_cases(session, cases, recipe, models.files, settings, progress, "Scoring patients")
        patients, slices = compare(cases, observations, gate, recipe.gate.unreliable_dice)
        scores = summarise(patients, slices) | {"bundle": models.hash, "patients_seen": len(distinct) - len(cases)}
        write_table(out / "patients.parquet", patients)
        write_table(out / "slices.parquet", slices)
        write_table(
            private_folder(out) / "names.parquet", [{"patient": k, "name": c.patient} for k, c in enumerate(cases)]
        )
        write_json(out / "scores.json", scores)
        notes = [f"Patients left out for repeating another's images: {len(repeats)}."] if repeats else []
        if seen := scores["patients_seen"]:
            notes.append(f"{seen} patients that the bundle was trained or calibrated on were left out.")
        if models.trabeculae_note or not legend.has_trabeculae:
            notes.append("The bundle's or the reference's trabeculae come from an intensity rule, so say little.")
        write_evaluation_page(out, scores, patients, slices, notes)
    return Evaluation(out, scores, notes)


def repeat_notes(repeats: Mapping[str, str]) -> list[str]:
    return [f"{repeat} holds the same images as {first}, and was left out." for repeat, first in repeats.items()]


def observe_cases(
    session: Session,
    cases: Sequence[Case],
    recipe: Recipe,
    files: Mapping[str, bytes],
    settings: Config,
    progress: Progress,
    task: str,
) -> list[Observation]:
    """Through the very stages that `curate` runs, in the order of `cases`."""
    read = partial(prepare_numbered, recipe.enhancement)
    build = partial(build_numbered_observer, recipe, files, settings)
    seen: dict[int, Observation] = {}
    items = [(number, case.stack) for number, case in enumerate(cases)]
    for outcome in through_models(session, items, read, build, settings.resources):
        if isinstance(outcome, Lost):  # A score without that patient would flatter the bundle.
            raise CardiqcError(f"{cases[outcome.item[0]].patient} {outcome.cause}.")
        seen[outcome[0]] = outcome[1]
        progress.count(task, len(seen), len(cases))
    return [seen[number] for number in range(len(cases))]
