"""The emitter for a CPU, which picks the instruction set that its features allow."""

from llvmlite import ir

from ...hwinfo import CpuFeatures
from .arm import Neon
from .portable import Portable
from .value import Emitter, Value
from .x86 import X86

Index = Value | int  # a count or an offset, which may be known while emitting
State = list[Value]  # the values that are carried through a loop or a branch


class Code(Emitter):
    """Emits into `builder`, using no instruction beyond `features`. `isa` has the operations that differ by CPU."""

    def __init__(self, builder: ir.IRBuilder, features: CpuFeatures) -> None:
        super().__init__(builder, features, (X86 if features.sse2 else Neon if features.neon else Portable)(features))
