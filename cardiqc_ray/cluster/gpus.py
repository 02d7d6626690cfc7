"""Checks that the GPUs which Ray counts can run the networks. Ray also counts Apple's, AMD's and outdated ones."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from cardiqc_ray.cluster.resources import Node

# The start of the warning, by which `cardiqc bench` finds it in the output of the commands that it times.
UNUSABLE_GPU = "Ray counts a GPU that can't be used"
_SECONDS_TO_ANSWER = 300
# For each node that was asked: its card's free memory in bytes, or why it can't be used.
_answers: dict[str, int | str] = {}


def with_usable_gpus(nodes: Sequence[Node]) -> list[Node]:
    """Return the nodes with their GPUs' free memory.

    If any GPU can't be used then none is, since Ray may put an actor on any of them.
    """
    new = [node.id for node in nodes if node.gpus and node.id not in _answers]
    _answers.update(zip(new, _ask(new), strict=True))
    for reason in {answer for node in new if isinstance(answer := _answers[node], str)}:
        logging.getLogger(__name__).warning("%s: %s. Going on with CPUs.", UNUSABLE_GPU, reason)
    memories = [_answers[node.id] if node.gpus else node.gpu_memory for node in nodes]
    if any(isinstance(memory, str) for memory in memories):
        return [replace(node, gpus=0) for node in nodes]
    return [replace(node, gpu_memory=float(memory)) for node, memory in zip(nodes, memories, strict=True)]


def _ask(node_ids: Sequence[str]) -> list[int | str]:
    """Probe each node's GPU in a process that then ends, so that no memory stays taken on the card."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    probe = ray.remote(num_cpus=0, num_gpus=0.01, max_calls=1, max_retries=0)(_probe)
    places = (NodeAffinitySchedulingStrategy(node, soft=False) for node in node_ids)
    answers = list[int | str]()
    for asked in [probe.options(scheduling_strategy=place).remote() for place in places]:
        try:
            answers.append(ray.get(asked, timeout=_SECONDS_TO_ANSWER))
        except ray.exceptions.RayError as error:
            ray.cancel(asked, force=True)
            answers.append(f"a trial of it ended in {type(error).__name__}")
    return answers


def _probe() -> int | str:
    from cardiqc_ray.nets.runtime import probe_gpu

    return probe_gpu()
