"""Turns a function that checks Numba types and returns a `Lowering` into an operation for `@njit` code."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.core.typing.templates import AbstractTemplate, signature
from numba.extending import lower_builtin

from ... import hwinfo
from ..dtypes import BOOL, I64
from ..jit import numba_internals
from ..jit.signals import signals_deferred
from ..simd.code import Code
from ..simd.convert import convert
from ..simd.value import ADDRESS, MASK, Value, ir_type
from ..tiles.tile import Tile
from . import checks, forwarding, marks
from .forwarding import Source
from .kinds import Kind, StaticType, TileType
from .operands import PackedType


class Lowering(NamedTuple):
    """`result` is a kind, a Numba type or None. `emit(code, *arguments)` gives a tile, a source, a value or None.

    It receives a `TileArg` for a tile, an `Array` for an array, a `Value` for a number, and a kind or sampler as it is.
    """

    result: Any
    emit: Callable[..., Any]


class _CodeInNumba(Code):
    """Emits into a user's function, which Numba is lowering in `context`."""

    def __init__(self, context: Any, builder: ir.IRBuilder) -> None:
        super().__init__(builder, hwinfo.tile_features())
        self.context = context
        # Numba's optimiser would unroll and vectorise our loops, which costs compile time and the sums' registers.
        self.loop_hints = [("unroll.disable",), ("disable_nonforced",)]

    def _fail(self, error: type[Exception], message: str) -> None:
        self.context.call_conv.return_user_exc(self.builder, error, (message,))


@dataclass(frozen=True)
class TileArg:
    """A tile argument."""

    code: Code
    kind: Kind
    vectors: ir.Value
    context: Any

    def tile(self) -> Tile:
        kind, extract = self.kind, self.code.builder.extract_value
        return Tile.build(
            kind.rows,
            kind.vectors,
            lambda row, at: Value(self.code, extract(self.vectors, [0, row * kind.vectors + at]), kind.element),
        )


class Array(NamedTuple):
    """An array argument. `strides` are in bytes, and are Python integers where the layout fixes them."""

    address: Value
    shape: list[Value]
    strides: list[Value | int]


def _array(code: Code, context: Any, array: Any, value: ir.Value) -> Array:
    builder = code.builder
    struct = context.make_array(array)(context, builder, value)
    shape = [Value(code, extent, I64) for extent in cgutils.unpack_tuple(builder, struct.shape)]
    strides: list[Value | int] = [Value(code, step, I64) for step in cgutils.unpack_tuple(builder, struct.strides)]
    if array.layout != "A":
        strides[-1 if array.layout == "C" else 0] = context.get_abi_sizeof(context.get_data_type(array.dtype))
    return Array(Value(code, builder.bitcast(struct.data, ir_type(ADDRESS)), ADDRESS), shape, strides)


def _decoded(code: Code, context: Any, given: Any, value: ir.Value) -> Any:
    if isinstance(given, TileType):
        return TileArg(code, given.kind, value, context)
    if isinstance(given, StaticType):
        return given.value
    if isinstance(given, PackedType):
        return cgutils.create_struct_proxy(given)(context, code.builder, value)
    if isinstance(array := checks.array_of(given), types.Array):
        return _array(code, context, array, value if array is given else code.builder.extract_value(value, 0))
    if checks.is_number(given):
        element = checks.number_element(given)
        if isinstance(given, types.IntegerLiteral):
            return code.constant(element, given.literal_value)
        return convert(Value(code, value, MASK), BOOL) if element == BOOL else Value(code, value, element)
    if isinstance(given, types.SliceType):
        bounds = context.make_helper(code.builder, given, value)
        return slice(*(Value(code, bound, I64) for bound in (bounds.start, bounds.stop, bounds.step)))
    if isinstance(given, types.BaseTuple):
        parts = cgutils.unpack_tuple(code.builder, value)
        return [_decoded(code, context, *part) for part in zip(given, parts, strict=True)]
    return None


