"""The function that is being emitted: its constants, loops and branches."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from llvmlite import binding, ir

from ...hwinfo import CpuFeatures
from ..dtypes import I64, Element
from ..registry import vector_bytes
from .arm import Neon
from .portable import Portable
from .value import ADDRESS, Value, constant, ir_type
from .x86 import X86

Index = Value | int
State = list[Value]


class _Splat(ir.FormattedConstant):
    """A vector constant in LLVM's short form. llvmlite would spell out every lane, which slows compiling."""

    def __init__(self, vector_type: ir.Type, scalar: ir.Constant) -> None:
        self.type, self.constant = vector_type, f"splat ({scalar})"


class Code:
    """Emits into `builder`, using no instruction beyond `features`. `isa` has the operations that differ by CPU."""

    def __init__(self, builder: ir.IRBuilder, features: CpuFeatures) -> None:
        self.builder, self.features = builder, features
        self.isa = (X86 if features.sse2 else Neon if features.neon else Portable)(features)
        self.vector_bytes = vector_bytes(features)
        self.linked: list[binding.ModuleRef] = []

    def lanes(self, element: Element) -> int:
        """How many of a type fill a register."""
        return self.vector_bytes // element.size

    def constant(self, element: Element, number: float, lanes: int = 0) -> Value:
        scalar = constant(element, number)
        if not lanes:
            return Value(self, scalar, element)
        return Value(self, _Splat(ir_type(element, lanes), scalar), element)

    def vector(self, element: Element, numbers: Sequence[float]) -> Value:
        lanes = [constant(element, number) for number in numbers]
        return Value(self, ir.Constant(ir_type(element, len(lanes)), lanes), element)

    def index(self, value: Index) -> Value:
        return value if isinstance(value, Value) else self.constant(I64, value)

    def address(self, word: Value) -> Value:
        """An integer as an address."""
        return Value(self, self.builder.inttoptr(word.ir, ir_type(ADDRESS)), ADDRESS)

    def intrinsic(self, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
        module = self.builder.module
        function_type = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.builder.call(module.globals.get(name) or ir.Function(module, function_type, name), arguments)

    def unrelated(self, value: Value) -> Value:
        """The same address or index, but LLVM cannot tell. So it keeps nothing that follows from it in a register."""
        function_type = ir.FunctionType(value.ir.type, [value.ir.type])
        return Value(self, self.builder.asm(function_type, "", "=r,0", [value.ir], side_effect=False), value.element)

    def stack(self, size: int) -> Value:
        """The address of `size` bytes in the function's frame, aligned for any vector."""
        with self.builder.goto_entry_block():
            space = self.builder.alloca(ir.ArrayType(ir.IntType(8), size))
            space.align = self.vector_bytes
        return Value(self, self.builder.bitcast(space, ir_type(ADDRESS)), ADDRESS)

    def _merged(self, models: Sequence[Value], block: ir.Block) -> State:
        merged = [Value(self, self.builder.phi(model.ir.type), model.element) for model in models]
        self._arrive(merged, models, block)
        return merged

    @staticmethod
    def _arrive(merged: State, values: Sequence[Value], block: ir.Block) -> None:
        for phi, value in zip(merged, values, strict=True):
            phi.ir.add_incoming(value.ir, block)

    def _repeat(self, test: ir.Block) -> ir.Instruction:
        return self.builder.branch(test)

    @contextmanager
    def _looping(self, start: Index, stop: Index, step: Index, state: State) -> Iterator[Value]:
        """Inside, `state` holds this round's values, and is to be left with the next. Afterwards it holds the last."""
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

    def loop(self, start: Index, stop: Index, step: Index = 1) -> AbstractContextManager[Value]:
        """`for index in range(start, stop, step)`, with a positive step."""
        return self._looping(start, stop, step, [])

    def fold(
        self, start: Index, stop: Index, step: Index, state: Sequence[Value], body: Callable[[Value, State], State]
    ) -> State:
        """A loop in which `state = body(index, state)`."""
        carried = list(state)
        with self._looping(start, stop, step, carried) as index:
            carried[:] = body(index, list(carried))
        return carried

    def fold_while(
        self, condition: Callable[[State], Value], state: Sequence[Value], body: Callable[[State], State]
    ) -> State:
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
        chosen: Callable[[], State | None],
        otherwise: Callable[[], State | None],
        likely: bool | None = None,
        odds: int = 99,
    ) -> State:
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
        self, key: Value, bodies: Sequence[Callable[[], State | None]], cases: Sequence[int] | None = None
    ) -> State:
        """Run the body whose case equals `key`, or else the last. The cases default to 0, 1, 2 and so on."""
        cases = range(len(bodies)) if cases is None else cases
        if len(bodies) == 1:
            return bodies[0]() or []
        return self.branch(key.equals(cases[0]), bodies[0], lambda: self.switch(key, bodies[1:], cases[1:]))
