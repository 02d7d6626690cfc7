"""A 90% interval for the infarct's share, from its size and from how much of the wall the networks are unsure about."""

from pydantic import BaseModel

from cardiqc_ray.lge.rows import InfarctStack


def variance_terms(stack: InfarctStack) -> dict[str, float]:
    """Compute the parts of the share's variance, in points². Training fits a weight for each."""
    return {"constant": 1.0, "size": stack["infarct_percent"] or 0, "unsure": (stack["unsure_percent"] or 0) ** 2}


class ShareInterval(BaseModel):
    """An interval that reaches √(Σ weight · term) points to either side."""

    weights: dict[str, float]

    def around(self, stack: InfarctStack) -> InfarctStack:
        """Return `infarct_low` and `infarct_high`, or neither for a mask with no myocardium."""
        if (share := stack["infarct_percent"]) is None:
            return InfarctStack()
        terms = variance_terms(stack)
        reach = sum(weight * terms[name] for name, weight in self.weights.items()) ** 0.5
        return {"infarct_low": max(share - reach, 0), "infarct_high": min(share + reach, 100)}
