"""Which instructions touch memory, where, and with what cache policy."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from ..hwinfo.display import Table
from .descriptors import InstType
from .lsc import CACHE_SUFFIXES, CacheOpts, LscOpInfo, OpKind, lsc_op_info_find, lsc_try_encode_cache_opts
from .opcodes import Opcode
from .statements import Instruction

_UNITS = {InstType.DATA_PORT: "surface", InstType.SVM: "svm", InstType.SAMPLER: "sampler"}


class MemoryOp(NamedTuple):
    """An instruction that touches memory.

    `unit` is an LSC unit ("ugm", "ugml", "slm", "tgm"), or for older messages "surface", "slm", "svm", "sampler" or
    "urb". Only LSC messages have `lsc`, and only their loads, stores and atomics have a `cache` policy.

    >>> from tilejit import isa
    >>> (load,) = isa.parse_asm("lsc_load.ugm.ca.uc (M1, 16) V1:d32 flat[V2]:a64").memory_ops()
    >>> load.kind.name, load.unit, load.cache.l3.name, hex(load.encoding())
    ('LOAD', 'ugm', 'UNCACHED', '0x60000')
    """

    instruction: Instruction
    kind: OpKind
    unit: str
    lsc: LscOpInfo | None = None
    cache: CacheOpts | None = None

    def encoding(self, is_bits17_19: bool = True) -> int | None:
        """The policy's bits in the message descriptor, or None if there is no policy or this layout lacks it."""
        return lsc_try_encode_cache_opts(self.lsc, self.cache, is_bits17_19) if self.lsc and self.cache else None


def memory_op(instruction: Instruction) -> MemoryOp | None:
    """What the instruction does to memory, or None. A raw send is opaque, and so gives None."""
    info, desc = instruction.info, instruction.desc
    if info is None or desc is None:
        return None
    if lsc := lsc_op_info_find(desc.name):
        levels = [suffix for suffix in instruction.suffixes[1:] if suffix in CACHE_SUFFIXES]
        # Later compilers can name three levels, which neither layout encodes.
        has_policy = info.op is not Opcode.LSC_FENCE and len(levels) <= 2
        cache = CacheOpts.parse(".".join(levels)) if has_policy else None
        return MemoryOp(instruction, lsc.kind, instruction.suffixes[0], lsc, cache)
    if info.op is Opcode.FENCE and instruction.mnemonic != "fence_sw":
        return MemoryOp(instruction, OpKind.OTHER, "slm" if instruction.mnemonic == "fence_local" else "surface")
    if info.op is Opcode.URB_WRITE_3D:
        return MemoryOp(instruction, OpKind.STORE, "urb")
    if info.type not in _UNITS or info.op is Opcode.INFO_3D:
        return None
    writes = "scatter" in desc.name or desc.name.endswith(("_st", "_write"))
    kind = OpKind.ATOMIC if "atomic" in desc.name else OpKind.STORE if writes else OpKind.LOAD
    is_local = not {"%slm", "T0"}.isdisjoint(instruction.operand_texts)
    return MemoryOp(instruction, kind, "slm" if is_local else _UNITS[info.type])


def memory_table(ops: Iterable[MemoryOp]) -> Table:
    """The operations, counted by mnemonic, unit and policy."""

    def describe(op: MemoryOp) -> tuple[str, ...]:
        encodings = (op.encoding(True), op.encoding(False))
        bits = ["" if not op.cache else "none" if each is None else f"{each:#x}" for each in encodings]
        return op.instruction.mnemonic, op.kind.name.lower(), op.unit, str(op.cache or ""), *bits

    rows = [(*key, count) for key, count in Counter(map(describe, ops)).most_common()]
    return Table("Memory operations", ("mnemonic", "kind", "unit", "L1.L3", "bits 19:17", "bits 19:16", "count"), rows)
