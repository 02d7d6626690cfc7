"""A run under review: its slices in order of risk, and the decisions on them as they are made."""

import secrets
import threading
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow.compute as pc
from pydantic import BaseModel, ConfigDict, Field, model_validator

from cardiqc_ray.cine.report.layout import SHOWN_OF_A_SLICE
from cardiqc_ray.cine.review.results import CuratedRun
from cardiqc_ray.cine.review.verdicts import reviewed
from cardiqc_ray.core.errors import CardiqcError, UsageError
from cardiqc_ray.core.types import Action, Decision, Phase, Row
from cardiqc_ray.report.stack_views import outlines_of, stack_view
from cardiqc_ray.review.decisions import applying, standing
from cardiqc_ray.review.log import append_decision, read_decisions

READ_BY_REVIEW = ("compact_voxels", "blood_voxels", "trabeculae_voxels")
LONGEST_COMMENT = 2000
_QUEUE_BEFORE, _QUEUE_LENGTH = 4, 14
_SLICE_COLUMNS = tuple(dict.fromkeys([*READ_BY_REVIEW, *SHOWN_OF_A_SLICE]))


class Proposal(BaseModel):
    """A `Decision` as the page sends it. Who made it and when isn't the page's to say."""

    model_config = ConfigDict(extra="forbid")

    action: Action
    stack_id: str
    image_id: str
    phase: Phase | None = None
    slice_index: int | None = None
    comment: str | None = Field(default=None, max_length=LONGEST_COMMENT)
    undoes: str | None = None

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if (self.phase is None) != (self.slice_index is None):
            raise ValueError("a slice takes both phase and slice_index, and a stack neither")
        if (self.action == Action.COMMENT) != (self.comment is not None):
            raise ValueError("comment goes with the action comment, and only with it")
        if (self.action == Action.UNDO) != (self.undoes is not None):
            raise ValueError("undoes goes with the action undo, and only with it")
        return self


