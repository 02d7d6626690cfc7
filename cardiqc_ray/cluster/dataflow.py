"""Plain callables as Ray Data pipelines. One row is one item, pickled, and results come back in any order."""

import logging
import pickle
import warnings
from collections.abc import Callable, Iterator, Sequence
from queue import Empty, Queue
from threading import Thread
from typing import Any

import cv2

from cardiqc_ray.cluster.resources import Pool, free_nodes, plan_pools, plan_scanners
from cardiqc_ray.cluster.session import Session
from cardiqc_ray.core.errors import CardiqcError

Stage = Callable[[Any], Any]
_RETRIES = 2
_SECONDS_FOR_ACTORS_TO_START = 600
_SECONDS_FOR_A_RESULT = 1800
_BYTES_WAITING_PER_ACTOR = 2**27


class _Actor:
    def __init__(self, build: Callable[[], Stage]) -> None:
        cv2.setNumThreads(1)
        self._stage = build()

    def __call__(self, row: dict[str, bytes]) -> dict[str, bytes]:
        return {"item": pickle.dumps(self._stage(pickle.loads(row["item"])))}


def through_models(
    session: Session, items: Sequence[Any], read: Stage, build_model: Callable[[bool, int], Stage], gpus: int | None
) -> Iterator[Any]:
    """Each item through `read` on CPU actors, then through the stage that `build_model(gpu, threads)` makes."""
    if items:
        session.start()
        readers, models = plan_pools(free_nodes(), gpus, len(items))
        yield from _stream(
            items, [(readers, lambda: read), (models, lambda: build_model(models.gpus > 0, models.threads))]
        )


def across_cpus(session: Session, items: Sequence[Any], stage: Stage) -> Iterator[Any]:
    session.start()
    yield from _stream(items, [(plan_scanners(free_nodes(), len(items)), lambda: stage)])


def _stream(items: Sequence[Any], stages: Sequence[tuple[Pool, Callable[[], Stage]]]) -> Iterator[Any]:
    import ray
    import ray.data

    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    context.wait_for_min_actors_s = _SECONDS_FOR_ACTORS_TO_START
    # Readers outrun the models, and would fill the object store with an archive's worth of images.
    waiting = _BYTES_WAITING_PER_ACTOR * sum(pool.size for pool, _ in stages)
    context.execution_options.resource_limits = ray.data.ExecutionResources.for_limits(object_store_memory=waiting)
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    rows = ray.data.from_items([{"item": pickle.dumps(item)} for item in items], override_num_blocks=len(items))
    for pool, build in stages:
        # Left alone, Ray retries for ever an input that kills its actor. It has no other way to bound that yet.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated")
            rows = rows.map(
                _Actor,
                fn_constructor_args=(build,),
                compute=ray.data.ActorPoolStrategy(size=pool.size, max_tasks_in_flight_per_actor=2),
                num_cpus=pool.cpus,
                num_gpus=pool.gpus,
                max_task_retries=_RETRIES,
            )
    try:
        batches = iter(rows.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0))
        for batch in within_patience(batches, _SECONDS_FOR_A_RESULT):
            yield from map(pickle.loads, batch["item"].to_pylist())
    except (ray.exceptions.GetTimeoutError, TimeoutError) as error:
        raise CardiqcError(
            "Ray's workers stopped answering, or never started. Check the cluster's nodes; finished work is kept."
        ) from error
    except ray.exceptions.RayError as error:
        cause = str(error).strip().splitlines()[-1]
        raise CardiqcError(f"A Ray worker failed: {cause}\nFinished work is kept.") from error


def within_patience(items: Iterator[Any], seconds: float) -> Iterator[Any]:
    """The items, or a TimeoutError once one takes too long. Ray itself would wait for ever for a lost node."""
    handed: Queue[tuple[Any, BaseException | None]] = Queue(maxsize=1)

    def fetch() -> None:
        try:
            while True:
                handed.put((next(items), None))
        except BaseException as error:
            handed.put((None, error))

    Thread(target=fetch, daemon=True).start()
    while True:
        try:
            item, error = handed.get(timeout=seconds)
        except Empty:
            raise TimeoutError from None
        if isinstance(error, StopIteration):
            return
        if error:
            raise error
        yield item
