"""The cleaning rules judge a slice by the confidences in a valid cavity and in an open ring, and the cavity's area.

A slice is discarded on the open side of a line in the plane of the two confidences, or below a first confidence in the
cavity. From a third confidence up it is kept, as `high`. From the second to the third it is kept as `medium` if it
lies above a falling line in the plane of confidence and area. Both lines are logistic regressions, fitted out of fold.
The study's three confidences are 0.775, 0.83 and 0.88.
"""

from dataclasses import dataclass
from typing import TypeVar

from cardiqc_ray.cine.rows import CineSlice
from cardiqc_ray.core.types import Array

# (a, b, c) stands for a · x + b · y + c.
Line = tuple[float, float, float]
_Coordinate = TypeVar("_Coordinate", float, Array)


def side_of(line: Line, x: _Coordinate, y: _Coordinate) -> _Coordinate:
    """Evaluate the line at a point, or at many. The sign says which side a point is on."""
    return line[0] * x + line[1] * y + line[2]


@dataclass(frozen=True)
class CleaningRules:
    """The fitted rules, as a bundle stores them.

    `open_line` is above 0 for an open ring, in the plane of the two confidences.
    Of the three `confidences` in a valid cavity, a slice is discarded below the first and kept from the last.
    From the second, it is kept where `area_line` is above 0, in the plane of that confidence and the area.
    """

    open_line: Line
    confidences: tuple[float, float, float]
    area_line: Line

    def is_open(self, row: CineSlice) -> bool:
        return side_of(self.open_line, row["valid_cavity_confidence"], row["open_ring_confidence"]) > 0

    def judge(self, row: CineSlice) -> tuple[str, str | None]:
        """Return the slice's quality, and the reason if it is discarded."""
        valid, (floor, doubtful, sure) = row["valid_cavity_confidence"], self.confidences
        if self.is_open(row):
            return "low", "the myocardium doesn't seem to close around the cavity, as at the outflow tract"
        if valid < floor:
            return "low", "no clear cavity was detected"
        if valid >= sure:
            return "high", None
        if valid < doubtful:
            return "low", "the detector is unsure of the cavity"
        if side_of(self.area_line, valid, row["valid_cavity_area_share"]) > 0:
            return "medium", None
        return "low", "the cavity is small, and the detector is unsure of it"
