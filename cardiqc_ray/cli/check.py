"""The arguments and messages of `cardiqc check`."""

from typing import TYPE_CHECKING

import typer

from cardiqc_ray.cli import console
from cardiqc_ray.cli.options import Config, Data, Groups, Labels, MovedInput, RunKey

if TYPE_CHECKING:
    from cardiqc_ray.commands.check import DataSummary

commands = typer.Typer()
_PATIENTS_SHOWN = 3


@commands.command()
def check(
    data: Data,
    labels: Labels = None,
    groups: Groups = None,
    config: Config = None,
    source: MovedInput = None,
    key_file: RunKey = None,
) -> None:
    """Check labelled scans as train does, and say what they hold."""
    from cardiqc_ray.commands.check import check

    _show(check(data, labels, groups=groups, config=config, source=source, key_file=key_file))


def _show(summary: "DataSummary") -> None:
    names, exams = list(summary.patients), sum(map(len, summary.patients.values()))
    groups = sorted((group or "with no group", count) for group, count in summary.groups.items())
    repeats = [f"{repeat} repeats {original}, and is left out" for repeat, original in summary.repeats.items()]
    lines = {
        "Layout": [", ".join(summary.layouts)],
        "Patients": [f"{len(names):,}, such as {', '.join(names[:_PATIENTS_SHOWN])}"],
        "Exams": [
            f"{exams:,}: {summary.exams_with_both_phases:,} with ED and ES, "
            f"{summary.exams_without_spacing:,} without spacing"
        ],
        "Slices": [f"{summary.slices:,}: {summary.slices_with_ventricle:,} with a ventricle"],
        "Groups": [", ".join(f"{count:,} {group}" for group, count in groups)],
        "Repeats": repeats or ["none"],
        "Left aside": [f"{count:,} {reason}" for reason, count in summary.left_aside.most_common()],
    }
    console.out.print("No file is at fault.\n")
    for title, texts in lines.items():
        for k, text in enumerate(texts):
            console.out.print(f"{'' if k else f'{title}:':<12}{text}")
