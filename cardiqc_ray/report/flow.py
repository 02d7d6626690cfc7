"""The flow chart: from the files that were found to the slices that were kept, with all that left on the way."""

from collections import Counter
from dataclasses import dataclass

import pandas as pd

from cardiqc_ray.core.manifest import Status
from cardiqc_ray.core.types import Row
from cardiqc_ray.report.pages import counted


@dataclass(frozen=True)
class Loss:
    title: str
    count: int
    reasons: list[tuple[str, int]]


@dataclass(frozen=True)
class Step:
    """`losses` lie between this step and the next."""

    title: str
    detail: str
    losses: list[Loss]


def to_stacks(counts: Row, stacks: pd.DataFrame, done: str) -> list[Step]:
    """As far as the stacks that were `done`. `counts` is run.json's. Only it knows of the files, which are private."""
    files, reasons = counts.get("files", {}), counts.get("reasons", {})
    finished = stacks[stacks["status"] == Status.OK]
    lost_files = [
        Loss(title, files.get(status, 0), Counter(reasons.get(status, {})).most_common())
        for status, title in ((Status.SKIPPED, "Files skipped"), (Status.FAILED, "Files that failed"))
    ]
    lost_stacks = [
        _loss(title, Counter(stacks.loc[stacks["status"] == status, "reason"].fillna("")))
        for status, title in (
            (Status.SKIPPED, "Stacks skipped"),
            (Status.FAILED, "Stacks that failed"),
            (Status.PENDING, f"Stacks not yet {done}"),
        )
    ]
    in_use = f"{files.get(Status.USED, 0):,} in use, in stacks that were neither skipped nor failed."
    return [
        _step(f"{counted(sum(files.values()), 'file')} found", in_use, *lost_files),
        _step(f"{counted(len(stacks), 'stack')} found", _patients(stacks), *lost_stacks),
        _step(f"{counted(len(finished), 'stack')} {done}", _patients(finished)),
    ]


def flow(counts: Row, stacks: pd.DataFrame, slices: pd.DataFrame) -> list[Step]:
    rejected, kept = slices[~slices["keep"]], slices[slices["keep"]]
    # A slice may have several faults. Counted under its first, the reasons add up to the total.
    faults = Counter(reason.partition("; ")[0] for reason in rejected.loc[~rejected["model_keep"], "reason"])
    return [
        *to_stacks(counts, stacks, "curated"),
        _step(
            f"{counted(len(slices), 'slice')} judged",
            "A slice counts once in each phase.",
            _loss("Slices rejected by the model", faults),
            Loss("Slices that the model kept, rejected in review", int(rejected["model_keep"].sum()), []),
        ),
        _step(f"{counted(len(kept), 'slice')} kept", _of_the_kept(kept)),
    ]


def _step(title: str, detail: str, *losses: Loss) -> Step:
    return Step(title, detail, [loss for loss in losses if loss.count])


def _loss(title: str, reasons: Counter[str]) -> Loss:
    return Loss(title, reasons.total(), [(reason, count) for reason, count in reasons.most_common() if reason])


def _patients(stacks: pd.DataFrame) -> str:
    return f"From {counted(stacks['subject_id'].nunique(), 'patient')}."


def _of_the_kept(kept: pd.DataFrame) -> str:
    restored = int((~kept["model_keep"]).sum())
    return f"{int(kept['segmented'].sum()):,} with a ventricle and {int((~kept['segmented']).sum()):,} without." + (
        f" {restored:,} kept in review against the model's verdict." if restored else ""
    )
