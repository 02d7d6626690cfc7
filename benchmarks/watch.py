"""Wall time and peak memory of a command with all its processes: python benchmarks/watch.py COMMAND...

Memory is the sum of proportional set sizes, so shared libraries and Ray's object store count once. Linux only.
"""

import sys
import time
from contextlib import suppress

import psutil


def memory(process: psutil.Process) -> int:
    total = 0
    with suppress(psutil.Error):
        for member in (process, *process.children(recursive=True)):
            with suppress(psutil.Error):
                total += member.memory_full_info().pss
    return total


def main() -> None:
    started, peak = time.monotonic(), 0
    process = psutil.Popen(sys.argv[1:])
    while process.poll() is None:
        peak = max(peak, memory(process))
        with suppress(psutil.TimeoutExpired):
            process.wait(3)
    print(f"{time.monotonic() - started:.0f} s, peak memory {peak / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
