"""Load forwarding: a product reads its operands from the memory that they were loaded from.

A bounds-checked load first finds its tile, in the array or in a padded copy, and then reads it. LLVM will not move
those reads past the next load's branch, and two whole operands do not fit in the registers beside the accumulators. So
if nothing was written in between, the product reads each vector again just where it needs it, and LLVM deletes the
first reads as unused.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from llvmlite import ir

from ..simd.code import Index
from ..simd.value import Value
from ..tiles.tile import Tile
from .kinds import Kind


class Source:
    """A tile in memory, whose rows are interleaved in runs of `group`.

    All of it may be read, unless `live_rows` says that the rows from there on are zeros which are not in memory.
    """

    kind: Kind
    group = 1
    live_rows: Value | None = None

    @property
    def has_adjacent_depths(self) -> bool:
        """Whether `depths` can give more than one group."""
        return False

    def tile(self) -> Tile:
        raise NotImplementedError

    def read(self, use: Callable[["Source"], Tile]) -> Tile:
        """`use(source)`, where `source` is this tile in a layout that is known while compiling."""
        return use(self)

    def depths(self, row: int, column: Index, group: int, count: int = 1) -> Value:
        """Of a left operand: `count` groups of neighbours in one row, as a short vector."""
        raise NotImplementedError

    def steps(self, row: Index, group: int) -> list[list[Value]]:
        """Of a right operand: the next `max(group, self.group)` rows, as rows of vectors interleaved by `group`."""
        raise NotImplementedError


class Part(Source):
    """A left operand's rows from `first_row` on, or some `vectors` of a right operand's rows."""

    def __init__(self, whole: Source, first_row: int = 0, vectors: range = range(0)) -> None:
        self.whole, self.first_row, self.vectors = whole, first_row, vectors
        self.kind, self.group, self.live_rows = whole.kind, whole.group, whole.live_rows

    @property
    def has_adjacent_depths(self) -> bool:
        return self.whole.has_adjacent_depths

    def depths(self, row: int, column: Index, group: int, count: int = 1) -> Value:
        return self.whole.depths(self.first_row + row, column, group, count)

    def steps(self, row: Index, group: int) -> list[list[Value]]:
        return [[step[at] for at in self.vectors] for step in self.whole.steps(row, group)]


class Position(NamedTuple):
    """A point in the function that is being emitted."""

    block: ir.Block
    instructions: int
    blocks: int

    @classmethod
    def of(cls, builder: ir.IRBuilder) -> "Position":
        return cls(builder.block, len(builder.block.instructions), len(builder.function.blocks))

    def instructions_since(self) -> Iterator[ir.Instruction]:
        """Within one basic block of the user's code. A few from just before may be among them."""
        yield from self.block.instructions[self.instructions :]
        for block in self.block.function.blocks[self.blocks :]:
            yield from block.instructions


class _Origin(NamedTuple):
    source: Source
    arguments: Sequence[tuple[Any, ir.Value]]
    position: Position


def remember(builder: ir.IRBuilder, vectors: ir.Value, source: Source, arguments: Sequence[Any]) -> None:
    """Record where a tile came from. `vectors` is the last instruction of a load with these (type, value) arguments.

    Numba passes that same object to later operations only within one basic block of the user's code.
    """
    vectors.tile_origin = _Origin(source, arguments, Position.of(builder))


def _callee(instruction: ir.Instruction) -> str:
    is_named = isinstance(instruction, ir.CallInstr) and isinstance(instruction.callee, ir.Function)
    return instruction.callee.name if is_named else ""


def _spares_arrays(instruction: ir.Instruction) -> bool:
    """Whether it surely writes to no array."""
    if isinstance(instruction, ir.StoreInstr):
        pointer = instruction.operands[1]
        while isinstance(pointer, ir.GEPInstr | ir.CastInstr):
            pointer = pointer.operands[0]
        return isinstance(pointer, ir.AllocaInstr) or pointer in instruction.function.args[:2]  # Numba's results
    if isinstance(instruction, ir.CallInstr):
        if isinstance(instruction.callee, ir.InlineAsm):
            return not instruction.callee.asm  # the empty one of `Emitter.unrelated`
        is_pure = _callee(instruction).startswith("llvm.") and instruction.type != ir.VoidType()
        return is_pure or _counts_references(instruction)
    return instruction.opname not in ("atomicrmw", "cmpxchg", "store atomic")


def _counts_references(instruction: ir.Instruction) -> bool:
    return _callee(instruction) in ("NRT_incref", "NRT_decref")


@contextmanager
def recalled(context: Any, builder: ir.IRBuilder, vectors: ir.Value) -> Iterator[Source | None]:
    """The memory that still holds this tile, if any is known to. It stays allocated inside the block."""
    origin = getattr(vectors, "tile_origin", None)
    since = list(origin.position.instructions_since()) if origin else []
    if not origin or not all(map(_spares_arrays, since)):
        yield None
        return
    at_risk = origin.arguments if any(map(_counts_references, since)) else ()
    with builder.goto_block(origin.position.block):
        builder.position_after(vectors)
        for argument in at_risk:
            context.nrt.incref(builder, *argument)
    yield origin.source
    for argument in at_risk:
        context.nrt.decref(builder, *argument)
