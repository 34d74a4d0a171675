"""What a step of the epilogue works with: the tile's operands, and arithmetic that can watch for overflow."""

from dataclasses import dataclass, field
from functools import partial

from llvmlite import ir

from ...dtypes import I64, Element
from ...simd import memory
from ...simd.value import MASK, Value, ir_type
from ...tiles.tile import Tile
from .access import Access, TilePosition
from .bounds import Bounds


def outside(tile: Tile, bounds: Bounds) -> list[Tile]:
    """Masks of the integers below and above the bounds, but none for a side that their type cannot pass."""
    low, high = tile.element.limits
    below = [tile.map(lambda x: x < bounds.low)] if low < bounds.low else []
    return below + ([tile.map(lambda x: x > bounds.high)] if high > bounds.high else [])


def _overflows(operation: str, x: Value, y: Value) -> Value:
    pair = ir.LiteralStructType([x.ir.type, ir_type(MASK, x.lanes)])
    outcome = x.code.intrinsic(f"llvm.{operation}.with.overflow.{x.suffix}", pair, x.ir, y.ir)
    return Value(x.code, x.code.builder.extract_value(outcome, 1), MASK)


def _product_may_overflow(x: Value, y: Value) -> Value:
    """Whether two int64 have more than 62 bits between them. The exact test would take the vectors apart."""
    zeros = y.code.intrinsic(f"llvm.ctlz.{y.suffix}", y.ir.type, (y ^ y >> 63).ir, ir_type(MASK)(0))
    room = Value(y.code, zeros, I64) - 2
    return (room < 0) | ((x ^ x >> 63) >> room.at_least(0)).differs(0)


@dataclass(frozen=True)
class Evaluation:
    """One pass of a tile through the steps, in the `working` type.

    Integers wrap. If it `is_guarded`, each lane that does, or comes close, is set in one of the masks in `overflows`.
    """

    position: TilePosition
    accesses: dict[int, Access]
    working: Element
    is_guarded: bool = False
    overflows: list[Tile] = field(default_factory=list)

    def stored(self, slot: int) -> Tile:
        """An operand in its own type."""
        access = self.accesses[slot]
        return self.position.load(access, access.element.native_order)

    def load(self, slot: int, element: Element) -> Tile:
        if self.is_guarded and not Bounds.of(self.accesses[slot].element).fits(element):
            return self.convert(self.stored(slot), element)
        return self.position.load(self.accesses[slot], element)

    def factor(self, slot: int, element: Element) -> Tile:
        """An operand to multiply `element` by. A real one stays real, so that it scales each complex part alone."""
        return self.load(slot, element if self.accesses[slot].element.is_complex else element.part)

    def convert(self, tile: Tile, element: Element) -> Tile:
        if self.is_guarded:
            self.overflows.extend(outside(tile, Bounds.of(element)))
        return tile.converted(element)

    def add(self, tile: Tile, other: Tile) -> Tile:
        if self.is_guarded:
            self.overflows.append(tile.map(partial(_overflows, "sadd"), other))
        return tile.map(Value.__add__, other)

    def multiply(self, tile: Tile, factors: Tile) -> Tile:
        if self.is_guarded:
            test = _product_may_overflow if tile.element == I64 else partial(_overflows, "smul")
            self.overflows.append(tile.map(test, factors))
        return tile.map(Value.__mul__, factors)

    def any_of(self, masks: list[Tile]) -> Value:
        """Whether a mask is set in any lane that lies within the result."""
        live, lanes = self.position.live, self.position.lanes
        found = masks[0].code.constant(MASK, 0, lanes)
        for *whole, last in (row for tile in masks for row in tile.rows):
            for mask in whole:
                found |= mask
            found |= last if live is None else last & memory.first_lanes(live, lanes)
        return found.any()

    def require(self, tile: Tile, bounds: Bounds, status: int) -> None:
        """Fail the call with `status` unless the integers lie within the bounds."""
        if masks := outside(tile, bounds):
            self.position.fail(self.any_of(masks), status)
