"""A 90% interval for the infarct's share, from its size and from how much of the wall the networks are unsure about."""

from pydantic import BaseModel

from cardiqc_ray.core.types import Row


def variance_terms(stack: Row) -> dict[str, float]:
    """Parts of the share's variance, in points², each up to a weight that training fits."""
    return {"constant": 1.0, "size": stack["infarct_percent"], "unsure": stack["unsure_percent"] ** 2}


class ShareInterval(BaseModel):
    """The interval reaches √(Σ weight · term) points to either side."""

    weights: dict[str, float]

    def around(self, stack: Row) -> Row:
        share, terms = stack["infarct_percent"], variance_terms(stack)
        reach = sum(weight * terms[name] for name, weight in self.weights.items()) ** 0.5
        return {"infarct_low": max(share - reach, 0), "infarct_high": min(share + reach, 100)}
