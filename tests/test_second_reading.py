"""The blinded second reading: what is drawn, what its page is sent, and the numbers that it leaves."""

import json
import shutil
import signal

import numpy as np
import pandas as pd
import pytest
from scipy.stats import chi2

from cardiqc_ray.commands.curate import curate
from cardiqc_ray.commands.export import export
from cardiqc_ray.commands.report import report
from cardiqc_ray.commands.review import notes_on_readings, review
from cardiqc_ray.commands.runs import open_reviewed
from cardiqc_ray.core.errors import UsageError
from cardiqc_ray.review.log import read_decisions
from cardiqc_ray.review.second_reading.readings import SECOND_LOG
from cardiqc_ray.review.second_reading.sample import draw_sample, read_samples
from cardiqc_ray.study.readings import READINGS_FILE, read_readings
from tests import browser, test_pages
from tests.browser import texts
from tests.support import table
from tests.test_corrections import mask_path, stored_run, voxels
from tests.test_pages import press, stack_of
from tests.test_review import Client, command, proposal, reviewing
from tests.test_review_page import ef_of, enter, shown_stack

run, chromium, page = browser.run, test_pages.chromium, test_pages.page


def all_that_is_sent(client, stack_ids):
    """Gather the page, and its views, brushes and frames."""
    sent = [client.request("/")[1].decode(), *(client.get("/view", rank=rank) for rank in range(len(stack_ids)))]
    for stack_id in stack_ids:
        place = {"stack_id": stack_id, "phase": "ES", "slice_index": 1}
        sent += [client.get("/canvas", **place), client.get("/frames", **place), client.get("/find", id=stack_id)]
    return sent


def keys_in(content):
    if isinstance(content, dict):
        return {*content, *keys_in(list(content.values()))}
    return set().union(*map(keys_in, content)) if isinstance(content, list) else set()


def results(run):
    """Read every file of the run, but the report's and the second reading's."""
    files = (path for path in run.rglob("*") if path.is_file() and not {"report", "second-reading"} & {*path.parts})
    return {path: path.read_bytes() for path in files}


def readings(run):
    return {(row["stack_id"], row["reader"]): row for row in read_readings(run)}


def test_the_page_is_sent_nothing_of_our_numbers_or_of_the_first_review(run, tmp_path):
    first, second = stack_of(run, "acdc"), stack_of(run, "nifti")
    ids, untouched = [first["stack_id"], second["stack_id"]], shutil.copytree(run, tmp_path / "untouched")
    with reviewing(run) as client:
        client.decide("exclude", first, phase="ES", slice_index=1)
        client.decide("comment", first, comment="Ada's own")
        client.decide("accept", first)
        client.decide("move", second, phase="ED", frame=0)
        client.decide("reject", second)
    sent = []
    for folder in (run, untouched):
        with review(folder, who="Grace", sample=2) as address:
            sent.append(all_that_is_sent(client := Client(address), ids))
            assert client.request("/threshold", max_risk=0.5)[0] == client.request("/view", mode="slices")[0] == 400
            assert client.request("/decisions", proposal("reject", first, phase="ED", slice_index=1))[0] == 400
            assert client.request("/view", stack_id=stack_of(run, "pictures")["stack_id"])[0] == 400
    assert sent[0] == sent[1]
    harmless = {"stack_id", "exam_id", "subject_id", "image_id", "vendor", "field_strength_t", "slice_spacing_mm"}
    harmless |= {"n_slices", "n_frames", "ed_frame", "es_frame", "phase", "slice_index", "frame", "segmented"}
    readers_own = {"review", "comment", "corrected", "correction"}
    columns = {*table(run, "stacks"), *table(run, "slices"), "cavity_curve"}
    assert keys_in(sent[0]) & columns == harmless | readers_own | {"flags"}
    assert [view["stack"]["flags"] for view in sent[0][1:3]] == [[], []]


def test_a_second_reading_changes_no_result_and_survives_a_kill(page, run):
    stack = stack_of(run, "acdc")
    ed, es = (voxels(mask_path(run, stack, phase)) for phase in ("ED", "ES"))
    with reviewing(run) as client:
        client.decide("exclude", stack, phase="ED", slice_index=1)
    before = results(run)
    with command("review", run, "--sample", "5", "--who", "Grace") as (process, client):
        enter(page, f"{client.url.geturl()}#{stack['exam_id']}")
        assert (texts(page, "h1"), texts(page, "#progress")) == (["Second reading"], ["0 of 2 stacks decided"])
        assert texts(page, "#summary") == [stack["stack_id"]]
        press(page, "r", "p", "v", "a", "R")
        process.kill()
    assert [decision.action for decision in read_decisions(run, SECOND_LOG)] == ["exclude", "accept", "reject"]
    with review(run, who="Grace", sample=5) as address:
        enter(page, f"{address}#{stack['stack_id']}")
        assert (shown_stack(page), texts(page, "#progress")) == (stack["stack_id"], ["2 of 2 stacks decided"])
        assert texts(page, "#trust .badge") == ["Accepted by Grace", "Corrected"]
    assert results(run) == before
    found = readings(run)
    assert sorted(reader for _, reader in found) == ["model", "model", "second"]
    assert found[stack["stack_id"], "model"]["ef_percent"] == pytest.approx(ef_of(ed, es))
    assert found[stack["stack_id"], "second"]["ef_percent"] == pytest.approx(ef_of(ed, es[2:]))
    assert "1 of them must still be accepted" in notes_on_readings(run)[1]

    with reviewing(run, who="Grace") as client:
        client.decide("accept", stack)
    first = readings(run)[stack["stack_id"], "first"]
    assert (first["who"], first["ef_percent"]) == ("Grace", pytest.approx(ef_of(ed[2:], es)))
    assert "repeatability" in notes_on_readings(run)[1]


