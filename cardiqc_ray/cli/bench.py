"""The benchmark's command, and its tables."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cardiqc_ray.cli import console
from cardiqc_ray.cli.options import Bundle, Config

if TYPE_CHECKING:
    from cardiqc_ray.cine.bench.figures import Figures

commands = typer.Typer()

# The figures aren't reliable if other work took this share of the cores.
_BUSY_SHARE = 0.1
_WAYS = {
    "direct": "curate, without Ray",
    "ray": "curate, through Ray",
    "plain": "A script with the same weights",
    "nnunet": "nnU-Net, on ED and ES",
    "paper": "The published recipe, on ED and ES",
}
_STAGES = {
    "scan": "Scanning headers",
    "before": "Before the models",
    "networks": "The networks",
    "glue": "Cropping and the like, between the networks",
    "after": "After the models",
    "tables_and_report": "Tables and report",
    "travel": "Copying stacks between stages, with a GPU",
}


@commands.command()
def bench(
    source: Annotated[
        str | None, typer.Argument(metavar="[INPUT]", help="Scans to make copies of. Without it, phantoms.")
    ] = None,
    json_file: Annotated[Path | None, typer.Option("--json", metavar="FILE", help="Gets the figures too.")] = None,
    bundle: Bundle = None,
    config: Config = None,
    exams: Annotated[int, typer.Option(min=1, max=100_000, help="How many copies, at about 30 MB each.")] = 40,
    rounds: Annotated[int, typer.Option(min=1, max=100, help="How often curate, the script and nnU-Net run.")] = 2,
    seconds: Annotated[int, typer.Option(min=1, max=600, help="How long nnU-Net and the published recipe run.")] = 5,
    gpu_rate: Annotated[int, typer.Option(min=1, help="A GPU's exams an hour, to count the cores it needs.")] = 100_000,
) -> None:
    """Exams an hour on this machine, for the whole command on DICOM cines, beside a good script and nnU-Net."""
    from cardiqc_ray.commands.bench import bench

    with console.progress() as progress:
        figures = bench(
            source,
            bundle=bundle,
            config=config,
            exams=exams,
            rounds=rounds,
            seconds=seconds,
            gpu_rate=gpu_rate,
            json_file=json_file,
            progress=progress,
        )
    _show(figures)


def _show(figures: "Figures") -> None:
    from cardiqc_ray.report.pages import counted

    machine, source, ways = figures["machine"], figures["input"], figures["ways"]
    same, enhancement = figures["agreement"], figures["enhancement"]
    table = console.table(["", "Exams an hour", "Slices/s", "Memory, GB", "Mean EF found, %"])
    for name, title in _WAYS.items():
        rates = f"{ways[name]['exams_per_hour']:,.0f}", f"{ways[name]['slices_per_second']:,.2f}"
        ef = f"{ways[name]['mean_ef']:.1f}" if ways[name].get("mean_ef") is not None else ""
        table.add_row(title, *rates, f"{ways[name]['peak_memory_gb']:.1f}", ef)
    console.out.print(
        f"{machine['processor']}: {machine['cores']} cores{' and a GPU' if machine['gpus'] else ''}. "
        f"{counted(source['stacks'], 'DICOM cine')} from {'phantoms' if source['phantoms'] else 'INPUT'}, "
        f"bundle {source['bundle']}.\n" + ", ".join(f"{name} {number}" for name, number in figures["versions"].items())
    )
    console.out.print(table)
    console.out.print(
        f"\ncurate does {figures['exams_per_hour']:,.0f} exams an hour, counting its start-up: "
        f"{figures['job_speedup']:.2f}× the script, "
        f"{figures['nnunet_speedup']:,.1f}× nnU-Net and {figures['paper_speedup']:,.0f}× the published recipe.\n"
        f"Through Ray ({ways['ray']['runtime']}) against without ({ways['direct']['runtime']}), on {same['slices']:,} "
        f"slices: the masks' mean Dice is {same['mean_dice']:.5f}, and {same['same_verdicts']:.1%} of verdicts agree.\n"
        f"Enhancement at {enhancement['size']}² on one core is {figures['enhancement_speedup']:.2f}× plain OpenCV: "
        f"{enhancement['ms']:.1f} ms against {enhancement['opencv_ms']:.1f}. The bilateral filters' largest "
        f"difference in grey levels is {enhancement['largest_bilateral_difference']}."
    )
    _show_stages(figures)
    if figures["other_load"] >= _BUSY_SHARE:
        console.out.print(
            f"Other work took {figures['other_load']:.0%} of this machine's cores, so don't trust these figures."
        )


def _show_stages(figures: "Figures") -> None:
    table, gpu = console.table(["", "Core-seconds an exam"]), figures["one_gpu"]
    for name, seconds in figures["core_seconds"].items():
        table.add_row(_STAGES[name], f"{seconds:.3f}")
    console.out.print()
    console.out.print(table)
    console.out.print(f"\nA GPU that does {gpu['exams_per_hour']:,} exams an hour needs {gpu['cores']:.1f} such cores.")
