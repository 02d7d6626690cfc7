"""The commands that train a cine bundle, score it, and run the published experiments."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cardiqc_ray.cli import console
from cardiqc_ray.cli.options import Address, Bundle, Config, Data, Groups, Labels, MovedInput, NewBundle, RunKey, Scores
from cardiqc_ray.core.errors import UsageError

if TYPE_CHECKING:
    from cardiqc_ray.cine.training.records import CineScores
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
    networks: Annotated[
        str | None,
        typer.Option(metavar="BUNDLE", help="Keep the networks of this bundle, trained on DATA, and refit the rest."),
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

    if parent and networks:
        raise UsageError("--from adapts a bundle's networks, and --networks keeps them. Give only one.")
    command = partial(train, networks=networks) if parent is None else partial(adapt_bundle, parent=parent)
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
    from cardiqc_ray.cine.published.arms import pair_table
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
    console.show_scores([pair_table(result.pairs, result.basis)], [], f"{result.folder}: open index.html.")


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
    from cardiqc_ray.learn.text_tables import TextTable

    with console.progress() as progress:
        search = fit_gate(train, test, out, config=config, address=address, progress=progress)
    rows = [
        [row["model"], f"{row['cv_macro_f1']:.4f}", f"{row['test_macro_f1']:.4f}", "chosen" if row["chosen"] else ""]
        for row in search.scores
    ]
    table = TextTable(["Model", "Macro-F1, cross-validated", "Macro-F1, test", ""], rows)
    console.show_scores([table], search.notes, f"{search.folder}.")


def _show(evaluation: "Evaluation[CineScores]") -> None:
    from cardiqc_ray.cine.training.score_text import breakdown_tables, change_table, figure_table, gate_table

    scores = evaluation.scores
    tables = [figure_table(scores), gate_table(scores, _GATE_FIGURES_SHOWN), *breakdown_tables(scores)]
    tables += [change_table(scores)] if "change" in scores else []
    console.show_scores(tables, evaluation.notes, f"{evaluation.folder}.")
