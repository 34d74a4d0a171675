"""An epilogue is a tuple of steps and one sink. The steps are unrolled into the microkernel as it is emitted."""

from dataclasses import dataclass

from ...dtypes import Element
from ...simd import memory
from ...tiles.tile import Tile, TileView
from .access import Access, TilePosition
from .bounds import I256
from .evaluation import Evaluation
from .sinks import Sink
from .steps import Step


@dataclass(frozen=True)
class Epilogue:
    """Sums arrive as `total`, and a `Convert` among the steps takes them to `working`.

    If an integer overflows `working` where its true value is needed, that tile is done again, an element at a time, in
    a type that cannot overflow. So the choice of `working` never changes a result.
    """

    total: Element
    working: Element
    steps: tuple[Step, ...]
    sink: Sink
    accesses: tuple[Access, ...] = ()

    @property
    def has_user_code(self) -> bool:
        return any(step.has_user_code for step in self.steps)

    @property
    def cycles(self) -> int:
        """For one vector."""
        return sum(step.cycles(self.working) for step in self.steps)

    def access(self, slot: int) -> Access | None:
        return next((access for access in self.accesses if access.slot == slot), None)

    def finish(self, position: TilePosition, sums: Tile) -> None:
        run, values = self._evaluate(position, sums, self.working)
        if not run.overflows:
            self.sink.put(run, values)
            return
        sums.code.branch(
            run.any_of(run.overflows),
            lambda: self._finish_exactly(position, sums),
            lambda: self.sink.put(run, values),
            likely=False,
        )

    def _evaluate(self, position: TilePosition, tile: Tile, working: Element) -> tuple[Evaluation, Tile]:
        run = Evaluation(position, {access.slot: access for access in self.accesses}, working)
        for step in self.steps:
            tile = step.apply(run, tile)
        return run, tile

    def _finish_exactly(self, position: TilePosition, sums: Tile) -> None:
        code, size, width = sums.code, self.total.size, sums.vectors * sums.lanes
        staged = code.stack(sums.height * width * size)
        TileView(staged, self.total, width * size).store(sums)
        columns = width if position.live is None else position.live + (width - sums.lanes)
        rows = sums.height if position.last_row is None else position.last_row + 1
        with code.loop(0, rows) as row, code.loop(0, columns) as column:
            one = position._replace(
                row=position.row + row,
                column=position.column + column,
                rows=1,
                vectors=1,
                lanes=1,
                live=None,
                last_row=None,
            )
            total = memory.load(staged + (row * width + column) * size, self.total, 1)
            self.sink.put(*self._evaluate(one, Tile([[total]]), I256))
