"""Wraps every private name of Ray's that is used. Each has a test, which shows what an upgrade has broken."""

import threading
from collections.abc import Iterable


def free_resources_by_node() -> dict[str, dict[str, float]]:
    """Return each node's free resources. The public API gives only their total, and an actor has to fit on one node."""
    from ray._private.state import available_resources_per_node

    return available_resources_per_node()


def keep_to_loopback() -> None:
    """Keep Ray on loopback. It reads the variable for this on import, and a caller may have imported it first."""
    from ray._private import ray_constants

    ray_constants.ENABLE_RAY_CLUSTER = False


def stop_executors(threads: Iterable[threading.Thread]) -> None:
    """Stop the Ray Data executors among `threads`. There is no other handle on a pipeline that has yielded no row."""
    from ray.data._internal.execution.streaming_executor import StreamingExecutor

    for thread in threads:
        if isinstance(thread, StreamingExecutor):
            thread.shutdown(force=True)
