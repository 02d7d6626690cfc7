"""What the pages call a pipeline's columns, flags and pictures."""

from collections.abc import Mapping
from typing import NamedTuple, TypedDict

# A column's name, title, unit and digits, as the pages' scripts take them.
ScriptQuantity = tuple[str, str, str, int]


class Quantity(NamedTuple):
    """How a numeric column is shown. `digits` is the number of digits after the point."""

    title: str
    unit: str
    digits: int

    @property
    def label(self) -> str:
        return f"{self.title} ({self.unit})" if self.unit else self.title


# The infarct's report shows these, and so does the cine's page of exams, beside each exam's function.
INFARCT_SIZES = {
    "infarct_percent": Quantity("Infarct", "% of myocardium", 1),
    "infarct_ml": Quantity("Infarct volume", "mL", 1),
    "no_reflow_percent": Quantity("No-reflow", "% of myocardium", 1),
}


class PageWords(TypedDict):
    """What the scripts of every page of a run are told about its pipeline."""

    measures: list[ScriptQuantity]
    # Each flag's meaning.
    flags: Mapping[str, str]
    # The column by which the list of stacks is first sorted, the largest value first.
    order: str
    # The names of a slice's two pictures.
    tiles: tuple[str, str]
    # The names of the contours, in the order in which they are drawn. Each is also a CSS class.
    outlines: list[str]


def for_scripts(quantities: Mapping[str, Quantity]) -> list[ScriptQuantity]:
    return [(name, *quantity) for name, quantity in quantities.items()]
