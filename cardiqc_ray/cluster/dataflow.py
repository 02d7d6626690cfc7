"""Plain callables as Ray Data pipelines. One row is one item, pickled, and results come back in any order."""

import logging
import pickle
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import cv2

from cardiqc_ray.cluster.resources import Pool, free_nodes, plan_pools, plan_scanners
from cardiqc_ray.cluster.session import Session
from cardiqc_ray.core.errors import CardiqcError

Stage = Callable[[Any], Any]
_RETRIES = 2
_SECONDS_FOR_ACTORS_TO_START = 600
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
        for batch in rows.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
            yield from map(pickle.loads, batch["item"].to_pylist())
    except ray.exceptions.GetTimeoutError as error:
        raise CardiqcError("Ray didn't start the workers in time. Is another job holding the cluster?") from error
    except ray.exceptions.RayError as error:
        cause = str(error).strip().splitlines()[-1]
        raise CardiqcError(f"A Ray worker failed: {cause}\nRun the same command again to go on from here.") from error
