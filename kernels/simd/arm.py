"""What AArch64's vector extensions do better than the portable forms."""

from collections.abc import Sequence

from ..dtypes import BF16, F16, F32, F64, I8, I16, I32, U8, U16, Element, integer
from . import arm_edges, memory, shuffles
from .convert import convert
from .portable import Portable, as_bfloat, as_half
from .value import LANE_INDEX, Spelled, Value, ir_type

_SIGNS = {(I8, I8): "s", (U8, U8): "u", (U8, I8): "us"}  # as the byte instructions' names begin


def _call(name: str, accumulator: Value, left: Value, right: Value) -> Value:
    code = accumulator.code
    factors = [as_bfloat(side) if side.element == BF16 else side.ir for side in (left, right)]
    result = code.intrinsic(f"llvm.aarch64.neon.{name}", accumulator.ir.type, accumulator.ir, *factors)
    return Value(code, result, accumulator.element)


def _lane_type(element: Element, group: int) -> Element:
    """In which LLVM must see a group being broadcast, to fold that into the multiply-add."""
    if group == 1 or element == I16:
        return element.part
    return F32 if (element, group) == (BF16, 2) else integer(group * element.size)


def _halves(pairs: Value) -> list[Value]:
    """The even and the odd lanes of int16. Narrowing takes the pipes that widening multiplications leave idle."""
    words = pairs.view(I32)
    return [convert(half, U16).view(I16) for half in (words, words >> 16)]


class Neon(Portable):
    @property
    def fuses_multiply_add(self) -> bool:
        return True

    @property
    def converts_float16(self) -> bool:
        return True

    @property
    def multiplies_by_lane(self) -> bool:
        return True

    def load_groups(self, address: Value, element: Element, group: int, count: int) -> Value:
        """Hidden from LLVM, which would broadcast with `ld1r`. That takes no offset, so each row would need an addition
        in each step.
        """
        code, size, lane = address.code, group * count * element.size, _lane_type(element, group)
        is_one_lane = group * element.size == 4 or (group == 1 and element.size >= 8)
        if size not in (4, 8, 16) or not is_one_lane:
            return super().load_groups(address, element, group, count)
        word = F32 if size == 4 else F64
        loaded = memory.load(address, word, 2 if size == 16 else 0).ir
        if size < 16:
            loaded = code.builder.insert_element(Spelled(ir_type(word, 16 // size), "poison"), loaded, LANE_INDEX(0))
        hidden = code.unrelated(Value(code, loaded, word).view(lane), "w")
        return hidden.shuffle(range(size // lane.size)).view(element)

    def broadcast(self, groups: Value, group: int, at: int, times: int) -> Value:
        lane = _lane_type(groups.element, group)
        each = group * groups.element.size // lane.size
        return groups.as_vector().view(lane).shuffle([*range(at * each, (at + 1) * each)] * times).view(groups.element)

    def dot(self, accumulator: Value, left: Value, right: Value) -> Value:
        """`left` is the one that may be a broadcast, which the instructions take last."""
        sides, cpu, group = (left.element, right.element), self.features, left.lanes // accumulator.lanes
        if accumulator.lanes != 4 or accumulator.element.size != 4:
            return super().dot(accumulator, left, right)
        if group == 8 and left.element.size == 1:
            halves = [[side.shuffle(range(at, at + 16)) for side in (left, right)] for at in (0, 16)]
            low, high = (self.dot(accumulator.like(0), *half) for half in halves)
            return accumulator + low.shuffle([0, 2, 4, 6], high) + low.shuffle([1, 3, 5, 7], high)
        if group == 4 and sides in ((I8, I8), (U8, U8)) and cpu.dotprod:
            return _call(f"{_SIGNS[sides]}dot.v4i32.v16i8", accumulator, right, left)
        if group == 4 and set(sides) == {I8, U8} and cpu.i8mm:
            return _call("usdot.v4i32.v16i8", accumulator, *(left, right)[:: 1 if left.element == U8 else -1])
        if group == 2 and sides == (BF16, BF16) and cpu.bf16:
            return _call("bfdot.v4f32.v8bf16", accumulator, right, left)
        if group == 2 and sides == (I16, I16):
            for at, half in enumerate(_halves(right)):
                factors = half.ir, left.shuffle(range(at, 8, 2)).ir
                products = left.code.intrinsic("llvm.aarch64.neon.smull.v4i32", accumulator.ir.type, *factors)
                accumulator += Value(left.code, products, accumulator.element)
            return accumulator
        return super().dot(accumulator, left, right)

    def matrix_dot(self, accumulator: Value, left: Value, right: Value) -> Value:
        sides, cpu = (left.element, right.element), self.features
        if sides in _SIGNS and left.lanes == 16 and cpu.i8mm:
            return _call(f"{_SIGNS[sides]}mmla.v4i32.v16i8", accumulator, left, right)
        if sides == (BF16, BF16) and left.lanes == 8 and cpu.bf16:
            return _call("bfmmla", accumulator, left, right)
        return super().matrix_dot(accumulator, left, right)

    def interleave(self, vectors: Sequence[Value]) -> Value:
        if vectors[0].lanes < 2 or vectors[0].lanes & vectors[0].lanes - 1:
            return super().interleave(vectors)
        return shuffles.concatenate(shuffles.zip_lanes(vectors))

    def load_first(self, address: Value, element: Element, lanes: int, count: Value) -> Value:
        return arm_edges.load(address, element, lanes, count)

    def store_first(self, address: Value, value: Value, count: Value) -> None:
        arm_edges.store(address, value, count)

    def multiply_float16(self, left: Value, right: Value) -> Value:
        if not self.features.fp16:
            return super().multiply_float16(left, right)
        builder = left.code.builder
        return Value(left.code, builder.bitcast(builder.fmul(as_half(left), as_half(right)), left.ir.type), F16)

    def extreme(self, x: Value, y: Value, *, greatest: bool, keeps_nan: bool) -> Value:
        return x.apply(("max" if greatest else "min") + ("imum" if keeps_nan else "num"), y)

    def round(self, value: Value) -> Value:
        return value.apply("roundeven")
