"""Folds that never part one person's stacks, or two stacks with the same pixels."""

from collections import defaultdict
from collections.abc import Collection, Sequence

import numpy as np

from cardiqc_ray.core.types import Row


def assign_folds(stacks: Sequence[Row], exported: Collection[str], folds: int, seed: int) -> dict[str, int]:
    """Each stack's fold, from 0. With fewer subjects than `folds`, each subject is a fold.

    All the run's `stacks` are dealt, so that a subject stays in its fold under another filter or review.
    Only where that would leave a fold with nothing `exported` are the exported ones dealt first.
    """
    families = _families(stacks)
    rng = np.random.default_rng(seed)
    queue = [families[k] for k in rng.permutation(len(families))]
    queue.sort(key=lambda family: family[0]["group"] or "")
    present = [any(row["stack_id"] in exported for row in family) for family in queue]
    folds = max(1, min(folds, sum(present)))
    if len({place % folds for place in np.flatnonzero(present)}) < folds:
        queue = [queue[place] for place in np.argsort(np.logical_not(present), kind="stable")]
    return {row["stack_id"]: place % folds for place, family in enumerate(queue) for row in family}


def _families(stacks: Sequence[Row]) -> list[list[Row]]:
    """The stacks that are linked by subject or by pixels, however many links apart."""
    sharing, seen, families = defaultdict[str, list[Row]](list), set[str](), []
    for row in stacks:
        sharing[row["subject_id"]].append(row)
        sharing[row["image_id"]].append(row)
    for first in sorted(stacks, key=lambda row: row["stack_id"]):
        family, waiting = [], [first]
        while waiting:
            if (row := waiting.pop())["stack_id"] not in seen:
                seen.add(row["stack_id"])
                family.append(row)
                waiting += sharing.pop(row["subject_id"], []) + sharing.pop(row["image_id"], [])
        families += [family] if family else []
    return families
