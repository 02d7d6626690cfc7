"""How much memory a family of processes holds."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

import psutil

# Reading it costs each process some milliseconds.
_SECONDS_BETWEEN_LOOKS = 4


def memory_of(processes: Iterable[psutil.Process]) -> int:
    """In bytes. On Linux, shared libraries and Ray's object store count once, and elsewhere not at all."""
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            held = process.memory_full_info()
            total += getattr(held, "pss", held.uss)
    return total


@contextmanager
def peak_memory(with_this_process: bool) -> Iterator[Callable[[], int]]:
    """Watches this process's descendants. What it yields looks once more, and gives the most that was seen."""
    this, seen, ended = psutil.Process(), list[int](), threading.Event()

    def look() -> int:
        seen.append(memory_of([this] * with_this_process + this.children(recursive=True)))
        return max(seen)

    def watch() -> None:
        while not ended.wait(_SECONDS_BETWEEN_LOOKS):
            look()

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield look
    finally:
        ended.set()
