"""A job starts what it will need early, and no more than the machine allows or the work pays for."""

import os
import pickle
import signal
import subprocess
import sys
from contextlib import closing
from functools import partial

import psutil
import pytest

from cardiqc_ray.cluster import dataflow, machine
from cardiqc_ray.cluster.dataflow import get_ready, through_models
from cardiqc_ray.cluster.resources import Costs, Node, count_worthwhile, plan_pools
from cardiqc_ray.cluster.session import Session
from cardiqc_ray.cluster.signals import keeping_signal_handlers
from cardiqc_ray.cluster.spares import Spares
from cardiqc_ray.cluster.stages import Fused, Stages
from cardiqc_ray.commands.pipelines import PIPELINES
from cardiqc_ray.core.config import Resources
from cardiqc_ray.core.errors import UsageError
from cardiqc_ray.run.steps import stages as stages_of
from tests import stages
from tests.conftest import starter_job
from tests.support import ROOT, noise, save_nifti
from tests.test_toy_pipeline import run_toy

NOTING = Stages(str, stages.build_noting_process, stages.build_finish)
ON_CPUS = Resources(gpus=0)
GIB = 2**30


@pytest.mark.parametrize(
    ("own", "files"),
    [
        (
            "0::/job/step",
            {
                "job/cpu.max": "250000 100000",
                "job/memory.max": 4 * GIB,
                "job/memory.current": 3 * GIB,
                "job/memory.stat": f"anon 1\ninactive_file {2 * GIB}",
                "job/step/cpu.max": "max 100000",
                "job/step/memory.max": "max",
            },
        ),
        (
            "5:cpu,cpuacct:/docker/1\n4:memory:/docker/1\n3:pids:/",
            {
                "cpu/cpu.cfs_quota_us": 250_000,
                "cpu/cpu.cfs_period_us": 100_000,
                "cpu/docker/cpu.cfs_quota_us": -1,
                "cpu/docker/cpu.cfs_period_us": 100_000,
                "memory/memory.limit_in_bytes": 4 * GIB,
                "memory/memory.usage_in_bytes": 3 * GIB,
                "memory/memory.stat": f"total_inactive_file {2 * GIB}",
            },
        ),
    ],
    ids=["version 2", "version 1"],
)
def test_a_containers_quota_and_memory_count_and_so_does_affinity(tmp_path, monkeypatch, own, files):
    for name, content in (files | {"own": own}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    host = psutil.virtual_memory()._replace(total=512 * GIB, available=400 * GIB)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: host)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    monkeypatch.setattr(machine, "_OWN_GROUPS", tmp_path / "none")
    assert (machine.count_cores(), machine.free_memory()) == (64, 400 * GIB)
    monkeypatch.setattr(machine, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(machine, "_GROUPS", tmp_path)
    assert (machine.count_cores(), machine.total_memory(), machine.free_memory()) == (3, 4 * GIB, 3 * GIB)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(2))
    assert machine.count_cores() == 2


def test_a_job_gets_as_many_workers_as_have_a_second_of_work():
    slow, quick = Costs(0.5, 1, 0.25, 0.25), Costs(0, 0.125, 0.125, 0)
    assert [count_worthwhile(items, slow) for items in (0, 1, 40)] == [0, 1, 40]
    assert [count_worthwhile(items, quick) for items in (1, 4, 40)] == [1, 1, 10]
    assert [plan_pools([Node(16)], None, 40, costs).models.size for costs in (slow, quick)] == [16, 10]


def test_the_pools_around_a_gpu_follow_their_costs():
    def sizes(cores, before, after):
        pools = plan_pools([Node(cores, gpus=1)], None, 10_000, Costs(before, 1, 0.25, after))
        return [pool.size for pool in pools[:3]]

    assert sizes(16, 0.25, 0.75) == [4, 6, 12]
    assert sizes(16, 0.75, 0.25) == [12, 6, 4]
    assert sizes(1000, 0.25, 0.75) == [16, 8, 48]


