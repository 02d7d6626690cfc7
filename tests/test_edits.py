"""An edit never raises trust, and the right ventricle has a verdict of its own."""

import random
from dataclasses import replace
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

from cardiqc_ray.cine.exams import merit
from cardiqc_ray.cine.pipeline import CINE
from cardiqc_ray.cine.report.exams import write_exams_page
from cardiqc_ray.cine.trust import judge_stack
from cardiqc_ray.commands.runs import apply_review, open_tables
from cardiqc_ray.core.errors import UsageError
from cardiqc_ray.core.masked_stack import LEFT, RIGHT
from cardiqc_ray.core.steps import steps
from cardiqc_ray.lge.pipeline import LGE
from cardiqc_ray.lge.trust import judge_stack as judge_infarct
from cardiqc_ray.review.cine import urgency
from cardiqc_ray.review.corrections import only_region, pack
from cardiqc_ray.review.decisions import Action, new_decision, standing
from cardiqc_ray.review.page.proposals import Proposal, decision_fields
from cardiqc_ray.run.folder import REVIEW_LOG
from cardiqc_ray.run.images import SourceImages
from cardiqc_ray.run.tables import RunTables
from tests.support import table
from tests.test_corrections import mask_path, saved_like, stored_run, voxels


class Reviewer:
    """Decides on one stack of a stored run as the page does, and saves nothing."""

    def __init__(self, run, stack):
        self.run, self.stack, self.log = run, stack, []
        self._judge()

    def __call__(self, action, **more):
        ids = {name: self.stack[name] for name in ("stack_id", "image_id")}
        if action == "replace":
            fields = {"action": Action.REPLACE, **ids, **more}
        else:
            fields = decision_fields(Proposal(action=action, **ids, **more), self.run, self.stack, self.standing)
        self.log.append(new_decision("Ada", **fields))
        return self._judge()

    def _judge(self):
        self.standing = standing(self.log).get(self.stack["stack_id"], [])
        self.stack = self.run.rows_under(self.stack, self.standing).rows.stack
        return self.stack


def reviewers(path, pipeline, model, judge):
    """Judge a stored run afresh, with `model` for its fitted verdict, and give a reviewer for each of its stacks."""
    (path / REVIEW_LOG).unlink(missing_ok=True)
    RunTables.open(path, pipeline).save()  # So that no stored verdict is kept.

    def estimate(settings, rows):
        return replace(rows, stack=rows.stack | model(rows))

    tables = RunTables.open(path, replace(pipeline, from_measures=steps(estimate, judge)))
    run = apply_review(tables, SourceImages(path, pipeline.section, path.parent / "input"))
    return [Reviewer(run, stack) for stack in run.stacks.to_pylist()]


def fitted(left=None, right=None):
    """Give the columns of a fitted verdict that has these doubts."""
    sure = {"flags": [], "model_doubt": left, "rv_model_doubt": right}
    return sure | {"uncertainty": 2 if left else 0.5, "rv_uncertainty": 2 if right else 0.5}


def cine_reviewer(tmp_path, model):
    found = reviewers(stored_run(tmp_path, "verdicts-1"), CINE, model, judge_stack)
    return next(reviewer for reviewer in found if reviewer.stack["group"] == "unseen")


def tosses(rows):
    """Toss two coins, anew after any change to a mask or to what is kept."""
    sizes = [sum(value or 0 for name, value in row.items() if name.endswith("voxels")) for row in rows.slices]
    rng = random.Random(repr([sizes, [bool(row.get("review")) for row in rows.slices]]))
    return rng.random() < 0.5, rng.random() < 0.5


def fickle_cine(rows):
    return fitted(*("The model doubts it" if toss else None for toss in tosses(rows)))


def fickle_infarct(rows):
    return {"flags": ["borderline"] * tosses(rows)[0], "infarct_low": 1.0}


