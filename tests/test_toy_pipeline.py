"""A third pipeline, defined here alone, which marks the bright pixels of each stack."""

import os
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from cardiqc_ray.archive.dicom.selection import cine_stacks, late_stacks
from cardiqc_ray.archive.volumes.nifti import encode_nifti
from cardiqc_ray.commands.status import status
from cardiqc_ray.core.config import Choices, Resources, Section
from cardiqc_ray.core.errors import NotOurs, UsageError
from cardiqc_ray.core.labels import LabelSchema
from cardiqc_ray.core.pipeline import Analysis, Pipeline, Tables
from cardiqc_ray.core.progress import SILENT
from cardiqc_ray.core.types import Outlines, Phase, Preview
from cardiqc_ray.nets.bundle import BundleIndex, StoredBundle
from cardiqc_ray.run.execute import make_run, scan_run
from cardiqc_ray.run.job import Job
from cardiqc_ray.run.results import RunTables
from cardiqc_ray.run.schemas import SLICE_COLUMNS, STACK_COLUMNS, columns
from cardiqc_ray.run.steps import LoadedStack, read, stages
from tests.support import load_mask, noise, save_nifti, table


class ToyChoices(Choices):
    bright_from: float = 2000


def first_frame(job, loaded):
    if loaded.stack.pixels.shape[1] < 2:
        raise NotOurs("one slice")
    return replace(loaded, stack=(loaded.stack.pixels[0], loaded.stack.grid))


def load_threshold(job, gpu, threads):
    return job.choices.bright_from * int(job.bundle.files["gain"])


def mark_bright(threshold, stack):
    bright = stack[0] >= threshold
    slices = [{"phase": "single", "slice_index": k, "bright": int(own.sum())} for k, own in enumerate(bright)]
    masks = {Phase.SINGLE: encode_nifti(bright.astype(np.uint8), stack[1])}
    return Analysis({"bright": int(bright.sum())}, slices, masks, Preview(b"JPEG", Outlines(1, 1, True, {}, None)))


def write_total(run):
    (run / "total.txt").write_text(str(sum(RunTables.open(run).slices["bright"].to_pylist())))


BRIGHT = columns(pa.int32(), "bright")
TOY = Pipeline(
    name="toy",
    command="toy",
    task="Marking",
    section="toy",
    libraries=(),
    select=cine_stacks,
    on_cpu=[read, first_frame],
    load_models=load_threshold,
    on_models=[mark_bright],
    tables=Tables(
        pa.schema(STACK_COLUMNS + BRIGHT),
        pa.schema(SLICE_COLUMNS + BRIGHT),
        lambda row: "bright" if row["bright"] else "dark",
    ),
    report=write_total,
)
INDEX = BundleIndex(recipe=Section(), label_schema=LabelSchema({"bright": (1,)}), hashes={}, seen=[])


def toy_job(source, **choices):
    return Job(source, StoredBundle(INDEX, {"gain": b"1"}, "toy"), ToyChoices(**choices), Resources())


def test_a_third_pipeline_goes_through_scan_ray_resume_and_tables(tmp_path, monkeypatch, request):
    def run(**choices):
        return make_run(TOY, toy_job(source, **choices), out, None, None, None, False, SILENT).counts

    source, out, volumes = tmp_path / "input", tmp_path / "run", [noise(3, 40, 40, seed=seed) for seed in range(3)]
    save_nifti(source / "a.nii", volumes[0])
    save_nifti(source / "b.nii", volumes[1])
    save_nifti(source / "thin.nii", noise(1, 40, 40))
    assert scan_run(TOY, source, out, None, None, None, SILENT).counts.stacks == {"pending": 3}
    # Ray's workers import the steps from this file.
    monkeypatch.setenv("PYTHONPATH", str(request.config.rootpath), prepend=os.pathsep)
    assert run().stacks == {"ok": 2, "skipped": 1}

    save_nifti(source / "c.nii", volumes[2])
    asked = request.getfixturevalue("without_ray")
    assert (run().slices, asked, status(out).state) == ({"bright": 9}, ["c.nii"], "finished")
    expected = sorted(int((volume >= 2000).sum()) for volume in volumes)
    assert sorted(table(out, "stacks")["bright"].dropna()) == expected
    assert sorted(load_mask(path.read_bytes()).get_fdata().sum() for path in out.glob("masks/*")) == expected
    assert (out / "total.txt").read_text() == str(sum(expected))
    with pytest.raises(UsageError, match=r"toy\.bright_from is 1"):
        run(bright_from=1)


@pytest.mark.parametrize("error", [RuntimeError("cuDNN error: CUDNN_STATUS_EXECUTION_FAILED"), MemoryError()])
def test_in_any_pipeline_an_error_of_the_device_is_left_to_end_the_process(tmp_path, error):
    def fail(models, stack):
        raise stack

    stage = stages(replace(TOY, on_models=[fail]), toy_job(tmp_path))[1](False, 1)
    assert stage(LoadedStack("s", RuntimeError("any other"), (), "")).record.status == "failed"
    with pytest.raises(type(error)):
        stage(LoadedStack("s", error, (), ""))


@pytest.mark.usefixtures("without_ray")
@pytest.mark.parametrize("emptied", ["part", "."])
def test_the_only_patient_of_a_run_or_its_part_may_leave(tmp_path, emptied):
    def run():
        make_run(TOY, toy_job(source), out, None, None, None, False, SILENT, [(part, toy_job(source))])

    source, out, part = tmp_path / "input", tmp_path / "run", replace(TOY, name="part", select=late_stacks)
    save_nifti(source / "stays.nii", noise(3, 40, 40, seed=0))
    run()
    (stays,) = (out / emptied / "records").iterdir()
    save_nifti(source / "leaves.nii", noise(3, 40, 40, seed=1))
    run()
    stays.unlink()
    (leaves,) = (out / emptied / "records").iterdir()
    (source / "leaves.nii").unlink()
    run()
    assert not leaves.exists()
    assert (out / "private" / emptied / "departed/records" / leaves.name).exists()
