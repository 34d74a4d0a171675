"""`Value`, a scalar or vector in the LLVM function that is being emitted, and `Emitter`, that function.

Kernels are Python code that runs once, while compiling. An operator on `Value`s computes nothing: it appends an
instruction. So Python's `for` and `if` unroll and specialise, and an emitter's `loop` and `branch` run in the kernel.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Protocol

import numpy as np
from llvmlite import binding, ir

from ...hwinfo import CpuFeatures
from ..dtypes import BF16, F16, F32, F64, I64, Element, integer
from ..registry import vector_bytes

MASK = Element("mask", "m", 0)
ADDRESS = Element("address", "p", 8)
LANE_INDEX = ir.IntType(32)


def ir_type(element: Element, lanes: int = 0) -> ir.Type:
    """The type of a vector, or of a scalar if `lanes` is 0. Floats of 16 bits are carried as their bits."""
    if element.is_complex:
        return ir_type(element.part, 2 * max(lanes, 1))
    special = {F32: ir.FloatType(), F64: ir.DoubleType(), MASK: ir.IntType(1), ADDRESS: ir.IntType(8).as_pointer()}
    scalar = special.get(element.native_order) or ir.IntType(element.bits)
    return ir.VectorType(scalar, lanes) if lanes else scalar


def constant(element: Element, number: Any) -> ir.Constant:
    """A Python number as a scalar. Integers wrap."""
    if element in (F16, BF16):
        return ir_type(element)(int(np.array(number, element.dtype).view(np.int16)))
    if element.is_float or element == MASK:
        return ir_type(element)(float(number) if element.is_float else int(number))
    half = 1 << element.bits - 1
    return ir_type(element)((int(number) + half) % (2 * half) - half)


class Value:
    """Operators work lane by lane. A Python number or a scalar beside a vector is spread across its lanes.

    Integers wrap, floats are never reassociated, and adding to an address moves it by bytes. A complex lane is two
    floats side by side, as in memory, so a lone complex number is a vector of one lane and never a scalar.
    """

    def __init__(self, code: Emitter, value: ir.Value, element: Element) -> None:
        self.code, self.ir, self.element = code, value, element

    @property
    def lanes(self) -> int:
        """0 for a scalar."""
        return self.ir.type.count // self.element.parts if isinstance(self.ir.type, ir.VectorType) else 0

    def like(self, other: Value | float) -> Value:
        """`other` with this value's lanes, and with its type too if it is a Python number."""
        if not isinstance(other, Value):
            return self.code.constant(self.element, other, self.lanes)
        return other.splat(self.lanes) if self.lanes and not other.lanes else other

    def _new(self, value: ir.Value, element: Element | None = None) -> Value:
        return Value(self.code, value, element or self.element)

    def _pair(self, other: Value | float) -> tuple[ir.Value, ir.Value]:
        other = self.like(other)
        return other.like(self).ir, other.ir

    def _binary(self, other: Value | float, whole: str, real: str = "") -> Value:
        return self._new(getattr(self.code.builder, real if self.element.kind in "fc" else whole)(*self._pair(other)))

    def _compare(self, relation: str, other: Value | float) -> Value:
        builder = self.code.builder
        if self.element.is_float:
            compare = builder.fcmp_unordered if relation == "!=" else builder.fcmp_ordered
        else:
            compare = builder.icmp_signed if self.element.is_signed else builder.icmp_unsigned
        return self._new(compare(relation, *self._pair(other)), MASK)

    def __add__(self, other: Value | float) -> Value:
        if isinstance(other, int) and other == 0 and self.element.kind not in "fc":
            return self
        if self.element == ADDRESS:
            offset = other.ir if isinstance(other, Value) else ir.IntType(64)(other)
            return self._new(self.code.builder.gep(self.ir, [offset]))
        return self._binary(other, "add", "fadd")

    def __sub__(self, other: Value | float) -> Value:
        return self + -other if self.element == ADDRESS else self._binary(other, "sub", "fsub")

    def __rsub__(self, other: float) -> Value:
        return self.like(other) - self

    def __mul__(self, other: Value | float) -> Value:
        if not self.element.is_complex:
            return self._binary(other, "mul", "fmul")
        part = self.element.part
        factor = other if isinstance(other, Value) else self.code.constant(part, other)
        factors = [factor.spread(index, self.lanes, 2) for index in range(factor.element.parts)]
        product = self.view(part) * factors[0]
        if factor.element.is_complex:
            product = self.code.isa.multiply_add(self.times_i().view(part), factors[1], product)
        return product.view(self.element)

    def __truediv__(self, other: Value | float) -> Value:
        return self._binary(other, "", "fdiv")

    def __rtruediv__(self, other: float) -> Value:
        return self.like(other) / self

    def __floordiv__(self, other: Value | int) -> Value:
        """For counts, which are never negative."""
        return self._binary(other, "udiv")

    def __mod__(self, other: Value | int) -> Value:
        """For counts, which are never negative."""
        return self._binary(other, "urem")

    def __and__(self, other: Value | int) -> Value:
        return self._binary(other, "and_")

    def __or__(self, other: Value | int) -> Value:
        return self._binary(other, "or_")

    def __xor__(self, other: Value | int) -> Value:
        return self._binary(other, "xor")

    def __lshift__(self, other: Value | int) -> Value:
        return self._binary(other, "shl")

    def __rshift__(self, other: Value | int) -> Value:
        return self._binary(other, "ashr" if self.element.is_signed else "lshr")

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Value:
        return self._new(self.code.builder.fneg(self.ir)) if self.element.kind in "fc" else 0 - self

    def __invert__(self) -> Value:
        return self ^ (1 if self.element == MASK else -1)

    def __abs__(self) -> Value:
        return self.apply("fabs") if self.element.is_float else (self < 0).select(-self, self)

    def __lt__(self, other: Value | float) -> Value:
        return self._compare("<", other)

    def __le__(self, other: Value | float) -> Value:
        return self._compare("<=", other)

    def __gt__(self, other: Value | float) -> Value:
        return self._compare(">", other)

    def __ge__(self, other: Value | float) -> Value:
        return self._compare(">=", other)

    def equals(self, other: Value | float) -> Value:
        return self._compare("==", other)

    def differs(self, other: Value | float) -> Value:
        return self._compare("!=", other)

    def __bool__(self) -> bool:
        raise TypeError("a Value is not known while emitting; use code.when or select")

    def select(self, chosen: Value | float, otherwise: Value | float) -> Value:
        """On a mask: `chosen` where it is set. At least one of the two is a Value."""
        model = self.like(chosen if isinstance(chosen, Value) else otherwise)
        mask = self.spread(0, self.lanes, model.element.parts) if self.lanes else self
        return model._new(self.code.builder.select(mask.ir, model.like(chosen).ir, model.like(otherwise).ir))

    def at_least(self, bound: Value | float) -> Value:
        """The greater of the two. A NaN in `self` stays."""
        return (self < bound).select(bound, self)

    def at_most(self, bound: Value | float) -> Value:
        """The lesser of the two. A NaN in `self` stays."""
        return (self > bound).select(bound, self)

    def any(self) -> Value:
        """On a mask: whether any lane is set."""
        bits = self.code.builder.bitcast(self.ir, ir.IntType(self.lanes or 1))
        return self._new(self.code.builder.icmp_unsigned("!=", bits, bits.type(0)))

    def as_bits(self) -> Value:
        """On a mask of up to 64 lanes: an int64 with a bit for each, the first lane lowest."""
        builder = self.code.builder
        return self._new(builder.zext(builder.bitcast(self.ir, ir.IntType(self.lanes)), ir_type(I64)), I64)

    def multiply_high(self, other: Value) -> Value:
        """Of unsigned scalars: the upper half of their full product."""
        builder, wide = self.code.builder, ir.IntType(2 * self.element.bits)
        product = builder.mul(builder.zext(self.ir, wide), builder.zext(other.ir, wide))
        return self._new(builder.trunc(builder.lshr(product, wide(self.element.bits)), self.ir.type))

    def trailing_zeros(self) -> Value:
        """Of an integer that is not zero."""
        return self._new(self.code.intrinsic(f"llvm.cttz.{self.suffix}", self.ir.type, self.ir, constant(MASK, 1)))

    def apply(self, name: str, *others: Value | float) -> Value:
        """One of LLVM's lanewise intrinsics, such as "sqrt"."""
        arguments = [self.ir, *(self.like(other).ir for other in others)]
        return self._new(self.code.intrinsic(f"llvm.{name}.{self.suffix}", self.ir.type, *arguments))

    @property
    def suffix(self) -> str:
        """This type as LLVM spells it in an intrinsic's name."""
        scalar = ir_type(self.element.part).intrinsic_name
        return f"v{self.lanes * self.element.parts}{scalar}" if self.lanes else str(scalar)

    def view(self, element: Element) -> Value:
        """The same bits as another type. If the sizes differ, so do the lanes."""
        lanes = (
            self.lanes if element.size == self.element.size else (self.lanes or 1) * self.element.size // element.size
        )
        return self._new(self.code.builder.bitcast(self.ir, ir_type(element, lanes)), element)

    def as_vector(self) -> Value:
        """A scalar as a vector of one lane."""
        return self._new(self.code.builder.bitcast(self.ir, ir_type(self.element, self.lanes or 1)))

    def splat(self, lanes: int) -> Value:
        """A scalar, or the first lane, in every lane."""
        return self.as_vector().shuffle([0] * lanes)

    def shuffle(self, indices: Sequence[int], other: Value | None = None) -> Value:
        """The given lanes of this vector followed by `other`, which has as many."""
        if other is None and list(indices) == list(range(self.lanes)):
            return self
        if self.element.is_complex:
            indices = [2 * index + part for index in indices for part in range(2)]
        mask = ir.Constant(ir.VectorType(LANE_INDEX, len(indices)), [LANE_INDEX(index) for index in indices])
        second = ir.Constant(self.ir.type, None) if other is None else other.ir
        return self._new(self.code.builder.shuffle_vector(self.ir, second, mask))

    def spread(self, part: int, lanes: int, times: int) -> Value:
        """Of each of `lanes` lanes, its real (0) or imaginary (1) `part`, so many `times`. One lane serves for all."""
        parts, own = self.as_vector().view(self.element.part), self.lanes or 1
        return parts.shuffle([lane // times % own * self.element.parts + part for lane in range(lanes * times)])

    def conjugate(self) -> Value:
        """Of complex lanes."""
        word = integer(self.element.size // 2)
        signs = self.code.vector(word, [0, 1 << word.bits - 1] * self.lanes)
        return (self.view(word) ^ signs).view(self.element)

    def crossed(self) -> Value:
        """Of complex lanes: with the real and the imaginary part exchanged."""
        parts = self.view(self.element.part)
        return parts.shuffle([lane ^ 1 for lane in range(parts.lanes)]).view(self.element)

    def times_i(self) -> Value:
        return self.conjugate().crossed()

    def lane(self, index: Value | int) -> Value:
        if self.element.is_complex:
            assert isinstance(index, int)
            return self.shuffle([index])
        place = index.ir if isinstance(index, Value) else LANE_INDEX(index)
        return self._new(self.code.builder.extract_element(self.ir, place))


class Spelled(ir.FormattedConstant):
    """A vector constant in one of LLVM's short forms. llvmlite would spell out every lane, which slows compiling."""

    def __init__(self, vector_type: ir.Type, text: str) -> None:
        self.type, self.constant = vector_type, text


class InstructionSet(Protocol):
    """The operations that differ by CPU. `portable.py` says what each does, and has its exact form."""

    @property
    def rounds_to_bfloat16(self) -> bool: ...
    @property
    def multiplies_by_lane(self) -> bool: ...
    def multiply_add(self, left: Value, right: Value | float, addend: Value | float) -> Value: ...
    def load_groups(self, address: Value, element: Element, group: int, count: int) -> Value: ...
    def broadcast(self, groups: Value, group: int, at: int, times: int) -> Value: ...
    def dot(self, accumulator: Value, left: Value, right: Value) -> Value: ...
    def dot_in_place(self, accumulator: Value, left: Value, right: Value) -> Value: ...
    def matrix_dot(self, accumulator: Value, left: Value, right: Value) -> Value: ...
    def interleave(self, vectors: Sequence[Value]) -> Value: ...
    def load_first(self, address: Value, element: Element, lanes: int, count: Value) -> Value: ...
    def store_first(self, address: Value, value: Value, count: Value) -> None: ...
    def multiply_float16(self, left: Value, right: Value) -> Value: ...
    def float16_to_float32(self, value: Value) -> Value: ...
    def float32_to_float16(self, value: Value) -> Value: ...
    def widen_bfloat16(self, value: Value) -> Value: ...
    def is_subnormal(self, value: Value) -> Value: ...
    def normal_to_bfloat16(self, value: Value) -> Value: ...
    def extreme(self, x: Value, y: Value, *, greatest: bool, keeps_nan: bool) -> Value: ...
    def round(self, value: Value) -> Value: ...
    def times_power_of_two(self, value: Value, exponent: Value) -> Value: ...
    def split_exponent(self, value: Value) -> tuple[Value, Value]: ...
    def finish_streaming(self, code: Emitter) -> None: ...


class Emitter:
    """Constants, loops and branches for any target. Kernels for a CPU are given the subclass `Code`."""

    def __init__(self, builder: ir.IRBuilder, features: CpuFeatures, isa: InstructionSet) -> None:
        self.builder, self.features, self.isa = builder, features, isa
        self.vector_bytes = vector_bytes(features)
        self.linked: list[binding.ModuleRef] = []
        self.loop_hints: list[tuple[Any, ...]] = []  # each is a name in LLVM's `llvm.loop` and its numbers

    def lanes(self, element: Element) -> int:
        """How many of a type fill a register."""
        return self.vector_bytes // element.size

    def constant(self, element: Element, number: float, lanes: int = 0) -> Value:
        if element.is_complex:
            return self.vector(element.part, [number, 0] * max(lanes, 1)).view(element)
        scalar = constant(element, number)
        if not lanes:
            return Value(self, scalar, element)
        return Value(self, Spelled(ir_type(element, lanes), f"splat ({scalar})"), element)

    def vector(self, element: Element, numbers: Sequence[float]) -> Value:
        lanes = [constant(element, number) for number in numbers]
        return Value(self, ir.Constant(ir_type(element, len(lanes)), lanes), element)

    def index(self, value: Value | int) -> Value:
        return value if isinstance(value, Value) else self.constant(I64, value)

    def address(self, word: Value) -> Value:
        """An integer as an address."""
        return Value(self, self.builder.inttoptr(word.ir, ir_type(ADDRESS)), ADDRESS)

    def intrinsic(self, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
        module = self.builder.module
        function_type = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.builder.call(module.globals.get(name) or ir.Function(module, function_type, name), arguments)

    def unrelated(self, value: Value, register: str = "r") -> Value:
        """The same value, hidden from the optimiser, which then recomputes what follows from it.

        `register` is the kind that holds it, in the letters of inline assembly. The default suits an address or index.
        """
        function_type = ir.FunctionType(value.ir.type, [value.ir.type])
        hidden = self.builder.asm(function_type, "", f"={register},0", [value.ir], side_effect=False)
        return Value(self, hidden, value.element)

    def data(self, content: bytes) -> Value:
        """The address of constant bytes."""
        module, name = self.builder.module, f"tilejit.data.{hashlib.sha256(content).hexdigest()[:16]}"
        if name not in module.globals:
            variable = ir.GlobalVariable(module, ir.ArrayType(ir.IntType(8), len(content)), name)
            variable.linkage, variable.global_constant, variable.align = "internal", True, 64
            variable.initializer = variable.value_type(bytearray(content) if any(content) else None)
        return Value(self, self.builder.bitcast(module.globals[name], ir_type(ADDRESS)), ADDRESS)

    def stack(self, size: Value | int) -> Value:
        """The address of `size` bytes in the function's frame, aligned for any vector. It must be known on entry."""
        byte = ir.IntType(8)
        with self.builder.goto_entry_block():
            space = self.builder.alloca(*((ir.ArrayType(byte, size),) if isinstance(size, int) else (byte, size.ir)))
            space.align = self.vector_bytes
        return Value(self, self.builder.bitcast(space, ir_type(ADDRESS)), ADDRESS)

    def _merged(self, models: Sequence[Value], block: ir.Block) -> list[Value]:
        """A phi for each value, with its first incoming edge from `block`."""
        merged = [Value(self, self.builder.phi(model.ir.type), model.element) for model in models]
        self._arrive(merged, models, block)
        return merged

    @staticmethod
    def _arrive(merged: list[Value], values: Sequence[Value], block: ir.Block) -> None:
        for phi, value in zip(merged, values, strict=True):
            phi.ir.add_incoming(value.ir, block)

    def _repeat(self, test: ir.Block) -> None:
        """A loop's back edge, which carries its hints."""
        module, jump = self.builder.module, self.builder.branch(test)
        if self.loop_hints:
            hints = [
                module.add_metadata([f"llvm.loop.{name}", *map(LANE_INDEX, numbers)])
                for name, *numbers in self.loop_hints
            ]
            loop = ir.MDValue(module, [], name=str(len(module.metadata)))
            loop.operands = (loop, *hints)  # LLVM wants each loop's node to begin with itself
            jump.set_metadata("llvm.loop", loop)

    @contextmanager
    def vectorised(self, lanes: int) -> Iterator[None]:
        """Ask LLVM's vectoriser for so many `lanes` in the loops that are emitted meanwhile."""
        usual, self.loop_hints = self.loop_hints, [("vectorize.width", lanes)]
        yield
        self.loop_hints = usual

    @contextmanager
    def _looping(self, start: Value | int, stop: Value | int, step: Value | int, state: list[Value]) -> Iterator[Value]:
        """`state` is updated in place: the body reads this iteration's values and leaves the next one's."""
        builder, before = self.builder, self.builder.block
        test, inside, after = (builder.append_basic_block(name) for name in ("test", "loop", "done"))
        builder.branch(test)
        builder.position_at_end(test)
        index, *carried = merged = self._merged([self.index(start), *state], before)
        builder.cbranch((index < stop).ir, inside, after)
        builder.position_at_end(inside)
        state[:] = carried
        yield index
        following = Value(self, builder.add(index.ir, self.index(step).ir, flags=["nsw"]), I64)
        self._arrive(merged, [following, *state], builder.block)
        self._repeat(test)
        builder.position_at_end(after)
        state[:] = carried

    def loop(self, start: Value | int, stop: Value | int, step: Value | int = 1) -> AbstractContextManager[Value]:
        """`for index in range(start, stop, step)`, with a positive step."""
        return self._looping(start, stop, step, [])

    def fold(
        self,
        start: Value | int,
        stop: Value | int,
        step: Value | int,
        state: Sequence[Value],
        body: Callable[[Value, list[Value]], list[Value]],
    ) -> list[Value]:
        """A loop in which `state = body(index, state)`."""
        carried = list(state)
        with self._looping(start, stop, step, carried) as index:
            carried[:] = body(index, list(carried))
        return carried

    def fold_while(
        self,
        condition: Callable[[list[Value]], Value],
        state: Sequence[Value],
        body: Callable[[list[Value]], list[Value]],
    ) -> list[Value]:
        """`while condition(state): state = body(state)`."""
        builder, before = self.builder, self.builder.block
        test, inside, after = (builder.append_basic_block(name) for name in ("test", "loop", "done"))
        builder.branch(test)
        builder.position_at_end(test)
        merged = self._merged(state, before)
        builder.cbranch(condition(merged).ir, inside, after)
        builder.position_at_end(inside)
        self._arrive(merged, body(list(merged)), builder.block)
        self._repeat(test)
        builder.position_at_end(after)
        return merged

    def when(self, condition: Value, likely: bool | None = None) -> Any:
        """A context whose code runs only if `condition` holds."""
        return self.builder.if_then(condition.ir, likely)

    def fail_if(self, condition: Value, error: type[Exception], message: str) -> None:
        """Stop if `condition` holds. Code in a Numba function raises `error`; other code can only trap."""
        with self.when(condition, likely=False):
            self._fail(error, message)

    def _fail(self, error: type[Exception], message: str) -> None:
        trap = self.builder.module.declare_intrinsic("llvm.trap", fnty=ir.FunctionType(ir.VoidType(), []))
        self.builder.call(trap, [])

    def branch(
        self,
        condition: Value,
        chosen: Callable[[], list[Value] | None],
        otherwise: Callable[[], list[Value] | None],
        likely: bool | None = None,
        odds: int = 99,
    ) -> list[Value]:
        """Run one of two bodies, and give the values that it returned.

        `likely` says which is expected, by `odds` to 1. LLVM takes each loop to run about 30 times, so a rare body with
        nested loops needs long odds, or it is given registers that the common path needs.
        """
        before = self.builder.block
        with self.builder.if_else(condition.ir) as (first_arm, second_arm):
            if likely is not None:
                before.terminator.set_weights([odds, 1] if likely else [1, odds])
            with first_arm:
                first, first_block = chosen() or [], self.builder.block
            with second_arm:
                second, second_block = otherwise() or [], self.builder.block
        merged = self._merged(first, first_block)
        self._arrive(merged, second, second_block)
        return merged

    def switch(
        self, key: Value, bodies: Sequence[Callable[[], list[Value] | None]], cases: Sequence[int] | None = None
    ) -> list[Value]:
        """Run the body whose case equals `key`, or else the last. The cases default to 0, 1, 2 and so on."""
        cases = range(len(bodies)) if cases is None else cases
        if len(bodies) == 1:
            return bodies[0]() or []
        return self.branch(key.equals(cases[0]), bodies[0], lambda: self.switch(key, bodies[1:], cases[1:]))
