"""The gate as a bundle stores it. This needs no PyTorch, so a command can check it before any work starts."""

from dataclasses import replace

import skops.io

from cardiqc_ray.core.errors import UsageError
from cardiqc_ray.models.bundle import GATE, Bundle
from cardiqc_ray.models.gate import TERMS, Gate


def pack_gate(gate: Gate) -> bytes:
    return skops.io.dumps(gate.classifier)


def load_gate(bundle: Bundle, max_risk: float | None = None) -> Gate:
    record = bundle.index.gate
    if record.terms != TERMS:
        raise UsageError("The bundle's gate needs features that this version of cardiqc doesn't compute. Upgrade it.")
    if strangers := skops.io.get_untrusted_types(data=bundle.files[GATE]):
        raise UsageError(f"The bundle's gate holds types that aren't safe to load: {', '.join(strangers)}.")
    gate = Gate(skops.io.loads(bundle.files[GATE]), record.max_risk, record.high_risk)
    return gate if max_risk is None else replace(gate, max_risk=max_risk)
