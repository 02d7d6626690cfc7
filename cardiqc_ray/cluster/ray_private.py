"""Every private name of Ray's that is used, each with its reason. A test of each shows what an upgrade has broken."""

import threading
from collections.abc import Iterable


def free_resources_by_node() -> dict[str, dict[str, float]]:
    """The public API gives only the cluster's total, and an actor has to fit on one node."""
    from ray._private.state import available_resources_per_node

    return available_resources_per_node()


def keep_to_loopback() -> None:
    """Ray reads the variable for this as it is imported, and a caller may have imported it first."""
    from ray._private import ray_constants

    ray_constants.ENABLE_RAY_CLUSTER = False


def stop_executors(threads: Iterable[threading.Thread]) -> None:
    """Ray Data gives no handle on a pipeline that has yet to yield a row, but its executor is a thread."""
    from ray.data._internal.execution.streaming_executor import StreamingExecutor

    for thread in threads:
        if isinstance(thread, StreamingExecutor):
            thread.shutdown(force=True)
