"""Training batches drawn ahead in forked processes, since one core can't draw them as fast as a GPU learns."""

import gc
import mmap
import multiprocessing
import os
import pickle
import signal
from collections.abc import Callable, Generator
from contextlib import ExitStack, suppress
from itertools import cycle
from multiprocessing.connection import Connection
from typing import TypeVar

from cardiqc_ray.core.errors import CardiqcError

Batch = TypeVar("Batch")
# The process that feeds the GPU must never wait for a core.
_NICENESS = 10
_ALIGNMENT_BYTES = 64
_SPARE_BYTES = 2**20


def prefetched(draw: Callable[[int], Batch], steps: range, processes: int) -> Generator[Batch, None, None]:
    """Yield `draw(step)` for each of the `steps`, in order. `draw` must not use a GPU.

    A batch's arrays lie in memory that its process shares, so they last only until the next batch is asked for.
    """
    if not processes:
        yield from map(draw, steps)
        return
    context, samplers = multiprocessing.get_context("fork"), list[tuple[Connection, memoryview]]()
    batch_bytes = len(pickle.dumps(draw(steps.start)))
    with ExitStack() as held:
        for first in range(processes):
            parent_end, child_end = context.Pipe()
            memory = memoryview(mmap.mmap(-1, 2 * batch_bytes + _SPARE_BYTES))
            arguments = draw, steps[first::processes], child_end, parent_end, memory
            process = context.Process(target=_serve, args=arguments, daemon=True)
            with child_end:
                process.start()
            held.enter_context(parent_end)
            held.callback(process.join)
            held.callback(process.kill)
            samplers.append((parent_end, memory))
        for _, (connection, memory) in zip(steps, cycle(samplers)):
            try:
                answer = connection.recv()
            except (EOFError, OSError) as error:
                raise CardiqcError("a process that draws batches died, most likely for lack of memory") from error
            if isinstance(answer, Exception):
                raise answer
            header, spans = answer
            yield pickle.loads(header, buffers=[memory[span] for span in spans])
            with suppress(OSError):  # If it has died, its next batch will say so.
                connection.send(None)


def _serve(
    draw: Callable[[int], object], steps: range, connection: Connection, parent_end: Connection, memory: memoryview
) -> None:
    """Draw each batch, and write it into `memory` once the parent has finished with the one before."""
    parent_end.close()  # Or this process wouldn't notice that its parent has been killed.
    gc.freeze()  # Collecting one of the parent's tensors would call CUDA, which a forked process may not.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.nice(_NICENESS)
    with suppress(EOFError, OSError):
        try:
            for step in steps:
                buffers, spans, start = list[pickle.PickleBuffer](), [], 0
                header = pickle.dumps(draw(step), protocol=5, buffer_callback=buffers.append)
                if step != steps.start:
                    connection.recv()
                for content in (buffer.raw() for buffer in buffers):
                    spans.append(slice(start, start + len(content)))
                    memory[spans[-1]] = content
                    start += len(content) + -len(content) % _ALIGNMENT_BYTES
                connection.send((header, spans))
        except Exception as error:
            connection.send(error)
        connection.recv()
