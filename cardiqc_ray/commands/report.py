"""`cardiqc report`: a run as pages that open from disk."""

from cardiqc_ray.io.atomic import write_bytes
from cardiqc_ray.io.decisions import read_decisions
from cardiqc_ray.io.locations import Location, locate
from cardiqc_ray.io.run_folder import claim_run
from cardiqc_ray.methods.review import standing
from cardiqc_ray.pipelines.curated import check_curated, open_curated
from cardiqc_ray.report.cohort import cohort_page
from cardiqc_ray.report.stack_views import write_stack_views


def report(run: Location | str) -> Location:
    """Bring the tables and the report of `run` up to date with its review log, and give the report's first page."""
    check_curated(run := locate(run))
    with claim_run(run):
        open_curated(run).save_tables()
        return write_report(run)


def write_report(run: Location) -> Location:
    """The caller holds the run's claim. Of the stacks' views, only those that changed are written."""
    curated, decisions = open_curated(run), standing(read_decisions(run))
    write_stack_views(curated, decisions, run / "report")
    write_bytes(page := run / "report" / "index.html", cohort_page(curated, decisions))
    return page
