"""Writes the page of `cardiqc compare`: one file, with no script, and no patient's name."""

from collections.abc import Sequence

from cardiqc_ray.cine.published.arms import ARMS, ArmPair, ArmSlice, mean_myocardium_dice
from cardiqc_ray.cine.report.layout import render
from cardiqc_ray.learn.paired import finding
from cardiqc_ray.report.charts import scatter_with_lines
from cardiqc_ray.storage.atomic import write_bytes
from cardiqc_ray.storage.locations import Location


def write_comparison_page(folder: Location, basis: str, pairs: Sequence[ArmPair], slices: Sequence[ArmSlice]) -> None:
    by_patient = mean_myocardium_dice(slices, "patient")
    overall, plots = [pair for pair in pairs if pair["group"] is None], []
    for pair in (pair for pair in overall if pair["structure"] == "myocardium"):
        arm, against = by_patient[pair["arm"]], by_patient[pair["against"]]
        title = f"{ARMS[pair['arm']].capitalize()} − {ARMS[pair['against']]}"
        levels = {"zero": [0.0], "level": [pair["difference"]]}
        plots.append(
            scatter_with_lines(f"Myocardium Dice, {ARMS[pair['against']]}", against, title, arm - against, levels)
        )
    groups = sorted({group for pair in pairs if (group := pair["group"])})
    page = render(
        "comparison.html",
        basis=basis,
        arms=ARMS,
        finding=finding,
        overall=overall,
        groups=[(group, [pair for pair in pairs if pair["group"] == group]) for group in groups],
        repeats=mean_myocardium_dice(slices, "repeat"),
        plots=plots,
    )
    write_bytes(folder / "index.html", page)
