"""What a kernel is told of its operands, and what both ways of walking them have in common."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from functools import reduce
from operator import or_
from typing import Any

from ...dtypes import BF16, F64, Element
from ...jit.records import CACHE_LINE, Record, record
from ...simd import memory
from ...simd.code import Code, Index, State
from ...simd.convert import convert
from ...simd.value import Value
from ...tiles.arithmetic import working_type
from .rows import Pass, Rows

# A sum starts afresh after this many steps, so that its rounding errors do not grow with the length.
_BLOCK_STEPS = 64


@record
class Patch(Record):
    """`rows` rows of `columns` elements. In bytes, a row's elements lie a `step` apart, and the rows a `stride`.

    Prefetches reach `ahead` of the elements in use. `columns` is less than `length` for a part of split rows, and
    the fields from `stage` on are for those alone. `eps` has the bits of a float64.
    """

    x: int
    out: int
    weight: int
    bias: int
    x_step: int
    out_step: int
    weight_step: int
    bias_step: int
    x_stride: int
    out_stride: int
    x_ahead: int
    out_ahead: int
    rows: int
    columns: int
    length: int
    eps: int
    scratch: int
    stage: int
    part: int
    parts: int


class Access(Enum):
    """How a vector's elements get from memory to its lanes, or back."""

    ADJACENT = "whole vectors"
    STRIDED = "one by one"
    TRANSPOSED = "transposed in registers"
    STREAMED = "whole vectors, past the caches"


@dataclass(frozen=True)
class Stream:
    """One operand's type and access."""

    element: Element
    access: Access


@dataclass(frozen=True)
class Streams:
    x: Stream
    out: Stream
    weight: Stream | None
    bias: Stream | None

    @property
    def working(self) -> Element:
        return working_type(self.x.element.native_order)


class Strip(Rows):
    """A few neighbouring rows that are computed together."""

    def __init__(self, code: Code, patch: Any, streams: Streams, is_whole: bool) -> None:
        self.code, self.patch, self.streams = code, patch, streams
        self.is_whole = self.keeps = is_whole
        self.element = streams.working
        self.lanes = code.lanes(self.element)
        self.eps, self.length = patch.eps.view(F64), convert(patch.length, F64)
        # These change while emitting: the reductions so far, and whether the next reads what an earlier one kept.
        self.passes, self.is_kept = 0, False

    def _spacing(self, stream: Stream, step: Value) -> Value:
        """The bytes between a vector's elements, as a constant where they are adjacent."""
        return step if stream.access == Access.STRIDED else self.code.index(stream.element.size)

    def _prefetch(self, x: Value, out: Value, vectors: int, is_writing: bool) -> None:
        """The second pass finds the rows in cache, which would leave memory idle. So it fetches what comes next."""
        streams, patch = self.streams, self.patch
        if self.passes + is_writing != 2:
            return
        for at in range(0, vectors * self.lanes * streams.x.element.size, CACHE_LINE):
            if streams.x.access == Access.ADJACENT:
                memory.prefetch(x + patch.x_ahead + at)
            if streams.out.access == Access.ADJACENT and self.is_whole and not is_writing:
                memory.prefetch(out + patch.out_ahead + at)

    def _read(self, stream: Stream, address: Value, step: Value, count: Value | None = None) -> Value:
        """A vector in the working type. `step` is used if the stream is strided."""
        if stream.access == Access.STRIDED and count is None:
            loaded = memory.gather(address, stream.element, self.lanes, step)
        else:
            loaded = memory.load(address, stream.element, self.lanes, count, self._stride(stream, step))
        return convert(self.code.isa.widen_bfloat16(loaded) if loaded.element == BF16 else loaded, self.element)

    def _rounded(self, results: State) -> State:
        """In the type of `out`. One branch to bfloat16's exact form is quicker than that form itself."""
        element, isa = self.streams.out.element, self.code.isa

        def exact() -> State:
            return [convert(result, element) for result in results]

        if element != BF16 or not isa.rounds_to_bfloat16:
            return exact()
        has_subnormals = reduce(or_, map(isa.is_subnormal, results)).any()
        return self.code.branch(has_subnormals, exact, lambda: list(map(isa.normal_to_bfloat16, results)), likely=False)

    def _store(self, places: State, results: State, step: Value, count: Value | None = None) -> None:
        out = self.streams.out
        for place, rounded in zip(places, self._rounded(results), strict=True):
            if out.access == Access.STREAMED and count is None:
                memory.stream(place, rounded)
            else:
                memory.store(place, rounded, count, self._stride(out, step), swapped=out.element.swapped)

    @staticmethod
    def _stride(stream: Stream, step: Value) -> Value | None:
        return step if stream.access == Access.STRIDED else None

    def _affine(self, results: State, read: Callable[[Stream, Value, Value], Value]) -> State:
        """`read(stream, start, step)` gives the weights, or the biases, that meet these results."""
        streams, patch, code = self.streams, self.patch, self.code
        weight = read(streams.weight, code.address(patch.weight), patch.weight_step) if streams.weight else None
        bias = read(streams.bias, code.address(patch.bias), patch.bias_step) if streams.bias else None
        if weight is None:
            return results if bias is None else [result + bias for result in results]
        return [result * weight if bias is None else code.isa.multiply_add(result, weight, bias) for result in results]

    def _neutral(self, reduction: Pass, copies: int) -> State:
        return [self.code.constant(self.element, reduction.neutral, self.lanes)] * (reduction.count * copies)

    def _fold_in_blocks(
        self, reduction: Pass, stop: Index, step: int, neutral: State, body: Callable[[Value, State], State]
    ) -> State:
        code, block = self.code, _BLOCK_STEPS * step
        if not reduction.is_sum:
            return code.fold(0, stop, step, neutral, body)

        def add_block(start: Value, totals: State) -> State:
            return reduction.merge(totals, code.fold(start, (start + block).at_most(stop), step, neutral, body))

        return code.fold(0, stop, block, neutral, add_block)


def chunks(values: State, size: int) -> list[State]:
    return [values[at : at + size] for at in range(0, len(values), size)]
