"""One pass of Ray Data over some items, with pools of fixed sizes. One row is one item, pickled."""

import logging
import pickle
import threading
import warnings
from collections.abc import Generator, Mapping, Sequence
from contextlib import suppress
from queue import Empty, Full, Queue
from typing import Any

from cardiqc_ray.cluster.isolation import Casualty, Isolated
from cardiqc_ray.cluster.resources import Pool
from cardiqc_ray.core.errors import CardiqcError
from cardiqc_ray.core.types import Row

_BYTES_WAITING_PER_ACTOR = 2**27
_SECONDS_BETWEEN_TICKS = 1
_SECONDS_TO_CLOSE = 10


class _Actor:
    """A row that met a fault passes the later stages untouched. `stage` says where it did."""

    def __init__(self, stage: Isolated, position: int) -> None:
        self._stage, self._position = stage, position
        with suppress(CardiqcError):  # The first row meets it again, and carries it to the driver.
            self._stage.start()

    def __call__(self, row: Row) -> Row:
        if row["fault"]:
            return row
        answer: bytes | Casualty | CardiqcError
        try:
            answer = self._stage(row["item"])
        except CardiqcError as error:
            answer = error
        if isinstance(answer, bytes):
            return row | {"item": answer}
        return row | {"item": pickle.dumps(answer), "fault": True, "stage": self._position}


def stream(
    items: Mapping[int, Any], stages: Sequence[tuple[Pool, Isolated]], queued: int
) -> Generator[Row | None, None, None]:
    """Rows in any order, and None for each second without one. Closing this ends the actors.

    A row whose actor died under it twice never comes, nor may the `queued` - 1 behind it at that actor.
    """
    import ray
    from ray.data._internal.execution.streaming_executor import StreamingExecutor

    earlier, closed = set(threading.enumerate()), threading.Event()
    handed: Queue[Row | BaseException] = Queue(maxsize=1)
    log = logging.getLogger("ray.data")
    level = log.level
    log.setLevel(logging.CRITICAL)
    rows = _dataset(items, stages, queued)

    def hand(what: Row | BaseException) -> bool:
        while not closed.is_set():
            with suppress(Full):
                handed.put(what, timeout=_SECONDS_BETWEEN_TICKS)
                return True
        return False

    def fetch() -> None:
        """In a thread, since Ray would wait here for ever for a node that has gone."""
        try:
            # Not iter_batches, which keeps sending statistics on every row, and so slows as the archive grows.
            for bundle in rows.iter_internal_ref_bundles():
                if not all(hand(row) for block in ray.get(list(bundle.block_refs)) for row in block.to_pylist()):
                    return
            hand(StopIteration())
        except BaseException as error:
            hand(error)

    fetcher = threading.Thread(target=fetch, daemon=True)
    fetcher.start()
    try:
        while True:
            try:
                row = handed.get(timeout=_SECONDS_BETWEEN_TICKS)
            except Empty:
                yield None
                continue
            if isinstance(row, StopIteration):
                return
            if isinstance(row, BaseException):
                raise row
            yield row
    finally:
        closed.set()
        # Ray has no handle on a pipeline that has yet to give a row, but its executor is a thread.
        for thread in set(threading.enumerate()) - earlier:
            if isinstance(thread, StreamingExecutor):
                thread.shutdown(force=True)
        fetcher.join(_SECONDS_TO_CLOSE)  # Ray aborts the process if it is shut down under this thread.
        log.setLevel(level)


def _dataset(items: Mapping[int, Any], stages: Sequence[tuple[Pool, Isolated]], queued: int) -> Any:
    import ray.data

    rows = ray.data.from_items(
        [{"number": number, "item": pickle.dumps(item), "fault": False, "stage": 0} for number, item in items.items()],
        override_num_blocks=len(items),
    )
    context = rows.context
    context.enable_progress_bars = context.print_on_execution_start = False
    context.max_errored_blocks = -1
    # Readers outrun the models, and would fill the object store with an archive's worth of images.
    waiting = _BYTES_WAITING_PER_ACTOR * sum(pool.size for pool, _ in stages)
    context.execution_options.resource_limits = ray.data.ExecutionResources.for_limits(object_store_memory=waiting)
    for position, (pool, stage) in enumerate(stages):
        # Left alone, Ray retries for ever an input that kills its actor. It has no other way to bound that yet.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated")
            rows = rows.map(
                _Actor,
                fn_constructor_args=(stage, position),
                compute=ray.data.ActorPoolStrategy(size=pool.size, max_tasks_in_flight_per_actor=queued),
                num_cpus=pool.cpus,
                num_gpus=pool.gpus,
                max_task_retries=1,
            )
    return rows
