"""Time the report and the review page on a large run: python benchmarks/large_run.py RUN FOLDER STACKS

FOLDER becomes a run that repeats the curated stacks of RUN, under new IDs, with links to their previews.
It needs Chromium.
"""

import os
import resource
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from selenium import webdriver
from selenium.webdriver.support.wait import WebDriverWait

from cardiqc_ray.cine.prepare import prepare
from cardiqc_ray.cine.report.preview import preview
from cardiqc_ray.cine.types import PhaseMask, Prediction
from cardiqc_ray.commands.runs import open_tables
from cardiqc_ray.core.config import Enhancement
from cardiqc_ray.core.types import Phase
from cardiqc_ray.phantom.heart import Heart
from cardiqc_ray.run.folder import claim_run
from cardiqc_ray.run.stack_files import outlines_name, sheet_name

_CARDIQC = Path(sys.executable).with_name("cardiqc")
_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --window-size=1400,1000"
)
_REVIEW_IS_READY = "!document.body.classList.contains('busy') && document.querySelector('#picture image')"


def repeat(small: Path, folder: Path, count: int) -> None:
    run = open_tables(small)
    curated = run.stacks.filter(pc.field("status") == "ok")
    stacks = curated.take(np.arange(count) % len(curated))
    old, new = stacks["stack_id"].to_pylist(), [f"s{number:016x}" for number in range(count)]
    slices = run.slices.take(np.concatenate([run.spans[one] for one in old]))

    def with_column(table: pa.Table, name: str, values: object) -> pa.Table:
        return table.set_column(table.column_names.index(name), name, pa.array(values, pa.string()))

    stacks = with_column(with_column(stacks, "stack_id", new), "subject_id", [f"p{one[1:]}" for one in new])
    slices = with_column(slices, "stack_id", np.repeat(new, [len(run.spans[one]) for one in old]))
    with claim_run(folder):
        (folder / "previews").mkdir()
        for source, copy in zip(old, new, strict=True):
            for name in (sheet_name, outlines_name):
                (folder / name(copy)).symlink_to(small.resolve() / name(source))
        replace(run, path=folder, stacks=stacks, slices=slices).save()
    print(f"{count:,} stacks, {len(slices):,} slices")


def timed(title: str, work: Callable[[], object], repeats: int = 1) -> None:
    seconds = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - started)
    print(
        f"{title}: {statistics.median(seconds):.3f} s",
        f"(median of {repeats}; slowest {max(seconds):.3f})" * (repeats > 1),
    )


def time_preview() -> None:
    """The part of the report that `curate` makes as it goes."""
    stack, labels = Heart(slices=12).render()
    phases = {
        phase: PhaseMask(stack.frame_numbers[k], labels[k], [], []) for k, phase in enumerate((Phase.ED, Phase.ES))
    }
    prepared = prepare(stack, Enhancement())
    timed("One stack's preview, a phantom of 12 slices", lambda: preview(prepared, Prediction(phases, True)), 25)


def time_pages(folder: Path, page: webdriver.Chrome) -> None:
    def until(condition: str) -> None:
        WebDriverWait(page, 120, poll_frequency=0.01).until(lambda _: page.execute_script(f"return {condition}"))

    def load(address: str, ready: str) -> None:
        page.get("about:blank")
        page.get(address)
        until(ready)
        page.execute_async_script("requestAnimationFrame(() => setTimeout(arguments[0]))")  # Until it is painted.

    def decide() -> None:
        webdriver.ActionChains(page).send_keys("a").perform()
        until(_REVIEW_IS_READY)

    report = (folder / "report").absolute().as_uri()
    timed("Open the cohort page", lambda: load(f"{report}/index.html", "document.querySelector('#list a')"), 5)
    timed("Open a stack", lambda: load(f"{report}/stack.html", "document.querySelector('#pair image')"), 5)
    started = time.perf_counter()
    with subprocess.Popen([_CARDIQC, "review", folder, "--who", "timing"], stdout=subprocess.PIPE, text=True) as server:
        try:
            address = next(line for line in server.stdout or () if "http://" in line).strip()
            print(f"Start cardiqc review: {time.perf_counter() - started:.2f} s")
            timed("Open the review page", lambda: load(address, _REVIEW_IS_READY), 5)
            timed("From a decision to the next slice", decide, 25)
        finally:
            server.terminate()
            timed("Stop cardiqc review, with tables and report", server.communicate)


def main() -> None:
    small, folder, count = Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3])
    browser, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (browser and driver) or folder.exists():
        sys.exit("This needs chromium and chromedriver on PATH, and a FOLDER that doesn't exist yet.")
    time_preview()
    repeat(small, folder, count)
    for title in ("cardiqc report, the first time", "cardiqc report, with nothing changed"):
        timed(title, lambda: subprocess.run([_CARDIQC, "report", folder], check=True, stdout=subprocess.DEVNULL))
    print(f"Its peak memory: {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024:.0f} MB")
    options = webdriver.ChromeOptions()
    options.binary_location = browser
    for flag in _FLAGS.split() + ["--no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as page:
        time_pages(folder, page)


if __name__ == "__main__":
    main()
