"""`cardiqc train` checks the data, trains the networks and the gates, and writes the bundle with its evidence."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

from cardiqc_ray.cine.bundle import DERIVED_NOTE, STARTER, GateRecord, Index, open_bundle
from cardiqc_ray.cine.gates.storage import pack_gates
from cardiqc_ray.cine.report.evaluation import write_evaluation_page
from cardiqc_ray.cine.training.card import model_card
from cardiqc_ray.cine.training.cases import Case
from cardiqc_ray.cine.training.data_sets import distinct_cases, read_sets
from cardiqc_ray.cine.training.fitting import fit_gates
from cardiqc_ray.cine.training.folds import files_of, train_networks
from cardiqc_ray.cine.training.predictions import require_cines
from cardiqc_ray.cine.training.protocol import (
    final_test,
    predict_out_of_fold,
    split_cases,
    spoil_out_of_fold,
    with_presence,
)
from cardiqc_ray.cine.training.records import CineScores, ScoredSlice
from cardiqc_ray.cine.training.scoring import exam_names, gate_settings
from cardiqc_ray.cine.training.stored_networks import SPLIT, recipe_around, stored_split
from cardiqc_ray.cine.training.summary import summarise
from cardiqc_ray.cine.training.verdict_protocol import learn_verdict
from cardiqc_ray.core.progress import SILENT, Progress
from cardiqc_ray.core.types import Json
from cardiqc_ray.labelled.label_maps import read_label_mapping
from cardiqc_ray.learn.outputs import Evaluation, file_hashes, training_into, write_rows
from cardiqc_ray.nets.bundle import CARD, save_bundle
from cardiqc_ray.review.labelled import ReviewedRunReader
from cardiqc_ray.storage.atomic import write_bytes, write_json
from cardiqc_ray.storage.locations import Location, locate
from cardiqc_ray.storage.settings import read_config

# The bundle's tables of slices, which `fit-gate` and `compare` can read.
OUT_OF_FOLD = "private/out_of_fold.parquet"
TEST = "private/test.parquet"


def train(
    data: Location | str,
    labels: str | None,
    out: Location | str,
    *,
    networks: Location | str | None = None,
    config: Path | None = None,
    groups: Path | None = None,
    source: Location | str | None = None,
    key_file: Path | None = None,
    address: str | None = None,
    progress: Progress = SILENT,
) -> Evaluation[CineScores]:
    """Make the bundle `out` from labelled scans. If it was stopped, the same call goes on from its checkpoints.

    `labels` is None where the config names `data.sets`. With `networks`, a bundle that was trained on the same
    patients or "starter", that bundle's networks and split are kept, and all else is fitted anew.
    """
    settings, meanings = read_config(config), read_label_mapping(labels).meanings if labels else {}
    old_folder = None if networks is None else locate(STARTER if networks == "starter" else networks)
    old = open_bundle(old_folder) if old_folder else None
    recipe, data, out = recipe_around(old, settings) if old else settings.recipe, locate(data), locate(out)
    with training_into(out, "bundle", "BUNDLE", address, settings.resources, progress) as (private, workers):
        dataset = read_sets(data, labels, recipe.data.sets, groups, read_run=ReviewedRunReader(source, key_file))
        cases, repeats, fingerprints, expert_trabeculae = read = distinct_cases(dataset, progress)
        require_cines(workers.session, cases)
        if old and old_folder:
            split = stored_split(old, old_folder, read)
        else:
            split = split_cases(cases, recipe, expert_trabeculae)
        write_json((out if recipe.data.public else private) / SPLIT, asdict(split) | {"repeats": repeats})
        development, test = (
            [case for case in cases if case.patient in part] for part in (split.development, split.test)
        )
        progress.say(split.summary)

        stored = old.networks if old else None
        trained = train_networks(development, split, recipe, private / "checkpoints", workers, stored)
        trained = replace(trained, derived_trabeculae=not expert_trabeculae)
        trained = with_presence(development, split, trained, recipe, workers)
        compared, damaged = predict_out_of_fold(development, split, trained, recipe, workers)
        fitted = fit_gates(compared.slices, damaged, recipe, private / "grid", workers)
        spoilt = spoil_out_of_fold(development, split, trained, recipe, workers)
        verdict = learn_verdict(development, compared, fitted.out_of_fold, spoilt, fitted.gates, recipe.gate)
        tested = final_test(test, trained, fitted, verdict.model, recipe, workers)

        weights, gate = files_of(trained.whole()), fitted.gates.risk
        scores: CineScores = {**tested.scores, **gate_settings("risk", gate, recipe)}
        out_of_fold = summarise(verdict.exams, fitted.out_of_fold) | verdict.scores
        out_of_fold |= {"grid": fitted.grid, "quality_scale": asdict(trained.scale)}
        files = weights | pack_gates(fitted.gates)
        hashes = file_hashes(files)
        index = Index(
            recipe=recipe,
            labels={value: label.name.lower() for value, label in meanings.items()},
            label_schema=trained.schema,
            trabeculae="labelled" if expert_trabeculae else "derived",
            hashes=hashes,
            gate=GateRecord(
                terms=gate.terms,
                max_risk=gate.max_risk,
                high_risk=gate.high_risk,
                fitted_for={name: hashes[name] for name in weights},
                cleaning=fitted.gates.cleaning,
                baselines=fitted.baselines,
                right_ventricle=fitted.gates.right,
                verdict=verdict.model,
                presence=trained.presence.whole,
            ),
            seen=sorted(fingerprint for patient in split.development for fingerprint in fingerprints[patient]),
            scores=dict(scores),
            development=dict(out_of_fold),
        )
        notes = [] if expert_trabeculae else [DERIVED_NOTE]
        write_rows(out / OUT_OF_FOLD, _feature_rows(fitted.out_of_fold, development))
        write_rows(private / "names.parquet", exam_names(tested.exams, test))
        write_rows(out / TEST, _feature_rows(tested.slices, test))
        write_evaluation_page(out / "evidence", scores, tested.exams, tested.slices, notes)
        write_bytes(out / CARD, model_card(index, scores, out_of_fold).encode())
        save_bundle(out, index, files)
    return Evaluation(out, scores, notes)


def _feature_rows(slices: Sequence[ScoredSlice], cases: Sequence[Case]) -> list[Json]:
    """Shape the labelled slices for `fit-gate` and `compare`.

    Patients and exams get their names, `quality` becomes the label, and a verdict stays only under its gate's name.
    """
    rows = list[Json]()
    for row in (row for row in slices if row["label"]):
        case = cases[row["exam"]]
        columns = {name: value for name, value in row.items() if name not in ("label", "keep")}
        columns |= {"patient": case.patient, "exam": case.name, "content": case.content_hash, "quality": row["label"]}
        rows.append(columns)
    return rows
