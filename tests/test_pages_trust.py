"""The pages show each ventricle's verdict, the intervals, and how sure the model is of the end slices."""

import pyarrow as pa
import pytest

from cardiqc_ray.cine.pipeline import CINE
from cardiqc_ray.commands.review import review
from cardiqc_ray.run.tables import SLICES_FILE, STACKS_FILE, RunTables
from cardiqc_ray.storage.tables import write_table
from tests import test_pages
from tests.browser import texts, wait
from tests.support import table
from tests.test_corrections import stored_run
from tests.test_pages import open_stack
from tests.test_review_page import enter

chromium, page = test_pages.chromium, test_pages.page
RIGHT = "Right ventricle not trusted. Its base may be atrium."
PRESENCE = "The chance that an expert would outline it here: left ventricle 62%."


@pytest.fixture
def run(tmp_path):
    """A stored run whose tables are given a fitted verdict. The stack of the group `cut` is the most uncertain."""
    run = stored_run(tmp_path, "verdicts-1")
    tables = RunTables.open(run, CINE)
    verdict = {"rv_trusted": False, "rv_doubt": "Its base may be atrium", "rv_ef_low": 31.0, "rv_ef_high": 59.0}
    verdict |= {"edv_low_ml": 70.0, "edv_high_ml": 90.0, "doubt_slice": 2, "uncertainty": 3.0}
    changes = {
        STACKS_FILE: lambda row: verdict if row["group"] == "cut" else {},
        SLICES_FILE: lambda row: {"lv_presence": [0.1, 0.2, 0.62, 1, 1, 1, 1, 0][row["slice_index"]]},
    }
    for (name, change), stored in zip(changes.items(), (tables.stacks, tables.slices), strict=True):
        write_table(run / name, pa.Table.from_pylist([row | change(row) for row in stored.to_pylist()], stored.schema))
    return run


def test_the_report_shows_the_right_ventricles_verdict_and_the_intervals(page, run):
    stack = table(run, "stacks").set_index("group").loc["cut"]
    open_stack(page, run, stack)
    assert texts(page, "#rv-trust") == [RIGHT]
    assert {"mL (70–90)", "% (31–59)"} <= {*texts(page, ".figures small")}
    for index, lines in ((2, [PRESENCE]), (3, [])):
        page.execute_script(f"location.hash = '{stack['stack_id']}/ED/{index}'")
        wait(page, f"document.querySelector('#verdict h3').innerText.endsWith('slice {index}')")
        assert texts(page, "#presence") == lines
    page.get(f"{(run / 'report/exams.html').as_uri()}#{stack['exam_id']}")
    wait(page, "document.querySelector('#rv-trust')")
    assert texts(page, "#rv-trust") == [RIGHT]
    assert "% (31–59)" in texts(page, "#exam .figures small")
    assert f"{stack['rv_ef_percent']:.1f} not trusted" in texts(page, "#list td")


def test_the_review_opens_on_the_slice_that_the_doubt_names(page, run):
    with review(run, who="Ada") as address:
        enter(page, address)
        assert texts(page, "#verdict b") == ["ED slice 2"]
        assert (texts(page, "#rv-trust"), texts(page, "#presence")) == ([RIGHT], [PRESENCE])
