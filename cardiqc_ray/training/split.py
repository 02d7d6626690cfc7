"""Who is trained on, who calibrates the gate, and who is kept for the final test."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from cardiqc_ray.core.config import DataConfig
from cardiqc_ray.core.errors import UsageError


@dataclass(frozen=True)
class Split:
    train: list[str]
    calibration: list[str]
    test: list[str]


def split_patients(groups: Mapping[str, str | None], config: DataConfig, seed: int) -> Split:
    """Share out the patients of each diagnostic group, given as {patient: group}."""
    members = defaultdict(list)
    for patient in sorted(groups):
        members[groups[patient] or ""].append(patient)
    rng = np.random.default_rng(seed)
    # Each group is shuffled and spread evenly over 0..1, so any stretch of the queue holds the groups in proportion.
    places = {
        str(patient): (rank + 0.5) / len(members[group])
        for group in sorted(members)
        for rank, patient in enumerate(rng.permutation(members[group]))
    }
    queue = sorted(places, key=places.__getitem__)
    test = max(1, round(config.test_share * len(queue)))
    held = test + max(2, round(config.calibration_share * len(queue)))
    if held >= len(queue):
        raise UsageError(
            f"{len(queue)} patients leave none to train on once {held} are kept for calibration and test. "
            "Add patients, or lower data.test_share and data.calibration_share."
        )
    return Split(sorted(queue[held:]), sorted(queue[test:held]), sorted(queue[:test]))
