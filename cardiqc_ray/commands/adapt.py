"""`cardiqc train --from` adapts a bundle to a few labelled patients, and writes the new one with its evidence."""

from dataclasses import asdict
from pathlib import Path

from cardiqc_ray.cine.bundle import DERIVED_NOTE, GATE, Bundle, Index, Parent, open_bundle
from cardiqc_ray.cine.gates.storage import pack_model
from cardiqc_ray.cine.report.evaluation import write_evaluation_page
from cardiqc_ray.cine.training.adaptation.card import adapted_card, caveats
from cardiqc_ray.cine.training.adaptation.change import changes, warnings
from cardiqc_ray.cine.training.adaptation.protocol import adapt, split_for_adapting, teachable_to_parent
from cardiqc_ray.cine.training.data_sets import distinct_cases, read_sets
from cardiqc_ray.cine.training.folds import files_of
from cardiqc_ray.cine.training.predictions import require_cines
from cardiqc_ray.cine.training.records import CineScores
from cardiqc_ray.cine.training.scoring import exam_names, gate_settings, in_convention
from cardiqc_ray.core.config import Config, DataSource, Recipe
from cardiqc_ray.core.errors import UsageError
from cardiqc_ray.core.progress import SILENT, Progress
from cardiqc_ray.labelled.label_maps import read_label_mapping
from cardiqc_ray.learn.outputs import Evaluation, file_hashes, training_into, write_rows
from cardiqc_ray.nets.bundle import CARD, check_recipe, save_bundle
from cardiqc_ray.review.labelled import ReviewedRunReader
from cardiqc_ray.storage.atomic import write_bytes, write_json
from cardiqc_ray.storage.locations import Location, locate
from cardiqc_ray.storage.settings import read_config

# A config may set the seed, and these settings of `data` and of `gate`. The rest of the recipe is the parent's.
_FREE_DATA_SETTINGS = {"name", "credit", "licence", "sets", "public"}
_FREE_GATE_SETTINGS = {"catch", "widest_ef", "widest_edv", "miss_chance", "rv_miss_chance"}


def adapt_bundle(
    data: Location | str,
    labels: str | None,
    out: Location | str,
    *,
    parent: Location | str = "starter",
    config: Path | None = None,
    groups: Path | None = None,
    source: Location | str | None = None,
    key_file: Path | None = None,
    address: str | None = None,
    progress: Progress = SILENT,
) -> Evaluation[CineScores]:
    """Make the bundle `out` from `parent`, which is a folder or "starter".

    If it was stopped, the same call goes on from its checkpoints. `labels` is None where the config names `data.sets`,
    or `data` is a reviewed run.
    """
    settings, old = read_config(config), open_bundle(None if parent == "starter" else parent)
    recipe, data, out = _recipe(settings, old), locate(data), locate(out)
    schedule = settings.adapt.schedule_for(recipe.data.folds * len(recipe.segmenter.networks))
    meanings = read_label_mapping(labels).meanings if labels else {}
    read_run = ReviewedRunReader(source, key_file)
    with training_into(out, "bundle", "BUNDLE", address, settings.resources, progress) as (private, workers):
        dataset = read_sets(data, labels, recipe.data.sets, groups, without_misfits=True, read_run=read_run)
        read = distinct_cases(dataset, progress)
        cases = teachable_to_parent(read.cases, old, read.expert_trabeculae)
        require_cines(workers.session, cases)
        split = split_for_adapting(cases, recipe)
        write_json((out if recipe.data.public else private) / "split.json", asdict(split) | {"repeats": read.repeats})
        progress.say(f"Patients: {len(split.development)}, each left out once to score it.")
        adapted = adapt(old, recipe, schedule, cases, split, private / "checkpoints", workers, read.expert_trabeculae)

        scored, gate = adapted.out_of_fold, adapted.gates.risk
        found = changes(in_convention(adapted.before), in_convention(scored.exams))
        scores: CineScores = {**scored.scores, "change": found, **gate_settings("risk", gate, recipe)}
        fingerprints = [read.fingerprints[patient] for patient in split.development]
        known = len(read.known_to(old.index.seen).intersection(split.development))
        notes = [*warnings(found), *caveats(adapted, cases, known, len(dataset.misfits))]

        networks = files_of(adapted.networks)
        files = old.files | networks | {GATE: pack_model(gate.classifier)}
        hashes = file_hashes(files)
        record = {
            "max_risk": gate.max_risk,
            "high_risk": gate.high_risk,
            "fitted_for": {name: hashes[name] for name in networks},
            "right_ventricle": adapted.gates.right,
            "verdict": adapted.verdict,
            "presence": adapted.networks.presence,
        }
        credited = [DataSource(name=data.name, credit=data.credit, licence=data.licence) for data in old.index.sources]
        index = Index(
            recipe=recipe,
            parent=Parent(hash=old.hash, sources=credited),
            labels={value: label.name.lower() for value, label in meanings.items()},
            label_schema=old.index.label_schema,
            trabeculae="labelled" if read.expert_trabeculae else old.index.trabeculae,
            hashes=hashes,
            gate=old.index.gate.model_copy(update=record),
            seen=sorted(set(old.index.seen).union(*fingerprints)),
            scores=dict(scores),
            development={"schedule": schedule.model_dump(mode="json")},
        )
        write_bytes(out / CARD, adapted_card(index, old.index, scores, schedule, notes).encode())
        notes += [DERIVED_NOTE] if index.trabeculae == "derived" else []
        write_rows(private / "names.parquet", exam_names(scored.exams, cases))
        write_evaluation_page(out / "evidence", scores, scored.exams, scored.slices, notes)
        save_bundle(out, index, files)
    return Evaluation(out, scores, notes)


def _recipe(settings: Config, parent: Bundle) -> Recipe:
    """Take the parent's recipe with the settings that a config may change, and refuse a config that changes others."""
    recipe = parent.index.recipe
    if not parent.index.gate.cleaning:
        raise UsageError(
            "That bundle is of format 1, which has no folds to score an adaptation with. "
            "Use --from starter, or train the bundle again first."
        )
    free: dict[str, bool | set[str]] = {"seed": True, "data": _FREE_DATA_SETTINGS, "gate": _FREE_GATE_SETTINGS}
    try:
        check_recipe(Config(**settings.model_dump(exclude_unset=True, exclude=free)), recipe)
    except UsageError as error:
        raise UsageError(f"{error} The length of adapting is adapt.schedule.steps.") from None
    data = recipe.data.model_copy(update={name: getattr(settings.data, name) for name in _FREE_DATA_SETTINGS})
    gate = recipe.gate.model_copy(update=settings.gate.model_dump(include=_FREE_GATE_SETTINGS, exclude_unset=True))
    return recipe.model_copy(update={"seed": settings.seed, "data": data, "gate": gate})
