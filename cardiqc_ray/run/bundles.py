"""A run keeps a copy of the bundle that made it, so that it can always be finished or added to."""

import json
from pathlib import Path

from cardiqc_ray.core.description import pipeline_name
from cardiqc_ray.core.errors import UsageError
from cardiqc_ray.nets.bundle import INDEX, bundle_hash
from cardiqc_ray.run.description import description_of, private_of
from cardiqc_ray.run.pipeline import AnyPipeline
from cardiqc_ray.storage.locations import Location, names_in

# It lies in private/, since a hospital's own weights aren't everyone's to have.
KEPT_BUNDLE = "bundle"


def bundle_of_run(run: Location, pipeline: AnyPipeline, starter: Path) -> Location:
    """Find the bundle that made a run's results: its copy, or else the starter. A new run takes the starter."""
    description = description_of(run)
    made_by = description.get("bundle", {}).get("hash")
    if not (made_by and pipeline_name(description) == pipeline.name and names_in(run / "records")):
        return starter
    kept = private_of(run) / KEPT_BUNDLE
    for folder in (kept, starter):
        if (folder / INDEX).exists() and bundle_hash(json.loads((folder / INDEX).read_bytes())) == made_by:
            return folder
    raise UsageError(
        f"This needs the weights that made the run, the bundle {made_by[:12]}, and the run has no copy of them. "
        f"Copy that bundle's files into {kept}, and try again. The starters of release 0.2.0 are in cardiqc's source, "
        "as tests/formats/2/bundle for cine and tests/formats/infarct-1/bundle for infarcts."
    )
