"""Quantizes float activations as they are packed, for products with quantized weights."""

from dataclasses import dataclass

from ....hwinfo import CpuFeatures
from ...dtypes import F32, I8, I32, U32, Element
from ...simd import memory, shuffles
from ...simd.code import Code
from ...simd.convert import convert
from ...simd.routine import Routine
from ...simd.value import Value
from ..forms.contract import ROW_SCALE, ROW_ZERO
from .source import Arguments

_BIAS_BITS = 150 << 23  # of 2.0 ** 23


@dataclass(frozen=True)
class RowQuantizer(Routine):
    """Stands in for the left packer: spreads each row of a block over 256 levels, and stores its zero and scale.

    A row with a NaN or an infinity gets a NaN scale.
    """

    arguments = len(Arguments._fields)

    features: CpuFeatures
    source: Element
    is_strided: bool
    element: Element

    @property
    def target(self) -> CpuFeatures:
        return self.features

    def emit(self, code: Code, *words: Value) -> None:
        block = Arguments(*words)
        lanes = 2 * code.lanes(F32)
        stride = block.depth_stride if self.is_strided else None
        whole = block.depth - block.depth % lanes
        lowest = -128 if self.element == I8 else 0
        with code.loop(0, block.lines) as line:
            source = code.address(block.source) + line * block.line_stride
            target = code.address(block.target) + line * block.pitch

            def load(k: Value, is_edge: bool) -> Value:
                place = source + k * (self.source.size if stride is None else stride)
                return convert(
                    memory.load(place, self.source, lanes, block.depth - k if is_edge else None, stride), F32
                )

            def widen(x: Value, state: list[Value]) -> list[Value]:
                # As integers, the bits of positive floats are in order and so are those of negative ones, NaN last.
                return [state[0].at_least(x.view(I32)), state[1].at_least(x.view(U32))]

            state = [code.constant(I32, 0, lanes), code.constant(U32, 1 << 31, lanes)]
            state = code.fold(0, whole, lanes, state, lambda k, state: widen(load(k, False), state))
            state = code.fold(whole, block.depth, lanes, state, lambda k, state: widen(load(k, True), state))
            high, low = (shuffles.reduce(bits, Value.at_least).view(F32) for bits in state)
            scale = (high * (1 / 255) - low * (1 / 255)).at_least(2.0**-126)
            inverse = 1 / scale
            zero = code.isa.round(-low * inverse)
            memory.store(target + ROW_ZERO, zero + lowest)
            memory.store(target + ROW_SCALE, scale + (scale - scale))
            for begin, end, is_edge in ((0, whole, False), (whole, block.depth, True)):
                with code.loop(begin, end, lanes) as k:
                    # Adding 2 ** 23 leaves the rounded level in the low bits.
                    biased = code.isa.multiply_add(load(k, is_edge), inverse, zero + 2.0**23)
                    level = biased.view(I32).at_most(_BIAS_BITS + 255).at_least(_BIAS_BITS) + (lowest - _BIAS_BITS)
                    memory.store(target + k * self.element.size, convert(level, self.element))
