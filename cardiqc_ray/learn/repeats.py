"""Finds exams that are in the labelled data twice, and so could fall on both sides of a split.

ACDC has such a pair, and so has EMIDEC. Each pipeline says which images look alike, since that depends on their
contrast: the cine's measure puts different patients' late enhancement almost as close as copies.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol


class LabelledCase(Protocol):
    """An exam with its reference masks, of either pipeline."""

    @property
    def patient(self) -> str:
        """Name the patient, alike for all of their exams."""

    @property
    def exact_marks(self) -> Sequence[Hashable]:
        """List values, such as a hash of the pixels, that another case shares only if it is the same exam."""


class Repeats(NamedTuple):
    """What `find_repeats` found. Cases go by their index.

    `originals` maps each repeat to the earliest case with the same images. `patients` names each case's patient, where
    two patients who share an image have become one.
    """

    originals: dict[int, int]
    patients: list[str]


def find_repeats(cases: Sequence[LabelledCase], alike_pairs: Iterable[tuple[int, int]]) -> Repeats:
    """Find the cases that share an exact mark or are among `alike_pairs`, each of which is (later, earlier)."""
    originals: dict[int, int] = {}
    patients = [case.patient for case in cases]
    for later, earlier in sorted({*_pairs_sharing_a_mark(cases), *alike_pairs}):
        originals.setdefault(later, originals.get(earlier, earlier))
        merged, kept = patients[later], patients[earlier]
        patients = [kept if patient == merged else patient for patient in patients]
    return Repeats(originals, patients)


def _pairs_sharing_a_mark(cases: Sequence[LabelledCase]) -> Iterator[tuple[int, int]]:
    first_with: dict[Hashable, int] = {}
    for index, case in enumerate(cases):
        for mark in case.exact_marks:
            if first_with.setdefault(mark, index) != index:
                yield index, first_with[mark]
