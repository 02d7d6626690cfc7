"""Plans how work is shared over a cluster. No plan asks for more than the cluster has, so none waits for ever."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from cardiqc_ray.core.errors import CardiqcError, UsageError

# A model actor spends far longer on its core, cropping and measuring, than on its GPU. Half of the cores get one.
_ACTORS_PER_GPU = range(2, 9)
_CPUS_PER_READER = 8
_READERS_PER_GPU_ACTOR = 4
_BYTES_PER_ACTOR = 1.25 * 2**30
# An estimate, for CUDA's own needs and a batch. Batches that need more are halved.
_GPU_BYTES_PER_ACTOR = 1.5 * 2**30
# With less work waiting than this for each model actor, the job would end before a new node was ready.
_STACKS_WORTH_A_NODE = 300
_ITEMS_PER_CPU_BLOCK = 4
_ITEMS_PER_GPU_BLOCK = 8
_BLOCKS_LEFT_PER_ACTOR = 16


@dataclass(frozen=True)
class Node:
    """What is free on one machine. Both kinds of memory are in bytes, and `gpu_memory` is that of one card."""

    cpus: int
    gpus: int = 0
    memory: float = float("inf")
    gpu_memory: float = float("inf")
    id: str = field(default="", compare=False)


@dataclass(frozen=True)
class Pool:
    """A pool of `size` actors, with what each reserves."""

    size: int
    cpus: float
    gpus: float = 0
    threads: int = 1


def _usable(nodes: Sequence[Node], wanted_gpus: int | None) -> tuple[int, int]:
    cpus, gpus = sum(node.cpus for node in nodes), sum(node.gpus for node in nodes)
    if not cpus:
        raise CardiqcError("The Ray cluster has no free CPU. Start a worker node, or wait for the job that holds them.")
    if wanted_gpus is not None and wanted_gpus > gpus:
        raise UsageError(
            f"resources.gpus is {wanted_gpus}, but the cluster has {gpus} free. Leave it out to use what is there."
        )
    return cpus, gpus if wanted_gpus is None else wanted_gpus


def plan_pools(
    nodes: Sequence[Node], wanted_gpus: int | None, stacks: int, actors_per_gpu: int | None = None
) -> tuple[Pool, Pool]:
    """Plan the pool of readers and the pool of model actors.

    Every actor keeps one core busy but reserves less, so that readers, models and Ray's own tasks all
    fit on two cores or one. Actors on GPUs reserve no CPU, so readers can never crowd them off their node.
    """
    cpus, gpus = _usable(nodes, wanted_gpus)
    if gpus:
        room = min(min(node.cpus, node.memory / _BYTES_PER_ACTOR) // (2 * node.gpus) for node in nodes if node.gpus)
        on_card = max(1, min(node.gpu_memory for node in nodes if node.gpus) / _GPU_BYTES_PER_ACTOR)
        sharing = actors_per_gpu or int(min(max(room, _ACTORS_PER_GPU[0]), _ACTORS_PER_GPU[-1], on_card))
        # Ray counts in ten thousandths, and the shares must not add up to more than one.
        models = Pool(min(stacks, gpus * sharing), cpus=0, gpus=10_000 // sharing / 10_000)
        return Pool(min(stacks, max(1, cpus - models.size), _READERS_PER_GPU_ACTOR * models.size), cpus=0.5), models
    fitting = sum(int(min(node.cpus, max(1, node.memory / _BYTES_PER_ACTOR))) for node in nodes)
    size = min(stacks, fitting)
    return Pool(1 + size // _CPUS_PER_READER, cpus=0.25), Pool(size, cpus=0.5, threads=max(1, min(4, cpus // fitting)))


def plan_blocks(pool: Pool, items: int) -> Iterator[int]:
    """Yield how many items go to an actor at once. Towards the end they go singly, so all actors finish together."""
    most = _ITEMS_PER_GPU_BLOCK if pool.gpus else _ITEMS_PER_CPU_BLOCK
    while items:
        yield (size := max(1, min(most, items // (_BLOCKS_LEFT_PER_ACTOR * pool.size))))
        items -= size


def plan_growth(nodes: Sequence[Node], readers: Pool, models: Pool, wanted_gpus: int | None, stacks: int) -> list[Node]:
    """Return the nodes to ask an autoscaler for: as many again of each kind that is fully at work, and a first GPU."""
    if stacks < _STACKS_WORTH_A_NODE * models.size:
        return []
    without_gpus = [node for node in nodes if node.cpus and not node.gpus]
    if not models.gpus:
        return [*without_gpus, Node(1, gpus=1)] if wanted_gpus is None else without_gpus
    with_gpus = [node for node in nodes if node.gpus]
    starved = readers.size < _READERS_PER_GPU_ACTOR * models.size
    return (with_gpus if wanted_gpus is None else []) + (without_gpus if starved else [])


def plan_scanners(nodes: Sequence[Node], tasks: int) -> Pool:
    return Pool(min(tasks, _usable(nodes, None)[0]), cpus=0.5)


def plan_trials(nodes: Sequence[Node], wanted_gpus: int | None, trials: int) -> Pool:
    """Give each trial a GPU where there are any, and otherwise an equal share of the largest node."""
    cpus, gpus = _usable(nodes, wanted_gpus)
    if gpus:
        return Pool(min(trials, gpus), cpus=0, gpus=1)
    if 1 < cpus == trials - 1:  # All at once, or the other cores would stand idle while the last one runs.
        return Pool(trials, cpus=0.5)
    share = max(1, min(cpus // trials, max(node.cpus for node in nodes)))
    return Pool(trials, cpus=share, threads=share)
