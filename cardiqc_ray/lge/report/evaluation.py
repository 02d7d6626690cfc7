"""The page of an infarct bundle's scores."""

from collections.abc import Sequence

import numpy as np

from cardiqc_ray.core.types import Row
from cardiqc_ray.lge.bundle import InfarctIndex
from cardiqc_ray.lge.report.pages import render
from cardiqc_ray.lge.training.score_text import all_tables
from cardiqc_ray.report.charts import against
from cardiqc_ray.storage.atomic import write_bytes
from cardiqc_ray.storage.locations import Location


def write_evaluation_page(
    folder: Location, index: InfarctIndex, scores: Row, patients: Sequence[Row], notes: Sequence[str]
) -> None:
    """`notes` are published, so they name no patient."""
    parts = {
        "Patients that the bundle never saw": all_tables(scores),
        "The bundle's own cross-validation, on its training data": all_tables(index.development),
    }
    theirs, ours = (np.array([row[f"{whose}infarct_percent"] for row in patients]) for whose in ("reference_", ""))
    sizes = against("Reference (% of myocardium)", theirs, "Model (% of myocardium)", ours)
    page = render("infarct-evaluation.html", parts=parts, notes=[*notes, index.decision_rule], sizes=sizes)
    write_bytes(folder / "index.html", page)
