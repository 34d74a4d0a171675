"""From a product to bounds on the scores.

The product is of float32 rows, of exact bytes, or of rows that are rounded to int8 with a step each. What it bounds is
`|p|^2 / 2 - q.p`, `-q.p` or `-cos(q, p)`, plus a constant for each query; these sort as the scores do. The bounds are

    lower = offset(p) - weight(q) * weight(p) * sum - error
    upper = lower + 2 * error + margin(q) + margin(p)
    error = radius(q) * norm(p) + norm(q) * radius(p)

By Cauchy and Schwarz, `error` covers any change of a row by up to its `radius`. A float32 sum of `depth` products is
within `depth * 2^-24 * |q| * |p|` of the exact one. `rounding` is twice that factor, with room for the conversions and
for these formulas' own steps. Where `error` is left out, the offset and the margins cover the rounding instead.

A row whose squares may overflow has NaN in its whole summary, and NaN rules nothing out. Underflow is covered by a
floor under the norms.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from ...dtypes import F32, I64, U64
from ...matmul.epilogue.evaluation import Evaluation
from ...matmul.epilogue.sinks import Sink
from ...simd import memory, shuffles
from ...simd.code import Index
from ...simd.convert import convert
from ...simd.routine import Fields
from ...simd.value import Value
from ...tiles.tile import Tile
from ..metrics import COSINE, DOT, HAMMING, SQEUCLIDEAN
from ..records import MAX_BLOCK, Scan

_FIELD_PITCH = (MAX_BLOCK + 208) * F32.size  # room for whole tiles, and no multiple of a page
FLOOR = 2.0**-100  # under a sum of squares
_MOST_SQUARES, _LEAST_COSINE_SQUARES = 2.0**100, 2.0**-60


class Field(IntEnum):
    """A block's summaries have a float32 array for each. A query's `LIMIT` is its k-th least upper bound."""

    OFFSET, WEIGHT, NORM, RADIUS, MARGIN, LIMIT = range(6)

    def place(self, summaries: Value, line: Index) -> Value:
        return summaries + int(self) * _FIELD_PITCH + line * F32.size


Summary = Callable[[Field], Value]


def summary(summaries: Value, line: Index, lanes: int = 0) -> Summary:
    return lambda field: memory.load(field.place(summaries, line), F32, lanes)


def rounding(depth: Value) -> Value:
    return convert(depth + 16, F32) * 2.0**-23


@dataclass(frozen=True)
class Bounds:
    """The formulas, less the terms that a metric does not need."""

    metric: int
    is_rounded: bool

    @property
    def has_error(self) -> bool:
        return self.is_rounded or self.metric == DOT

    def summarise(self, squares: Value, depth: Value, step: Value, residue: Value) -> dict[Field, Value]:
        """From rows' sums of squares. `residue` is the norm of what rounding to multiples of `step` has changed."""
        metric, slack = self.metric, squares.like(rounding(depth))
        is_safe = (squares <= _MOST_SQUARES) & (squares >= (_LEAST_COSINE_SQUARES if metric == COSINE else 0))
        squares, one = is_safe.select(squares, math.nan), is_safe.select(squares.like(1), math.nan)
        unit = 1 / squares.apply("sqrt") if metric == COSINE else one
        margin = slack * (squares + FLOOR if metric == SQEUCLIDEAN else one * (metric == COSINE))
        fields = {Field.OFFSET: squares * 0.5 - margin, Field.WEIGHT: step * unit, Field.MARGIN: margin * 2}
        if self.has_error:
            norm = ((squares + FLOOR).apply("sqrt") + residue) * (1 + slack) * unit
            fields |= {Field.NORM: norm, Field.RADIUS: residue * (1 + slack) * unit + slack * norm}
        return fields

    def _plus_error(self, value: Value, query: Summary, point: Summary, sign: int) -> Value:
        for theirs, ours in ((Field.RADIUS, Field.NORM), (Field.NORM, Field.RADIUS)) if self.has_error else ():
            factor = value.like(query(theirs))
            value = value.code.isa.multiply_add(-factor if sign < 0 else factor * sign, point(ours), value)
        return value

    def lower(self, total: Value, query: Summary, point: Summary) -> Value:
        if self.metric == HAMMING:
            return total
        offset = point(Field.OFFSET) if self.metric == SQEUCLIDEAN else total.like(-0.0)
        if not (self.is_rounded or self.metric == COSINE):
            return self._plus_error(offset - total, query, point, -1)
        value = total.code.isa.multiply_add(-(total * point(Field.WEIGHT)), query(Field.WEIGHT), offset)
        return self._plus_error(value, query, point, -1)

    def upper(self, lower: Value, query: Summary, point: Summary) -> Value:
        """Without the query's margin, which is added last."""
        return self._plus_error(lower + point(Field.MARGIN), query, point, 2)


def first_bits(count: Value) -> Value:
    """A word with its low `count` bits set, where `count` is positive."""
    return (count.like(-1).view(U64) >> 64 - count.at_most(64)).view(I64)


def hit_word(lowers: list[Value], limit: Value, live: Value) -> Value:
    """A bit for each of the first `live` lower bounds that does not exceed the limit."""
    return shuffles.concatenate([~(lower > limit) for lower in lowers]).as_bits() & first_bits(live)


def scan_of(block: Any) -> Any:
    """The product's `Block` leads to the `Scan` by its first base."""
    return Fields.at(Scan, block.bases[0])


@dataclass(frozen=True)
class StoreLowerBounds(Sink):
    """Fills a `Scan`'s bounds and hits."""

    bounds: Bounds

    def put(self, run: Evaluation, x: Tile) -> None:
        code, site, scan = x.code, run.position, scan_of(run.position.block)
        columns = [site.column + vector * x.lanes for vector in range(x.vectors)]
        points = [summary(code.address(scan.point_summaries), column, x.lanes) for column in columns]
        for at, totals in enumerate(x.rows):
            query, row = summary(code.address(scan.query_summaries), site.row + at), site.row + at - scan.row_begin
            lowers = [self.bounds.lower(total, query, point) for total, point in zip(totals, points, strict=True)]
            for column, lower in zip(columns, lowers, strict=True):
                memory.store(code.address(scan.bounds) + row * scan.bounds_pitch + column * F32.size, lower)
            word = row * scan.tiles + site.column // (x.vectors * x.lanes)
            hits = hit_word(lowers, query(Field.LIMIT), scan.columns - site.column)
            memory.store(code.address(scan.hits) + word * I64.size, hits)
