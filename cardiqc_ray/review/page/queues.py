"""The order in which a run's exams and slices are reviewed, and who is looking at which."""

import time
from dataclasses import dataclass
from typing import Literal

import numpy as np

from cardiqc_ray.core.types import Array

Mode = Literal["exams", "slices"]
# A browser says every few seconds that it is still there, but only once a minute from a hidden tab.
_SECONDS_HELD = 90


class Queue:
    """A queue of stacks or of slices.

    An item's rank is its place in `order`, which stays as it was when the review began.

    `stack_of` and `decided` have each item's stack, by its number, and whether a person has decided on the item.
    """

    def __init__(self, order: Array, stack_of: Array, decided: Array) -> None:
        self.order, self.stack_of, self.decided = order, stack_of, decided
        self.rank_of = np.argsort(order)

    def __len__(self) -> int:
        return len(self.order)

    def undecided_from(self, rank: int, stacks_held: list[int], ranks_held: list[int]) -> int | None:
        """Find the next item that waits, going round after the last. Stacks that others are viewing come last."""
        waiting = ~self.decided[self.order]
        waiting[ranks_held] = False
        for free in (waiting & ~np.isin(self.stack_of[self.order], stacks_held), waiting):
            if len(ranks := np.flatnonzero(free)):
                return int(ranks[np.searchsorted(ranks, rank) % len(ranks)])
        return None


@dataclass(frozen=True)
class Visit:
    """What a browser shows. `stack` is its number."""

    who: str
    stack: int
    mode: Mode
    rank: int


class Visitors:
    """The browsers that are open, by the ID that each draws for itself."""

    def __init__(self) -> None:
        self._visits: dict[str, tuple[Visit, float]] = {}

    def note(self, browser: str, visit: Visit | None = None) -> None:
        """Note where a browser is, or with no `visit` that it is still where it was."""
        if visit or browser in self._visits:
            self._visits[browser] = visit or self._visits[browser][0], time.monotonic()

    def others(self, browser: str) -> list[Visit]:
        since = time.monotonic() - _SECONDS_HELD
        return [visit for other, (visit, when) in self._visits.items() if other != browser and when > since]
