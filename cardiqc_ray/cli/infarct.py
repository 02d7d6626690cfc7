"""The commands for late enhancement, under `cardiqc infarct`."""

from typing import TYPE_CHECKING, Annotated

import typer

from cardiqc_ray.cli import console
from cardiqc_ray.cli.options import (
    Address,
    Bundle,
    Config,
    Groups,
    Input,
    KeyFile,
    NewBundle,
    RetryFailed,
    Run,
    Scores,
    Spacing,
)
from cardiqc_ray.core.errors import CardiqcError

if TYPE_CHECKING:
    from cardiqc_ray.learn.outputs import Evaluation
    from cardiqc_ray.lge.training.records import InfarctScores

commands = typer.Typer(no_args_is_help=True, help="Find and measure infarcts in late-enhancement MRI.")

Data = Annotated[
    str, typer.Argument(metavar="DATA", help="Late enhancement with masks in EMIDEC's labels: NIfTI or PNG.")
]


@commands.command()
def predict(
    source: Input,
    out: Run,
    bundle: Bundle = None,
    config: Config = None,
    address: Address = None,
    groups: Groups = None,
    spacing: Spacing = None,
    key_file: KeyFile = None,
    retry_failed: RetryFailed = False,
) -> None:
    """Segment and measure every stack, and say how likely it is to have an infarct."""
    from cardiqc_ray.commands.infarct.predict import predict

    with console.progress() as progress:
        summary = predict(
            source,
            out,
            bundle=bundle,
            config=config,
            address=address,
            groups=groups,
            spacing=spacing,
            key_file=key_file,
            retry_failed=retry_failed,
            progress=progress,
        )
    console.show_run(summary, "its probability, the infarct's size and flags", "its share of infarct")
    if summary.found_nothing:
        raise CardiqcError("INPUT holds no short-axis late enhancement that could be used. The reasons are above.")


@commands.command()
def train(
    data: Data,
    out: NewBundle,
    cine: Annotated[
        str | None, typer.Option(metavar="DIR", help="Labelled cines to learn from too, as cardiqc train takes them.")
    ] = None,
    labels: Annotated[str, typer.Option(metavar="MAP", help="What the values of the cines' masks mean.")] = "acdc",
    config: Config = None,
    address: Address = None,
) -> None:
    """Train segmenters and classifiers, and keep what wins the cross-validation."""
    from cardiqc_ray.commands.infarct.train import train

    with console.progress() as progress:
        evaluation = train(data, out, cine=cine, labels=labels, config=config, address=address, progress=progress)
    _show(evaluation, "MODEL_CARD.md")


@commands.command()
def evaluate(
    data: Data,
    out: Scores,
    bundle: Bundle = None,
    config: Config = None,
    address: Address = None,
) -> None:
    """Score a bundle on labelled patients that it never saw."""
    from cardiqc_ray.commands.infarct.evaluate import evaluate

    with console.progress() as progress:
        evaluation = evaluate(data, out, bundle=bundle, config=config, address=address, progress=progress)
    _show(evaluation, "index.html")


def _show(evaluation: "Evaluation[InfarctScores]", page: str) -> None:
    from cardiqc_ray.lge.training.score_text import main_tables

    segmentation, decisions = main_tables(evaluation.scores)
    where = f"{evaluation.folder}. {page} there has all the tables."
    # The decisions have too many columns for a terminal.
    console.show_scores([segmentation, decisions.transposed()], evaluation.notes, where)
