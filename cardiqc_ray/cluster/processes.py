"""Runs a stage in several processes at once, for benchmarks. They are set up as the actors' are, but without Ray."""

import pickle
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from typing import Any, NamedTuple

from cardiqc_ray.cluster.isolation import Isolated, Stage
from cardiqc_ray.cluster.memory import peak_memory
from cardiqc_ray.core.config import Resources
from cardiqc_ray.core.errors import CardiqcError
from cardiqc_ray.core.manifest import Failure


class Answers(NamedTuple):
    """The answer of `each` process, with what they cost together."""

    each: list[Any]
    seconds_to_build: float
    peak_bytes: int


def side_by_side(build: Callable[[], Stage], count: int, item: object, limits: Resources) -> Answers:
    """Give `item` to each of `count` processes, once all have built their stage."""
    started = time.monotonic()
    with ThreadPoolExecutor(count) as threads, ExitStack() as held, peak_memory(with_this_process=False) as peak:
        processes = [held.enter_context(closing(Isolated(build, limits))) for _ in range(count)]
        list(threads.map(Isolated.start, processes))
        built, answers = time.monotonic(), []
        for answer in threads.map(lambda process: process(pickle.dumps(item)), processes):
            if isinstance(answer, Failure):
                raise CardiqcError(f"The work {answer.reason}.")
            answers.append(pickle.loads(answer))
        return Answers(answers, built - started, peak())
