"""What measuring and judging a cine take from its bundle."""

from dataclasses import dataclass
from typing import Self

from cardiqc_ray.cine.interval import EfInterval
from cardiqc_ray.core.config import GateConfig
from cardiqc_ray.core.description import RunDescription


@dataclass(frozen=True)
class CineSettings:
    # None for a bundle that has no fitted interval.
    ef_interval: EfInterval | None = None
    # The widest interval for EF, in points, with which a stack is trusted.
    widest_ef: float = GateConfig().widest_ef
    # Whether the bundle learnt trabeculae from experts' labels. Only then can TV% be set against a cut-off.
    has_expert_trabeculae: bool = False

    @classmethod
    def of_run(cls, description: RunDescription) -> Self:
        bundle, gate = description.get("bundle", {}), description.get("config", {}).get("gate", {})
        interval = bundle.get("ef_interval")
        return cls(
            EfInterval(**interval) if interval else None,
            gate.get("widest_ef", cls.widest_ef),
            bundle.get("trabeculae") == "labelled",
        )
