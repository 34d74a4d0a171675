"""Skips the keys that a mask hides."""

import math

from ..simd import memory
from ..simd.code import Code, State
from ..simd.routine import Fields
from ..simd.value import MASK, Value
from .strip import Strip, StripRoutine


class TrimBlock(StripRoutine):
    """Takes from both ends of a block the keys that the mask hides from every row, such as padding.

    It also counts the first keys that the mask leaves as they are.
    """

    def emit(self, code: Code, *words: Value) -> None:
        strip, layout = Fields.at(Strip, words[0]), self.layout
        step = layout.keys_at_once

        def is_all(value: float, key: Value) -> Value:
            place = code.address(strip.mask) + key.at_least(0) * layout.mask_key_stride

            def include(row: Value, found: State) -> State:
                mask = memory.load(place + row * layout.row_stride, layout.element, layout.lanes)
                return [found[0] | mask.differs(value)]

            nothing = code.constant(MASK, 0, layout.lanes)
            (differs,) = code.fold(0, strip.mask_rows, layout.rows_at_once, [nothing], include)
            return ~(differs & memory.first_lanes(strip.keys - key, step) if layout.along_keys else differs).any()

        def after_run(value: float, first: Value) -> Value:
            (key,) = code.fold_while(
                lambda at: (at[0] < end) & is_all(value, at[0]), [first], lambda at: [at[0] + step]
            )
            return key

        (last,) = code.fold_while(
            lambda at: (at[0] >= 0) & is_all(-math.inf, at[0]), [(strip.keys - 1) & -step], lambda at: [at[0] - step]
        )
        end = (last + step).at_most(strip.keys)
        begin = after_run(-math.inf, code.index(0))
        memory.store(strip.place_of("unmasked"), after_run(0, begin) - begin)
        memory.store(strip.place_of("first_key"), strip.first_key + begin)
        memory.store(strip.place_of("keys"), end - begin)
        memory.store(strip.place_of("mask"), strip.mask + begin * layout.mask_key_stride)
