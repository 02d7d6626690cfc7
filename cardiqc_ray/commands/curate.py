"""`cardiqc curate`: the main job."""

import hashlib
import os
import time
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

from cardiqc_ray import __version__
from cardiqc_ray.cluster.session import Session
from cardiqc_ray.commands.audit import audit
from cardiqc_ray.commands.progress import SILENT, Progress
from cardiqc_ray.commands.report import write_report
from cardiqc_ray.commands.scan import RunSummary, check_folders, conclude, freeze_manifest
from cardiqc_ray.commands.stacks import curate_stacks
from cardiqc_ray.core.config import Config, Curation, Recipe
from cardiqc_ray.core.errors import UsageError
from cardiqc_ray.core.manifest import Status
from cardiqc_ray.io.decisions import read_decisions
from cardiqc_ray.io.groups import read_groups
from cardiqc_ray.io.label_maps import read_legend
from cardiqc_ray.io.locations import Location, locate
from cardiqc_ray.io.run_folder import RunFolder, description_of, open_run
from cardiqc_ray.io.run_progress import in_stage
from cardiqc_ray.io.settings import read_config, read_spacing
from cardiqc_ray.io.store import UNREADABLE, Store
from cardiqc_ray.io.tables import Counts
from cardiqc_ray.models.bundle import Bundle, open_bundle
from cardiqc_ray.pipelines.audit import audited_legend, describe_legend

_LIBRARIES = ("ray", "torch", "ultralytics", "opencv-python", "scikit-learn", "numpy", "nibabel", "pydicom")


def curate(
    source: Location | str,
    out: Location | str,
    *,
    bundle: Location | str | None = None,
    config: Path | None = None,
    address: str | None = None,
    groups: Path | None = None,
    labels: str | None = None,
    spacing: str | None = None,
    key_file: Path | None = None,
    retry_failed: bool = False,
    progress: Progress = SILENT,
) -> RunSummary:
    """Curate every stack under `source` into the run `out`. Run again, it does only what is new or changed.

    With `labels`, the reference masks under `source` are audited. The map holds for the run until another is given.
    """
    started, table = time.monotonic(), read_groups(groups) if groups else None
    models, settings, legend = open_bundle(bundle), read_config(config), read_legend(labels) if labels else None
    if spacing:
        curation = settings.curate.model_copy(update={"spacing": read_spacing(spacing)})
        settings = settings.model_copy(update={"curate": curation})
    check_agrees(settings, models)
    source, out = locate(source), locate(out)
    check_folders(source, out)
    with open_run(out, key_file) as run, Session(address) as session:
        _begin(run, models, settings)
        if legend:
            run.describe(labels=describe_legend(legend))
        description = description_of(out)
        legend = audited_legend(description, "labels")
        # All that shapes the tables. While it stays the same, a finished run needs no second scan.
        inputs = (__version__, _listing(source, out), table, models.hash, settings, legend, read_decisions(out))
        finished = description.get("finished")
        if finished and finished["fingerprint"] == run.fingerprint(inputs) and not retry_failed:
            counts, notes = Counts.from_json(description["counts"]), finished["notes"]
            progress.say("Nothing under INPUT has changed since this run was finished.")
            write_report(out)
        else:
            manifest = freeze_manifest(source, run, session, progress, settings.resources)
            try:
                curate_stacks(source, run, manifest, session, models, settings, retry_failed, progress)
            finally:
                counts, notes = conclude(run, manifest, table)
            with in_stage(out, "reporting"):
                notes += audit(run, manifest, source, legend, progress) if legend else []
                write_report(out)
            if models.trabeculae_note and counts.stacks[Status.OK]:
                notes.append(models.trabeculae_note)
            # A file that couldn't be read may be readable next time, with nothing else about it changed.
            if not any(reason.startswith(UNREADABLE) for reason in counts.reasons.get(Status.FAILED, ())):
                run.describe(finished={"fingerprint": run.fingerprint(inputs), "notes": notes})
    return RunSummary(out, counts, time.monotonic() - started, notes)


def _listing(source: Location, out: Location) -> str:
    digest = hashlib.sha256(os.fsencode(str(source.resolve())))
    for entry in Store(source.absolute()).files(out):
        digest.update(ascii(entry).encode())
    return digest.hexdigest()


def check_agrees(settings: Config, bundle: Bundle) -> None:
    """A config can't change what the bundle was trained with, and mustn't seem to."""
    bundle.require_gate(settings.curate.gate)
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
                "curate": Curation(**earlier.get("config", {}).get("curate", {})).model_dump(mode="json"),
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
