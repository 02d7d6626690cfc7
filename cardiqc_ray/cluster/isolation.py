"""Runs a stage in a separate process, so that an input which crashes, hangs or fills the memory fails alone."""

import faulthandler
import gc
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import psutil

from cardiqc_ray.cluster.session import WORKER_ENVIRONMENT
from cardiqc_ray.core.config import Resources
from cardiqc_ray.core.errors import CardiqcError
from cardiqc_ray.core.manifest import Failure

Stage = Callable[[Any], Any]
_ENVIRONMENT = WORKER_ENVIRONMENT | {"OPENCV_FOR_THREADS_NUM": "1"}
_TRIES = 2
# Stacks as large as this fill their batches alone.
_MOST_BYTES_TOGETHER = 2**28
_SECONDS_TO_BUILD = 600
_SECONDS_BETWEEN_CHECKS = 0.2


def ready_made(stage: Stage) -> Stage:
    """Return the stage as it is. This is the builder of a stage that needs no building."""
    return stage


class Isolated:
    """A stage in a child process. It takes and gives pickles, so that its holder needs none of the stage's libraries.

    A failed input is tried again in a new process. A `CardiqcError` isn't the input's fault, and is raised here.
    """

    def __init__(self, build: Callable[[], Stage], limits: Resources, together: bool = True) -> None:
        self._together = together
        self._build, self._seconds = pickle.dumps(build), limits.seconds_per_stack
        self._gb = limits.gb_per_stack
        self._process: subprocess.Popen[bytes] | None = None
        self._aborted = False

    def __call__(self, item: bytes) -> bytes | Failure:
        for _ in range(_TRIES):
            self.start()
            if isinstance(answer := self._ask([item], self._seconds), list):
                break
        return answer[0] if isinstance(answer, list) else answer

    def each(self, items: Sequence[bytes]) -> Iterator[bytes | Failure]:
        """Answer several items. A stage with a method `together` gets all at once, and singly only if that fails."""
        if self._together and items[1:] and sum(map(len, items)) <= _MOST_BYTES_TOGETHER:
            self.start()
            if self._takes_several and isinstance(answers := self._ask(items, len(items) * self._seconds), list):
                return iter(answers)
        return map(self, items)

    def start(self) -> None:
        if self._process:
            return
        for _ in range(_TRIES):
            parent_end, child_end = socket.socketpair()
            with child_end:
                self._process = subprocess.Popen(
                    [
                        sys.executable,
                        "-P",
                        "-c",
                        f"import {__name__} as i; i.serve({child_end.fileno()}, {self._seconds})",
                    ],
                    stdin=subprocess.PIPE,
                    pass_fds=[child_end.fileno()],
                    env=os.environ | _ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(sys.path)},
                )
            self._connection = Connection(parent_end.detach())
            if isinstance(answer := self._ask([self._build], _SECONDS_TO_BUILD), list):
                self._takes_several = pickle.loads(answer[0])
                return
        assert isinstance(answer, Failure)
        raise CardiqcError(f"A worker couldn't start: loading {answer.reason}.")

    def abort(self) -> None:
        """Make the call in progress, and any later one, end its process and raise. Another thread may call this."""
        self._aborted = True

    def close(self) -> None:
        if self._process:
            with self._process as process:
                process.kill()
            self._connection.close()
            self._process = None

    def _ask(self, requests: Sequence[bytes], seconds: float) -> list[bytes] | Failure:
        try:
            self._connection.send(len(requests))
            for request in requests:
                self._connection.send_bytes(request)
            answer = self._wait(seconds) or self._connection.recv() or [self._connection.recv_bytes() for _ in requests]
        except (EOFError, OSError, psutil.Error):
            assert self._process
            status = self._process.wait()
            answer = Failure.of_worker(
                f"crashed its process ({signal.strsignal(-status) if status < 0 else f'exit {status}'})"
            )
        if not isinstance(answer, list):
            self.close()
        if isinstance(answer, CardiqcError):
            raise answer
        return answer

    def _wait(self, seconds: float) -> Failure | CardiqcError | None:
        assert self._process
        deadline, process = time.monotonic() + seconds, psutil.Process(self._process.pid)
        gb = self._gb or psutil.virtual_memory().total / 2e9
        while not self._connection.poll(_SECONDS_BETWEEN_CHECKS):
            if self._aborted:
                return CardiqcError("The job was stopped.")
            if process.memory_info().rss > gb * 1e9:
                return Failure.of_worker(f"needed more than {gb:.3g} GB of memory (resources.gb_per_stack)")
            if time.monotonic() > deadline:
                return Failure.of_worker(f"took more than {seconds:g} s (resources.seconds_per_stack)")
        return None


def serve(descriptor: int, seconds: float) -> None:
    """Run the child process. The first request is the stage's builder. An answer is a fault, or None and pickles."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with_holder, daemon=True).start()
    connection, stage = Connection(descriptor), None
    with suppress(EOFError, OSError):
        while True:
            requests = [connection.recv_bytes() for _ in range(connection.recv())]
            try:
                if stage is None:
                    gc.disable()  # Imports make a million objects that last, and it would search them again and again.
                    stage = pickle.loads(requests[0])()
                    gc.freeze()
                    gc.enable()
                    answers = [pickle.dumps(hasattr(stage, "together"))]
                else:
                    # This timer needs no interpreter, so it ends even a hung library whose holder has been killed.
                    faulthandler.dump_traceback_later(len(requests) * seconds + 60, exit=True)
                    items = list(map(pickle.loads, requests))
                    answers = list(map(pickle.dumps, stage.together(items) if items[1:] else [stage(items[0])]))
                    faulthandler.cancel_dump_traceback_later()
            except Exception as error:
                connection.send(_fault(error, building=stage is None))
            else:
                connection.send(None)
                for answer in answers:
                    connection.send_bytes(answer)


def _fault(error: Exception, building: bool) -> Failure | CardiqcError:
    """Describe an error for the parent. An input's error may quote its path, so only its kind is passed on."""
    kind = type(error).__name__
    if isinstance(error, CardiqcError):
        return error
    if building:
        return CardiqcError(f"A worker couldn't start: {kind}: {error}")
    return Failure.of_worker("ran out of memory" if "MemoryError" in kind else f"raised {kind}")


def _end_with_holder() -> None:
    os.read(0, 1)
    os._exit(1)
