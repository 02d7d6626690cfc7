"""Keeps the command's own answer to Ctrl-C and SIGTERM, which joining Ray would change."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


@contextmanager
def keeping_signal_handlers() -> Iterator[None]:
    """Hold a first Ctrl-C back until the block ends, and then restore the handlers of Ctrl-C and SIGTERM.

    A half-joined Ray crashes the process. And Ray's handler of SIGTERM aborts it after 3 s, before tables are written.
    """
    earlier, held = {stop: signal.getsignal(stop) for stop in (signal.SIGINT, signal.SIGTERM)}, list[int]()
    # Python can set handlers only in the main thread, and can't restore those of a program that it is embedded in.
    if threading.current_thread() is not threading.main_thread() or None in earlier.values():
        yield
        return

    def hold(number: int, frame: FrameType | None) -> None:
        held.append(number)
        signal.signal(number, earlier[signal.SIGINT])  # A second one ends the wait for a cluster that doesn't answer.

    signal.signal(signal.SIGINT, hold)
    try:
        yield
    finally:
        for stop, handler in earlier.items():
            signal.signal(stop, handler)
    if held:
        signal.raise_signal(signal.SIGINT)
