"""The manual names all that a run's tables can hold, and its links lead somewhere."""

import re
from fnmatch import fnmatch
from pathlib import Path

import pytest

from cardiqc_ray.cine.flags import CineFlag
from cardiqc_ray.commands.pipelines import PIPELINES
from cardiqc_ray.core.flags import Flag
from cardiqc_ray.core.rows import ExamRow
from cardiqc_ray.storage.tables import schema_of

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def left_out(names):
    """List the names that no page has in backticks. There, `…` stands for any part of a name."""
    words = {word for page in PAGES for word in re.findall(r"`([\w…]+)`", page.read_text())}
    return [name for name in names if not any(fnmatch(name, word.replace("…", "*")) for word in words - {"…"})]


@pytest.mark.parametrize("name", PIPELINES)
def test_every_column_is_described(name):
    tables = PIPELINES[name].pipeline.tables
    rows = [tables.stacks, tables.slices, ExamRow, *(table.row_type for table in tables.extra)]
    assert left_out(column for row in rows for column in schema_of(row).names) == []


def test_every_flag_is_described():
    assert left_out([*Flag, *CineFlag, "no_such_flag"]) == ["no_such_flag"]


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
