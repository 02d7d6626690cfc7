"""The child process in which a stage runs: how it is started, what it does, and the messages to and from it."""

import faulthandler
import gc
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import BinaryIO, Self, cast

import psutil

from cardiqc_ray.core.errors import CardiqcError
from cardiqc_ray.core.manifest import Failure

Pickle = bytes | memoryview
# Without these, glibc hands every large tensor back to the kernel and faults it in again.
WORKER_ENVIRONMENT = {"MALLOC_MMAP_THRESHOLD_": str(2**30), "MALLOC_TRIM_THRESHOLD_": str(2**30)}
# A worker has one core. Further threads would only spin, and make the last digits depend on their number.
_ENVIRONMENT = WORKER_ENVIRONMENT | {"OPENCV_FOR_THREADS_NUM": "1", "OPENBLAS_NUM_THREADS": "1"}
_LENGTH_BYTES = 8


@dataclass(frozen=True)
class Child:
    """A child process. It ends when `stdin` is closed, as when its holder dies. Only its parent has `process`."""

    pid: int
    channel: socket.socket
    stdin: BinaryIO
    process: subprocess.Popen[bytes] | None = None

    @classmethod
    def spawn(cls, seconds_per_item: float) -> Self:
        channel, child_end = socket.socketpair()
        with child_end:
            code = (
                "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN); "  # Ctrl-C is for its holder to answer.
                f"import {__name__} as child; child.serve({child_end.fileno()}, {seconds_per_item})"
            )
            process = subprocess.Popen(
                [sys.executable, "-P", "-c", code],
                stdin=subprocess.PIPE,
                pass_fds=[child_end.fileno()],
                env=os.environ | _ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(sys.path)},
            )
        return cls(process.pid, channel, cast(BinaryIO, process.stdin), process)

    def describe_crash(self) -> Failure:
        if not self.process:
            return Failure.of_worker("crashed its process")
        status = self.process.wait()
        return Failure.of_worker(
            f"crashed its process ({signal.strsignal(-status) if status < 0 else f'exit {status}'})"
        )

    def kill(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()
        else:
            with suppress(psutil.Error):  # Its parent hasn't waited for it, so the ID is still its own.
                psutil.Process(self.pid).kill()
        self.channel.close()
        self.stdin.close()


def send(channel: socket.socket, pickles: Sequence[Pickle], fault: Failure | CardiqcError | None = None) -> None:
    """Send pickles, or else a fault. Unlike a `multiprocessing` connection, this makes no copies of a large stack."""
    header = pickle.dumps(fault or list(map(len, pickles)))
    for part in (len(header).to_bytes(_LENGTH_BYTES), header, *pickles):
        channel.sendall(part)


def receive(channel: socket.socket) -> list[bytes] | Failure | CardiqcError:
    def read(length: int) -> bytes:
        content = b""
        while len(content) < length:
            if not (more := channel.recv(length - len(content), socket.MSG_WAITALL)):
                raise EOFError
            content += more
        return content

    header: list[int] | Failure | CardiqcError = pickle.loads(read(int.from_bytes(read(_LENGTH_BYTES))))
    return list(map(read, header)) if isinstance(header, list) else header


def serve(descriptor: int, seconds_per_item: float) -> None:
    """Run the child process. The first request is the stage's builder, and the others are its items."""
    threading.Thread(target=_end_with_holder, daemon=True).start()
    stage = None
    with socket.socket(fileno=descriptor) as channel, suppress(EOFError, OSError):
        while isinstance(requests := receive(channel), list):
            try:
                if stage is None:
                    gc.disable()  # Imports make a million objects that last, and it would search them again and again.
                    stage = pickle.loads(requests[0])()
                    gc.freeze()
                    gc.enable()
                    answers = [pickle.dumps(hasattr(stage, "together"))]
                else:
                    # This timer needs no interpreter, so it ends even a hung library whose holder has been killed.
                    faulthandler.dump_traceback_later(len(requests) * seconds_per_item + 60, exit=True)
                    items = list(map(pickle.loads, requests))
                    answers = list(map(pack, stage.together(items) if items[1:] else [stage(items[0])]))
                    faulthandler.cancel_dump_traceback_later()
            except Exception as error:
                send(channel, [], _fault(error, building=stage is None))
            else:
                send(channel, answers)


def pack(answer: object) -> bytes:
    """Pickle an answer, by the protocol that copies an array only once."""
    return pickle.dumps(answer, protocol=5)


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
