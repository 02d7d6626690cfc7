"""Finds the cluster's free nodes, and asks its autoscaler for more."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from cardiqc_ray.cluster.ray_private import free_resources_by_node
from cardiqc_ray.cluster.resources import Node
from cardiqc_ray.core.errors import CardiqcError

if TYPE_CHECKING:
    from ray.util.placement_group import PlacementGroup

# The last pass's actors take a moment to let go of what they held.
_SECONDS_TO_SETTLE = 5


def live_nodes() -> set[str]:
    """Return the IDs of the nodes that are alive and can hold an actor."""
    import ray

    return {node["NodeID"] for node in ray.nodes() if node["Alive"] and {"CPU", "GPU"} & node["Resources"].keys()}


def free_nodes(patience: float = 300, gpu: bool = False) -> list[Node]:
    """Return what no other job holds of each node.

    If no CPU is free, or no GPU where one is needed, ask for one and wait up to `patience` seconds.
    """
    import ray

    start, lacking = time.monotonic(), Node(1, gpus=int(gpu))
    while time.monotonic() - start < patience:
        nodes = [
            Node(int(free.get("CPU", 0)), int(free.get("GPU", 0)), free.get("memory", 0), id=node)
            for node, free in free_resources_by_node().items()
        ]
        cpus, gpus, whole = sum(n.cpus for n in nodes), sum(n.gpus for n in nodes), ray.cluster_resources()
        settled = time.monotonic() - start > _SECONDS_TO_SETTLE
        if cpus and gpus >= gpu and (settled or (cpus, gpus) == (whole.get("CPU"), whole.get("GPU", 0))):
            return nodes
        if settled:
            with asking_for([lacking]) as groups:
                groups[0].wait(patience - (time.monotonic() - start))
        time.sleep(1 if settled else 0.2)
    raise CardiqcError(
        f"The Ray cluster has had no free {'GPU' if gpu else 'CPU'} for {patience:g} s. Start a worker node, "
        "or wait for the job that holds them. Finished work is kept."
    )


@contextmanager
def asking_for(nodes: Sequence[Node]) -> Iterator[list["PlacementGroup"]]:
    """Ask the autoscaler for these nodes, by placement groups. Unlike requests to its API, those end with the job."""
    from ray.util import placement_group, remove_placement_group

    with ExitStack() as held:
        groups = [placement_group([{"CPU": node.cpus} | ({"GPU": node.gpus} if node.gpus else {})]) for node in nodes]
        for group in groups:
            held.callback(remove_placement_group, group)
        yield groups
