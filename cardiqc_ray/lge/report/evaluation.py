"""Writes the page of an infarct bundle's scores."""

from collections.abc import Sequence
from typing import cast

from cardiqc_ray.learn.metrics import column
from cardiqc_ray.lge.bundle import InfarctIndex
from cardiqc_ray.lge.report.pages import render
from cardiqc_ray.lge.training.records import InfarctScores, ScoredPatient
from cardiqc_ray.lge.training.score_text import all_tables
from cardiqc_ray.report.charts import agreement_scatter
from cardiqc_ray.storage.atomic import write_bytes
from cardiqc_ray.storage.locations import Location


def write_evaluation_page(
    folder: Location,
    index: InfarctIndex,
    scores: InfarctScores,
    patients: Sequence[ScoredPatient],
    notes: Sequence[str],
) -> None:
    """Write index.html. The page may be shared, so the `notes` must name no patient."""
    stored = cast(InfarctScores, index.development)  # As parsed from bundle.json.
    sections = {
        "Patients that the bundle never saw": all_tables(scores),
        "The bundle's own cross-validation, on its training data": all_tables(stored),
    }
    reference, predicted = column(patients, "reference_infarct_percent"), column(patients, "infarct_percent")
    sizes = agreement_scatter("Reference (% of myocardium)", reference, "Model (% of myocardium)", predicted)
    page = render("infarct-evaluation.html", sections=sections, notes=[*notes, index.decision_rule], sizes=sizes)
    write_bytes(folder / "index.html", page)
