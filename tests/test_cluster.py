import json
import os
import socket
import subprocess
import threading
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import jsonschema
import psutil
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from cardiqc_ray.cluster.dataflow import across_cpus, within_patience
from cardiqc_ray.cluster.resources import Node, plan_pools, plan_trials
from cardiqc_ray.cluster.session import Session, offline_environment
from cardiqc_ray.commands.scan import scan
from cardiqc_ray.core.errors import CardiqcError, UsageError
from cardiqc_ray.phantom.archive import write_archive
from tests.support import BIN, ROOT, save_patient, table

clusters = st.lists(st.builds(Node, st.integers(1, 64), st.sampled_from([0, 0, 1, 8])), min_size=1, max_size=5)


@given(clusters, st.integers(1, 1000))
def test_pools_fit_the_cluster_with_room_to_spare(nodes, stacks):
    pools = readers, models = plan_pools(nodes, None, stacks)
    assert min(readers.size, models.size) >= 1
    assert sum(pool.size * pool.cpus for pool in pools) < sum(node.cpus for node in nodes)
    assert models.size * models.gpus <= sum(node.gpus for node in nodes)
    assert (models.gpus > 0) == any(node.gpus for node in nodes)


@given(clusters, st.integers(1, 12))
def test_a_trial_fits_on_one_node(nodes, trials):
    pool = plan_trials(nodes, None, trials)
    assert any(pool.cpus <= node.cpus and pool.gpus <= node.gpus for node in nodes)


def test_every_core_gets_a_model_unless_memory_runs_out():
    assert plan_pools([Node(2)], None, 80)[1].size == 2
    assert plan_pools([Node(16, memory=5 * 2**30)], None, 80)[1].size == 4


def test_a_resource_that_isnt_there_is_refused_at_once():
    with pytest.raises(UsageError, match="has 0 free"):
        plan_pools([Node(4)], 1, 10)
    with pytest.raises(CardiqcError, match="no free CPU"):
        plan_pools([Node(0)], None, 10)
    assert plan_pools([Node(4, gpus=2)], 0, 10)[1].gpus == 0


def test_cluster_yaml_fits_rays_schema():
    schema = json.loads((Path(find_spec("ray").origin).parent / "autoscaler/ray-schema.json").read_text())
    cluster = yaml.safe_load((ROOT / "cluster.yaml").read_text())
    jsonschema.validate(cluster, schema)
    assert all((ROOT / source).exists() for source in cluster["file_mounts"].values())
    assert "--dashboard-host=127.0.0.1" in cluster["head_start_ray_commands"][-1]


def test_waiting_for_a_result_ends():
    def results():
        yield 1
        threading.Event().wait(5)

    patient = within_patience(results(), 0.5)
    assert next(patient) == 1
    with pytest.raises(TimeoutError):
        next(patient)
    assert list(within_patience(iter([1, None, 3]), 60)) == [1, None, 3]


def test_a_scan_on_ray_finds_the_same_and_a_killed_worker_ends_the_job(tmp_path, monkeypatch):
    write_archive(tmp_path / "input", 1)
    alone = scan(tmp_path / "input", tmp_path / "run").counts
    monkeypatch.setattr("cardiqc_ray.commands.scan._FILES_WORTH_RAY", 1)
    monkeypatch.setattr("cardiqc_ray.commands.scan._FILES_PER_TASK", 10)
    with Session(None) as session:
        session.start()
        assert scan(tmp_path / "input", tmp_path / "run").counts == alone
        with pytest.raises(CardiqcError, match="worker failed"):
            list(across_cpus(session, [1], os._exit))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture
def head():
    """A head with one CPU, the least that a job can be given. Yields the environment and URL to submit to it."""
    with TemporaryDirectory(prefix="ray") as home:
        environment = os.environ | offline_environment(Path(home)) | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
        dashboard, agent = free_port(), free_port()
        options = [f"--port={free_port()}", f"--dashboard-port={dashboard}", f"--dashboard-agent-listen-port={agent}"]
        options += [
            f"--ray-client-server-port={free_port()}",
            f"--temp-dir={home}",
            "--min-worker-port=0",
            "--max-worker-port=0",
        ]
        process = psutil.Popen([BIN / "ray", "start", "--head", "--block", "--num-cpus=1", *options], env=environment)
        try:
            for port in (dashboard, agent):
                wait_for(port)
            yield environment, f"http://127.0.0.1:{dashboard}"
        finally:
            family = [process, *process.children(recursive=True)]
            for member in family:
                with suppress(psutil.Error):
                    member.kill()
            psutil.wait_procs(family, timeout=5)


def wait_for(port):
    for _ in range(240):
        with suppress(OSError), socket.create_connection(("127.0.0.1", port), 1):
            return
        time.sleep(0.5)
    raise TimeoutError("the head didn't start")


def test_ray_job_submit_runs_curate(head, tmp_path, heart, rendered):
    environment, url = head
    save_patient(tmp_path / "input/p1", *rendered)
    job = ["python", "jobs/curate.py", tmp_path / "input", "--out", tmp_path / "run"]
    submit = [BIN / "ray", "job", "submit", "--address", url, "--working-dir", ROOT, "--", *job]
    done = subprocess.run(submit, env=environment, capture_output=True, text=True, timeout=400, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Stacks:  1 ok" in done.stdout
    assert table(tmp_path / "run", "stacks")["edv_ml"].item() == pytest.approx(heart.edv_ml, rel=0.05)
