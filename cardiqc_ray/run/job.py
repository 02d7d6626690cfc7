"""What one run of a pipeline works on, and with."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar

from cardiqc_ray.core.config import Choices, Resources
from cardiqc_ray.core.types import Row
from cardiqc_ray.nets.bundle import StoredBundle
from cardiqc_ray.storage.locations import Location

AnyBundle = TypeVar("AnyBundle", bound=StoredBundle[Any])
AnyChoices = TypeVar("AnyChoices", bound=Choices)


@dataclass(frozen=True)
class Job(Generic[AnyBundle, AnyChoices]):
    """`remembered` are entries of run.json that shape the tables. One that is None stays as it was last given."""

    source: Location
    bundle: AnyBundle
    choices: AnyChoices
    resources: Resources
    remembered: Row = field(default_factory=dict)
    # As in `Store`.
    copies: Path | None = None