class ReviewSession:
    """Safe for several threads. A slice's `rank` is its place in order of risk, from 0 for the riskiest."""

    def __init__(self, run: CuratedRun, folder: Path, who: str) -> None:
        self.run, self.who, self._folder = run, who, folder
        self._saved = run
        self._lock, self._closed = threading.Lock(), False
        self._place = {stack_id: k for k, stack_id in enumerate(run.stacks["stack_id"].to_pylist())}
        log = read_decisions(folder)
        self._standing, self._unsaved = standing(log), set[str]()
        held = {one.id for key in self._standing.keys() & run.spans.keys() for one in self._decisions_on(key)}
        self._own = [decision for decision in log if decision.who == who and decision.id in held]

        slices = run.slices
        self._risk, self._model_keep = slices["risk"].to_numpy(), slices["model_keep"].to_numpy()
        self._keep, self._decided = np.array(slices["keep"]), np.array(pc.is_valid(slices["review"]))
        self._voxels = np.sum([slices[name].to_numpy() for name in READ_BY_REVIEW if name.endswith("_voxels")], axis=0)
        self._row_at = np.argsort(-self._risk, kind="stable")
        self._rank_of = np.argsort(self._row_at)

    def undecided_from(self, rank: int) -> int | None:
        """The next slice that nobody has decided on, going round to the riskiest after the last."""
        ranks = np.flatnonzero(~self._decided[self._row_at])
        return int(ranks[np.searchsorted(ranks, rank) % len(ranks)]) if len(ranks) else None

    def rank_at_risk(self, risk: float) -> int:
        """The riskiest slice that this threshold keeps."""
        return int((self._risk > risk).sum())

    def view(self, rank: int) -> Row:
        """All that the page shows while it is at this slice."""
        rank, total = min(rank, len(self._risk) - 1), len(self._risk)
        stack_id = self.run.slices["stack_id"][int(self._row_at[rank])].as_py()
        first = max(0, min(rank - _QUEUE_BEFORE, total - _QUEUE_LENGTH))
        with self._lock:
            stack, rows = self._reviewed(stack_id)
            slices = [
                row | {"rank": int(self._rank_of[k])} for k, row in zip(self.run.spans[stack_id], rows, strict=True)
            ]
            return stack_view(stack, slices, self._standing.get(stack_id, [])) | {
                "outlines": outlines_of(self.run, stack_id),
                "rank": rank,
                "queue": [self._queued(place) for place in range(first, min(first + _QUEUE_LENGTH, total))],
                "total": total,
                "decided": int(self._decided.sum()),
                "overruled": int((self._keep != self._model_keep).sum()),
                "last": vars(self._own[-1]) if self._own else None,
            }

    def kept_at(self, max_risk: float) -> Row:
        """What this threshold would keep, with people's decisions as they stand. It changes nothing."""
        with self._lock:
            keep = np.where(self._decided, self._keep, self._risk <= max_risk)
        whole = int(self._voxels.sum())
        return {
            "kept": int(keep.sum()),
            "total": len(keep),
            "coverage": int(self._voxels[keep].sum()) / whole if whole else None,
        }

    def decide(self, proposal: Proposal) -> tuple[Decision, int]:
        """The decision, once it is on disk, and the rank of the riskiest slice that it bears on."""
        with self._lock:
            fields = self._checked(proposal).model_dump()
            when = datetime.now(UTC).isoformat(timespec="seconds")
            decision = Decision(id=secrets.token_hex(8), when=when, who=self.who, **fields)
            append_decision(self._folder, decision)

            stack_id = decision.stack_id
            self._standing[stack_id] = standing([*self._standing.get(stack_id, []), decision]).get(stack_id, [])
            if decision.action == Action.UNDO:
                self._own = [one for one in self._own if one.id != decision.undoes]
            else:
                self._own.append(decision)
            self._unsaved.add(stack_id)
            span, (_, rows) = self.run.spans[stack_id], self._reviewed(stack_id)
            self._keep[span] = [row["keep"] for row in rows]
            self._decided[span] = [row["review"] is not None for row in rows]
        return decision, int(self._rank_of[self._rows_meant(decision)].min())

    def save_tables(self) -> None:
        """If any decision is newer than they are. For one thread at a time; decisions go on meanwhile."""
        with self._lock:
            changed, self._unsaved = {key: self._standing[key] for key in self._unsaved}, set()
        if changed:
            try:
                (saved := self._saved.with_decisions(changed)).save_tables()
            except OSError:
                with self._lock:
                    self._unsaved |= changed.keys()
                raise
            self._saved = saved

    def close(self) -> None:
        """A request that is still on its way mustn't write to a run that is no longer claimed."""
        with self._lock:
            self._closed = True

    def _stack(self, stack_id: str) -> Row:
        return self.run.stacks.slice(self._place[stack_id], 1).to_pylist()[0]

    def _decisions_on(self, stack_id: str) -> list[Decision]:
        return applying(self._stack(stack_id), self._standing.get(stack_id, []))

    def _reviewed(self, stack_id: str) -> tuple[Row, list[Row]]:
        slices = self.run.slices_of(stack_id, _SLICE_COLUMNS)
        return reviewed(self._stack(stack_id), slices, self._standing.get(stack_id, []))

    def _queued(self, rank: int) -> Row:
        k = int(self._row_at[rank])
        row = {name: self.run.slices[name][k].as_py() for name in ("stack_id", "phase", "slice_index", "risk")}
        return row | {"rank": rank, "keep": bool(self._keep[k]), "decided": bool(self._decided[k])}

    def _rows_meant(self, one: Decision | Proposal) -> list[int]:
        rows = zip(self.run.spans[one.stack_id], self.run.slices_of(one.stack_id, _SLICE_COLUMNS), strict=True)
        return [
            k for k, row in rows if not one.phase or (row["phase"], row["slice_index"]) == (one.phase, one.slice_index)
        ]

    def _checked(self, proposal: Proposal) -> Proposal:
        if self._closed:
            raise CardiqcError("cardiqc review is stopping.")
        if proposal.stack_id not in self.run.spans:
            raise UsageError("The run has no such curated stack.")
        if proposal.image_id != self._stack(proposal.stack_id)["image_id"]:
            raise UsageError("The stack has other images than the page shows. Reload the page.")
        if proposal.action == Action.UNDO:
            undone = next((one for one in self._decisions_on(proposal.stack_id) if one.id == proposal.undoes), None)
            if not undone:
                raise UsageError("The stack has no such decision, or it was undone already.")
            proposal = proposal.model_copy(update={"phase": undone.phase, "slice_index": undone.slice_index})
        if not self._rows_meant(proposal):
            raise UsageError("The stack has no such slice.")
        return proposal
