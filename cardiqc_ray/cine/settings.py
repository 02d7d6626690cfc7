"""What measuring and judging a cine take from its bundle."""

from dataclasses import dataclass
from typing import Self

from cardiqc_ray.cine.verdict.model import VerdictModel
from cardiqc_ray.core.description import RunDescription


@dataclass(frozen=True)
class CineSettings:
    # None for a bundle from before format 4.
    verdict: VerdictModel | None = None
    # Whether the bundle learnt trabeculae from experts' labels. Only then can TV% be set against a cut-off.
    has_expert_trabeculae: bool = False

    @classmethod
    def of_run(cls, description: RunDescription) -> Self:
        bundle = description.get("bundle", {})
        verdict = VerdictModel.model_validate(stored) if (stored := bundle.get("verdict")) else None
        return cls(verdict, bundle.get("trabeculae") == "labelled")