def test_a_spare_serves_another_holder_and_is_replaced_when_it_crashes(monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", "/tmp")
    earlier = set(psutil.Process().children())
    with Session(None) as session, closing(Spares(NOTING.fused, 600, most=1)) as spares:
        assert spares.keep(3) == 1
        (spare,) = set(psutil.Process().children()) - earlier
        take = spares.offer(session.use_socket_folder())
        with closing(Fused(NOTING, 1, ON_CPUS, take)) as worker:
            assert pickle.loads(worker(pickle.dumps("a")))[:2] == ("a", spare.pid)
            assert take() is None
            assert "Segmentation fault" in worker(pickle.dumps("crash")).reason
            assert pickle.loads(worker(pickle.dumps("b")))[0] == "b"
    assert set(psutil.Process().children()) <= earlier


@pytest.mark.parametrize("address", [None, "local"])
def test_the_process_that_loaded_early_runs_every_stage_and_nothing_outlives_the_job(address, monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.setattr(dataflow, "count_processes", lambda: 2)
    earlier, on_sigterm = set(psutil.Process().children(recursive=True)), signal.getsignal(signal.SIGTERM)
    with Session(address) as session:
        get_ready(session, NOTING, ON_CPUS, expected_items=2)
        early = {child.pid for child in psutil.Process().children()}
        ((answer, of_models, _, _, of_finish),) = through_models(session, ["a"], NOTING, ON_CPUS)
        family = set(psutil.Process().children(recursive=True)) - earlier
        commands = " ".join(word for member in family for word in member.cmdline())
        assert signal.getsignal(signal.SIGTERM) == on_sigterm  # Ray's would cut the writing of the tables short.
    assert (answer, of_finish) == ("a", of_models)
    assert of_models in early
    assert ("raylet/raylet" in commands) == ("--minimal" in commands) == (address == "local")
    assert not any(script in commands for script in ("dashboard/dashboard.py", "log_monitor.py", "/monitor.py"))
    assert not [member for member in family if member.is_running() and member.status() == psutil.STATUS_SLEEPING]


@pytest.mark.parametrize(("presses", "finished"), [(1, [True]), (2, [])])
def test_a_first_ctrl_c_waits_until_ray_is_joined(presses, finished, request):
    request.addfinalizer(
        partial(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.default_int_handler))
    )
    joined = []

    def join():
        with keeping_signal_handlers():
            for _ in range(presses):
                signal.raise_signal(signal.SIGINT)
            joined.append(True)

    with pytest.raises(KeyboardInterrupt):
        join()
    assert (joined, signal.getsignal(signal.SIGINT)) == (finished, signal.default_int_handler)


@pytest.mark.usefixtures("without_ray")
def test_only_a_run_that_is_sure_to_have_work_gets_ready_before_its_scan(tmp_path, monkeypatch):
    asked, source, run = [], tmp_path / "input", tmp_path / "run"
    monkeypatch.setattr("cardiqc_ray.run.execute.get_ready", lambda *arguments: asked.append(arguments[-1]))
    save_nifti(source / "a.nii", noise(3, 40, 40))
    save_nifti(tmp_path / "other/b.nii", noise(3, 40, 40, seed=1))
    with pytest.raises(UsageError, match="doesn't exist"):
        run_toy(tmp_path / "misspelt", run)
    assert asked == []
    run_toy(source, run)
    run_toy(source, run)
    with pytest.raises(UsageError, match="other input"):
        run_toy(tmp_path / "other", run)
    assert asked == [1]


def test_with_no_stack_due_nothing_starts(monkeypatch):
    monkeypatch.delattr(Session, "begin_starting")
    monkeypatch.delattr("cardiqc_ray.cluster.child.Child.spawn")
    for address, gpus in ((None, 0), ("local", 0), (None, 1)):
        with Session(address) as session:
            assert list(through_models(session, [], NOTING, Resources(gpus=gpus))) == []


def imported_by(code, *, given=None):
    script = f"import pickle, sys; given = pickle.load(sys.stdin.buffer); {code}; print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], input=pickle.dumps(given), capture_output=True, cwd=ROOT)
    assert done.returncode == 0, done.stderr
    return set(done.stdout.decode().split())


def test_only_the_models_stage_imports_pytorch_and_an_actor_no_stages_libraries():
    read, _, build_finish = stages_of(PIPELINES["cine"].pipeline, starter_job(ROOT))
    around = imported_by("given[1]()", given=(read, build_finish))
    assert "cardiqc_ray.cine.measures" in around
    assert not {"torch", "ultralytics", "sklearn", "ray", "pandas"} & around
    assert not {"numpy", "pydantic"} & imported_by("given.abort()", given=Fused(NOTING, 1, ON_CPUS, None))
