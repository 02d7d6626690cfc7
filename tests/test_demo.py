"""One run of the demo on Ray, installed from a wheel, and the same archive curated without Ray."""

import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from benchmarks.kills import check_equal
from tests.support import ROOT, assert_nothing_private_is_public, run_watched, table

# The command line, which says as it ends which of the slow libraries it has imported.
CARDIQC = """
import atexit, sys, cardiqc_ray.cli.app as app
assert "/site/" in app.__file__
atexit.register(lambda: print("Imported:", sorted({"ray", "torch", "sklearn"} & set(sys.modules))))
app.main()
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A folder in whose `site` the package is installed."""
    folder = tmp_path_factory.mktemp("installed")
    project = folder / "project"
    shutil.copytree(ROOT / "cardiqc_ray", project / "cardiqc_ray", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, project)
    options = ["--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--target", folder / "site"]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, project], check=True)
    return folder


@pytest.fixture(scope="module")
def demo(folder):
    """Run the demo on Ray's CPUs, and give what it printed and what it left in its temporary folder."""
    # Ray needs a short path.
    with TemporaryDirectory(dir="/tmp") as temporary, pytest.MonkeyPatch.context() as patch:
        patch.setenv("TMPDIR", temporary)
        patch.setenv("RAY_ADDRESS", "local")  # Or so small a job would do without Ray.
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        command = [sys.executable, "-c", CARDIQC, "demo", "--out", "demo", "--patients", 3]
        return run_watched(command, folder, [folder / "site"]), list(Path(temporary).iterdir())


def test_the_demo_runs_on_ray_from_a_wheel_and_contacts_no_other_host(folder, demo):
    output, _ = demo
    assert "Curating stacks: 3 of 3" in output
    assert "Stacks:  3 ok" in output
    assert "Warning" not in output
    assert sorted(table(folder / "demo/run", "stacks")["doubt_slice"].fillna(-1)) == [-1, 4, 4]
    assert output.count("See slice 4.") == 2
    assert ".cc:" not in output
    run = folder / "demo/run"
    assert set(table(run, "files")["path"]) == {
        str(path.relative_to(folder / "demo/input")) for path in (folder / "demo/input").rglob("*") if path.is_file()
    }
    assert table(run, "members")["status"].value_counts()["used"] > 50
    middle = table(run, "slices").query("slice_index == 4").groupby("stack_id")["keep"].all()
    assert sorted(middle) == [False, False, True]
    assert_nothing_private_is_public(run, [b"PHANTOM", b"export"])


def test_curate_gives_the_same_with_and_without_ray_and_leaves_no_temporary_file(folder, demo, tmp_path, monkeypatch):
    (temporary := tmp_path / "temporary").mkdir()
    (tmp_path / "cpu.yaml").write_text("resources: {gpus: 0}")
    monkeypatch.setenv("TMPDIR", str(temporary))
    monkeypatch.setenv("PYTHONPATH", str(folder / "site"))
    command = [sys.executable, "-c", CARDIQC, "curate", folder / "demo/input", "--out", "direct"]
    command += ["--key-file", folder / "demo/run/private/key", "--config", "cpu.yaml"]
    shown = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    for (output, left_behind), imported in (((shown, list(temporary.iterdir())), []), (demo, ["ray"])):
        assert "Stacks:  3 ok" in output
        assert f"Imported: {imported}" in output
        assert not left_behind
    check_equal(tmp_path / "direct", folder / "demo/run")
