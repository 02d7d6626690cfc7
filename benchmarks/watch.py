"""Wall time and peak memory of a command with all its processes: python benchmarks/watch.py COMMAND..."""

import sys
import time
from contextlib import suppress

import psutil

from cardiqc_ray.cluster.memory import memory_of


def main() -> None:
    started, peak = time.monotonic(), 0
    process = psutil.Popen(sys.argv[1:])
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, memory_of([process, *process.children(recursive=True)]))
            process.wait(3)
    print(f"{time.monotonic() - started:.0f} s, peak memory {peak / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
