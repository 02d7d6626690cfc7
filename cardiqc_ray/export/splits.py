"""Folds that never separate one person's stacks, or two stacks with the same pixels."""

from collections import defaultdict
from collections.abc import Collection, Sequence

import numpy as np

from cardiqc_ray.core.rows import StackRow
from cardiqc_ray.study.copies import linked


def assign_folds(
    stacks: Sequence[StackRow], exported: Collection[str], folds: int, seed: int, copies: Sequence[Sequence[str]] = ()
) -> dict[str, int]:
    """Map each stack's ID to its fold, from 0. With fewer subjects than `folds`, each subject is a fold.

    All the run's `stacks` get a fold, so that a subject stays in its fold under another filter or review. The
    `exported` ones are assigned first only where a fold would otherwise have none of them. `copies` are the
    groups of stacks that show one acquisition, though a converter may have flipped it.
    """
    groups = _inseparable(stacks, copies)
    rng = np.random.default_rng(seed)
    queue = [groups[k] for k in rng.permutation(len(groups))]
    queue.sort(key=lambda group: group[0]["group"] or "")
    present = [any(row["stack_id"] in exported for row in group) for group in queue]
    folds = max(1, min(folds, sum(present)))
    if len({place % folds for place in np.flatnonzero(present)}) < folds:
        queue = [queue[place] for place in np.argsort(np.logical_not(present), kind="stable")]
    return {row["stack_id"]: place % folds for place, group in enumerate(queue) for row in group}


def _inseparable(stacks: Sequence[StackRow], copies: Sequence[Sequence[str]]) -> list[list[StackRow]]:
    """Group the stacks that share a subject or their pixels, directly or through other stacks, in order of ID."""
    rows, sharing = {row["stack_id"]: row for row in stacks}, defaultdict[str | None, list[str]](list)
    for stack_id, row in rows.items():
        sharing[row["subject_id"]].append(stack_id)
        sharing[row["image_id"]].append(stack_id)
    groups = linked([*sharing.values(), *(rows.keys() & group for group in copies)])
    return [[rows[stack_id] for stack_id in group] for group in sorted(map(sorted, groups))]
