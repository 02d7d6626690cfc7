"""Joins a Ray cluster, or starts Ray on this machine so that it contacts no other."""

import logging
import os
import platform
import secrets
import site
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from cardiqc_ray.cluster.child import WORKER_ENVIRONMENT
from cardiqc_ray.cluster.machine import count_cores
from cardiqc_ray.cluster.nodes import live_nodes
from cardiqc_ray.cluster.ray_private import Head, keep_to_loopback
from cardiqc_ray.cluster.signals import keeping_signal_handlers
from cardiqc_ray.cluster.spares import Spares
from cardiqc_ray.core.errors import CardiqcError, UsageError

_SECONDS_TO_CHECK_A_NODE = 120
# Ray's sockets lie under it, and a socket's whole path may have 103 characters.
_MOST_TEMPORARY_PATH_CHARACTERS = 26
# Without a dashboard nothing reads these, and every process of Ray's would spend time on them.
_WITHOUT_METRICS = {
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_event_stats": "0",
}


def offline_environment(home: Path) -> dict[str, str]:
    """Return the variables under which a new Ray head stays on loopback and writes only to the scratch folder `home`.

    Even with usage statistics off, the head asks cloud metadata addresses where it runs,
    unless it finds the file written here.
    """
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    return {
        "HOME": str(home),
        # Packages installed with `pip install --user` are looked for under HOME.
        "PYTHONUSERBASE": os.environ.get("PYTHONUSERBASE") or site.getuserbase(),
        # And so are the credentials for S3.
        "AWS_CONFIG_FILE": os.environ.get("AWS_CONFIG_FILE") or str(Path.home() / ".aws/config"),
        "AWS_SHARED_CREDENTIALS_FILE": os.environ.get("AWS_SHARED_CREDENTIALS_FILE")
        or str(Path.home() / ".aws/credentials"),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": _TOKEN,
    }


# One for the process: Ray reads its token once, however often it is started.
_TOKEN = secrets.token_hex(32)


class Session(ExitStack):
    """A command's use of Ray: the one that is running, else the cluster at `address` or of this job, else a new one.

    It starts only when work needs it, and ends with the `with` block, leaving nothing in the temporary folder.
    With the address "local", even a job on this machine's CPUs gets a new one.
    """

    def __init__(self, address: str | None) -> None:
        super().__init__()
        if address and "://" in address:
            raise UsageError(
                f"--address takes the head's HOST:PORT or 'auto', not {address}. From outside the cluster, "
                "use: ray job submit --address URL --working-dir jobs -- python curate.py INPUT --out RUN"
            )
        self._address = address or os.environ.get("RAY_ADDRESS") or None
        self._scratch: Path | None = None
        self._needs: dict[str, Callable[[], bool]] = {}
        self._checked: set[str] = set()
        self._sockets: Path | None = None
        self._head: Future[Head] | None = None
        # The processes that were started ahead of their work, by the stages that they build.
        self.spares: dict[object, Spares] = {}

    @property
    def may_skip_ray(self) -> bool:
        return not (self._address or self._head or _is_running())

    @property
    def is_on_this_machine(self) -> bool:
        """Whether the work stays here, with no Ray or with one that this session starts."""
        return bool(self._head) or (self._address in (None, "local") and not _is_running())

    def use_scratch_folder(self) -> Path:
        """Make a temporary folder for every process that starts from now on, so that a killed one leaves nothing."""
        if not self._scratch:
            self._scratch = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="cardiqc-")))
            self.enter_context(_environment({"TMPDIR": str(self._scratch)}))
        return self._scratch

    def use_socket_folder(self) -> Path:
        """Make a temporary folder that only this user can open, with a path short enough for sockets."""
        if not self._sockets:
            parent = None if len(tempfile.gettempdir()) <= _MOST_TEMPORARY_PATH_CHARACTERS else "/tmp"
            self._sockets = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="", dir=parent)))
        return self._sockets

    def require(self, name: str, is_visible: Callable[[], bool]) -> None:
        """Note a place that the workers must see, for `check_workers`."""
        self._needs[name] = is_visible

    def check_workers(self) -> None:
        """Refuse the job if any node can't see a place, where each of its stacks would otherwise fail."""
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        nodes = live_nodes() - self._checked - {ray.get_runtime_context().get_node_id()}
        if not nodes:
            return
        self._checked |= nodes
        for name, is_visible in self._needs.items():
            check = ray.remote(_host_unless_visible)
            asked = [
                check.options(num_cpus=0, scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False)).remote(
                    is_visible
                )
                for node in nodes
            ]
            hosts = []
            for answer in ray.wait(asked, num_returns=len(asked), timeout=_SECONDS_TO_CHECK_A_NODE)[0]:
                with suppress(ray.exceptions.RayError):  # The node has just gone.
                    hosts += ray.get(answer)
            if hosts:
                raise UsageError(
                    f"{name} can't be seen from {len(hosts)} of the cluster's nodes, such as {hosts[0]}. "
                    "Mount it at the same path on every node, or put it on S3 and give every node the credentials."
                )

    def begin_starting(self) -> None:
        """Begin to start Ray on this machine, if that is where it will run. This doesn't wait for it."""
        if self._head or not self.is_on_this_machine:
            return
        offline = offline_environment(self.use_scratch_folder())
        self.enter_context(_environment(offline | WORKER_ENVIRONMENT | _WITHOUT_METRICS))
        if "RAY_TMPDIR" not in os.environ:  # Set it to keep Ray's logs.
            self.enter_context(_environment({"RAY_TMPDIR": str(self.use_socket_folder())}))
        keep_to_loopback()  # This imports Ray, which reads those variables. So each module here imports it late.
        logging.getLogger("ray").setLevel(logging.ERROR)
        # Ray's processes end with the thread that started them, so it lasts as long as the session.
        self._head = self.enter_context(ThreadPoolExecutor(1)).submit(Head, count_cores())
        self.callback(_stop_head, self._head)

    def start(self, meanwhile: Callable[[], None] = lambda: None) -> None:
        """Start or join Ray, unless it is running. `meanwhile` is called while a new one starts."""
        if _is_running():
            return
        self.begin_starting()
        meanwhile()
        address = self._head.result().address if self._head else str(self._address)
        with keeping_signal_handlers():
            _join(address)
            self.callback(sys.modules["ray"].shutdown)


def _is_running() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def _host_unless_visible(is_visible: Callable[[], bool]) -> list[str]:
    with suppress(CardiqcError, OSError):
        if is_visible():
            return []
    return [platform.node()]


def _stop_head(head: Future[Head]) -> None:
    if not head.exception():
        head.result().stop()


def _join(address: str) -> None:
    import ray

    try:
        with _core_silenced():
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
        raise CardiqcError(f"Can't join the Ray cluster at {address}: {error}") from error


@contextmanager
def _core_silenced() -> Iterator[None]:
    """Silence Ray's core while it starts, unless RAY_BACKEND_LOG_LEVEL is set.

    It prints an error for every Ray Data actor pool, about a danger that Ray Data itself guards against.
    Told to keep quiet, it announces that instead.
    """
    if "RAY_BACKEND_LOG_LEVEL" in os.environ:
        yield
        return
    with (
        _environment({"RAY_BACKEND_LOG_LEVEL": "fatal"}),
        os.fdopen(os.dup(2)) as stderr,
        Path(os.devnull).open("w") as null,
    ):
        os.dup2(null.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(stderr.fileno(), 2)


@contextmanager
def _environment(values: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
