"""Which instructions touch memory, where, and with what cache policy."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from ..hwinfo.display import Table
from .descriptors import InstType
from .lsc import (
    CACHE_SUFFIXES,
    CacheOpts,
    LscOpInfo,
    OpKind,
    ThreeLevelCacheOpts,
    encode_policy,
    kind_of,
    lsc_op_info_find,
)
from .opcodes import Opcode
from .statements import Instruction

_UNITS = {InstType.DATA_PORT: "surface", InstType.SVM: "svm", InstType.SAMPLER: "sampler"}
# Messages to a surface that the compiler dropped before the tables' release.
_RETIRED = ("gather4", "scatter4", "strbuf_load", "strbuf_store", "transpose_ld", "read_transpose", "untyped_atomic")


class MemoryOp(NamedTuple):
    """An instruction that touches memory.

    `unit` is an LSC unit ("ugm", "ugml", "slm", "tgm"), or for older messages "surface", "slm", "svm", "sampler" or
    "urb". LSC messages other than fences have a `cache` policy, and those in the tables have `lsc`.

    >>> from tilejit import isa
    >>> (load,) = isa.parse_asm("lsc_load.ugm.ca.uc (M1, 16) V1:d32 flat[V2]:a64").memory_ops()
    >>> load.kind.name, load.unit, load.cache.l3.name, hex(load.encoding())
    ('LOAD', 'ugm', 'UNCACHED', '0x60000')
    """

    instruction: Instruction
    kind: OpKind
    unit: str
    lsc: LscOpInfo | None = None
    cache: CacheOpts | ThreeLevelCacheOpts | None = None

    def encoding(self, is_bits17_19: bool = True) -> int | None:
        """The policy's bits in the message descriptor, or None if there is no policy or this layout lacks it."""
        return encode_policy(self.kind, str(self.cache), is_bits17_19) if self.cache else None


def memory_op(instruction: Instruction) -> MemoryOp | None:
    """What the instruction does to memory, or None. A raw send is opaque, and so gives None."""
    info, desc = instruction.info, instruction.desc
    if instruction.mnemonic.startswith("lsc_") and instruction.suffixes:
        return _lsc_op(instruction)
    if instruction.mnemonic in _RETIRED:
        return _older_op(instruction, instruction.mnemonic, "surface")
    if info is None or desc is None:
        return None
    if info.op is Opcode.FENCE and instruction.mnemonic != "fence_sw":
        return MemoryOp(instruction, OpKind.OTHER, "slm" if instruction.mnemonic == "fence_local" else "surface")
    if info.op is Opcode.URB_WRITE_3D:
        return MemoryOp(instruction, OpKind.STORE, "urb")
    if info.type not in _UNITS or info.op is Opcode.INFO_3D:
        return None
    return _older_op(instruction, desc.name, _UNITS[info.type])


def _lsc_op(instruction: Instruction) -> MemoryOp:
    mnemonic, (unit, *suffixes) = instruction.mnemonic, instruction.suffixes
    levels = [CACHE_SUFFIXES[suffix] for suffix in suffixes if suffix in CACHE_SUFFIXES]
    cache: CacheOpts | ThreeLevelCacheOpts | None = None
    if mnemonic != "lsc_fence" and len(levels) <= 3:
        cache = ThreeLevelCacheOpts(*levels) if len(levels) == 3 else CacheOpts(*levels)
    return MemoryOp(instruction, kind_of(mnemonic), unit, lsc_op_info_find(mnemonic), cache)


def _older_op(instruction: Instruction, name: str, unit: str) -> MemoryOp:
    writes = "scatter" in name or name.endswith(("_st", "_store", "_write"))
    kind = OpKind.ATOMIC if "atomic" in name else OpKind.STORE if writes else OpKind.LOAD
    is_local = not {"%slm", "T0"}.isdisjoint(instruction.operand_texts)
    return MemoryOp(instruction, kind, "slm" if is_local else unit)


def memory_table(ops: Iterable[MemoryOp]) -> Table:
    """The operations, counted by mnemonic, unit and policy."""

    def describe(op: MemoryOp) -> tuple[str, ...]:
        encodings = (op.encoding(True), op.encoding(False))
        bits = ["" if not op.cache else "none" if each is None else f"{each:#x}" for each in encodings]
        return op.instruction.mnemonic, op.kind.name.lower(), op.unit, str(op.cache or ""), *bits

    rows = [(*key, count) for key, count in Counter(map(describe, ops)).most_common()]
    return Table("Memory operations", ("mnemonic", "kind", "unit", "cache", "bits 19:17", "bits 19:16", "count"), rows)
