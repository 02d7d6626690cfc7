"""The report of an infarct run."""

from cardiqc_ray.core.flags import Flag
from cardiqc_ray.core.manifest import Status
from cardiqc_ray.core.types import Action
from cardiqc_ray.core.wording import wordings
from cardiqc_ray.lge.flags import InfarctFlag
from cardiqc_ray.report.cohort import cohort_context, distributions
from cardiqc_ray.report.flow import to_stacks
from cardiqc_ray.report.pages import Renderer
from cardiqc_ray.report.stack_views import SET_BY_REVIEW, Layout, write_pages
from cardiqc_ray.report.wording import Quantity
from cardiqc_ray.run.tables import RunTables
from cardiqc_ray.storage.locations import Location

MEASURES = {
    "abnormal_probability": Quantity("Probability of infarct", "", 2),
    "infarct_percent": Quantity("Infarct", "% of myocardium", 1),
    "infarct_percent_fwhm": Quantity("By half maximum", "% of myocardium", 1),
    "infarct_percent_5sd": Quantity("By 5 SD", "% of myocardium", 1),
    "no_reflow_percent": Quantity("No-reflow", "% of myocardium", 1),
    "infarct_ml": Quantity("Infarct volume", "mL", 1),
    "no_reflow_ml": Quantity("No-reflow volume", "mL", 1),
    "mass_g": Quantity("Mass", "g", 0),
}
LGE_FLAGS = wordings(Flag, InfarctFlag)
render = Renderer("cardiqc_ray.lge.report")
INFARCT_LAYOUT = Layout(
    render,
    "infarct-stack.html",
    ("bullseye.js", "infarct-stack.js"),
    {
        "measures": [[name, *quantity] for name, quantity in MEASURES.items()],
        "flags": LGE_FLAGS,
        "order": "infarct_percent",
        "max_risk": None,
        "tiles": ["Grad-CAM", "contours"],
        "outlines": ["epicardium", "endocardium", "infarct", "no-reflow"],
    },
    ("phase", "slice_index", "has_infarct", "infarct_percent", "no_reflow_percent", "agreement", *SET_BY_REVIEW),
    ("stack_id", "group", "vendor", "trusted", "abnormal", *MEASURES, "doubt", "flags", "corrected"),
    {"decisions": lambda view: len(view["decisions"])},
    ("segments",),
)


def write_lge_report(run: RunTables) -> Location:
    return write_pages(run, INFARCT_LAYOUT, infarct_page(run))


def infarct_page(run: RunTables) -> bytes:
    stacks = run.stacks.to_pandas()
    measured = stacks[stacks["status"] == Status.OK]
    abnormal = measured[measured["abnormal"].eq(True)]
    attended = measured.dropna(subset="attention_in_heart")
    return render(
        "infarct-cohort.html",
        ["dom.js", "selection.js", "list.js", "cohort.js"],
        data=INFARCT_LAYOUT.words,
        **cohort_context(run, stacks, LGE_FLAGS),
        abnormal=len(abnormal),
        trusted=int(measured["trusted"].eq(True).sum()),
        steps=to_stacks(run.description.get("counts", {}), stacks, "measured"),
        measures=distributions(measured[measured["review"] != Action.REJECT], MEASURES),
        attention=len(attended) and [attended[f"attention_{name}"].mean() for name in ("in_heart", "by_chance")],
    )
