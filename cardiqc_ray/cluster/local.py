"""Runs a small job in a few processes of this machine, where it ends about as soon as Ray would have started.

The stages, their isolation and their results are those of `dataflow`.
"""

import ctypes
import os
import pickle
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from queue import SimpleQueue
from typing import Any

import psutil

from cardiqc_ray.cluster.isolation import Isolated, Stage, ready_made
from cardiqc_ray.cluster.resources import Node, plan_pools
from cardiqc_ray.core.config import Resources
from cardiqc_ray.core.manifest import Failure

MOST_ITEMS = 100
# A container may show many more cores than it may use. Ray reads its limits, and these few fit any.
_MOST_PROCESSES = 4


def is_small(items: int, resources: Resources) -> bool:
    """Work for a GPU goes through Ray, however little it is."""
    return items <= MOST_ITEMS and not (_has_cuda_driver() if resources.gpus is None else resources.gpus)


def count_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def count_processes(items: int, most: int = _MOST_PROCESSES) -> int:
    """Return how many processes to start: one for each core, as far as the memory goes."""
    here = Node(min(count_cores(), most), memory=psutil.virtual_memory().available)
    return plan_pools([here], 0, items)[1].size


def in_processes(
    items: Sequence[Any], read: Stage, build_model: Callable[[bool, int], Stage], resources: Resources
) -> Generator[Any, None, None]:
    """Do as `through_models` does, without Ray. A process runs both stages, so that no pixels travel."""
    idle = SimpleQueue[tuple[Isolated, Isolated]]()

    def outcome(item: Any) -> Any:
        worker, reader = idle.get()
        try:
            if not isinstance(answer := worker(pickle.dumps(item)), Failure):
                return pickle.loads(answer)
            # Reading it once more, alone, tells a bad file from a fault of the models or the machine.
            with closing(reader):
                return replace(answer, item=item, in_reading=isinstance(reader(pickle.dumps(item)), Failure))
        finally:
            idle.put((worker, reader))

    with ExitStack() as held:
        threads = ThreadPoolExecutor(count := count_processes(len(items)))
        builds = partial(_build_both, read, build_model), partial(ready_made, read)
        pairs = [[held.enter_context(closing(Isolated(build, resources))) for build in builds] for _ in range(count)]
        held.callback(threads.shutdown, cancel_futures=True)
        for worker, reader in pairs:
            held.callback(worker.abort)
            held.callback(reader.abort)
            idle.put((worker, reader))
        for future in as_completed([threads.submit(outcome, item) for item in items]):
            yield future.result()


def _build_both(read: Stage, build_model: Callable[[bool, int], Stage]) -> Stage:
    model = build_model(False, 1)
    return lambda item: model(read(item))


def _has_cuda_driver() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True
