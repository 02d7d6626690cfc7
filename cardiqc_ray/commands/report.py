"""`cardiqc report`: a run as pages that open from disk."""

from cardiqc_ray.commands.runs import catch_up
from cardiqc_ray.run.folder import claim_run
from cardiqc_ray.run.tables import check_tabled
from cardiqc_ray.storage.locations import Location, locate


def report(run: Location | str) -> Location:
    """Bring the tables and the report of `run` up to date with its review log, and give the report's first page."""
    check_tabled(run := locate(run))
    with claim_run(run):
        return catch_up(run)
