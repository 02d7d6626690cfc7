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


def flow(counts: Row, stacks: pd.DataFrame, slices: pd.DataFrame) -> list[Step]:
    """`counts` is run.json's. Only it knows of the files, whose own table is private."""
    files, reasons = counts.get("files", {}), counts.get("reasons", {})
    curated = stacks[stacks["status"] == Status.OK]
    rejected, kept = slices[~slices["keep"]], slices[slices["keep"]]
    # A slice may have several faults. Counted under its first, the reasons add up to the total.
    faults = Counter(reason.partition("; ")[0] for reason in rejected.loc[~rejected["model_keep"], "reason"])
    lost_stacks = [
        _loss(title, Counter(stacks.loc[stacks["status"] == status, "reason"].fillna("")))
        for status, title in (
            (Status.SKIPPED, "Stacks skipped"),
            (Status.FAILED, "Stacks that failed"),
            (Status.PENDING, "Stacks not yet curated"),
        )
    ]
    steps = [
        Step(
            f"{counted(sum(files.values()), 'file')} found",
            f"{files.get(Status.USED, 0):,} in use, in stacks that were neither skipped nor failed.",
            [
                Loss(title, files.get(status, 0), Counter(reasons.get(status, {})).most_common())
                for status, title in ((Status.SKIPPED, "Files skipped"), (Status.FAILED, "Files that failed"))
            ],
        ),
        Step(f"{counted(len(stacks), 'stack')} found", _patients(stacks), lost_stacks),
        Step(f"{counted(len(curated), 'stack')} curated", _patients(curated), []),
        Step(
            f"{counted(len(slices), 'slice')} judged",
            "A slice counts once in each phase.",
            [
                _loss("Slices rejected by the model", faults),
                Loss("Slices that the model kept, rejected in review", int(rejected["model_keep"].sum()), []),
            ],
        ),
        Step(f"{counted(len(kept), 'slice')} kept", _of_the_kept(kept), []),
    ]
    return [Step(step.title, step.detail, [loss for loss in step.losses if loss.count]) for step in steps]


def _loss(title: str, reasons: Counter[str]) -> Loss:
    return Loss(title, reasons.total(), [(reason, count) for reason, count in reasons.most_common() if reason])


def _patients(stacks: pd.DataFrame) -> str:
    return f"From {counted(stacks['subject_id'].nunique(), 'patient')}."


def _of_the_kept(kept: pd.DataFrame) -> str:
    restored = int((~kept["model_keep"]).sum())
    return f"{int(kept['segmented'].sum()):,} with a ventricle and {int((~kept['segmented']).sum()):,} without." + (
        f" {restored:,} kept in review against the model's verdict." if restored else ""
    )
