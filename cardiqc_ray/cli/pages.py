"""The commands that open in a browser."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from cardiqc_ray.cli import console
from cardiqc_ray.cli.options import Curated, Input

commands = typer.Typer()

Port = Annotated[int, typer.Option(min=0, max=65535, help="The port on 127.0.0.1; 0 takes any that is free.")]


@commands.command()
def report(run: Curated) -> None:
    """Write a run's report again, with its review as it stands."""
    from cardiqc_ray.commands.report import report

    console.out.print(f"The report is {report(run)}")


@commands.command()
def review(
    run: Curated,
    who: Annotated[str | None, typer.Option(metavar="NAME", help="For the log. Without it, your login name.")] = None,
    port: Port = 0,
) -> None:
    """Look at the slices, riskiest first, and overrule the verdicts."""
    from cardiqc_ray.commands.review import review

    with review(run, who=who, port=port) as address:
        _serve(address, "Each decision is saved at once. Ctrl-C ends the review, and updates the report.")
    console.out.print(f"\nThe tables and {Path(run, 'report/index.html')} are up to date.")


@commands.command()
def tune_enhancement(
    source: Input,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The new config to save.")] = Path("enhancement.yaml"),
    config: Annotated[Path | None, typer.Option(help="A config to start from. It isn't changed.")] = None,
    port: Port = 0,
) -> None:
    """Choose the enhancement with sliders, and save a config to train with."""
    from cardiqc_ray.commands.tune_enhancement import tune_enhancement

    with ExitStack() as server:
        with console.progress() as progress:
            address = server.enter_context(tune_enhancement(source, out, config=config, port=port, progress=progress))
        _serve(address, f"The page saves to {out}. Ctrl-C ends it.")
    if out.exists():
        console.out.print(f"\nTo use it, train a bundle: cardiqc train DATA --labels MAP --config {out} --out BUNDLE")
    else:
        console.out.print("\nNothing was saved.")


def _serve(address: str, advice: str) -> None:
    from cardiqc_ray.report.server import wait_for_stop

    # No browser is started: its command line would show the token to every user of the machine.
    wait_for_stop(
        lambda: console.out.print(f"Open this address in a browser on this machine:\n\n  {address}\n\n{advice}")
    )
