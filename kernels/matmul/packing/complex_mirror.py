"""Fills in the upper half of a complex result that is symmetric or Hermitian."""

from ...simd import memory
from ...simd.code import Code
from ...simd.value import Value
from .packer import Packer
from .source import Arguments


class ComplexMirror(Packer):
    """Transposes a stripe of columns, and then mirrors the square on the diagonal that lies above that stripe.

    Tiles have computed both halves of the square. But a complex sum and its mirror image round differently, and the
    bits must not depend on the size of the tiles. If the source is conjugated, the diagonal is made real.
    """

    def emit(self, code: Code, *words: Value) -> None:
        super().emit(code, *words)
        block, size, part = Arguments(*words), self.element.size, self.element.part
        corner = code.address(block.target) - block.lines * size
        with code.loop(0, block.lines) as row:
            diagonal = corner + row * (block.pitch + size)
            if self.source.element.conjugated:
                memory.store(diagonal + part.size, code.constant(part, 0))
            with code.loop(1, block.lines - row) as away:
                memory.store(diagonal + away * size, memory.load(diagonal + away * block.pitch, self.source.element))
