"""What measuring and judging a stack of late enhancement take from its bundle."""

import math
from dataclasses import dataclass
from typing import Self

from cardiqc_ray.core.description import RunDescription
from cardiqc_ray.lge.interval import ShareInterval


@dataclass(frozen=True)
class InfarctSettings:
    # None for a bundle that has no fitted interval.
    interval: ShareInterval | None = None
    # The widest interval for the infarct's share, in points, with which a stack is trusted.
    widest_interval: float = math.inf

    @classmethod
    def of_run(cls, description: RunDescription) -> Self:
        interval = description.get("bundle", {}).get("infarct_interval")
        widest = description.get("config", {}).get("widest_interval", cls.widest_interval)
        return cls(ShareInterval(**interval) if interval else None, widest)
