"""A bundle's three gates, of which a config chooses one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from cardiqc_ray.cine.gates.right_ventricle import RightGate
from cardiqc_ray.cine.gates.risk import Gate
from cardiqc_ray.cine.published import gate as published_gate
from cardiqc_ray.cine.published.cleaning import CleaningRules
from cardiqc_ray.cine.published.gate import PublishedGate
from cardiqc_ray.cine.rows import CineSlice
from cardiqc_ray.cine.types import Verdict
from cardiqc_ray.core.config import GateKind


@dataclass(frozen=True)
class Gates:
    """A bundle's gates. Format 1 has only `risk`, and only a bundle that knows the right ventricle has `right`."""

    risk: Gate
    published: PublishedGate | None
    cleaning: CleaningRules | None
    right: RightGate | None = None

    def with_verdicts(self, rows: Sequence[CineSlice], kind: GateKind) -> list[CineSlice]:
        """Add the model's verdict on the left ventricle to each slice's features."""
        return [
            row | CineSlice(quality=found.quality, risk=found.risk, model_keep=found.keep, model_reason=found.reason)
            for row, found in zip(rows, self.judge(rows, kind), strict=True)
        ]

    def judge_right(self, rows: Sequence[CineSlice]) -> list[CineSlice]:
        """Return each slice's `rv_risk` and `rv_keep`, or nothing if the bundle doesn't know that ventricle."""
        return self.right.judge(rows) if self.right else [{} for _ in rows]

    def judge(self, rows: Sequence[CineSlice], kind: GateKind) -> list[Verdict]:
        """Judge slices by one kind of gate. `risk` means the same whichever decides, and is 1 if no mask was tried."""
        verdicts = self.risk.judge(rows)
        if kind == "risk":
            return verdicts
        return [
            replace(verdict, quality=quality, keep=reason is None, reason=reason)
            if not row["screened_out"]
            else Verdict(quality, 1.0, False, f"{reason}, so it wasn't segmented")
            for row, verdict, (quality, reason) in zip(rows, verdicts, self._decide(rows, kind), strict=True)
        ]

    def worth_segmenting(self, rows: Sequence[CineSlice]) -> list[bool]:
        return [reason is None for _, reason in self._decide(rows, "published")]

    def _decide(self, rows: Sequence[CineSlice], kind: GateKind) -> list[tuple[str, str | None]]:
        assert self.published and self.cleaning, "Bundle.require_gate refuses a bundle without them"  # noqa: PT018
        if kind == "cleaning":
            return list(map(self.cleaning.judge, rows))
        return [
            (quality, published_gate.reason(row) if quality == "low" else None)
            for row, quality in zip(rows, self.published.qualities(rows), strict=True)
        ]
