"""`cardiqc_ray.analyse`: one scan through the steps of `curate`, in this process, with no Ray and no run."""

import gzip
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import nibabel
import numpy as np
import pandas as pd
import pyarrow as pa

from cardiqc_ray.archive.inventory import take_inventory
from cardiqc_ray.archive.survey import Survey
from cardiqc_ray.cine.bundle import Bundle, open_bundle
from cardiqc_ray.cine.exams import merit
from cardiqc_ray.cine.pipeline import CINE
from cardiqc_ray.cluster.local import count_cores
from cardiqc_ray.core.config import Curation, Resources
from cardiqc_ray.core.errors import CardiqcError, InputError, ReferenceMask, UsageError
from cardiqc_ray.core.manifest import Manifest, StackRef, Status
from cardiqc_ray.core.pipeline import Analysis
from cardiqc_ray.core.types import Array, Row
from cardiqc_ray.run.folder import RunFolder
from cardiqc_ray.run.job import Job
from cardiqc_ray.run.steps import run_steps
from cardiqc_ray.storage.settings import with_given_spacing
from cardiqc_ray.study.exams import describe_exams, exams_of

# More threads than this gain one stack little.
_MOST_THREADS = 8
# The networks of the last bundle that was used, by its hash.
_models: dict[str, Any] = {}


@dataclass(frozen=True, repr=False)
class ScanAnalysis:
    """What `curate` gives for one stack, less the IDs.

    `masks` are named by phase, as the mask files are, and have their axes and their `affine`.
    `measures` is the row of tables/stacks, and the others are the stack's rows of the tables of their names.
    """

    masks: dict[str, Array]
    affine: Array
    measures: Row
    slices: pd.DataFrame
    segments: pd.DataFrame
    curves: pd.DataFrame

    def __repr__(self) -> str:
        known = {name: value for name, value in self.measures.items() if value is not None}
        return f"Masks: {', '.join(self.masks)}\n{pd.Series(known).map(_shown).to_string()}"


def analyse(
    image: str | os.PathLike[str] | Array,
    spacing: Sequence[float] | str | None = None,
    bundle: str | os.PathLike[str] | None = None,
    *,
    all_frames: bool = False,
) -> ScanAnalysis:
    """Segment and measure one exam's short-axis cine: a file, a folder or an array. The models stay loaded.

    An array's axes are (column, row, slice, frame), as nibabel gives them, or the reverse; `frame` may be lacking.
    `spacing` is in mm between columns, rows and slices, for an image that carries none.
    Where there is nothing to measure, a `CardiqcError` says why.
    """
    sizes = spacing if spacing is None or isinstance(spacing, str) else ",".join(map(str, np.ravel(spacing)))
    choices = with_given_spacing(Curation(all_frames=all_frames), sizes)
    stored = open_bundle(Path(bundle)) if bundle else _starter()
    if isinstance(image, str | os.PathLike):
        return _analyse(Job(Path(image).expanduser().absolute(), stored, choices, Resources()))
    voxels = np.asarray(image)
    if voxels.ndim not in (3, 4) or voxels.dtype.kind not in "iuf":
        raise UsageError(
            f"An image is a path, or an array of numbers with 3 or 4 axes, not {voxels.dtype} {voxels.shape}."
        )
    reverse = min(voxels.shape[-2:]) > max(voxels.shape[:-2])
    if reverse and choices.spacing and choices.spacing[0] > 2 * choices.spacing[2]:  # It is in the array's order too.
        choices = choices.model_copy(update={"spacing": choices.spacing[::-1]})
    with _as_file(voxels.T if reverse else voxels, choices.spacing) as path:
        found = _analyse(Job(path, stored, choices, Resources()))
    if not reverse:
        return found
    return replace(
        found, masks={name: mask.T for name, mask in found.masks.items()}, affine=found.affine[:, [2, 1, 0, 3]]
    )


@lru_cache(1)
def _starter() -> Bundle:
    return open_bundle(None)


@contextmanager
def _as_file(voxels: Array, spacing: Sequence[float] | None) -> Iterator[Path]:
    """So that an array meets every check that a file does."""
    with TemporaryDirectory(prefix="cardiqc-") as folder:
        image = nibabel.Nifti1Image(voxels.astype(np.float32), np.diag([*(spacing or (1, 1, 1)), 1]))
        nibabel.save(image, path := Path(folder, "array.nii"))
        yield path


def _analyse(job: Job[Bundle, Curation]) -> ScanAnalysis:
    if not job.source.exists():
        raise UsageError(f"{job.source} doesn't exist.")
    manifest = take_inventory(job.source, None, lambda sources: [Survey(job.source)(sources)], CINE.select)
    found, reasons, exams = list[ScanAnalysis](), list[str](), set[str]()
    for ref in manifest.stacks:
        if ref.refusal:
            reasons.append(ref.refusal.reason)
            continue
        try:
            loaded = run_steps(CINE.on_cpu, job, ("", ref))
            found.append(_result(manifest, ref, _through_models(job, loaded.stack)))
            exams.add(ref.exam_name)
        except InputError as error:
            reasons.insert(len(reasons) if isinstance(error, ReferenceMask) else 0, str(error))
        if len(exams) > 1:
            raise UsageError(f"{job.source} holds several exams. Give one, or use cardiqc curate for them all.")
    if not found:
        reasons = reasons or [failure.reason for failure in manifest.left_out.values()] or ["it holds no files"]
        raise CardiqcError(f"No short-axis stack could be measured: {'; '.join(list(dict.fromkeys(reasons))[:5])}.")
    return max(found, key=lambda one: merit(one.measures))


def _through_models(job: Job[Bundle, Curation], stack: Any) -> Analysis:
    from cardiqc_ray.nets.runtime import probe_gpu, using_threads

    with using_threads(min(count_cores(), _MOST_THREADS)) as threads:
        if job.bundle.hash not in _models:
            _models.clear()
            _models[job.bundle.hash] = CINE.load_models(job, isinstance(probe_gpu(), int), threads)
        models = copy(_models[job.bundle.hash])
        models.all_frames = job.choices.all_frames
        return run_steps(CINE.on_models, models, stack)


def _result(manifest: Manifest, ref: StackRef, analysis: Analysis) -> ScanAnalysis:
    tables = CINE.tables
    assert tables.reviewed
    assert tables.derived
    exam = describe_exams(RunFolder(Path(), b""), exams_of(manifest, [ref]), {})[ref.exam_name]
    row = {"status": Status.OK, "format": ref.format, "bsa_m2": exam["bsa_m2"], **ref.facts, **analysis.columns}
    row, slices = tables.reviewed(row, analysis.slices, [])
    measures = pa.Table.from_pylist([row | tables.derived(row)], tables.stacks).to_pylist()[0]
    images = {str(name): nibabel.Nifti1Image.from_bytes(gzip.decompress(one)) for name, one in analysis.masks.items()}
    return ScanAnalysis(
        {name: np.asarray(image.dataobj).copy() for name, image in images.items()},
        next(iter(images.values())).affine,
        {name: value for name, value in measures.items() if not name.endswith("_id")},
        _frame(slices, tables.slices),
        *(_frame(analysis.further.get(name, []), tables.further[name]) for name in ("segments", "curves")),
    )


def _frame(rows: list[Row], schema: pa.Schema) -> pd.DataFrame:
    return pa.Table.from_pylist(rows, schema).drop_columns("stack_id").to_pandas()


def _shown(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)
