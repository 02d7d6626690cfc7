"""Enums that carry the sentence which users read."""

from enum import StrEnum
from typing import Self


class Worded(StrEnum):
    """An enum whose members are written `NAME = "value", "wording"`. Code compares members, and shows the wording."""

    wording: str

    def __new__(cls, value: str, wording: str = "") -> Self:
        member = str.__new__(cls, value)
        member._value_, member.wording = value, wording
        return member


def wordings(*enums: type[Worded]) -> dict[str, str]:
    """Map each member's value to its wording. Where two enums have the same value, the later one's wording holds."""
    return {member.value: member.wording for enum in enums for member in enum}
