"""`cardiqc bench`: exams an hour on this machine, for the whole command on DICOM cines, beside its baselines."""

import json
import os
import platform
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

import numpy as np
import pandas as pd
import psutil
import yaml

from cardiqc_ray import __version__
from cardiqc_ray.archive.reading import read_stack
from cardiqc_ray.cine.bench.agreement import agreement
from cardiqc_ray.cine.bench.archive import files_of, own_files, phantom, write_copies
from cardiqc_ray.cine.bench.enhancement import time_enhancement
from cardiqc_ray.cine.bench.published import PUBLISHED
from cardiqc_ray.cine.bundle import STARTER, check_agrees, open_bundle
from cardiqc_ray.cine.pipeline import CINE
from cardiqc_ray.cluster.isolation import Stage, ready_made
from cardiqc_ray.cluster.local import MOST_ITEMS, count_cores, count_processes, is_small
from cardiqc_ray.cluster.memory import peak_memory
from cardiqc_ray.cluster.processes import side_by_side
from cardiqc_ray.cluster.session import Session
from cardiqc_ray.core.config import Config, Resources
from cardiqc_ray.core.errors import CardiqcError, UsageError
from cardiqc_ray.core.progress import SILENT, Progress
from cardiqc_ray.core.types import Array, Row, Stack
from cardiqc_ray.methods.pixels import usable_pixels
from cardiqc_ray.run.scan import check_folders, take_manifest
from cardiqc_ray.storage.atomic import write_json
from cardiqc_ray.storage.locations import Location, locate
from cardiqc_ray.storage.settings import read_config
from cardiqc_ray.storage.store import Store

_CINES = 4
_SECONDS_TO_LISTEN = 0.5
_MOST_PROCESSES_ON_A_GPU = 8
_TITLES = {
    "direct": "curate without Ray",
    "ray": "curate through Ray",
    "plain": "the script",
    "nnunet": "nnU-Net",
    "paper": "the published recipe",
}
_NO_HEART = "INPUT holds no short-axis stack that could be used."


def bench(
    source: Location | str | None = None,
    *,
    bundle: Location | str | None = None,
    config: Path | None = None,
    exams: int = 40,
    rounds: int = 2,
    seconds: float = 5,
    json_file: Path | None = None,
    progress: Progress = SILENT,
) -> Row:
    """Time `curate` on `exams` copies of a few stacks under `source`, or of phantoms.

    The ways take turns, forwards and then backwards, so that the machine's drift cancels. The slow networks are
    sampled for `seconds`.
    """
    models, settings = open_bundle(bundle), read_config(config)
    check_agrees(settings, models)
    if json_file and (json_file.is_dir() or not json_file.parent.is_dir()):
        raise UsageError(f"--json {json_file} must be a file in a folder that exists.")
    job = "direct" if is_small(exams, settings.resources) else "ray"
    with TemporaryDirectory(prefix="cardiqc-bench-") as folder:
        scratch = Path(folder)
        progress.say(f"Writing {exams} DICOM cines")
        images = write_archive(locate(source).absolute() if source else None, scratch / "input", exams, progress)
        ways, timed, others = _Ways(scratch, str(bundle or STARTER), settings, images, seconds), defaultdict(list), []
        alternating = [way for turn in range(rounds) for way in (job, "plain", "nnunet")[:: (-1) ** turn]]
        for way in [*alternating, "ray" if job == "direct" else "direct", "paper"]:
            others.append(psutil.cpu_percent(_SECONDS_TO_LISTEN) / 100)
            progress.say(f"Timing {_TITLES[way]}")
            timed[way].append(getattr(ways, way)())
            for warning in timed[way][-1].get("warnings", ()):
                progress.say(warning)
        same = agreement(timed["ray"][0]["run"], timed["direct"][0]["run"])
    race = partial(ready_made, partial(time_enhancement, images, PUBLISHED.enhancement))
    (enhancement,) = side_by_side(race, 1, seconds / 2, Resources()).each
    shown = {way: _figures(timed[job if way == "job" else way], ways.slices_an_exam) for way in ("job", *_TITLES)}
    rate = {way: own["exams_per_hour"] for way, own in shown.items()}
    figures = {
        "exams_per_hour": rate["job"],
        "job_speedup": rate["job"] / rate["plain"],
        "nnunet_speedup": rate["job"] / rate["nnunet"],
        "paper_speedup": rate["job"] / rate["paper"],
        "ray_overhead": rate["direct"] / rate["ray"] - 1,
        "enhancement_speedup": enhancement["opencv_ms"] / enhancement["ms"],
        "other_load": float(np.median(others)),
        "agreement": same,
        "ways": shown,
        "enhancement": enhancement,
        "input": {"phantoms": not source, "stacks": exams, "bundle": models.hash[:12]},
        "machine": {"processor": _processor(), "cores": count_cores(), "gpus": int(ways.gpu)},
        "versions": {"cardiqc": __version__} | {name: version(name) for name in ("torch", "ray", "opencv-python")},
    }
    if json_file:
        write_json(json_file, figures)
    return figures


