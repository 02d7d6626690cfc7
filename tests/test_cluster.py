import json
import os
import re
import subprocess
import threading
from contextlib import suppress
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import create_autospec

import jsonschema
import psutil
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.s3_server import free_port
from cardiqc_ray import __version__
from cardiqc_ray.cluster.ray_private import keep_to_loopback, stop_executors
from cardiqc_ray.cluster.resources import Costs, Node, plan_growth, plan_pools, plan_trials
from cardiqc_ray.cluster.session import offline_environment
from cardiqc_ray.core.errors import CardiqcError, UsageError
from tests.support import BIN, ROOT, save_patient, table, wait_for

COSTS = Costs(before=0.3, networks=1.3, glue=0.15, after=0.35)
clusters = st.lists(st.builds(Node, st.integers(1, 64), st.sampled_from([0, 0, 1, 8])), min_size=1, max_size=5)


@given(clusters, st.integers(1, 1000))
def test_pools_fit_the_cluster_with_room_to_spare(nodes, stacks):
    planned = plan_pools(nodes, None, stacks, COSTS)
    models, pools = planned.models, list(filter(None, planned[:3]))
    assert min(pool.size for pool in pools) >= 1
    assert len(pools) == (3 if models.gpus else 1)
    assert sum(pool.size * pool.cpus for pool in pools) < sum(node.cpus for node in nodes)
    assert models.size * models.gpus <= sum(node.gpus for node in nodes)
    assert (models.gpus > 0) == any(node.gpus for node in nodes)


@given(clusters, st.integers(1, 12))
def test_a_trial_fits_on_one_node(nodes, trials):
    pool = plan_trials(nodes, None, trials)
    assert any(pool.cpus <= node.cpus and pool.gpus <= node.gpus for node in nodes)


def test_three_trials_share_two_cores():
    assert [plan_trials([Node(2)], None, trials).cpus for trials in (1, 2, 3, 4)] == [2, 1, 0.5, 1]


def test_every_core_gets_a_model_unless_memory_runs_out():
    assert plan_pools([Node(2)], None, 80, COSTS).models.size == 2
    assert plan_pools([Node(16, memory=5 * 2**30)], None, 80, COSTS).models.size == 4


def test_a_resource_that_isnt_there_is_refused_at_once():
    with pytest.raises(UsageError, match="has 0 free"):
        plan_pools([Node(4)], 1, 10, COSTS)
    with pytest.raises(CardiqcError, match="no free CPU"):
        plan_pools([Node(0)], None, 10, COSTS)
    assert plan_pools([Node(4, gpus=2)], 0, 10, COSTS).models.gpus == 0


def test_cluster_yaml_fits_rays_schema():
    schema = json.loads((Path(find_spec("ray").origin).parent / "autoscaler/ray-schema.json").read_text())
    cluster = yaml.safe_load((ROOT / "cluster.yaml").read_text())
    jsonschema.validate(cluster, schema)
    assert all((ROOT / source).exists() for source in cluster["file_mounts"].values())
    assert "--dashboard-host=127.0.0.1" in cluster["head_start_ray_commands"][-1]
    for kind in cluster["available_node_types"].values():
        assert "ubuntu-24.04" in kind["node_config"]["ImageId"]
        assert kind["node_config"]["IamInstanceProfile"]


def test_an_autoscaler_is_asked_for_the_kinds_of_node_that_are_busy():
    def growth(nodes, stacks, gpus=None):
        return plan_growth(nodes, plan_pools(nodes, gpus, stacks, COSTS), gpus, stacks)

    small, large, gpu = Node(2), Node(64), Node(2, gpus=1)
    assert growth([small], 100) == []
    assert growth([Node(0), small], 10_000, gpus=0) == [small]
    assert growth([Node(0), small], 10_000) == [small, Node(1, gpus=1)]
    assert growth([small, gpu], 10_000) == [gpu, small]
    assert growth([large, gpu], 10_000) == [gpu]
    assert growth([small, gpu], 10_000, gpus=1) == [small]


def test_the_kuberay_and_slurm_files_run_the_job_script():
    job = yaml.safe_load((ROOT / "configs/cluster/rayjob.yaml").read_text())["spec"]
    assert "jobs/curate.py" in job["entrypoint"]
    groups = job["rayClusterSpec"]["workerGroupSpecs"]
    assert ["nvidia.com/gpu" in g["template"]["spec"]["containers"][0]["resources"]["limits"] for g in groups] == [
        False,
        True,
    ]
    image = groups[0]["template"]["spec"]["containers"][0]["image"]
    assert image == f"cardiqc:{__version__}"
    assert f"--tag {image}" in (ROOT / "Dockerfile").read_text()
    assert job["rayClusterSpec"]["rayVersion"].rpartition(".")[0] == version("ray").rpartition(".")[0]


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


def test_ray_job_submit_runs_curate(head, tmp_path, heart, rendered):
    environment, url = head
    save_patient(tmp_path / "input/p1", *rendered)
    job = ["python", "jobs/curate.py", tmp_path / "input", "--out", tmp_path / "run"]
    submit = [BIN / "ray", "job", "submit", "--address", url, "--working-dir", ROOT, "--", *job]
    done = subprocess.run(submit, env=environment, capture_output=True, text=True, timeout=400, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Stacks:  1 ok" in done.stdout
    assert table(tmp_path / "run", "stacks")["edv_ml"].item() == pytest.approx(heart.edv_ml, rel=0.05)
    lost = subprocess.run(
        [*submit[:-1], "run"], env=environment, capture_output=True, text=True, timeout=400, check=False
    )
    assert "lies in the job's temporary folder" in lost.stdout


def test_rays_private_names_stand_in_one_module():
    users = [path for path in (ROOT / "cardiqc_ray").rglob("*.py") if re.search(r"\bray[\w.]*\._\w", path.read_text())]
    assert [path.name for path in users] == ["ray_private.py"]


def test_rays_private_switch_keeps_a_node_to_loopback(monkeypatch):
    from ray._private import ray_constants, services

    monkeypatch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", True)
    keep_to_loopback()
    assert not ray_constants.ENABLE_RAY_CLUSTER
    assert "ENABLE_RAY_CLUSTER" in Path(services.__file__).read_text()


def test_rays_private_executor_is_a_thread_that_can_be_stopped():
    from ray.data._internal.execution.streaming_executor import StreamingExecutor

    assert issubclass(StreamingExecutor, threading.Thread)
    executor = create_autospec(StreamingExecutor, instance=True)
    stop_executors([threading.current_thread(), executor])
    executor.shutdown.assert_called_once_with(force=True)
