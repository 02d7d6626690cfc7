"""How the scan grows with the archive: python -m benchmarks.large_scan EXAM FOLDER FILES...

For each count of files, ascending, it grows an archive in FOLDER as `large_archive` does and scans it from nothing.
Then it adds one exam and scans again. It gives the wall time, the CPU time of all processes, and the driver's peak.
"""

import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.large_archive import templates_of, write_files


def scan(title: str, folder: Path) -> None:
    command = [sys.executable, "-m", "cardiqc_ray", "scan", str(folder / "input"), "--out", str(folder / "run")]
    started, before, peak = time.monotonic(), os.times(), 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as driver:
        while driver.poll() is None:
            with suppress(psutil.Error, OSError, IndexError):
                # Linux's own high-water mark, so that no peak falls between two looks.
                peak = int(Path(f"/proc/{driver.pid}/status").read_text().split("VmHWM:")[1].split()[0])
            time.sleep(0.1)
    assert driver.returncode == 0
    cpu = sum(os.times()[2:4]) - sum(before[2:4])
    print(f"{title}: {time.monotonic() - started:.1f} s, {cpu:.1f} CPU-s, driver {peak / 1024:.0f} MiB", flush=True)


def main() -> None:
    templates, folder, written = templates_of(Path(sys.argv[1])), Path(sys.argv[2]), 0
    for files in map(int, sys.argv[3:]):
        write_files(templates, folder / "input", range(written, files))
        shutil.rmtree(folder / "run", ignore_errors=True)
        scan(f"{files:,} files", folder)
        # The archive's last exam may be cut short, so the new one is the next but one.
        start, written = (files // len(templates) + 1) * len(templates), files
        write_files(templates, folder / "input/new", range(start, start + len(templates)))
        scan("  and one more exam", folder)
        print(f"  headers.sqlite: {(folder / 'run/private/headers.sqlite').stat().st_size / 1e6:.0f} MB")
        shutil.rmtree(folder / "input/new")


if __name__ == "__main__":
    main()
