"""Measures how much memory a process and its descendants hold."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

import psutil

# Reading it costs each process some milliseconds.
_SECONDS_BETWEEN_READINGS = 4


def memory_of(processes: Iterable[psutil.Process]) -> int:
    """Return the bytes held. On Linux, shared libraries and Ray's object store count once, and elsewhere not at all."""
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            held = process.memory_full_info()
            total += getattr(held, "pss", held.uss)
    return total


@contextmanager
def peak_memory(with_this_process: bool) -> Iterator[Callable[[], int]]:
    """Watch this process's descendants, and yield a function that measures once more and returns the peak in bytes."""
    this, seen, ended = psutil.Process(), list[int](), threading.Event()

    def measure() -> int:
        seen.append(memory_of([this] * with_this_process + this.children(recursive=True)))
        return max(seen)

    def watch() -> None:
        while not ended.wait(_SECONDS_BETWEEN_READINGS):
            measure()

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield measure
    finally:
        ended.set()
