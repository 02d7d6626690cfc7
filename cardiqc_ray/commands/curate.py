"""`cardiqc curate`: the main job."""

import time
from collections.abc import Iterator
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from cardiqc_ray import __version__
from cardiqc_ray.cluster.dataflow import through_models
from cardiqc_ray.cluster.session import Session
from cardiqc_ray.commands.progress import SILENT, Progress
from cardiqc_ray.commands.scan import RunSummary, check_folders, conclude, freeze_manifest
from cardiqc_ray.core.config import Config, Recipe
from cardiqc_ray.core.errors import UsageError
from cardiqc_ray.core.manifest import Manifest, StackRef, Status
from cardiqc_ray.io.groups import read_groups
from cardiqc_ray.io.run_folder import RunFolder, description_of, open_run
from cardiqc_ray.io.settings import read_config, read_spacing
from cardiqc_ray.models.bundle import Bundle, open_bundle
from cardiqc_ray.models.gate_file import load_gate
from cardiqc_ray.pipelines.read import Read
from cardiqc_ray.pipelines.stages import build_analyser

_LIBRARIES = ("ray", "torch", "ultralytics", "opencv-python", "scikit-learn", "numpy", "nibabel", "pydicom")


def curate(
    source: Path,
    out: Path,
    *,
    bundle: Path | None = None,
    config: Path | None = None,
    address: str | None = None,
    groups: Path | None = None,
    spacing: str | None = None,
    key_file: Path | None = None,
    retry_failed: bool = False,
    progress: Progress = SILENT,
) -> RunSummary:
    """Curate every stack under `source` into the run `out`. Run again, it does only what is new or changed."""
    started, table = time.monotonic(), read_groups(groups) if groups else None
    models, settings = open_bundle(bundle), read_config(config)
    if spacing:
        curation = settings.curate.model_copy(update={"spacing": read_spacing(spacing)})
        settings = settings.model_copy(update={"curate": curation})
    check_agrees(settings, models)
    load_gate(models)  # Or only a worker would find a gate that can't be loaded, and after the whole scan.
    check_folders(source, out)
    with open_run(out, key_file) as run, Session(address) as session:
        _begin(run, models, settings)
        manifest = freeze_manifest(source, run, session, progress)
        waiting = {run.stack_id(ref): ref for ref in manifest.stacks if _is_due(run, ref, manifest, retry_failed)}
        read = Read(source.absolute(), models.index.recipe.enhancement, settings.curate)
        build = partial(build_analyser, models, settings)
        try:
            progress.count("Curating stacks", 0, len(waiting))
            results = through_models(session, list(waiting.items()), read, build, settings.resources.gpus)
            for done, result in enumerate(results, 1):
                run.commit(result, run.signature(waiting[result.record.stack_id], manifest))
                progress.count("Curating stacks", done, len(waiting))
        finally:
            counts, notes = conclude(run, manifest, table)
    if models.trabeculae_note and counts.stacks[Status.OK]:
        notes.append(models.trabeculae_note)
    return RunSummary(out, counts, time.monotonic() - started, notes)


def check_agrees(settings: Config, bundle: Bundle) -> None:
    """A config can't change what the bundle was trained with, and mustn't seem to."""
    stated = settings.model_dump(mode="json", include=set(Recipe.model_fields), exclude_unset=True)
    if differences := list(_differences(stated, bundle.index.recipe.model_dump(mode="json"))):
        raise UsageError(
            f"The config sets what the bundle was trained with otherwise: {'; '.join(differences)}. "
            "Leave those settings out, or train a bundle with them."
        )


def _differences(new: Any, old: Any, path: str = "") -> Iterator[str]:
    if isinstance(new, list) and isinstance(old, list) and len(new) == len(old) and isinstance(new[0], dict):
        new, old = dict(enumerate(new)), dict(enumerate(old))
    if isinstance(new, dict) and isinstance(old, dict):
        for key, value in new.items():
            yield from _differences(value, old.get(key), f"{path}.{key}" if path else key)
    elif new != old:
        yield f"{path} is {new}, and was {old}"


def _begin(run: RunFolder, bundle: Bundle, settings: Config) -> None:
    """Note how the run is made. Once it holds results, refuse to mix them with any made otherwise."""
    earlier, curation = description_of(run.path), settings.curate.model_dump(mode="json")
    if run.recorded_ids():
        differences = _differences(
            {"bundle": bundle.hash[:12], "curate": curation},
            {
                "bundle": earlier.get("bundle", {}).get("hash", "")[:12],
                "curate": earlier.get("config", {}).get("curate"),
            },
        )
        if listed := "; ".join(differences):
            raise UsageError(f"{run.path} was curated otherwise: {listed}. Use the same again, or another --out.")
    index = bundle.index
    run.describe(
        config=index.recipe.model_dump(mode="json")
        | {"curate": curation, "resources": settings.resources.model_dump()},
        bundle={
            "hash": bundle.hash,
            "licence_of_data": index.recipe.data.licence,
            "max_risk": index.gate.max_risk,
            "trabeculae": index.trabeculae,
            "note": bundle.trabeculae_note,
        },
        versions={"cardiqc": __version__} | {name: version(name) for name in _LIBRARIES},
    )


def _is_due(run: RunFolder, ref: StackRef, manifest: Manifest, retry_failed: bool) -> bool:
    record = run.record(ref, manifest)
    return record is None or (retry_failed and record.status == Status.FAILED and not ref.refusal)
