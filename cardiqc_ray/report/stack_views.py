"""What the pages show of each stack, and the report's files that hold it.

A page on disk may load a script but may not read JSON, so these files are scripts. A stack's file is named after
its content: one listing of the folder tells which are up to date, wherever an earlier writing was stopped.
"""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice

import pyarrow.compute as pc
from jinja2.utils import htmlsafe_json_dumps

from cardiqc_ray import __version__
from cardiqc_ray.core.manifest import Status
from cardiqc_ray.core.types import Row
from cardiqc_ray.report.pages import Renderer
from cardiqc_ray.run.tables import RunTables, spans_of
from cardiqc_ray.storage.atomic import write_bytes
from cardiqc_ray.storage.locations import Location, names_in

# An object store answers slowly, but many requests at once.
_THREADS = 8
_STACKS_AT_ONCE = 256
# A run of an earlier release may lack some.
SET_BY_REVIEW = ("keep", "reason", "review", "comment", "corrected")
_ALWAYS_LISTED = ("subject_id", "exam_id", "correction")


@dataclass(frozen=True)
class Layout:
    """What the pages show of one kind of run. `counted` gives further columns of the list, from a stack's view.

    A view has the stack's rows of the `further` tables too.
    """

    render: Renderer
    template: str
    scripts: tuple[str, ...]
    words: Row
    of_a_slice: tuple[str, ...]
    listed: tuple[str, ...]
    counted: Mapping[str, Callable[[Row], int]]
    further: tuple[str, ...] = ()


def outlines_of(run: RunTables, stack_id: str) -> Row | None:
    """None where the preview is lost or damaged: the verdicts are still worth showing."""
    try:
        outlines = run.outlines(stack_id)
    except (FileNotFoundError, ValueError, TypeError):
        return None
    return vars(outlines) | {"phases": list(outlines.paths)}


def write_pages(run: RunTables, layout: Layout, first: bytes) -> Location:
    """The `first` page, stack.html, the list stacks.js, and those files under stacks/ that aren't there yet.

    The caller holds the run's claim.
    """
    report, folder = run.path / "report", run.path / "report/stacks"
    present = set(names_in(folder))

    def written(view: Row) -> str:
        stack_id = view["stack"]["stack_id"]
        content = json.dumps([__version__, run.description.get("bundle"), view]).encode()
        name = f"{stack_id}-{hashlib.sha256(content).hexdigest()[:12]}.js"
        if name in present:
            return name
        outlines = outlines_of(run, stack_id)
        # Under another name, so that a preview which comes back is taken up.
        name = name if outlines else f"{stack_id}.js"
        write_bytes(folder / name, _script("VIEW", view | {"outlines": outlines}))
        return name

    views, names, listed = _views(run, layout), list[str](), list[list[object]]()
    with ThreadPoolExecutor(_THREADS) as pool:
        while batch := list(islice(views, _STACKS_AT_ONCE)):
            names += pool.map(written, batch)
            listed += (_listed(view, layout) for view in batch)
        rows = [[name, *row] for name, row in zip(names, listed, strict=True)]
        columns = ["file", *_ALWAYS_LISTED, *layout.listed, *layout.counted]
        write_bytes(report / "stacks.js", _script("STACKS", {"columns": columns, "rows": rows}))
        scripts = ["dom.js", "selection.js", "tiles.js", *layout.scripts, "stack.js"]
        page = layout.render(layout.template, scripts, data=layout.words, bundle=run.description.get("bundle"))
        write_bytes(report / "stack.html", page)
        list(pool.map(lambda name: (folder / name).unlink(missing_ok=True), present - set(names)))
    write_bytes(report / "index.html", first)
    return report / "index.html"


def _views(run: RunTables, layout: Layout) -> Iterator[Row]:
    tables = {name: (table, spans_of(table)) for name in layout.further if (table := run.extra_tables.get(name))}
    for stack in run.stacks.filter(pc.field("status") == Status.OK.value).to_pylist():
        slices = run.slices_of(stack["stack_id"], layout.of_a_slice)
        view: Row = {"stack": stack, "slices": slices, "decisions": run.decisions_of(stack)}
        view |= dict.fromkeys(layout.further, ())
        for name, (table, spans) in tables.items():
            span = spans.get(stack["stack_id"], range(0))
            view[name] = table.drop_columns("stack_id").slice(span.start, len(span)).to_pylist()
        yield view


def _listed(view: Row, layout: Layout) -> list[object]:
    stored = [*map(view["stack"].get, _ALWAYS_LISTED), *(view["stack"][name] for name in layout.listed)]
    return [*stored, *(count(view) for count in layout.counted.values())]


def _script(name: str, content: Row) -> bytes:
    return f"window.{name} = {htmlsafe_json_dumps(content, separators=(',', ':'))};\n".encode()
