"""The arms of the published experiment, and the statistics that compare them."""

from collections.abc import Sequence
from typing import Literal, TypedDict, get_args

import numpy as np
import pandas as pd

from cardiqc_ray.core.types import Array, Phase
from cardiqc_ray.learn.paired import PairedDice, finding, paired
from cardiqc_ray.learn.text_tables import TextTable

# Each arm's title.
ARMS = {"raw": "raw", "enhanced": "enhanced", "filtered": "filtered", "random": "dropped at random"}
# The last pair asks whether the gate chooses better than chance.
_PAIRS = (("enhanced", "raw"), ("filtered", "enhanced"), ("filtered", "raw"), ("filtered", "random"))
Structure = Literal["trabeculae", "myocardium", "cavity"]
STRUCTURES: tuple[Structure, ...] = get_args(Structure)


class ArmSlice(TypedDict):
    """A row of slices.parquet: the Dice of one repeat of one arm on a test slice. It is NaN if both masks are empty."""

    arm: str
    repeat: int
    patient: int
    exam: int
    group: str | None
    phase: Phase
    slice_index: int
    trabeculae: float
    myocardium: float
    cavity: float


class ArmPair(PairedDice):
    """A row of pairs.parquet: one arm against another, in one structure. A `group` of None means all patients."""

    group: str | None
    structure: Structure
    arm: str
    against: str


def compare_arms(slices: Sequence[ArmSlice]) -> list[ArmPair]:
    """Compare each pair of arms, over all patients and in each group."""
    repeats, pairs = 1 + max(row["repeat"] for row in slices), list[ArmPair]()
    for group in [None, *sorted({name for row in slices if (name := row["group"])})]:
        by_arm = {arm: [row for row in slices if row["arm"] == arm and group in (None, row["group"])] for arm in ARMS}
        patients = np.array([row["patient"] for row in by_arm["raw"] if row["repeat"] == 0])
        for structure in STRUCTURES:
            dice = {arm: np.array([row[structure] for row in by_arm[arm]]).reshape(repeats, -1) for arm in ARMS}
            pairs += [
                {"group": group, "structure": structure, "arm": arm, "against": against, **figures}
                for arm, against in _PAIRS
                if (figures := paired(dice[arm], dice[against], patients))
            ]
    return pairs


def mean_myocardium_dice(slices: Sequence[ArmSlice], by: Literal["patient", "repeat"]) -> dict[str, Array]:
    """Average each arm's myocardium Dice for each patient, or for each repeat. Two empty masks score 1."""
    table = pd.DataFrame(slices).fillna({"myocardium": 1})
    return {arm: rows.groupby(by)["myocardium"].mean().to_numpy() for arm, rows in table.groupby("arm", sort=False)}


def pair_table(pairs: Sequence[ArmPair], caption: str) -> TextTable:
    """Tabulate the differences over all patients."""
    rows = []
    for pair in (pair for pair in pairs if pair["group"] is None):
        interval = "" if pair["low"] is None else f"{pair['low']:+.3f} to {pair['high']:+.3f}"
        arms = f"{ARMS[pair['arm']]} − {ARMS[pair['against']]}"
        rows.append([pair["structure"], arms, f"{pair['difference']:+.3f}", interval, finding(pair)])
    return TextTable(["Dice of", "Arms", "Difference", "95% interval", "Finding"], rows, caption)
