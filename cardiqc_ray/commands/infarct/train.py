"""`cardiqc infarct train` checks the data, trains the networks, and writes the bundle with its evidence."""

from itertools import chain
from pathlib import Path

from cardiqc_ray.cine.bundle import open_bundle
from cardiqc_ray.cine.training.dataset import read_dataset
from cardiqc_ray.core.errors import UsageError
from cardiqc_ray.core.labels import Label
from cardiqc_ray.core.progress import SILENT, Progress
from cardiqc_ray.labelled.label_maps import read_label_mapping
from cardiqc_ray.learn.outputs import Evaluation, training_into, write_rows
from cardiqc_ray.lge.config import InfarctConfig
from cardiqc_ray.lge.nets.backbones import fetch_weights
from cardiqc_ray.lge.report.evaluation import write_evaluation_page
from cardiqc_ray.lge.training.card import model_card
from cardiqc_ray.lge.training.dataset import distinct_exams
from cardiqc_ray.lge.training.from_cine import FromCine, cine_case
from cardiqc_ray.lge.training.protocol import split_exams, train_bundle
from cardiqc_ray.lge.training.records import InfarctScores
from cardiqc_ray.nets.bundle import CARD, save_bundle
from cardiqc_ray.storage.atomic import write_bytes, write_json
from cardiqc_ray.storage.locations import Location, locate
from cardiqc_ray.storage.settings import read_settings


def train(
    data: Location | str,
    out: Location | str,
    *,
    cine: Location | str | None = None,
    labels: str = "acdc",
    config: Path | None = None,
    address: str | None = None,
    progress: Progress = SILENT,
) -> Evaluation[InfarctScores]:
    """Make the bundle `out` from labelled scans. If it was stopped, the same call goes on from its checkpoints.

    The networks also learn from the labelled cines under `cine`, whose masks' values `labels` names.
    """
    settings, data, out = read_settings(config, InfarctConfig), locate(data), locate(out)
    recipe, sources = settings.recipe, settings.classifiers.weights
    with training_into(out, "bundle", "BUNDLE", address, settings.resources, progress) as (private, workers):
        exams, notes = distinct_exams(data, progress)
        split = split_exams(exams, recipe)
        from_cine = _read_cines(cine, labels)
        weights = {name: fetch_weights(name, sources[name]) for name in recipe.classifiers.backbones if name in sources}
        *folds, test = ([exams[key].name for key in keys] for keys in (*split.folds, split.test))
        write_json(private / "split.json", {"folds": folds, "test": test})
        progress.say(split.summary)
        trained = train_bundle(exams, split, recipe, weights, from_cine, private / "checkpoints", workers)
        for file, scored, names in (
            ("out_of_fold", trained.out_of_fold, chain(*folds)),
            ("test", trained.tested, test),
        ):
            rows = [{**row, "name": name} for row, name in zip(scored.patients, names, strict=True)]
            write_rows(private / f"{file}.parquet", rows)
        index, scores = trained.bundle_index, trained.test_scores
        write_evaluation_page(out / "evidence", index, scores, trained.tested.patient_rows, notes)
        write_bytes(out / CARD, model_card(index, scores, trained.development_scores).encode())
        save_bundle(out, index, trained.files)
    return Evaluation(out, scores, [*notes, index.decision_rule])


def _read_cines(folder: Location | str | None, labels: str) -> FromCine:
    """Gather what infarct training takes from cine: the starter's first weights, and any labelled cines."""
    starter, mapping = open_bundle(None), read_label_mapping(labels)
    found = read_dataset(locate(folder), mapping).cases if folder else []
    if any(not {Label.COMPACT, Label.CAVITY, Label.RIGHT_VENTRICLE} <= case.labelled for case in found):
        raise UsageError(f"The masks under {folder} must have the myocardium, the cavity and the right ventricle.")
    cases = [cine_case(case.name, case.stack.pixels, case.labels, case.stack.grid.aspect) for case in found]
    licence = starter.index.description["licence_of_data"]
    return FromCine(starter.index.recipe, starter.networks.segmenters[0][0], licence, cases)
