"""Prints the results of the commands that train and score."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from cardiqc_ray.cli import console

if TYPE_CHECKING:
    from cardiqc_ray.learn.text_tables import TextTable


def show_scores(tables: Iterable["TextTable"], notes: list[str], where: str) -> None:
    """Print each table below its caption, then the notes, and last `where` the results are."""
    for header, rows, caption in tables:
        console.out.print(f"\n{caption}" if caption else "", console.table(header, rows), sep="\n")
    console.show_notes(notes)
    console.out.print(f"\nResults are in {where}")
