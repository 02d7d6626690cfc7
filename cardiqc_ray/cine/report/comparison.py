"""The page of `cardiqc compare`: one file, with no script, and no patient's name."""

from collections.abc import Sequence

import pandas as pd

from cardiqc_ray.cine.report.layout import render
from cardiqc_ray.cine.training.score_text import ARMS, finding
from cardiqc_ray.core.types import Row
from cardiqc_ray.report.charts import levelled
from cardiqc_ray.storage.atomic import write_bytes
from cardiqc_ray.storage.locations import Location


def write_comparison_page(folder: Location, basis: str, pairs: Sequence[Row], slices: Sequence[Row]) -> Location:
    table = pd.DataFrame(slices).fillna({"myocardium": 1})
    by_patient = table.groupby(["arm", "patient"])["myocardium"].mean()
    overall, plots = [pair for pair in pairs if pair["group"] is None], []
    for pair in (pair for pair in overall if pair["structure"] == "myocardium"):
        arm, against = (by_patient[pair[side]].to_numpy() for side in ("arm", "against"))
        title = f"{ARMS[pair['arm']].capitalize()} − {ARMS[pair['against']]}"
        levels = {"zero": [0.0], "level": [pair["difference"]]}
        plots.append(levelled(f"Myocardium Dice, {ARMS[pair['against']]}", against, title, arm - against, levels))
    page = render(
        "comparison.html",
        basis=basis,
        arms=ARMS,
        finding=finding,
        overall=overall,
        groups=[
            (name, [p for p in pairs if p["group"] == name]) for name in sorted({p["group"] for p in pairs} - {None})
        ],
        repeats={
            arm: own.groupby("repeat")["myocardium"].mean().tolist() for arm, own in table.groupby("arm", sort=False)
        },
        plots=plots,
    )
    write_bytes(folder / "index.html", page)
    return folder / "index.html"
