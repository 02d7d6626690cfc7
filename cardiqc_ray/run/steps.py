"""A pipeline's steps on one stack, without Ray: the reading that all start with, and what becomes of an error."""

import re
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from cardiqc_ray.archive.reading import read_stack
from cardiqc_ray.core.errors import InputError, ReferenceMask, StorageError
from cardiqc_ray.core.manifest import Source, StackRef, Status
from cardiqc_ray.core.pipeline import Analysis, Batched, Pipeline, Step
from cardiqc_ray.core.records import Record, Result
from cardiqc_ray.core.types import Spacing, Stack
from cardiqc_ray.run.job import Job
from cardiqc_ray.storage.store import Store

# cuDNN and cuBLAS have no errors of their own kind, and PyTorch's are known by name so as not to import it.
_DEVICE_ERRORS, _DEVICE_WORDS = ("OutOfMemoryError", "AcceleratorError"), re.compile("CUDA|CUBLAS|CUDNN", re.IGNORECASE)


@dataclass(frozen=True)
class LoadedStack:
    """A stack among the steps on CPUs, and on its way to the models, whose first step gets `stack` alone.

    `masks_among_sources` turned out not to be slices of it. `cine` is as in `StackRef`.
    """

    stack_id: str
    stack: Any
    masks_among_sources: tuple[int, ...]
    digest: str
    format: str = ""
    cine: Source | None = None


def read(job: Job[Any, Any], item: tuple[str, StackRef]) -> LoadedStack:
    """The first step of every pipeline: from a stack's ID and its files to its pixels."""
    stack_id, ref = item
    stack, masks = read_stack(Store(job.source, job.copies), ref)
    return LoadedStack(stack_id, with_spacing(stack, job.choices.spacing), masks, stack.digest, ref.format, ref.cine)


def with_spacing(stack: Stack, xyz: Sequence[float] | None) -> Stack:
    """The user's spacing, for a stack that has none of its own."""
    if not xyz or stack.grid.spacing:
        return stack
    return replace(stack, grid=replace(stack.grid, spacing=Spacing(*xyz[::-1])))


def run_steps(steps: Sequence[Step], context: Any, stack: Any) -> Any:
    for step in steps:
        stack = step(context, stack)
    return stack


class CpuStage:
    """The steps `on_cpu`. It travels without the bundle's weights."""

    def __init__(self, steps: Sequence[Step], job: Job[Any, Any]) -> None:
        self._steps = steps
        self._job = replace(job, source=job.source.absolute(), bundle=replace(job.bundle, files={}))

    def __call__(self, item: tuple[str, StackRef]) -> LoadedStack | Result:
        try:
            return run_steps(self._steps, self._job, item)
        except Exception as error:
            return result_of_error(item[0], error)


class ModelStage:
    """The steps `on_models`. A stack that has its result already passes through."""

    def __init__(
        self, load: Callable[[Any, bool, int], Any], steps: Sequence[Step], job: Job[Any, Any], gpu: bool, threads: int
    ) -> None:
        self.models, self.on_gpu, self._steps = load(job, gpu, threads), gpu, steps

    def __call__(self, loaded: LoadedStack | Result) -> Result:
        return loaded if isinstance(loaded, Result) else self._finish(loaded, self._steps, loaded.stack)

    def together(self, items: Sequence[LoadedStack | Result]) -> list[Result]:
        """On a GPU the stacks share batches. A CPU gains nothing by that, and its last digits would depend on it."""
        shared = max((k + 1 for k, step in enumerate(self._steps) if isinstance(step, Batched)), default=0)
        stacks = [one.stack for one in items if isinstance(one, LoadedStack)]
        if not (self.on_gpu and stacks):
            return list(map(self, items))
        try:
            for step in self._steps[:shared]:
                batched = isinstance(step, Batched) and step.step(self.models, stacks)
                stacks = batched or [step(self.models, stack) for stack in stacks]
        except Exception:  # Alone, the culprit meets its error again.
            return list(map(self, items))
        waiting, rest = iter(stacks), self._steps[shared:]
        return [one if isinstance(one, Result) else self._finish(one, rest, next(waiting)) for one in items]

    def _finish(self, loaded: LoadedStack, steps: Sequence[Step], stack: Any) -> Result:
        try:
            found: Analysis = run_steps(steps, self.models, stack)
        except Exception as error:
            return result_of_error(loaded.stack_id, error)
        masks, digest = loaded.masks_among_sources, loaded.digest
        record = Record(
            loaded.stack_id, Status.OK, None, found.columns, found.slices, masks, digest, further=found.further
        )
        return Result(record, found.masks, found.preview)


def stages(pipeline: Pipeline, job: Job[Any, Any]) -> tuple[CpuStage, Callable[[bool, int], ModelStage]]:
    """The first stage, and the builder of the second. Neither loads a model, so a process that plans a job needn't."""
    return CpuStage(pipeline.on_cpu, job), partial(ModelStage, pipeline.load_models, pipeline.on_models, job)


def result_of_error(stack_id: str, error: Exception) -> Result:
    """What becomes of any step's error.

    One that is the store's, or may have spoilt the process for the next stack, is raised again: `cluster/` then stops
    the job, or starts a new process. An unforeseen error's text may hold a path, so only its kind is published.
    """
    kind = type(error).__name__
    on_device = kind in _DEVICE_ERRORS or (isinstance(error, RuntimeError) and _DEVICE_WORDS.search(str(error)))
    if on_device or isinstance(error, MemoryError | StorageError):
        raise error
    if isinstance(error, InputError):
        return Result(Record(stack_id, error.status, str(error), is_stack=not isinstance(error, ReferenceMask)))
    record = Record(stack_id, Status.FAILED, f"unexpected {kind}: details are in private/errors")
    return Result(record, trace="".join(traceback.format_exception(error)))