def test_the_readings_follow_each_log_and_outlast_another_sample(run):
    stacks = table(run, "stacks").set_index("stack_id", drop=False)
    with review(run, who="Grace", sample=2) as address:
        kept, mended = stacks.loc[read_samples(run).current[::-1]].to_dict("records")
        for stack in (kept, mended):
            Client(address).decide("accept", stack)
        Client(address).decide("exclude", mended, phase="ES", slice_index=2)
    assert [key for key in readings(run) if key[1] == "second"] == [(kept["stack_id"], "second")]
    with command("review", run, "--sample", "1", "--who", "Grace") as (process, client):
        assert [item["stack_id"] for item in client.get("/view")["queue"]] == [mended["stack_id"]]
        process.send_signal(signal.SIGTERM)
        assert str(run / "report/agreement.html") in process.communicate()[0].replace("\n", "")
    assert (kept["stack_id"], "second") in readings(run)

    with reviewing(run) as client:
        client.decide("accept", kept)
    assert (kept["stack_id"], "first") in readings(run)
    (run / "review/decisions.jsonl").unlink()
    curate(run.parent / "input", run)
    assert (kept["stack_id"], "first") not in readings(run)
    (run / SECOND_LOG).unlink()
    report(run)
    assert list(readings(run)) == [(mended["stack_id"], "model")]


def test_an_export_has_the_readings_that_a_killed_server_had_only_logged(run, tmp_path):
    def exported(folder):
        out = export(folder, "csv", tmp_path / f"{folder.name}-csv").out
        files = [out / "methods.md", out / "agreement.csv", *out.glob("figures/*")]
        return {path.name: path.read_text() for path in files}

    withdrawn, accepted = stack_of(run, "acdc"), stack_of(run, "nifti")
    with review(run, who="Grace", sample=2) as address:
        Client(address).decide("accept", withdrawn)
    stored = (run / READINGS_FILE).read_bytes()
    with review(run, who="Grace", sample=2) as address:
        Client(address).decide("reject", withdrawn)
        Client(address).decide("exclude", accepted, phase="ES", slice_index=2)
        Client(address).decide("accept", accepted)
    # A kill leaves this, if it comes after the log is written and before the readings are.
    killed = shutil.copytree(run, tmp_path / "killed")
    (killed / READINGS_FILE).write_bytes(stored)
    (killed / READINGS_FILE).with_name("measured.parquet").unlink()

    assert exported(killed) == exported(run)
    ef = pd.read_csv(tmp_path / "killed-csv/agreement.csv").set_index("measure").loc["ef"]
    model, second = (readings(run)[accepted["stack_id"], reader]["ef_percent"] for reader in ("model", "second"))
    assert (ef["n"], ef["bias"]) == (1, pytest.approx(model - second, abs=0.01))
    assert ef["bias"] < 0


def test_a_sample_is_uniform_and_grows_without_losing_an_exam(tmp_path):
    folder = stored_run(tmp_path, "verdicts-1")
    run = open_reviewed(folder)
    firsts = [draw_sample(run, 1, seed)[0] for seed in range(120)]
    everything = draw_sample(run, 1000, 0)
    counts = np.array([firsts.count(stack_id) for stack_id in everything])
    assert len(everything) == run.stacks.to_pandas().dropna(subset="es_frame")["exam_id"].nunique() > 2
    # The chi-squared of a fair draw stays below this 999 times in 1000.
    assert ((counts - counts.mean()) ** 2 / counts.mean()).sum() < chi2.isf(0.001, len(counts) - 1)
    assert [draw_sample(run, size, 0) for size in (2, 1, 3)] == [everything[:2], everything[:1], everything[:3]]

    # A sample from when the run had only its last exam.
    path = folder / "review/second-reading/sample.json"
    path.write_text(json.dumps({"current": ["sgone", everything[-1]], "drawn": {"0": ["sgone", everything[-1]]}}))
    assert draw_sample(run, 2, 0) == [everything[-1], everything[0]]


def test_a_second_copy_of_an_exam_is_not_drawn(run):
    shutil.copytree(run.parent / "input/secret_patient", run.parent / "input/again")
    curate(run.parent / "input", run)
    exams = table(run, "exams").dropna(subset="es_frame")
    assert exams["duplicate_of"].notna().sum() == 1
    sample = draw_sample(open_reviewed(run), 9, 0)
    assert {*sample} == {*exams[exams["duplicate_of"].isna()]["stack_id"]}
    (copy,) = table(run, "stacks").query("format == 'acdc' and stack_id not in @sample").to_dict("records")
    with reviewing(run) as client:
        client.decide("accept", copy)
    assert draw_sample(open_reviewed(run), 9, 0) == sample


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("infarct-2", {"sample": 1}, "volumes of cines"),
        ("4", {"sample": 0}, "at least 1"),
        ("4", {"seed": 1}, "needs --sample"),
    ],
)
def test_mistakes_get_a_message(tmp_path, name, options, message):
    run = stored_run(tmp_path, name)
    with pytest.raises(UsageError, match=message), review(run, who="Ada", **options):
        pass
    assert not (run / "review/second-reading").exists()


@pytest.mark.parametrize("name", ["1", "2", "3", "4"])
def test_a_run_of_an_earlier_release_can_be_read_again(tmp_path, name):
    run = stored_run(tmp_path, name)
    with review(run, who="Grace", sample=1) as address:
        stack = Client(address).get("/view")["stack"]
        assert stack["review"] is None
        Client(address).decide("accept", stack)
    model, second = (readings(run)[stack["stack_id"], reader] for reader in ("model", "second"))
    assert model["ef_percent"] == second["ef_percent"] > 0
