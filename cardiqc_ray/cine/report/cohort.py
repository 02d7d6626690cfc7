"""The report's first page."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from cardiqc_ray.cine.audit.compare import AUDIT_FILE
from cardiqc_ray.cine.report.exams import write_exams_page
from cardiqc_ray.cine.report.flow import flow
from cardiqc_ray.cine.report.layout import CINE_LAYOUT, MEASURES, METRICS, REGIONAL, WORDS, render
from cardiqc_ray.cine.report.rates import rejection_rates, tv_shifts
from cardiqc_ray.core.manifest import Status
from cardiqc_ray.core.types import Action, Row
from cardiqc_ray.report.charts import against, histogram
from cardiqc_ray.report.cohort import cohort_context, distributions, known_values
from cardiqc_ray.report.stack_views import write_pages
from cardiqc_ray.report.wording import FLAGS
from cardiqc_ray.run.tables import RunTables
from cardiqc_ray.storage.locations import Location
from cardiqc_ray.storage.tables import read_table
from cardiqc_ray.study.flow import first_doubt

_SUSPECTS_SHOWN = 20
_SLICE_COLUMNS = [
    *("stack_id", "phase", "position", "segmented", "risk", "keep", "model_keep", "model_reason", "review"),
    *(f"{name}_{when}" for name in METRICS for when in ("before", "after")),
]


def write_cine_report(run: RunTables) -> Location:
    write_exams_page(run)
    layout = replace(CINE_LAYOUT, words=WORDS | {"max_risk": run.max_risk})
    return write_pages(run, layout, cohort_page(run))


def cohort_page(run: RunTables) -> bytes:
    stacks, slices = run.stacks.to_pandas(), run.slices.select(_SLICE_COLUMNS).to_pandas()
    curated = stacks[stacks["status"] == Status.OK]
    measured = curated[curated["review"] != Action.REJECT]
    return render(
        "cohort.html",
        ["dom.js", "selection.js", "list.js", "cohort.js"],
        data=WORDS,
        **cohort_context(run, stacks, FLAGS),
        max_risk=run.max_risk,
        judged=curated["trusted"].notna().any(),
        trusted=int(curated["trusted"].eq(True).sum()),
        doubts=Counter(map(first_doubt, curated["doubt"].dropna())).most_common(),
        slices=len(slices),
        kept=int(slices["keep"].sum()),
        steps=flow(run.description.get("counts", {}), stacks, slices),
        measured=len(measured),
        measures=distributions(measured, MEASURES | REGIONAL),
        rates=rejection_rates(stacks, slices),
        risk=histogram("Risk", "Slices", {"first": known_values(slices["risk"])}, run.max_risk)
        if len(slices)
        else None,
        tv=_trabeculation(curated),
        metrics=_metrics(slices) if len(slices) else [],
        review=_review(run, slices),
        audit=_audit(run),
    )


def _metrics(slices: pd.DataFrame) -> list[Row]:
    figures = []
    for name, quantity in METRICS.items():
        before, after = known_values(slices[f"{name}_before"]), known_values(slices[f"{name}_after"])
        chart = histogram(quantity.label, "Slices", {"second": before, "first": after})
        figures.append({"quantity": quantity, "before": before.mean(), "after": after.mean(), "chart": chart})
    return figures


def _trabeculation(stacks: pd.DataFrame) -> Row | None:
    both = stacks.dropna(subset=["tv_percent", "tv_percent_kept"])
    if both.empty:
        return None
    whole, kept = known_values(both["tv_percent"]), known_values(both["tv_percent_kept"])
    return {
        "chart": against("TV% over all slices", whole, "TV% over kept slices", kept),
        "shifts": tv_shifts(both),
        "largest": np.abs(kept - whole).max(),
        "left_out": len(stacks) - len(both),
    }


def _review(run: RunTables, slices: pd.DataFrame) -> Row | None:
    stacks, lapsed = run.stacks.select(["stack_id", "image_id"]).to_pylist(), run.count_lapsed_decisions()
    held = [decision for stack in stacks for decision in run.decisions_of(stack)]
    if not (held or lapsed):
        return None
    decided = slices[slices["review"].notna()]
    return {
        "reviewers": Counter(decision["who"] for decision in held).most_common(),
        "comments": sum(decision["comment"] is not None for decision in held),
        "passed_over": lapsed,
        "slices": len(decided),
        "outcomes": Counter(zip(decided["model_keep"], decided["keep"], strict=True)),
    }


def _audit(run: RunTables) -> Row | None:
    # An audit sets its entry in run.json to null while it replaces the table.
    if run.description.get("audit", True) is None or not (path := run.path / AUDIT_FILE).exists():
        return None
    table = read_table(path).join(
        run.stacks.select(["stack_id", "image_id"]), ["stack_id", "image_id"], join_type="left semi", use_threads=False
    )
    suspects = table.filter(pc.field("suspicion") > 0).sort_by([("suspicion", "descending")])
    return {
        "slices": len(table),
        "findings": len(table) - table["finding"].null_count,
        "rows": suspects.slice(0, _SUSPECTS_SHOWN).to_pylist(),
    }
