"""What a run's workers do with a stack: unpack it, run the pipeline's stages, and store its files."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

from cardiqc_ray.archive.serialisation import from_json, stack_json
from cardiqc_ray.core.errors import StorageError
from cardiqc_ray.core.manifest import StackRef
from cardiqc_ray.core.records import Record, Result
from cardiqc_ray.run.folder import RunFolder
from cardiqc_ray.run.steps import CpuStage, LoadedStack, ModelStage
from cardiqc_ray.storage.permits import Permit


class Order(NamedTuple):
    """A stack that is due. `earlier` are the files that the run already has of it."""

    name: str
    subject: str
    packed: bytes
    signature: str
    earlier: frozenset[str]


Loaded = tuple[Order, LoadedStack | Result]


def load(read: CpuStage, item: tuple[str, Order]) -> Loaded:
    stack_id, order = item
    ref = from_json(StackRef, stack_json(order.packed, order.subject))
    return order._replace(packed=b""), read((stack_id, ref))


class Committing:
    """The models' stage, which also stores each stack and then returns only its status.

    If RUN isn't on this node, or the permit is gone, it returns the whole result for the driver to store.
    """

    def __init__(
        self, build: Callable[[bool, int], ModelStage], run: RunFolder, permit: Permit, gpu: bool, threads: int
    ) -> None:
        self._stage, self._run, self._permit = build(gpu, threads), run, permit

    def __call__(self, loaded: Loaded) -> Record | Result:
        return self._commit(loaded[0], self._stage(loaded[1]))

    def together(self, items: Sequence[Loaded]) -> list[Record | Result]:
        results = self._stage.together([stack for _, stack in items])
        with ThreadPoolExecutor(self._run.requests_at_once) as pool:
            return list(pool.map(self._commit, (order for order, _ in items), results))

    def _commit(self, order: Order, result: Result) -> Record | Result:
        if result.trace:  # It goes to private/, which a worker may not be let into.
            return result
        try:
            self._run.commit(result, order.signature, order.earlier, self._permit)
        except (OSError, StorageError):
            return result
        return replace(result.record, columns={}, slices=[], extra_rows={})
