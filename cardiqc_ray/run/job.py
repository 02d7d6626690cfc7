"""What one run of a pipeline works on, and with."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar

from cardiqc_ray.core.config import Choices, Resources
from cardiqc_ray.core.description import RunDescription
from cardiqc_ray.nets.bundle import StoredBundle
from cardiqc_ray.storage.locations import Location

BundleT = TypeVar("BundleT", bound=StoredBundle[Any])
ChoicesT = TypeVar("ChoicesT", bound=Choices)


@dataclass(frozen=True)
class Job(Generic[BundleT, ChoicesT]):
    source: Location
    bundle: BundleT
    choices: ChoicesT
    resources: Resources
    # Entries of run.json that this command sets. They hold for the run until another command gives them anew.
    remembered: RunDescription = field(default_factory=lambda: RunDescription())
    # A folder for local copies of what the scan has fetched from S3.
    copies: Path | None = None

    def description(self, section: str) -> RunDescription:
        """Describe the job as run.json does. `section` is the part of the config that holds its choices."""
        config = self.bundle.index.recipe.model_dump(mode="json")
        config |= {section: self.choices.model_dump(mode="json"), "resources": self.resources.model_dump()}
        return {"config": config, "bundle": self.bundle.index.description | {"hash": self.bundle.hash}}


AnyJob = Job[Any, Any]
