"""Scores as tables of text, which the terminal, the pages and the model cards of every pipeline show."""

from collections.abc import Iterable
from typing import NamedTuple

from cardiqc_ray.learn.intervals import Figure

DISCLAIMER = "Research software, not a medical device."


class TextTable(NamedTuple):
    header: list[str]
    rows: list[list[str]]
    caption: str = ""

    def transposed(self) -> "TextTable":
        header, *rows = (list(column) for column in zip(self.header, *self.rows, strict=True))
        return TextTable(header, rows, self.caption)


class FigureText(NamedTuple):
    """A figure's value and its interval as text. As a string, it has the interval in brackets."""

    value: str
    interval: str = ""

    def __str__(self) -> str:
        return f"{self.value} ({self.interval})" if self.interval else self.value


def figure_text(figure: Figure | None, digits: int, interval_digits: int | None = None) -> FigureText:
    """Round a figure for display. An unknown figure is a dash."""
    if not figure:
        return FigureText("–")
    if figure.get("interval", ()) is None:
        return FigureText(f"{figure['value']:z.{digits}f}", "too few patients")
    ends = (f"{end:z.{interval_digits or digits}f}" for end in figure.get("interval") or ())
    return FigureText(f"{figure['value']:z.{digits}f}", " to ".join(ends))


def markdown(tables: Iterable[TextTable]) -> str:
    """Write the tables in Markdown, each below its caption."""
    blocks = []
    for header, rows, caption in tables:
        lines = (f"| {' | '.join(map(str.strip, row))} |" for row in [header, ["---"] * len(header), *rows])
        blocks += [caption, "\n".join(lines)]
    return "\n\n".join(filter(None, blocks))