def _encoded(code: Code, tile_type: TileType, tile: Tile) -> ir.Value:
    vectors = tile_type.struct_type(ir.Undefined)
    for index, value in enumerate(tile.values):
        vectors = code.builder.insert_value(vectors, value.ir, [0, index])
    return vectors


def _keep_exact(start: forwarding.Position) -> None:
    """`fastmath=True` would break `exp` and masking with infinities. Numba skips an instruction that has any flag."""
    for instruction in start.instructions_since():
        if instruction.opname in ("fadd", "fsub", "fmul", "fdiv", "frem", "fcmp"):
            instruction.flags.append("")


def lowering_of(plan_for: Callable[..., Lowering]) -> Callable[..., Any]:
    """The function with which Numba lowers a call."""

    @signals_deferred()
    def lower(context: Any, builder: ir.IRBuilder, typed: Any, values: Any) -> ir.Value:
        code = _CodeInNumba(context, builder)
        marks.stamp(builder)
        for kind in (each.kind for each in (typed.return_type, *typed.args) if isinstance(each, TileType)):
            marks.leave_mark(builder.module, "tile", kind.role, kind.element, kind.rows, kind.columns)
        arguments = list(zip(typed.args, values, strict=True))
        start = forwarding.Position.of(builder)
        result = plan_for(*typed.args).emit(code, *(_decoded(code, context, *each) for each in arguments))
        if context.fastmath:
            _keep_exact(start)
        if isinstance(result, Source):
            vectors = _encoded(code, typed.return_type, result.tile())
            forwarding.remember(builder, vectors, result, arguments)
            return vectors
        if isinstance(result, Tile):
            return _encoded(code, typed.return_type, result)
        return context.get_dummy_value() if result is None else result.ir

    return lower


@signals_deferred()
def _signature(plan_for: Callable[..., Lowering], given: Any) -> Any:
    try:
        result = plan_for(*given).result
    except ValueError as error:  # a kind beyond the limits
        raise TypingError(str(error)) from None
    return signature(TileType(result) if isinstance(result, Kind) else result or types.none, *given)


def compile_calls(callee: Any, plan_for: Callable[..., Lowering]) -> None:
    """Let `@njit` code call `callee` with the parameters of `plan_for`."""
    parameters = inspect.signature(plan_for)

    class Template(AbstractTemplate):
        key, prefer_literal = staticmethod(callee), True

        def generic(self, positional: Any, keywords: Any) -> Any:
            try:
                bound = parameters.bind(*positional, **keywords)
            except TypeError as error:
                raise TypingError(f"{callee.__name__}: {error}") from None
            given = [
                bound.arguments.get(name)
                if name in bound.arguments
                else types.maybe_literal(each.default) or types.none
                for name, each in parameters.parameters.items()
            ]
            return _signature(plan_for, given).replace(pysig=parameters)

    numba_internals.infer_global(callee, types.Function(Template))
    lower_builtin(callee, types.VarArg(types.Any))(lowering_of(plan_for))


def operation(plan_for: Callable[..., Lowering]) -> Callable[..., Any]:
    """The public function. Called from Python, it explains itself."""

    @wraps(plan_for)
    def only_compiled(*arguments: Any, **keywords: Any) -> Any:
        advice = f"call it inside an @njit function{numba_internals.unless_jit_is_disabled()}"
        raise TypeError(f"subgroup.{plan_for.__name__} works on registers, so {advice}")

    compile_calls(only_compiled, plan_for)
    return only_compiled


def compile_operator(function: Any, plan_for: Callable[..., Lowering], *patterns: tuple[Any, ...]) -> None:
    """Give one of Python's operators a meaning for operands that fit any of these patterns of type classes."""

    @numba_internals.infer_global(function)
    class Template(AbstractTemplate):
        prefer_literal = True

        def generic(self, given: Any, keywords: Any) -> Any:
            fits = any(len(given) == len(each) and all(map(isinstance, given, each)) for each in patterns)
            return _signature(plan_for, given) if fits else None

    for pattern in patterns:
        lower_builtin(function, *pattern)(lowering_of(plan_for))


def index(value: Value) -> Value:
    """Any integer argument in 64 bits."""
    return convert(value, I64)
