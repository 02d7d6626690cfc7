"""This checkout beside an earlier release, for whole commands: python -m benchmarks.release RELEASE CINES PATIENT

RELEASE is the folder of that release's source. CINES holds DICOM cines, which are copied to make 40 exams.
PATIENT is an ACDC patient's folder, for `analyse`. Each of the release's runs lies between two of ours.
"""

import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import cardiqc_ray
from cardiqc_ray.commands.bench import write_archive

_EXAMS = 40


def curate(code: Path, source: Path, exams: int) -> float:
    """Seconds. `-m` takes the package from the working folder."""
    command = [sys.executable, "-m", "cardiqc_ray", "curate", str(source), "--out", mkdtemp(dir=code)]
    started = time.monotonic()
    done = subprocess.run(command, cwd=code, env=os.environ | {"PYTHONPATH": code}, capture_output=True, text=True)
    assert f"Stacks:  {exams} ok\n" in done.stdout, done.stdout + done.stderr
    return time.monotonic() - started


def installed(source: Path, folder: Path) -> Path:
    """A copy with its bytecode, as an installed package has."""
    shutil.copytree(source / "cardiqc_ray", folder / "cardiqc_ray")
    subprocess.run([sys.executable, "-m", "compileall", "-q", folder], check=True)
    return folder


def main(release: Path, cines: Path, patient: Path) -> None:
    with TemporaryDirectory(prefix="cardiqc-release-") as folder:
        scratch, here = Path(folder), Path(__file__).parent.parent
        ours, theirs = installed(here, scratch / "ours"), installed(release, scratch / "theirs")
        write_archive(cines.absolute(), scratch / "input", _EXAMS)
        for exams, source, turns in ((1, scratch / "input/0/000000", 2), (_EXAMS, scratch / "input", 1)):
            seconds = [curate(code, source, exams) for code in [ours, *[theirs, ours] * turns]]
            ratio = statistics.mean(seconds[1::2]) / statistics.mean(seconds[::2])
            shown = ", ".join(f"{one:.1f}" for one in seconds)
            print(f"{exams} exams: {ratio:.2f} times the release. Seconds, ours first and in turn: {shown}", flush=True)
    seconds = []
    for _ in range(6):
        started = time.monotonic()
        cardiqc_ray.analyse(patient)
        seconds.append(time.monotonic() - started)
    print(f"analyse: {seconds[0]:.1f} s at first, then a median of {statistics.median(seconds[1:]):.2f} s")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
