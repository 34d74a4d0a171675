"""The filter for one neighbour of many queries, as in k-means. The points are its product's rows.

Each query then has a lane, which keeps its least lower bound, that point, and the runner-up's bound. If that is beyond
the query's limit, as it nearly always is, the one point is all that a block leaves to score. Many short points compete
in teams instead: only a team's least bound is compared, and the whole of the winning team is scored.
"""

import math
from dataclasses import dataclass, replace
from functools import partial, reduce

from ....hwinfo import CpuFeatures
from ...dtypes import F32, I32, I64
from ...matmul.epilogue.access import TilePosition
from ...matmul.forms.contract import Block
from ...matmul.forms.outer import OuterKernel
from ...simd import memory, shuffles
from ...simd.code import Code, Index, State
from ...simd.convert import convert
from ...simd.routine import Fields, Routine
from ...simd.value import Value
from ...tiles.reduce import greater
from ..records import CANDIDATE_BYTES, MAX_LANES, Scan
from .bounds import Bounds, Field, first_bits, scan_of, summary
from .candidates import put_candidate

_KEPT = F32, F32, I32  # the least bound, the runner-up's, and the winner's first point


def _places(bounds: Value, query: Index) -> list[Value]:
    return [bounds.code.address(bounds) + (query + at * MAX_LANES) * F32.size for at in range(len(_KEPT))]


def _updated(lower: Value, number: Value, best: Value, second: Value, winner: Value) -> State:
    """With one comparison for both the bound and the winner, LLVM would blend where an instruction takes the least."""
    return [lower.at_most(best), second.at_most(lower.at_least(best)), (lower < best).select(number, winner)]


@dataclass(frozen=True)
class KeepLeast(Routine):
    """Takes each panel of a `Block`'s queries past all its points, in `tiles`, and fills its `Scan`'s bounds.

    They mean nothing if the query or any point has NaN for a summary.
    """

    tiles: OuterKernel
    bounds: Bounds
    team: int

    @property
    def features(self) -> CpuFeatures:
        return self.tiles.features

    def emit(self, code: Code, *words: Value) -> None:
        block, tiles, zero = Fields.at(Block, words[0]), self.tiles, code.index(0)
        scan, whole = scan_of(block), block.row_end - block.row_end % tiles.rows
        with code.loop(0, block.column_end, tiles.columns) as column:
            firsts = [column + vector * tiles.lanes for vector in range(tiles.vectors)]
            queries = [summary(code.address(scan.query_summaries), scan.row_begin + at, tiles.lanes) for at in firsts]

            def one_tile(rows: int, row: Value, state: State) -> State:
                site = TilePosition(block, zero, row, column, rows, tiles.vectors, tiles.lanes, None)
                left = code.address(block.left) + row * block.left_stride
                sums = replace(tiles, rows=rows).product(block, site, left, code.address(block.right)).rows
                points = [summary(code.address(scan.point_summaries), row + at) for at in range(rows)]
                (number, *kept), size = state, min(self.team, rows)
                for first in range(0, rows, size):
                    for vector, query in enumerate(queries):
                        team = (
                            self.bounds.lower(sums[at][vector], query, points[at]) for at in range(first, first + size)
                        )
                        own = slice(len(_KEPT) * vector, len(_KEPT) * (vector + 1))
                        kept[own] = _updated(reduce(Value.at_most, team), number, *kept[own])
                    number += size
                return [number, *kept]

            nothing = [code.constant(each, math.inf if each == F32 else 0, tiles.lanes) for each in _KEPT]
            state = code.fold(
                0, whole, tiles.rows, nothing[-1:] + nothing * tiles.vectors, partial(one_tile, tiles.rows)
            )
            _, *kept = code.fold(whole, block.row_end, 1, state, partial(one_tile, 1))
            for place, value in zip((place for at in firsts for place in _places(scan.bounds, at)), kept, strict=True):
                memory.store(place, value)


@dataclass(frozen=True)
class WinnerCollector(Routine):
    """Appends each query's winners to the candidates at an address, or all the block's points if they are in doubt."""

    arguments = 2

    features: CpuFeatures
    bounds: Bounds
    team: int

    def emit(self, code: Code, *words: Value) -> Value:
        scan, lanes = Fields.at(Scan, words[0]), code.lanes(F32)
        queries, points = code.address(scan.query_summaries), code.address(scan.point_summaries)

        def greatest(field: Field) -> Value:
            def step(first: Value, known: State) -> State:
                return [greater(known[0], memory.load(field.place(points, first), F32, lanes, scan.columns - first))]

            return shuffles.reduce(code.fold(0, scan.columns, lanes, [code.constant(F32, 0, lanes)], step)[0], greater)

        loosest = {
            field: greatest(field) for field in (Field.MARGIN, Field.NORM, Field.RADIUS)
        }  # serves for any winner
        is_bounded = loosest[Field.MARGIN] >= 0

        def collect(first: Value, end: State) -> State:
            places, query = _places(scan.bounds, first - scan.row_begin), summary(queries, first, lanes)
            best, second = (is_bounded.splat(lanes).select(memory.load(at, F32, lanes), math.nan) for at in places[:2])
            limit = scan.is_first.differs(0).splat(lanes).select(math.inf, query(Field.LIMIT))
            limit = limit.at_most(self.bounds.upper(best, query, loosest.__getitem__) + query(Field.MARGIN))
            memory.store(Field.LIMIT.place(queries, first), limit)
            memory.store(places[0], best)
            settled, live = (second > limit).as_bits(), (~(best > limit)).as_bits() & first_bits(scan.row_end - first)

            def append(is_settled: bool, state: State) -> State:
                lane = state[0].trailing_zeros()
                lower, _, winner = (
                    memory.load(at + lane * F32.size, each) for at, each in zip(places, _KEPT, strict=True)
                )

                def put(column: Value, end: State) -> State:
                    put_candidate(code.address(end[0]), scan.first_point + column, first + lane, lower)
                    return [end[0] + CANDIDATE_BYTES]

                begin = convert(winner, I64) if is_settled else code.index(0)
                stop = (begin + self.team).at_most(scan.columns) if is_settled else scan.columns
                end = (
                    put(begin, state[1:])
                    if is_settled and self.team == 1
                    else code.fold(begin, stop, 1, state[1:], put)
                )
                return [state[0] & state[0] - 1, *end]

            for is_settled, bits in (True, live & settled), (False, live & ~settled):
                _, *end = code.fold_while(lambda state: state[0].differs(0), [bits, *end], partial(append, is_settled))
            return end

        return code.fold(scan.row_begin, scan.row_end, lanes, [words[1]], collect)[0]
