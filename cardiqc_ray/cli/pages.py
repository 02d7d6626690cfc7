"""The commands that open in a browser."""

import typer

commands = typer.Typer()
