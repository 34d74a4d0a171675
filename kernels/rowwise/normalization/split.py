"""Rows that are computed a part at a time, so that threads can share them and Ctrl-C is answered.

The formula runs from its start in every call of the kernel. Its summaries are numbered. Those before `Patch.stage`
are read from the scratch, and the call ends at the next one: it measures its part, or as part `MERGE` combines all the
parts' measures and returns the next stage. At the last stage the parts are written, and `MERGE` returns 0.
"""

from collections.abc import Callable

from ...simd import memory
from ...simd.code import Index, State
from ...simd.value import Value
from .rows import Measure, Merge, Pass, Rows
from .strip import Strip

MERGE = -1
MAX_PARTS = 4096
# The scratch has slots for the summaries, then for the parts' measures as they are merged, then as they were.
_MAX_SUMMARIES, _SUMMARY_BYTES = 16, 512
_OWN_MEASURES = _MAX_SUMMARIES + MAX_PARTS


class Split(Rows):
    def __init__(self, part: Strip) -> None:
        self.part, self.code, self.patch = part, part.code, part.patch
        self.element, self.eps, self.length = part.element, part.eps, part.length
        self.is_whole, self.keeps, self.summaries = False, part.keeps, 0
        self.measured: State = []

    def _place(self, slot: Index) -> Value:
        return self.code.address(self.patch.scratch) + self.code.index(slot) * _SUMMARY_BYTES

    def _store(self, slot: Index, values: State) -> None:
        size = values[0].lanes * self.element.size
        assert len(values) * size <= _SUMMARY_BYTES
        for at, value in enumerate(values):
            memory.store(self._place(slot) + at * size, value)

    def _load(self, slot: Index, models: State) -> State:
        lanes = models[0].lanes
        size = lanes * self.element.size
        return [memory.load(self._place(slot) + at * size, self.element, lanes) for at in range(len(models))]

    def _merge_parts(self, merge: Merge, models: State) -> State:
        """Pairwise, in an order that depends on their number alone."""
        code, parts = self.code, self.patch.parts
        with code.loop(0, (MAX_PARTS - 1).bit_length()) as level:
            gap = code.index(1) << level
            with code.loop(_MAX_SUMMARIES, parts - gap + _MAX_SUMMARIES, gap * 2) as slot:
                self._store(slot, merge(self._load(slot, models), self._load(slot + gap, models)))
        return self._load(_MAX_SUMMARIES, models)

    def summarize(self, measure: Measure, merge: Merge) -> State:
        code, patch, number = self.code, self.patch, self.summaries
        self.summaries += 1
        assert self.summaries <= _MAX_SUMMARIES
        with code.when(patch.stage <= number):
            with code.when(patch.part.differs(MERGE)):
                self.measured = measured = measure(self.part)
                self.part.passes = 0  # the next stage starts with cold caches
                self._store(patch.part + _OWN_MEASURES, measured)
                self._store(patch.part + _MAX_SUMMARIES, measured)
                code.builder.ret(patch.stage.ir)
            self._store(number, self._merge_parts(merge, measured))
            code.builder.ret(code.index(number + 1).ir)
        return self._load(number, measured)

    def own_measure(self) -> State:
        return self._load(self.patch.part + _OWN_MEASURES, self.measured)

    def first(self) -> Value:
        """A summary like any other, because in place another thread may have overwritten it by the last stage."""
        return self.summarize(lambda part: [part.first()], lambda ones, _: ones)[0]

    def reduce(self, reduction: Pass) -> State:
        return self.summarize(lambda part: part.reduce(reduction), reduction.merge)

    def write(self, result: Callable[..., Value], *statistics: Value) -> None:
        with self.code.when(self.patch.part.differs(MERGE)):
            self.part.write(result, *statistics)
