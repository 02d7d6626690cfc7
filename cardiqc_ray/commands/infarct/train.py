"""`cardiqc infarct train`: check the data, run the protocol, and write the bundle with its evidence."""

from itertools import chain
from pathlib import Path

from cardiqc_ray.cine.bundle import open_bundle
from cardiqc_ray.cine.training.dataset import read_dataset
from cardiqc_ray.core.errors import UsageError
from cardiqc_ray.core.labels import Label
from cardiqc_ray.core.progress import SILENT, Progress
from cardiqc_ray.labelled.label_maps import read_label_mapping
from cardiqc_ray.learn.outputs import Evaluation, training_into
from cardiqc_ray.lge.config import InfarctConfig
from cardiqc_ray.lge.nets.backbones import fetch_weights
from cardiqc_ray.lge.report.evaluation import write_evaluation_page
from cardiqc_ray.lge.training.card import model_card
from cardiqc_ray.lge.training.dataset import distinct_exams
from cardiqc_ray.lge.training.from_cine import FromCine, cine_case
from cardiqc_ray.lge.training.protocol import split_exams, train_bundle
from cardiqc_ray.nets.bundle import CARD, save_bundle
from cardiqc_ray.storage.atomic import write_bytes, write_json
from cardiqc_ray.storage.locations import Location, locate
from cardiqc_ray.storage.settings import read_settings
from cardiqc_ray.storage.tables import write_table


def train(
    data: Location | str,
    out: Location | str,
    *,
    cine: Location | str | None = None,
    labels: str = "acdc",
    config: Path | None = None,
    address: str | None = None,
    progress: Progress = SILENT,
) -> Evaluation:
    """Make the bundle `out` from labelled scans. Stopped, the same call goes on from its checkpoints.

    The networks also learn from the labelled cines under `cine`, whose masks' values `labels` names.
    """
    settings, data, out = read_settings(config, InfarctConfig), locate(data), locate(out)
    recipe, named = settings.recipe, settings.classifiers.weights
    with training_into(out, "bundle", "BUNDLE", address, settings.resources, progress) as (private, workers):
        exams, notes = distinct_exams(data, progress)
        split = split_exams(exams, recipe)
        borrowed = _from_cine(cine, labels)
        weights = {one: fetch_weights(one, named[one]) for one in recipe.classifiers.backbones if one in named}
        *folds, test = ([exams[key].name for key in keys] for keys in (*split.folds, split.test))
        write_json(private / "split.json", {"folds": folds, "test": test})
        progress.say(split.summary)
        index, files, validated, tested = train_bundle(
            exams, split, recipe, weights, borrowed, private / "checkpoints", workers
        )
        for file, scored, names in (("out_of_fold", validated, list(chain(*folds))), ("test", tested, test)):
            write_table(private / f"{file}.parquet", [row | {"name": names[row["patient"]]} for row in scored.patients])
        write_evaluation_page(out / "evidence", index, index.scores, tested.patients, notes)
        write_bytes(out / CARD, model_card(index).encode())
        save_bundle(out, index, files)
    return Evaluation(out, index.scores, [*notes, index.decision_rule])


def _from_cine(folder: Location | str | None, labels: str) -> FromCine:
    starter, mapping = open_bundle(None), read_label_mapping(labels)
    found = read_dataset(locate(folder), mapping).cases if folder else []
    if any(not {Label.COMPACT, Label.CAVITY, Label.RIGHT_VENTRICLE} <= case.labelled for case in found):
        raise UsageError(f"The masks under {folder} must have the myocardium, the cavity and the right ventricle.")
    cases = [cine_case(case.name, case.stack.pixels, case.labels, case.stack.grid.aspect) for case in found]
    licence = starter.index.description["licence_of_data"]
    return FromCine(starter.index.recipe, starter.networks.segmenters[0][0], licence, cases)