def random_edit(reviewer, rng):
    run, stack = reviewer.run, reviewer.stack
    masks = run.corrector.masks(stack, reviewer.standing)
    phase, other = rng.choice(list(masks.phases)), rng.choice(list(masks.phases))
    now = masks.phases[phase]
    place = {"phase": phase, "slice_index": rng.choice([1, 2])}
    region = rng.choice([name for name in (LEFT, RIGHT) if name in now.labels.schema])
    action = rng.choice(["keep", "keep", "reject", "exclude", "include", "paint", "move", "replace"])
    if action == "paint":
        pixel = rng.choice(np.flatnonzero(masks.model[phase].labels.values[2]).tolist())
        reviewer(action, **place, brush=rng.choice(["erase", *run.kind.brushes]), runs=[[pixel, 3]])
    elif action == "move":
        reviewer(action, phase=phase, frame=masks.phases[other].frame)
    elif action == "replace":
        labels = masks.model[other].labels
        shifted = replace(labels, values=np.roll(labels.values, rng.choice([0, 1]), 1))
        reviewer(action, phase=phase, frame=now.frame, region=region, labels=pack(only_region(shifted, region)))
    else:
        reviewer(action, **place, region=region)


@pytest.mark.parametrize(
    ("name", "pipeline", "model", "judge", "rounds"),
    [("verdicts-1", CINE, fickle_cine, judge_stack, 4), ("infarct-2", LGE, fickle_infarct, judge_infarct, 8)],
    ids=["cine", "infarct"],
)
def test_no_sequence_of_edits_raises_trust_and_undoing_them_restores_it(tmp_path, name, pipeline, model, judge, rounds):
    rng, changes = random.Random(0), set()
    for reviewer in reviewers(stored_run(tmp_path, name), pipeline, model, judge) * rounds:
        first, columns = reviewer.stack, [verdict.trusted for verdict in reviewer.run.kind.verdicts]
        for _ in range(5):
            before = reviewer("accept") if rng.random() < 0.3 else reviewer.stack
            try:
                random_edit(reviewer, rng)
            except UsageError:  # The page refuses an edit that changes nothing.
                continue
            changes |= {(column, before[column], reviewer.stack[column]) for column in columns}
        reviewer.log.clear()
        after = reviewer("comment", comment="")
        assert [after[column] for column in (*columns, "doubt")] == [first[column] for column in (*columns, "doubt")]
    assert changes == {(column, *change) for column in columns for change in [(0, 0), (1, 0), (1, 1)]}


def test_a_correction_names_the_earlier_cause_until_these_very_masks_are_accepted(tmp_path):
    decide = cine_reviewer(tmp_path, lambda rows: fitted(None if rows.stack["corrected"] else "Slice 1 may be atrium"))
    doubt = "It was corrected but not accepted. Before that: Slice 1 may be atrium"
    assert decide("exclude", phase="ES", slice_index=1)["doubt"] == doubt
    assert decide("accept")["trusted"]
    assert decide("paint", phase="ED", slice_index=2, brush="wall", runs=[[0, 1]])["doubt"] == doubt
    assert decide("undo", undoes=decide.log[-1].id)["trusted"]


def test_overruling_a_rejection_needs_a_new_acceptance(tmp_path):
    decide, place = cine_reviewer(tmp_path, lambda rows: fitted()), {"phase": "ED", "slice_index": 2}
    assert decide("keep", **place)["trusted"]
    for _ in range(2):
        assert not decide("reject", **place)["rv_trusted"]
        assert "rejected and then kept" in decide("keep", **place)["doubt"]
        assert decide("accept")["trusted"]


def test_a_fault_of_the_right_ventricle_costs_only_its_own_trust(tmp_path):
    decide = cine_reviewer(tmp_path, lambda rows: fitted("The strokes differ" if rows.stack["corrected"] else None))
    assert (decide.stack["trusted"], decide.stack["rv_trusted"]) == (True, True)
    after = decide("paint", phase="ES", slice_index=2, brush=RIGHT, runs=[[0, 112 * 128]])
    assert (after["trusted"], after["uncertainty"], after["rv_trusted"]) == (True, 0.5, False)
    after = decide("accept")
    assert (after["rv_ef_percent"] < 0, after["trusted"], after["rv_trusted"]) == (True, True, False)
    assert after["rv_doubt"] == "The right ventricle's ESV isn't below its EDV, which can't be right"


