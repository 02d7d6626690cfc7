"""The benchmark's command, and its tables."""

from pathlib import Path
from typing import Annotated, Any

import typer
from rich import box
from rich.table import Table

from cardiqc_ray.cli import console
from cardiqc_ray.cli.options import Bundle, Config

commands = typer.Typer()

_QUIET_BELOW = 0.1
_WAYS = {"job": "Through Ray", "direct": "Without Ray", "plain": "Plain loop", "paper": "Published"}
_FIGURES = {
    "slices_per_second": ("Slices/s", "{:,.2f}"),
    "slices": ("Slices timed", "{:,}"),
    "reads_per_stack": ("Stacks read per result", "{:.2f}"),
    "runtime": ("Runtime", "{}"),
    "processes": ("Model processes", "{}"),
    "threads": ("Threads in each", "{}"),
    "start_up_seconds": ("Start-up, s", "{:.1f}"),
    "peak_memory_gb": ("Peak memory, GB", "{:.1f}"),
    "gflop_per_slice": ("GFLOP a slice", "{:.1f}"),
    "peak_gflops": ("Peak, GFLOP/s", "{:,.0f}"),
    "share_of_peak": ("Share of the peak", "{:.0%}"),
    "share_of_peak_if_direct": ("  if direct", "{:.0%}"),
}


@commands.command()
def bench(
    source: Annotated[
        str | None, typer.Argument(metavar="[INPUT]", help="Scans to take a sample of. Without it, phantoms.")
    ] = None,
    json_file: Annotated[Path | None, typer.Option("--json", metavar="FILE", help="Gets the figures too.")] = None,
    bundle: Bundle = None,
    config: Config = None,
    seconds: Annotated[int, typer.Option(min=1, max=600, help="How long each way is timed.")] = 25,
) -> None:
    """Time the job on this machine, beside a plain loop and the published recipe."""
    from cardiqc_ray.commands.bench import bench

    with console.progress() as progress:
        figures = bench(source, bundle=bundle, config=config, seconds=seconds, json_file=json_file, progress=progress)
    _show(figures)


def _show(figures: dict[str, Any]) -> None:
    machine, source, same, enhancement = (figures[name] for name in ("machine", "input", "agreement", "enhancement"))
    ways = [figures["ways"][name] for name in _WAYS]
    table = Table("", box=box.SIMPLE_HEAD)
    for title in _WAYS.values():
        table.add_column(title, justify="right")
    for name, (title, form) in _FIGURES.items():
        table.add_row(title, *(form.format(way[name]) if name in way else "" for way in ways))
    stages = [way.get("ms_per_slice", {}) for way in ways]
    for stage in figures["ways"]["plain"]["ms_per_slice"]:
        table.add_row(f"ms a slice: {stage}", *(f"{own[stage]:,.2f}" if stage in own else "" for own in stages))
    console.out.print(
        f"{machine['processor']}: {machine['cores']} cores, {machine['gpus']} GPUs. "
        f"{source['stacks']} {'phantoms' if source['phantoms'] else 'stacks of INPUT'}, bundle {source['bundle']}.\n"
        + ", ".join(f"{name} {number}" for name, number in figures["versions"].items())
    )
    console.out.print(table)
    console.out.print(
        f"The job is {figures['job_speedup']:.2f}× the plain loop, "
        f"and {figures['paper_speedup']:,.0f}× the published recipe.\n"
        f"Ray's overhead is {figures['ray_overhead']:.1%}.\n"
        f"Against the plain loop, on {same['slices']:,} slices: the masks' mean Dice is {same['mean_dice']:.5f}, "
        f"and {same['same_verdicts']:.1%} of the verdicts agree.\n"
        f"Enhancement at {enhancement['size']}² on one core is {figures['enhancement_speedup']:.2f}× plain OpenCV: "
        f"{enhancement['ms']:.1f} ms against {enhancement['opencv_ms']:.1f}. The bilateral filters' largest "
        f"difference in grey levels is {enhancement['largest_bilateral_difference']}."
    )
    if figures["other_load"] >= _QUIET_BELOW:
        console.out.print(
            f"Other work took {figures['other_load']:.0%} of this machine's cores, so don't trust these figures."
        )
