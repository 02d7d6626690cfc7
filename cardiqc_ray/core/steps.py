"""Lists of steps that mypy checks: each step must take what the one before it gives.

A step is a plain function of a context, such as the loaded networks, and of one stack. To leave a stack out of the
results, it raises an `InputError`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar, overload

Context = TypeVar("Context")
A = TypeVar("A")
B = TypeVar("B")
C = TypeVar("C")
D = TypeVar("D")
E = TypeVar("E")
F = TypeVar("F")
G = TypeVar("G")
H = TypeVar("H")
Step = Callable[[Context, A], B]


@dataclass(frozen=True)
class Batched(Generic[Context, A, B]):
    """A step that takes and gives a list of stacks, so that on a GPU they can share the networks' batches."""

    step: Step[Context, Sequence[A], list[B]]

    def __call__(self, context: Context, stack: A) -> B:
        return self.step(context, [stack])[0]


@dataclass(frozen=True)
class Steps(Generic[Context, A, B]):
    """Steps that together turn an `A` into a `B`. Make them with `steps`, which checks the types in between."""

    functions: tuple[Step[Context, Any, Any], ...]

    def __call__(self, context: Context, stack: A) -> B:
        result: Any = stack
        for step in self.functions:
            result = step(context, result)
        return result

    def start_together(self, context: Context, stacks: Sequence[A]) -> list[Callable[[], B]]:
        """Run all stacks through the steps up to the last batched one. Return a way to finish each stack alone."""
        shared = max((k + 1 for k, step in enumerate(self.functions) if isinstance(step, Batched)), default=0)
        results: Sequence[Any] = stacks
        for step in self.functions[:shared]:
            batched = isinstance(step, Batched) and step.step(context, results)
            results = batched or [step(context, result) for result in results]
        remaining = Steps[Context, Any, B](self.functions[shared:])
        return [partial(remaining, context, result) for result in results]


@overload
def steps(a: Step[Context, A, B], /) -> Steps[Context, A, B]: ...
@overload
def steps(a: Step[Context, A, B], b: Step[Context, B, C], /) -> Steps[Context, A, C]: ...
@overload
def steps(a: Step[Context, A, B], b: Step[Context, B, C], c: Step[Context, C, D], /) -> Steps[Context, A, D]: ...
@overload
def steps(
    a: Step[Context, A, B], b: Step[Context, B, C], c: Step[Context, C, D], d: Step[Context, D, E], /
) -> Steps[Context, A, E]: ...
@overload
def steps(
    a: Step[Context, A, B],
    b: Step[Context, B, C],
    c: Step[Context, C, D],
    d: Step[Context, D, E],
    e: Step[Context, E, F],
    /,
) -> Steps[Context, A, F]: ...
@overload
def steps(
    a: Step[Context, A, B],
    b: Step[Context, B, C],
    c: Step[Context, C, D],
    d: Step[Context, D, E],
    e: Step[Context, E, F],
    f: Step[Context, F, G],
    /,
) -> Steps[Context, A, G]: ...
@overload
def steps(
    a: Step[Context, A, B],
    b: Step[Context, B, C],
    c: Step[Context, C, D],
    d: Step[Context, D, E],
    e: Step[Context, E, F],
    f: Step[Context, F, G],
    g: Step[Context, G, H],
    /,
) -> Steps[Context, A, H]: ...
def steps(*functions: Step[Any, Any, Any]) -> Steps[Any, Any, Any]:
    """Join steps in this order. For more than seven, nest them: the result is itself a step."""
    nested = (step.functions if isinstance(step, Steps) else (step,) for step in functions)
    return Steps(tuple(step for group in nested for step in group))
