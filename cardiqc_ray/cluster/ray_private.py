"""Wraps every private name of Ray's that is used. Each has a test, which shows what an upgrade has broken."""

import resource
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil

_MOST_OPEN_FILES = 65_536


def free_resources_by_node() -> dict[str, dict[str, float]]:
    """Return each node's free resources. The public API gives only their total, and an actor has to fit on one node."""
    from ray._private.state import available_resources_per_node

    return available_resources_per_node()


def keep_to_loopback() -> None:
    """Keep Ray on loopback. It reads the variable for this on import, and a caller may have imported it first."""
    from ray._private import ray_constants

    ray_constants.ENABLE_RAY_CLUSTER = False


def is_in_working_dir(path: Path) -> bool:
    """Say whether a path lies in Ray's copy of a job's --working-dir, which Ray may delete once the job ends."""
    return "/runtime_resources/working_dir_files/" in str(path.resolve())


class Head:
    """Ray's processes on this machine, as `ray.init` starts them, but without joining, and so from any thread.

    It leaves out three that a job here never uses: the autoscaler's, the dashboard's, and the one that relays logs.
    """

    def __init__(self, cpus: int) -> None:
        from unittest.mock import patch

        from ray._private.node import Node
        from ray._private.parameter import RayParams

        class WithoutDashboard(Node):  # type: ignore[misc]
            def start_api_server(self, **options: object) -> None:
                """Start nothing. Even with no dashboard to show, Ray would start its process, and wait for that."""

        open_files, allowed = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(open_files, min(allowed, _MOST_OPEN_FILES)), allowed))
        options = RayParams(num_cpus=cpus, include_dashboard=False, no_monitor=True, include_log_monitor=False)
        # As where Ray is installed without its dashboard, the node's agent then loads no server for metrics.
        with patch("ray._private.utils.get_dashboard_dependency_error", ImportError):
            self._node = WithoutDashboard(options, head=True, shutdown_at_exit=False, ray_init_cluster=True)
        self.address: str = self._node.gcs_address

    def stop(self) -> None:
        """Kill the processes and their workers. They hold nothing to save, and would take seconds to end by request."""
        workers = list[psutil.Process]()
        for _, process in self._node.live_processes():
            with suppress(psutil.Error):
                workers += psutil.Process(process.pid).children(recursive=True)
        self._node.destroy_external_storage()
        self._node.kill_all_processes(check_alive=False, allow_graceful=False, wait=True)
        for worker in workers:
            with suppress(psutil.Error):
                worker.kill()


def stop_executors(threads: Iterable[threading.Thread]) -> None:
    """Stop the Ray Data executors among `threads`. There is no other handle on a pipeline that has yielded no row."""
    from ray.data._internal.execution.streaming_executor import StreamingExecutor

    for thread in threads:
        if isinstance(thread, StreamingExecutor):
            thread.shutdown(force=True)