def test_accepting_clears_the_models_doubts_but_no_impossible_value(tmp_path):
    decide = cine_reviewer(tmp_path, lambda rows: fitted("Left", "Right"))
    assert (decide.stack["doubt"], decide.stack["rv_doubt"]) == ("Left", "Right")
    assert (decide("accept")["trusted"], decide.stack["rv_trusted"]) == (True, True)
    ed = decide.run.corrector.masks(decide.stack, []).phases["ED"].labels
    for labels, doubts in ((ed.values, ("ESV isn't below",) * 2), (0 * ed.values, ("no cavity", "no right ventricle"))):
        decide("replace", phase="ES", frame=decide.stack["es_frame"], labels=pack(labels))
        after = decide("accept")
        assert (after["trusted"], after["rv_trusted"]) == (False, False)
        assert (doubts[0] in after["doubt"], doubts[1] in after["rv_doubt"]) == (True, True)


def test_an_infarct_stack_with_an_empty_mask_cant_be_accepted(tmp_path):
    decide, _ = reviewers(stored_run(tmp_path, "infarct-2"), LGE, lambda rows: {"flags": []}, judge_infarct)
    assert decide("accept")["trusted"]
    decide("replace", phase="single", frame=0)
    assert decide("accept")["doubt"] == "Its mask has no myocardium, or no cavity"


def test_correct_can_accept_even_an_implausible_value(tmp_path, cardiqc):
    run = stored_run(tmp_path, "verdicts-1")
    stack = table(run, "stacks").set_index("group").loc["unseen"]
    values = voxels(path := mask_path(run, stack, "ES"))
    values[(values >= 2) & (np.arange(values.shape[2]) % 10 > 0)] = 1
    command = "correct", run, stack["stack_id"], "--phase", "ES", "--mask", saved_like(path, tmp_path / "a.nii", values)
    assert "--accept" in cardiqc(*command, "--who", "Ada")[1]
    assert not table(run, "exams").set_index("group").loc["unseen", "trusted"]
    assert "isn't trusted" not in cardiqc(*command, "--who", "Ada", "--accept")[1]
    after = table(run, "exams").set_index("group").loc["unseen"]
    assert (after["ef_percent"] > 90, after["review"], after["trusted"], after["rv_trusted"]) == (
        True,
        "keep",
        True,
        True,
    )


def test_the_baseline_has_only_trusted_right_ventricles(tmp_path):
    run = stored_run(tmp_path, "verdicts-1")
    exam = open_tables(run).exams.to_pylist()[0] | {"trusted": True}
    rows = [exam | {"rv_ef_percent": ef, "rv_trusted": ef < 80} for ef in (40.0, 50.0, 90.0)]
    write_exams_page(SimpleNamespace(path=run, description={}, exams=pa.Table.from_pylist(rows)))
    assert "45.0 ± 7.1 <small>n = 2" in (run / "report/exams.html").read_text()


def test_an_exam_with_no_cine_has_no_trusted_ventricle(tmp_path):
    exams = open_tables(stored_run(tmp_path, "3")).exams.to_pylist()
    assert {(exam["status"], exam["rv_trusted"]) for exam in exams} == {("ok", None), ("failed", False)}


def test_uncertainty_orders_the_queue_and_an_exams_cines():
    def cine(uncertainty, **more):
        row = {"flags": [], "review": None, "ed_frame": 0, "ef_percent": 50, "n_slices": 9, "rv_trusted": False}
        # The intervals' widths run the other way.
        return (
            row | {"uncertainty": uncertainty, "trusted": uncertainty <= 1, "ef_low": uncertainty, "ef_high": 60} | more
        )

    order = [cine(3), cine(1.5), cine(0.9), cine(0.2), cine(9, flags=["no_spacing"]), cine(8, ed_frame=None)]
    assert all(urgency(one) > urgency(other) for one, other in pairwise(order))
    assert all(merit(one) < merit(other) for one, other in pairwise(order[:4]))