def write_archive(source: Location | None, folder: Path, exams: int, progress: Progress = SILENT) -> list[Array]:
    """Gives a slice of each stack that was copied. The folder `0` has as many exams as run without Ray."""
    count = min(exams, _CINES)
    sample = _sample(source, folder, count, progress) if source else [(phantom(seed), None) for seed in range(count)]
    cines = [files or files_of(stack) for stack, files in sample]
    write_copies(cines, folder / "0", range(min(exams, MOST_ITEMS)))
    write_copies(cines, folder / "1", range(MOST_ITEMS, exams))
    return [stack.pixels[0, stack.pixels.shape[1] // 2].astype(np.float32) for stack, _ in sample]


def _sample(root: Location, out: Path, count: int, progress: Progress) -> list[tuple[Stack, list[bytes] | None]]:
    """Stacks from all through the input. Those that can't be read are left out."""
    check_folders(root, out)
    with Session(None) as session:
        refs = [ref for ref in take_manifest(root, out, CINE.select, session, progress).stacks if not ref.refusal]
    sample, step, store = [], max(1, len(refs) // count), Store(root)
    for ref in (ref for start in range(step) for ref in refs[start::step]):
        with suppress(CardiqcError):
            sample.append((usable_pixels(read_stack(store, ref)[0]), own_files(store, ref)))
        if len(sample) == count:
            break
    if not sample:
        raise CardiqcError(_NO_HEART)
    return sample


@dataclass
class _Ways:
    """Each method times one way once. `curate` comes first, and shows the others the device and an exam's size."""

    scratch: Path
    bundle: str
    settings: Config
    images: list[Array]
    seconds: float
    gpu: bool = False
    slices_an_exam: float = 0

    def direct(self) -> Row:
        """On CPUs, and in fp32 where it is the reference for a GPU's masks."""
        return self._curate(self.scratch / "input/0", 0, {"precision": "fp32"} if self.gpu else {})

    def ray(self) -> Row:
        return self._curate(self.scratch / "input", self.settings.resources.gpus, {}, "--address", "local")

    def plain(self) -> Row:
        out, device = Path(mkdtemp(dir=self.scratch), "out"), "cuda" if self.gpu else "cpu"
        arguments = self.scratch / "input", out, self.bundle, self._processes, device
        figures = run_command("cardiqc_ray.cine.bench.script", *arguments)
        efs = json.loads((out / "ef.json").read_text())
        return figures | {"exams": len(efs), "mean_ef": _mean(efs)}

    def nnunet(self) -> Row:
        return self._sampled(self._processes, "nnunet", self.images[0], self.gpu)

    def paper(self) -> Row:
        return self._sampled(1, "published", PUBLISHED, self.images[0], self.gpu, count_cores())

    @property
    def _processes(self) -> int:
        return count_processes(_MOST_PROCESSES_ON_A_GPU if self.gpu else count_cores(), count_cores())

    def _curate(self, source: Path, gpus: int | None, choices: Row, *more: str) -> Row:
        run, config, key = Path(mkdtemp(dir=self.scratch)), self.scratch / "config.yaml", self.scratch / "key"
        settings = self.settings.model_dump(mode="json", exclude_unset=True)
        settings["curate"] = settings.get("curate", {}) | choices
        config.write_text(yaml.safe_dump(settings | {"resources": settings.get("resources", {}) | {"gpus": gpus}}))
        key.write_text("the same IDs in every run")
        options = "--out", run, "--bundle", self.bundle, "--config", config, "--key-file", key, *more
        figures, stacks = run_command("cardiqc_ray", "curate", source, *options), pd.read_parquet(run / "tables/stacks")
        measured = stacks[stacks["status"] == "ok"]
        self.gpu |= bool(measured["runtime"].str.startswith("cuda").any())
        self.slices_an_exam = len(pd.read_parquet(run / "tables/slices", columns=["phase"])) / len(measured)
        shown = {"exams": len(measured), "runtime": measured["runtime"].iloc[0], "run": run}
        return figures | shown | {"mean_ef": _mean(measured["ef_percent"])}

    def _sampled(self, processes: int, name: str, *arguments: Any) -> Row:
        rates, _, memory = side_by_side(partial(_network, name, *arguments), processes, self.seconds, Resources())
        exams = sum(rates) * self.seconds / self.slices_an_exam
        return {"exams": exams, "seconds": self.seconds, "peak_memory_gb": memory / 1e9}


def run_command(module: str, *arguments: object) -> Row:
    """Its wall time and peak memory, from the start of the interpreter, and why it used no GPU."""
    environment = {name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"}
    command, started = [sys.executable, "-m", module, *map(str, arguments)], time.monotonic()
    with peak_memory(with_this_process=False) as peak:
        done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
        if done.returncode:
            raise CardiqcError(done.stderr.strip().rpartition("\n")[2].removeprefix("Error: ") or f"{module} crashed.")
        seconds, of_gpus = time.monotonic() - started, [line for line in done.stderr.splitlines() if "GPU" in line]
        return {"seconds": seconds, "peak_memory_gb": peak() / 1e9, "warnings": of_gpus}


def _network(name: str, *arguments: Any) -> Stage:
    """By name, so that this process is spared PyTorch."""
    build: Callable[..., Stage] = getattr(import_module("cardiqc_ray.cine.bench.networks"), name)
    return build(*arguments)


def _figures(rounds: list[Row], slices_an_exam: float) -> Row:
    rate = sum(one["exams"] for one in rounds) / sum(one["seconds"] for one in rounds)
    return {name: value for name, value in rounds[0].items() if name in ("runtime", "mean_ef")} | {
        "exams_per_hour": 3600 * rate,
        "slices_per_second": rate * slices_an_exam,
        "slices": round(sum(one["exams"] for one in rounds) * slices_an_exam),
        "exams_per_hour_in_each_round": [3600 * one["exams"] / one["seconds"] for one in rounds],
        "peak_memory_gb": max(one["peak_memory_gb"] for one in rounds),
    }


def _mean(values: Any) -> float | None:
    known = pd.Series(values, dtype=float).dropna()
    return float(known.mean()) if len(known) else None


def _processor() -> str:
    with suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        return next(line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return platform.processor() or platform.machine()
