"""Stacks that are copies of one acquisition, and the exams that are therefore duplicates."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

import pyarrow as pa

from cardiqc_ray.core.flags import Flag
from cardiqc_ray.core.rows import ExamRow, StackRow
from cardiqc_ray.core.verdicts import Review
from cardiqc_ray.storage.atomic import write_json
from cardiqc_ray.storage.locations import Location

_FILE = "copies.json"
# Copies have more than this share of their slices in common. An export may have lost an end slice or two.
_SHARE_OF_SLICES = 0.75
# A stack is compared with this many others that have one of its slices, so that a picture which all have costs little.
_MOST_COMPARED = 8


def linked(groups: Iterable[Iterable[str]]) -> list[list[str]]:
    """Join the groups that share a member. Members stay in the order in which they first came."""
    leaders = dict[str, str]()

    def leader(member: str) -> str:
        while leaders.setdefault(member, member) != member:
            leaders[member] = leaders[leaders[member]]
            member = leaders[member]
        return member

    for first, *others in filter(None, map(list, groups)):
        for other in (first, *others):
            leaders[leader(other)] = leader(first)
    joined = defaultdict[str, list[str]](list)
    for member in list(leaders):
        joined[leader(member)].append(member)
    return list(joined.values())


def group_copies(stacks: Iterable[tuple[str, str, Collection[str]]]) -> list[list[str]]:
    """Group the stacks that have the same images or nearly all their slices in common, keeping their order.

    Each stack is given as its ID, its `image_id` and the hashes of its slices.
    """
    first_with, latest_with = dict[str, str](), dict[str, tuple[str, ...]]()
    slices, pairs = dict[str, int](), list[tuple[str, str]]()
    for stack_id, image_id, hashes in stacks:
        slices[stack_id] = len(hashes)
        shared = Counter(other for one in hashes for other in latest_with.get(one, ()))
        latest_with.update({one: (stack_id, *latest_with.get(one, ()))[:_MOST_COMPARED] for one in hashes})
        others = {one for one, count in shared.items() if count > _SHARE_OF_SLICES * max(len(hashes), slices[one])}
        others.add(first_with.setdefault(image_id, stack_id))
        pairs += [(other, stack_id) for other in sorted(others - {stack_id})]
    return linked(pairs)


def find_duplicates(
    stacks_of: Mapping[str, Sequence[StackRow]], best: Mapping[str, StackRow], copies: Iterable[Sequence[str]]
) -> dict[str, str]:
    """Map each exam that is a duplicate to the one that counts. `stacks_of` and `best` have each exam's stacks.

    The reviewed copy counts. Failing that it is DICOM, whose headers say most, and then the largest and the earliest.
    """
    exam_of = {stack["stack_id"]: exam_id for exam_id, stacks in stacks_of.items() for stack in stacks}

    def rank(exam_id: str) -> tuple[int, ...]:
        stack = best[exam_id]
        return (
            Flag.COPY_REVIEWED not in stack["flags"],
            stack["review"] != Review.REJECT,
            stack["review"] == Review.KEEP,
            stack["format"] == "dicom",
            (stack["n_slices"] or 0) * (stack["n_frames"] or 0),
        )

    duplicate_of = dict[str, str]()
    for exam_ids in linked([exam_of[stack_id] for stack_id in group if stack_id in exam_of] for group in copies):
        counted = max(exam_ids, key=rank)
        duplicate_of |= {exam_id: counted for exam_id in exam_ids if exam_id != counted}
    return duplicate_of


def counted_exam(exam: ExamRow) -> str:
    """Return the ID of the copy of an exam that counts, which is usually its own."""
    return exam["duplicate_of"] or exam["exam_id"]


def counted_exams(exams: pa.Table) -> dict[str, str]:
    """Map the ID of each exam in tables/exams to that of the copy that counts."""
    rows = exams.select(["exam_id", "duplicate_of"]).to_pylist()
    return {row["exam_id"]: counted_exam(row) for row in rows}


def write_copies(run: Location, copies: Sequence[Sequence[str]]) -> None:
    if copies:
        write_json(run / _FILE, copies)
    else:
        (run / _FILE).unlink(True)


def read_copies(run: Location) -> list[list[str]]:
    """Read the groups of stacks that are copies, the earliest of each first. A group may name stacks that have left."""
    return json.loads((run / _FILE).read_bytes()) if (run / _FILE).exists() else []
