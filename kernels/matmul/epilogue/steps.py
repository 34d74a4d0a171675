"""What happens to a tile of sums on its way to `out`, while it is still in registers."""

from dataclasses import dataclass

from llvmlite import ir

from ...activation.functions import BUILTINS
from ...activation.user_function import UserFunction
from ...dtypes import F32, I32, I64, U64, Element
from ...runtime.call import OUT
from ...simd import memory
from ...simd.convert import convert
from ...simd.value import MASK, Value, ir_type
from ...tiles.tile import Tile
from ..failures import ACTIVATION_RAISED, OVERFLOW
from ..slots import ALPHA, BETA, BIAS, OUT_ZERO, PARAMETER, RESIDUAL, UPPER
from .access import Access, TilePosition


@dataclass(frozen=True)
class Epilogue:
    """Sums arrive as `total`. The steps run in `working`, but an `exact_bias` is added to the total first.

    If `checked`, integers that do not fit the result are an error. If `requantizes`, floats are rounded to it.
    """

    accesses: tuple[Access, ...]
    total: Element
    working: Element
    activation: str | UserFunction | None
    exact_bias: bool
    checked: bool
    requantizes: bool

    @property
    def has_user_code(self) -> bool:
        return isinstance(self.activation, UserFunction)

    def access(self, slot: int) -> Access | None:
        return next((access for access in self.accesses if access.slot == slot), None)

    def finish(self, site: TilePosition, tile: Tile) -> None:
        out, faults = self.access(OUT), _Faults(site, self.checked)
        assert out is not None
        if self.exact_bias and (bias := self.access(BIAS)):
            tile = faults.combine("add", tile, faults.load(bias, self.total))
        tile = tile.converted(self.working)
        if alpha := self.access(ALPHA):
            tile = faults.combine("mul", tile, faults.load(alpha, self.working))
        if beta := self.access(BETA):
            tile = tile.map(lambda x, y, z: x + y * z, site.load(beta, self.working), site.load(out, self.working))
        for slot in (RESIDUAL,) if self.exact_bias else (BIAS, RESIDUAL):
            if addend := self.access(slot):
                tile = faults.combine("add", tile, faults.load(addend, self.working))
        tile = self._activated(site, tile, faults)
        if self.requantizes:
            tile = self._requantized(site, tile, out.element.native_order)
        faults.conclude(tile, out.element.native_order)
        site.window(out).store(tile)

    def _activated(self, site: TilePosition, tile: Tile, faults: "_Faults") -> Tile:
        if self.activation is None:
            return tile
        if isinstance(self.activation, UserFunction):
            tile, raised = self.activation.apply(tile, site.live, site.block.call.place_of("failing_input"))
            site.fail(raised, ACTIVATION_RAISED)
            return tile
        accesses = [access for access in self.accesses if access.slot in (PARAMETER, UPPER)]
        if self.activation == "Clamp" and not self.working.is_float:  # a bound beyond the type's range must not wrap
            low, high = max(self.working.limits[0], I64.limits[0]), min(self.working.limits[1], I64.limits[1])
            bounds = [site.load(access, I64).map(lambda x: x.at_least(low).at_most(high)) for access in accesses]
            parameters = [bound.converted(self.working) for bound in bounds]
        else:
            parameters = [site.load(access, self.working) for access in accesses]
        if self.activation == "PReLU" and self.checked:
            faults.combine("mul", tile.map(lambda x: x.at_most(0)), *parameters)
        return tile.map(BUILTINS[self.activation].apply, *parameters)

    def _requantized(self, site: TilePosition, tile: Tile, result: Element) -> Tile:
        def to_byte(x: Value, zero: Value) -> Value:
            low, high = (convert(limit - zero, F32) for limit in result.limits)
            within = (x > low).select(x, low)  # NaN has no level of its own, and takes the lowest
            # The addition rounds to nearest-even, and leaves the whole number in the low bits.
            return ((within < high).select(within, high) + 1.5 * 2**23).view(I32) + zero

        zero = self.access(OUT_ZERO)
        return tile.map(to_byte, site.load(zero, I32) if zero else tile.map(lambda x: x.view(I32).like(0)))


class _Faults:
    """Does the epilogue's additions and multiplications, and if `checked` notes each int64 overflow."""

    def __init__(self, site: TilePosition, checked: bool) -> None:
        self.site, self.checked = site, checked
        self.found: list[Tile] = []

    def load(self, access: Access, element: Element) -> Tile:
        tile = self.site.load(access, element)
        if self.checked and access.element.native_order == U64:
            self.found.append(tile.map(lambda x: x < 0))
        return tile

    def combine(self, operation: str, tile: Tile, other: Tile) -> Tile:
        def overflows(x: Value, y: Value) -> Value:
            pair = ir.LiteralStructType([x.ir.type, ir_type(MASK, x.lanes)])
            outcome = x.code.intrinsic(f"llvm.s{operation}.with.overflow.{x.suffix}", pair, x.ir, y.ir)
            return Value(x.code, x.code.builder.extract_value(outcome, 1), MASK)

        if self.checked:
            self.found.append(tile.map(overflows, other))
        return tile.map(Value.__add__ if operation == "add" else Value.__mul__, other)

    def conclude(self, tile: Tile, result: Element) -> None:
        if not self.checked:
            return
        self.found.append(tile.map(lambda x: convert(convert(x, result), I64).differs(x)))
        failed = tile.code.constant(MASK, 0, tile.lanes)
        for row in (row for found in self.found for row in found.rows):
            for mask in row[:-1]:
                failed |= mask
            failed |= row[-1] if self.site.live is None else row[-1] & memory.first_lanes(self.site.live, tile.lanes)
        self.site.fail(failed.any(), OVERFLOW)
