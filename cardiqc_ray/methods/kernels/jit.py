"""Vector kernels written in Python, and compiled by LLVM for the processor at hand.

A kernel's function runs once, on symbols, and each operation on them adds an instruction. So Python's own loops are
unrolled, and `Kernel.range` is the loop that runs. Numba leaves the vectors to the optimiser, and compiles for seconds.
This takes a fraction of one, so nothing is cached on disk. The code checks no index, so each call is checked first.
"""

import ctypes
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
from llvmlite import binding, ir

from cardiqc_ray.core.types import Array

LANES = 8
# The most lanes that this processor's vectors have, for a kernel whose layout suits any width.
WIDEST = 16 if binding.get_host_cpu_features().get("avx512f") else LANES
# Two threads would each compile a kernel, and the second would free the code that the first is running.
_COMPILING = threading.Lock()
_TYPES = {"uint8": ir.IntType(8), "int32": ir.IntType(32), "int64": ir.IntType(64), "float32": ir.FloatType()}
_SCALARS = {"int64": ctypes.c_int64, "float32": ctypes.c_float}


def aligned(size: int) -> Array:
    """Allocate `size` floats from the start of a cache line. In NumPy's arrays, every other vector would cross one."""
    room = np.empty(size + 16, np.float32)
    return room[-room.ctypes.data % 64 // 4 :][:size]


def _element(kind: ir.Type) -> ir.Type:
    return kind.element if isinstance(kind, ir.VectorType) else kind


def _operator(integer: str, real: str = "") -> Callable[["Value", "Value | float"], "Value"]:
    def apply(self: "Value", other: "Value | float") -> "Value":
        operands = self.code, self.like(other).code
        if self.is_real:
            return Value(self.builder, getattr(self.builder, real)(*operands, flags=["contract"]))
        return Value(self.builder, getattr(self.builder, integer)(*operands))

    return apply


class Value:
    """A symbol for a number or a vector in a kernel. An operator's right operand takes the type of its left."""

    def __init__(self, builder: ir.IRBuilder, code: ir.Value) -> None:
        self.builder, self._code = builder, code

    @property
    def code(self) -> ir.Value:
        return self._code

    @property
    def is_real(self) -> bool:
        return isinstance(_element(self.code.type), ir.FloatType)

    __add__, __sub__, __mul__ = _operator("add", "fadd"), _operator("sub", "fsub"), _operator("mul", "fmul")
    __floordiv__, __mod__, __truediv__ = _operator("udiv"), _operator("urem"), _operator("", "fdiv")
    __and__, __rshift__ = _operator("and_"), _operator("lshr")

    def like(self, other: "Value | float") -> "Value":
        """Turn a Python number into a constant of this value's type."""
        if isinstance(other, Value):
            return other
        kind = self.code.type
        number = ir.Constant(_element(kind), float(np.float32(other)) if self.is_real else other)
        return Value(
            self.builder, ir.Constant(kind, [number] * kind.count) if isinstance(kind, ir.VectorType) else number
        )

    def __lt__(self, other: "Value | float") -> "Value":
        """Compare two values. Integers are compared without a sign, so a negative one is below no bound."""
        compare = self.builder.fcmp_ordered if self.is_real else self.builder.icmp_unsigned
        return Value(self.builder, compare("<", self.code, self.like(other).code))

    def choose(self, if_true: "Value", if_false: "Value") -> "Value":
        return Value(self.builder, self.builder.select(self.code, if_true.code, if_false.code))

    def at_least(self, other: "Value | float") -> "Value":
        return (self < other).choose(self.like(other), self)

    def to(self, dtype: str) -> "Value":
        """Convert integers to reals, reals to integers by truncation, or integers to wider or narrower ones."""
        source, target = _element(self.code.type), _TYPES[dtype]
        if dtype == "float32" or self.is_real:
            return self._cast(self.builder.fptosi if self.is_real else self.builder.sitofp, dtype)
        return self._cast(self.builder.zext if source.width < target.width else self.builder.trunc, dtype)

    def view(self, dtype: str) -> "Value":
        return self._cast(self.builder.bitcast, dtype)

    def to_byte(self) -> "Value":
        """Round a real from 0 to 255 to a byte, half to even. Adding 2²³ leaves just that in the lowest bits."""
        return (self + 2**23).view("int32").to("uint8")

    def spread(self) -> "Value":
        """Repeat a number in every lane of a vector."""
        return vector([self] * self.builder.lanes)

    def _cast(self, cast: Callable[[ir.Value, ir.Type], ir.Value], dtype: str) -> "Value":
        kind, is_vector = _TYPES[dtype], isinstance(self.code.type, ir.VectorType)
        return Value(self.builder, cast(self.code, ir.VectorType(kind, self.builder.lanes) if is_vector else kind))


def vector(numbers: Sequence[Value]) -> Value:
    builder, code = numbers[0].builder, ir.Constant(ir.VectorType(numbers[0].code.type, len(numbers)), ir.Undefined)
    for lane, number in enumerate(numbers):
        code = builder.insert_element(code, number.code, _TYPES["int32"](lane))
    return Value(builder, code)


class Total(Value):
    """A value that `+=` changes, and that keeps its changes from one turn of a loop to the next."""

    def __init__(self, start: Value) -> None:
        with start.builder.goto_block(start.builder.function.entry_basic_block):
            super().__init__(start.builder, start.builder.alloca(_TYPES["float32"], start.builder.lanes))
        self._code = self.builder.bitcast(self._code, start.code.type.as_pointer())
        self.builder.store(start.code, self._code, align=1)

    @property
    def code(self) -> ir.Value:
        return self.builder.load(self._code, align=1)

    def __iadd__(self, other: Value | float) -> Self:
        self.builder.store((self + other).code, self._code, align=1)
        return self


@dataclass(frozen=True)
class Memory:
    """A place in a flat array. Indexing reads one number; `load` and `store` move a vector."""

    builder: ir.IRBuilder
    code: ir.Value

    def __add__(self, index: Value | int) -> "Memory":
        offset = index.code if isinstance(index, Value) else _TYPES["int64"](index)
        return Memory(self.builder, self.builder.gep(self.code, [offset]))

    def __getitem__(self, index: Value | int) -> Value:
        return Value(self.builder, self.builder.load((self + index).code))

    def load(self, index: Value | int) -> Value:
        return Value(self.builder, self.builder.load(self._vector(index), align=1))

    def store(self, index: Value | int, value: Value) -> None:
        self.builder.store(value.code, self._vector(index), align=1)

    def _vector(self, index: Value | int) -> ir.Value:
        kind = ir.VectorType(self.code.type.pointee, self.builder.lanes)
        return self.builder.bitcast((self + index).code, kind.as_pointer())


@dataclass(frozen=True)
class Kernel:
    builder: ir.IRBuilder

    def constant(self, number: float) -> Value:
        """Make a vector that has this real in every lane."""
        lanes = self.builder.lanes
        return Value(self.builder, ir.Constant(ir.VectorType(_TYPES["float32"], lanes), [float(number)] * lanes))

    def range(self, stop: Value, step: int = 1) -> Iterator[Value]:
        """Emit a loop that runs in the compiled code. Python runs its body once, with a symbol for the index."""
        builder, before = self.builder, self.builder.block
        test, body, after = (builder.append_basic_block() for _ in range(3))
        builder.branch(test)
        builder.position_at_end(test)
        index = Value(builder, builder.phi(_TYPES["int64"]))
        index.code.add_incoming(index.like(0).code, before)
        builder.cbranch((index < stop).code, body, after)
        builder.position_at_end(body)
        yield index
        index.code.add_incoming((index + step).code, builder.block)
        builder.branch(test)
        builder.position_at_end(after)


def kernel(
    signature: str, in_bounds: Callable[..., bool], lanes: int = LANES
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Compile the decorated function at its first call.

    In `signature`, `uint8[]` is a contiguous array and `int64` a number. `in_bounds` takes a call's arguments, and says
    whether every read and write stays inside its array.
    """

    def decorate(write: Callable[..., None]) -> Callable[..., None]:
        def call(*arguments: Array | float) -> None:
            if not in_bounds(*arguments):
                raise ValueError(f"the kernel {write.__name__} would reach past one of its arrays")
            with _COMPILING:
                function = _compiled(write, signature, lanes)[0]
            function(*arguments)

        return call

    return decorate


def check_compiler() -> None:
    """Raise an error if the system forbids generated code, or LLVM can't make any for this processor."""
    binding.check_jit_execution()
    kernel("", lambda: True)(lambda k: None)()


@cache
def _compiled(write: Callable[..., None], signature: str, lanes: int) -> tuple[Callable[..., None], object]:
    """Compile a kernel, and return its function with the engine that must stay alive while it is used."""
    kinds = [(word.removesuffix("[]"), word.endswith("[]")) for word in signature.split()]
    types = [_TYPES[dtype].as_pointer() if is_array else _TYPES[dtype] for dtype, is_array in kinds]
    function = ir.Function(source := ir.Module(), ir.FunctionType(ir.VoidType(), types), "kernel")
    builder = ir.IRBuilder(function.append_basic_block())
    builder.lanes = lanes
    builder.branch(start := function.append_basic_block())
    builder.position_at_end(start)
    write(
        Kernel(builder),
        *((Memory if argument.type.is_pointer else Value)(builder, argument) for argument in function.args),
    )
    builder.ret_void()

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_default_triple().create_target_machine(
        binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten(), jit=True
    )
    module = binding.parse_assembly(str(source))
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    passes = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(speed_level=1))
    passes.getModulePassManager().run(module, passes)
    engine = binding.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    arguments: list[type] = [
        np.ctypeslib.ndpointer(dtype, flags="C") if is_array else _SCALARS[dtype] for dtype, is_array in kinds
    ]
    return ctypes.CFUNCTYPE(None, *arguments)(engine.get_function_address("kernel")), engine
