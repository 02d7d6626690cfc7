"""The report of an infarct run."""

from cardiqc_ray.core.manifest import Status
from cardiqc_ray.io.locations import Location
from cardiqc_ray.report.cohort import cohort_context, distributions
from cardiqc_ray.report.flow import to_stacks
from cardiqc_ray.report.pages import Renderer
from cardiqc_ray.report.stack_views import Layout, write_pages
from cardiqc_ray.report.wording import FLAGS, Quantity
from cardiqc_ray.run.results import RunTables

_MEASURES = {
    "abnormal_probability": Quantity("Probability of infarct", "", 2),
    "infarct_percent": Quantity("Infarct", "% of myocardium", 1),
    "no_reflow_percent": Quantity("No-reflow", "% of myocardium", 1),
    "infarct_ml": Quantity("Infarct volume", "mL", 1),
    "no_reflow_ml": Quantity("No-reflow volume", "mL", 1),
    "mass_g": Quantity("Mass", "g", 0),
}
_FLAGS = FLAGS | {
    "too_few_slices": "Too few slices, or too far apart, to stand for the whole ventricle",
    "partial_ventricle": "The slices cover only part of the ventricle, and the sizes are of that part",
    "doubtful_mask": "The segmenters disagree about the myocardium: look at the contours",
    "doubtful_slices": "The segmenters disagree about some slices, as they may beyond the base or the apex",
    "borderline": "The probability lies between 0.2 and 0.8",
    "unfamiliar_contrast": "A magnitude image, and the bundle learnt from phase-sensitive ones",
}
render = Renderer("cardiqc_ray.lge.report")
INFARCT_LAYOUT = Layout(
    render,
    "infarct-stack.html",
    ("infarct-stack.js",),
    {
        "measures": [[name, *quantity] for name, quantity in _MEASURES.items()],
        "flags": _FLAGS,
        "order": "infarct_percent",
        "max_risk": None,
        "tiles": ["Grad-CAM", "contours"],
        "outlines": ["epicardium", "endocardium", "infarct", "no-reflow"],
    },
    ("phase", "slice_index", "has_infarct", "infarct_percent", "no_reflow_percent", "agreement"),
    ("stack_id", "group", "vendor", "abnormal", *_MEASURES, "flags"),
    {},
)


def write_lge_report(path: Location) -> Location:
    run = RunTables.open(path)
    return write_pages(run, {}, INFARCT_LAYOUT, infarct_page(run))


def infarct_page(run: RunTables) -> bytes:
    stacks = run.stacks.to_pandas()
    measured = stacks[stacks["status"] == Status.OK]
    abnormal = measured[measured["abnormal"].eq(True)]
    attended = measured.dropna(subset="attention_in_heart")
    return render(
        "infarct-cohort.html",
        ["dom.js", "selection.js", "list.js", "cohort.js"],
        data=INFARCT_LAYOUT.words,
        **cohort_context(run, stacks, _FLAGS),
        abnormal=len(abnormal),
        steps=to_stacks(run.description.get("counts", {}), stacks, "measured"),
        measures=distributions(measured, _MEASURES),
        attention=len(attended) and [attended[f"attention_{name}"].mean() for name in ("in_heart", "by_chance")],
    )
