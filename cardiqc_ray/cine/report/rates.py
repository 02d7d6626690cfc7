"""What the filter does to a cohort: how often it rejects each kind of slice, and how that moves TV%.

A rate's 95% interval is Wilson's, with n lowered to allow for one patient's slices failing together. It is given from
five patients up.
"""

from dataclasses import dataclass

import pandas as pd

from cardiqc_ray.learn.intervals import clustered_interval

_FIFTHS = ("1st fifth (base)", "2nd fifth", "3rd fifth", "4th fifth", "5th fifth (apex)")
_MOST_CATEGORIES = 20


@dataclass(frozen=True)
class Rate:
    """`rejected` is after review, and `by_model` before it."""

    name: str
    rejected: int
    by_model: int
    slices: int
    patients: int
    interval: tuple[float, float] | None


@dataclass(frozen=True)
class Shift:
    """Mean TV% of the same stacks, over all slices and over kept ones."""

    name: str
    stacks: int
    all_slices: float
    kept_slices: float


def rejection_rates(stacks: pd.DataFrame, slices: pd.DataFrame) -> dict[str, list[Rate]]:
    """By each thing that is known of any slice."""
    if slices.empty:
        return {}
    facts = stacks.set_index("stack_id")[["subject_id", "n_slices", "group", "vendor", "field_strength_t"]]
    rows = slices[["stack_id", "phase", "position", "keep", "model_keep"]].join(facts, on="stack_id")
    rows["patient"] = pd.factorize(rows["subject_id"])[0]
    # By the slice's centre: `position` is k/N, which would give the base more slices than the apex.
    fifth = ((rows["position"] + 0.5 / rows["n_slices"]) * len(_FIFTHS)).astype(int)
    # Some scanners write their exact field, such as 1.494 T.
    tesla = rows["field_strength_t"].round(1)
    kinds = {
        "Position in the stack": fifth.map(dict(enumerate(_FIFTHS))),
        "Phase": rows["phase"],
        "Diagnostic group": rows["group"],
        "Vendor": rows["vendor"],
        "Field strength": tesla.map({value: f"{value:g} T" for value in tesla.dropna().unique()}),
    }
    outcomes = rows[["patient", "keep", "model_keep"]]
    return {
        title: [_rate(name, part) for name, part in categories(outcomes, names)] if names.notna().any() else []
        for title, names in kinds.items()
    }


def tv_shifts(stacks: pd.DataFrame) -> list[Shift]:
    """Of stacks that have both values: by group where there are groups, and then together."""
    parts = categories(stacks, stacks["group"]) if stacks["group"].notna().any() else []
    return [
        Shift(name, len(part), part["tv_percent"].mean(), part["tv_percent_kept"].mean())
        for name, part in [*parts, ("All stacks", stacks)]
    ]


def categories(rows: pd.DataFrame, names: pd.Series) -> list[tuple[str, pd.DataFrame]]:
    """Every row in just one part: the commonest names in their order, then the rare ones, then those with none."""
    counts = names.value_counts()
    common, rare = counts.index[:_MOST_CATEGORIES], counts.index[_MOST_CATEGORIES:]
    parts = [(name, rows[names == name]) for name in sorted(common)]
    parts += [(f"({len(rare):,} more)", rows[names.isin(rare)]), ("(not stated)", rows[names.isna()])]
    return [(name, part) for name, part in parts if len(part)]


def _rate(name: str, rows: pd.DataFrame) -> Rate:
    each = (~rows["keep"]).groupby(rows["patient"]).agg(["sum", "size"])
    interval = clustered_interval(each["sum"].to_numpy(), each["size"].to_numpy())
    return Rate(name, int(each["sum"].sum()), int((~rows["model_keep"]).sum()), len(rows), len(each), interval)
