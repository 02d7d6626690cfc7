"""Writes the report of an infarct run, and says what its pages show."""

from cardiqc_ray.core.flags import Flag
from cardiqc_ray.core.wording import wordings
from cardiqc_ray.lge.flags import InfarctFlag
from cardiqc_ray.report.cohort import done_stacks, write_report
from cardiqc_ray.report.layout import ReportLayout
from cardiqc_ray.report.pages import Renderer
from cardiqc_ray.report.wording import INFARCT_SIZES, PageWords, Quantity, for_scripts
from cardiqc_ray.run.tables import RunTables
from cardiqc_ray.storage.locations import Location

render = Renderer("cardiqc_ray.lge.report")

MEASURES = {
    "abnormal_probability": Quantity("Probability of infarct", "", 2),
    "infarct_percent": INFARCT_SIZES["infarct_percent"],
    "infarct_percent_fwhm": Quantity("By half maximum", "% of myocardium", 1),
    "infarct_percent_5sd": Quantity("By 5 SD", "% of myocardium", 1),
    "no_reflow_percent": INFARCT_SIZES["no_reflow_percent"],
    "infarct_ml": INFARCT_SIZES["infarct_ml"],
    "no_reflow_ml": Quantity("No-reflow volume", "mL", 1),
    "mass_g": Quantity("Mass", "g", 0),
}
INFARCT_LAYOUT = ReportLayout(
    render=render,
    words=PageWords(
        measures=for_scripts(MEASURES),
        flags=wordings(Flag, InfarctFlag),
        order="infarct_percent",
        tiles=("Grad-CAM", "contours"),
        outlines=["epicardium", "endocardium", "infarct", "no-reflow"],
    ),
    done="measured",
    plotted=MEASURES,
    slice_columns=("has_infarct", "infarct_percent", "no_reflow_percent", "agreement"),
    listed_columns=("abnormal",),
)


def write_lge_report(run: RunTables) -> Location:
    """Write all pages of the report, and return the path of the first."""
    stacks = done_stacks(run)
    attention = stacks.dropna(subset="attention_in_heart")[["attention_in_heart", "attention_by_chance"]]
    return write_report(
        run,
        INFARCT_LAYOUT,
        abnormal=int(stacks["abnormal"].eq(True).sum()),
        means=attention.mean().to_dict() if len(attention) else None,
    )
