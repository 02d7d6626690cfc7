"""A run keeps a copy of the bundle that made it, so that it can always be finished or added to."""

import json
from pathlib import Path

from cardiqc_ray.core.pipeline import Pipeline, pipeline_name
from cardiqc_ray.nets.bundle import INDEX, bundle_hash
from cardiqc_ray.run.folder import description_of
from cardiqc_ray.storage.locations import Location, names_in

# In private/, since a hospital's own weights aren't everyone's to have.
KEPT_BUNDLE = "bundle"


def bundle_of_run(
    run: Location, pipeline: Pipeline, *shipped: Path, private: Location | None = None
) -> Location | None:
    """Where the bundle is that made the run's results: in the run, or among those `shipped`. None for a new run."""
    kept = (private or run / "private") / KEPT_BUNDLE
    description = description_of(run)
    made_by = description.get("bundle", {}).get("hash") if pipeline_name(description) == pipeline.name else None
    for folder in (kept, *shipped) if made_by and names_in(run / "records") else ():
        if (folder / INDEX).exists() and bundle_hash(json.loads((folder / INDEX).read_bytes())) == made_by:
            return folder
    return None
