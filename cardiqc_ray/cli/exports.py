"""The command that hands a run to the next tool."""

import typer

commands = typer.Typer()
