"""A run of an earlier release keeps its verdicts, each until its stack is reviewed.

formats/verdicts-1 was made by 0.3.0, with the bundle of formats/3. Each phantom's group says what was done to it.
"""

import shutil

import pandas as pd
import pytest

from cardiqc_ray.cine.report.exams import write_exams_page
from cardiqc_ray.commands.correct import correct
from cardiqc_ray.commands.curate import curate
from cardiqc_ray.commands.export import export
from cardiqc_ray.commands.report import report
from cardiqc_ray.commands.runs import open_tables
from cardiqc_ray.commands.scan import scan
from cardiqc_ray.core.errors import UsageError
from cardiqc_ray.review.decisions import Action, new_decision
from cardiqc_ray.review.log import append_decision, read_decisions
from tests.support import ROOT, table
from tests.test_corrections import mask_path, saved_like, stored_run, voxels
from tests.test_review import reviewing

VERDICT = ["trusted", "doubt", "ef_low", "ef_high"]
ORIGINAL = table(ROOT / "tests/formats/verdicts-1/run", "stacks").set_index("group")


@pytest.fixture
def run(tmp_path):
    return stored_run(tmp_path, "verdicts-1")


def changed(rows):
    """List the groups whose verdict isn't the stored one."""
    rows = rows.set_index("group")
    return sorted(
        group
        for group, stored in ORIGINAL.iterrows()
        if rows.loc[group, VERDICT].to_json() != stored[VERDICT].to_json() or pd.notna(rows.loc[group, "rv_trusted"])
    )


def undo_latest(run, stack):
    with reviewing(run) as client:
        client.decide("undo", stack, undoes=client.get("/view")["last"]["id"])


def test_reading_and_commenting_change_no_verdict(run, tmp_path):
    assert sorted(ORIGINAL.index[ORIGINAL["trusted"]]) == ["accepted", "commented", "corrected", "unseen"]
    export(run, "csv", tmp_path / "csv")
    assert changed(pd.read_csv(tmp_path / "csv/stacks.csv")) == []
    assert not (run / "verdicts.json").exists()
    with reviewing(run) as client:
        for _, stack in ORIGINAL.iterrows():
            client.decide("comment", stack, comment="seen")
            assert client.get("/view", stack_id=stack["stack_id"])["stack"]["trusted"] == stack["trusted"]
    report(run)
    assert changed(table(run, "stacks")) == changed(table(run, "exams")) == []


def test_tables_that_are_built_afresh_keep_them_and_a_new_stack_gets_todays(run, without_ray):
    source = run.parent / "input"
    shutil.move(source / "unseen", run.parent / "away")
    scan(source, run)
    shutil.move(run.parent / "away", source / "unseen")
    shutil.copytree(source / "commented", source / "new")
    (source / "new/Info.cfg").write_text("ED: 1\nES: 12\nGroup: new\n")
    curate(source, run, bundle=ROOT / "tests/formats/3/bundle")
    stacks = table(run, "stacks").set_index("group")
    assert (stacks.loc["new", "status"], stacks.loc["new", "rv_trusted"]) == ("ok", False)
    assert changed(table(run, "stacks")) == []


def test_a_review_ends_a_stored_verdict_and_its_undoing_brings_it_back(run, tmp_path):
    for group in ("unseen", "corrected", "cut"):
        stack = ORIGINAL.loc[group]
        values = voxels(path := mask_path(run, stack, "ES"))
        values[2, 0, 0] = 2
        after = correct(
            run, stack["stack_id"], saved_like(path, tmp_path / "a.nii", values), phase="ES", who="Ada"
        ).after
        assert not after["trusted"]
        assert "corrected but not accepted" in after["doubt"]
        assert stack["trusted"] or stack["doubt"] in after["doubt"]
        assert after["ef_low"] != stack["ef_low"]
        assert changed(table(run, "stacks")) == [group]
        undo_latest(run, stack)
        assert changed(table(run, "stacks")) == []


def test_accepting_once_more_is_a_review_too(run):
    with reviewing(run) as client:
        client.decide("accept", ORIGINAL.loc["accepted"])
    assert table(run, "stacks").set_index("group").loc["accepted", ["trusted", "rv_trusted"]].tolist() == [True, True]


def test_a_decision_that_the_tables_had_missed_counts_as_a_review(run):
    ids = dict(ORIGINAL.loc["unseen", ["stack_id", "image_id"]])
    append_decision(run, new_decision("Ada", action=Action.REJECT, **ids))
    report(run)
    assert changed(table(run, "stacks")) == ["unseen"]
    append_decision(run, new_decision("Ada", action=Action.UNDO, undoes=read_decisions(run)[-1].id, **ids))
    report(run)
    assert changed(table(run, "stacks")) == []


def test_the_baseline_still_has_the_right_ventricle_and_the_queue_its_order(run):
    write_exams_page(open_tables(run))
    page, trusted = (run / "report/exams.html").read_text(), ORIGINAL[ORIGINAL["trusted"]]
    assert f"{trusted['rv_ef_percent'].mean():.1f} ± {trusted['rv_ef_percent'].std():.1f}" in page
    with reviewing(run) as client:
        queue = [item["stack_id"] for item in client.get("/view")["queue"]]
    order = ORIGINAL.assign(narrowness=ORIGINAL["ef_low"] - ORIGINAL["ef_high"]).sort_values(["trusted", "narrowness"])
    assert queue == list(order["stack_id"])


def test_damaged_verdicts_are_named(run):
    report(run)
    (run / "verdicts.json").write_text("{")
    with pytest.raises(UsageError, match=r"verdicts\.json is damaged"):
        report(run)
