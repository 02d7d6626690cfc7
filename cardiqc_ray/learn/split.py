"""Chooses the patients for the final test, and divides the others into folds. A patient's exams stay together."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from cardiqc_ray.core.errors import UsageError


@dataclass(frozen=True)
class Split:
    """The names of the patients in each fold, and of those who are kept for the final test."""

    folds: list[list[str]]
    test: list[str]

    @property
    def development(self) -> list[str]:
        """List the patients of all folds."""
        return sorted(patient for fold in self.folds for patient in fold)

    @property
    def fold_of(self) -> dict[str, int]:
        """Map each patient outside the test to their fold."""
        return {patient: fold for fold, patients in enumerate(self.folds) for patient in patients}

    @property
    def summary(self) -> str:
        return f"Patients: {len(self.development)} in {len(self.folds)} folds, and {len(self.test)} to test."

    def without(self, *folds: int) -> list[str]:
        """List the patients of every fold but these."""
        return sorted(patient for k, fold in enumerate(self.folds) if k not in folds for patient in fold)


def split_sets(
    sets: Sequence[tuple[Mapping[str, str | None], float]],
    folds: int,
    seed: int,
    strata: Mapping[str, str] | None = None,
) -> Split:
    """Split the patients of one or more data sets, each given as {patient: group} with its share for the test.

    The test takes from each group in proportion. The folds take from each set, and from each of `strata` in proportion,
    which are the groups unless given.
    """
    if folds < 2:
        raise UsageError("data.folds must be 2 or more: the gate learns from patients that a fold left out.")
    test, development = list[str](), list[str]()
    for groups, share in sets:
        shuffled, stratum_of = shuffled_evenly(groups, seed), strata or groups
        n_test = max(1, round(share * len(shuffled))) if share else 0
        test += shuffled[:n_test]
        development += sorted(shuffled[n_test:], key=lambda patient: stratum_of[patient] or "")
    if len(development) < folds:
        raise UsageError(
            f"{len(test + development)} patients are too few for {folds} folds once {len(test)} are kept for the test. "
            "Add patients, or lower data.folds."
        )
    return Split([sorted(development[k::folds]) for k in range(folds)], sorted(test))


def shuffled_evenly(groups: Mapping[str, str | None], seed: int) -> list[str]:
    """Shuffle the patients so that any stretch of the order holds the groups in proportion."""
    members = defaultdict(list)
    for patient in sorted(groups):
        members[groups[patient] or ""].append(patient)
    rng = np.random.default_rng(seed)
    places = {
        str(patient): (rank + 0.5) / len(members[group])
        for group in sorted(members)
        for rank, patient in enumerate(rng.permutation(members[group]))
    }
    return sorted(places, key=places.__getitem__)
