"""The commands that train a bundle and weigh the evidence for it."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cardiqc_ray.cli import console
from cardiqc_ray.cli.options import Address, Bundle, Config, Data, Groups, Labels, MovedInput, NewBundle, RunKey, Scores

if TYPE_CHECKING:
    from cardiqc_ray.learn.outputs import Evaluation

commands = typer.Typer()
_GATE_FIGURES_SHOWN = 4


@commands.command()
def train(
    data: Data,
    out: NewBundle,
    labels: Labels = None,
    parent: Annotated[
        str | None,
        typer.Option("--from", metavar="starter|BUNDLE", help="Adapt this bundle, in minutes. Ten patients will do."),
    ] = None,
    config: Config = None,
    groups: Groups = None,
    source: MovedInput = None,
    key_file: RunKey = None,
    address: Address = None,
) -> None:
    """Train a bundle on labelled scans or a reviewed run, or adapt one to them."""
    from cardiqc_ray.commands.adapt import adapt_bundle
    from cardiqc_ray.commands.train import train

    command = train if parent is None else partial(adapt_bundle, parent=parent)
    with console.progress() as progress:
        evaluation = command(
            data,
            labels,
            out,
            config=config,
            groups=groups,
            source=source,
            key_file=key_file,
            address=address,
            progress=progress,
        )
    _show(evaluation)


@commands.command()
def evaluate(
    data: Data,
    out: Scores,
    labels: Labels = None,
    bundle: Bundle = None,
    config: Config = None,
    groups: Groups = None,
    source: MovedInput = None,
    key_file: RunKey = None,
    address: Address = None,
) -> None:
    """Score a bundle on labelled patients that it never saw."""
    from cardiqc_ray.commands.evaluate import evaluate

    with console.progress() as progress:
        evaluation = evaluate(
            data,
            labels,
            out,
            bundle=bundle,
            config=config,
            groups=groups,
            source=source,
            key_file=key_file,
            address=address,
            progress=progress,
        )
    _show(evaluation)


@commands.command()
def compare(
    data: Data,
    out: Scores,
    labels: Labels = None,
    bundle: Annotated[
        str | None, typer.Option(help="What cardiqc train made of DATA, for its verdicts. Without it, one is trained.")
    ] = None,
    config: Config = None,
    groups: Groups = None,
    source: MovedInput = None,
    key_file: RunKey = None,
    address: Address = None,
) -> None:
    """Train on raw, enhanced and filtered slices, and compare the segmenters."""
    from cardiqc_ray.cine.training.score_text import ARMS, finding
    from cardiqc_ray.commands.compare import compare

    with console.progress() as progress:
        result = compare(
            data,
            labels,
            out,
            bundle=bundle,
            config=config,
            groups=groups,
            source=source,
            key_file=key_file,
            address=address,
            progress=progress,
        )
    table = console.table(["Dice of", "Arms", "Difference", "95% interval", "Finding"])
    for pair in (pair for pair in result.pairs if pair["group"] is None):
        interval = "" if pair["low"] is None else f"{pair['low']:+.3f} to {pair['high']:+.3f}"
        arms = f"{ARMS[pair['arm']]} − {ARMS[pair['against']]}"
        table.add_row(pair["structure"], arms, f"{pair['difference']:+.3f}", interval, finding(pair))
    console.out.print(f"\n{result.basis}", table, f"\nResults are in {result.folder}: open index.html.", sep="\n")


@commands.command("fit-gate")
def fit_gate(
    train: Annotated[Path, typer.Argument(metavar="TRAIN", help="Features and quality labels, as CSV or Parquet.")],
    test: Annotated[Path, typer.Option("--test", metavar="TEST", help="The same, of other patients.")],
    out: Scores,
    config: Config = None,
    address: Address = None,
) -> None:
    """Search the published grid of classifiers on a table of features."""
    from cardiqc_ray.commands.fit_gate import fit_gate

    with console.progress() as progress:
        search = fit_gate(train, test, out, config=config, address=address, progress=progress)
    table = console.table(["Model", "Macro-F1, cross-validated", "Macro-F1, test", ""])
    for row in search.scores:
        scores = (f"{row[name]:.4f}" for name in ("cv_macro_f1", "test_macro_f1"))
        table.add_row(row["model"], *scores, "chosen" if row["chosen"] else "")
    console.out.print("", table, sep="\n")
    console.show_notes(search.notes)
    console.out.print(f"\nResults are in {search.folder}.")


def _show(evaluation: "Evaluation") -> None:
    from cardiqc_ray.cine.training.score_text import (
        GATE_FIGURES,
        change_table,
        further_tables,
        gate_rows,
        score_basis,
        score_rows,
    )

    figures = console.table(["Figure", "Value", "95% interval"], score_rows(evaluation.scores))
    header = ["Finding unreliable masks by", *(title for title, _ in GATE_FIGURES.values())]
    rows = ([title, *(value for value, _ in own[:_GATE_FIGURES_SHOWN])] for title, own in gate_rows(evaluation.scores))
    gates = console.table(header[: 1 + _GATE_FIGURES_SHOWN], rows)
    console.out.print(f"\n{score_basis(evaluation.scores)}", figures, "", gates, sep="\n")
    for table in further_tables(evaluation.scores):
        console.out.print("", console.table(*table), sep="\n")
    if "change" in evaluation.scores:
        console.out.print("", console.table(*change_table(evaluation.scores)), sep="\n")
    console.show_notes(evaluation.notes)
    console.out.print(f"\nResults are in {evaluation.folder}.")
