"""Operations of the load/store cache (LSC), and how their cache policies are encoded in a message descriptor."""

from enum import IntEnum
from typing import NamedTuple


class LscOp(IntEnum):
    """`LSC_OP`, without the `LSC_`.

    >>> LscOp(3)
    <LscOp.LOAD_BLOCK2D: 3>
    """

    LOAD = 0x00
    LOAD_STRIDED = 0x01
    LOAD_QUAD = 0x02
    LOAD_BLOCK2D = 0x03
    STORE = 0x04
    STORE_STRIDED = 0x05
    STORE_QUAD = 0x06
    STORE_BLOCK2D = 0x07
    ATOMIC_IINC = 0x08
    ATOMIC_IDEC = 0x09
    ATOMIC_LOAD = 0x0A
    ATOMIC_STORE = 0x0B
    ATOMIC_IADD = 0x0C
    ATOMIC_ISUB = 0x0D
    ATOMIC_SMIN = 0x0E
    ATOMIC_SMAX = 0x0F
    ATOMIC_UMIN = 0x10
    ATOMIC_UMAX = 0x11
    ATOMIC_ICAS = 0x12
    ATOMIC_FADD = 0x13
    ATOMIC_FSUB = 0x14
    ATOMIC_FMIN = 0x15
    ATOMIC_FMAX = 0x16
    ATOMIC_FCAS = 0x17
    ATOMIC_AND = 0x18
    ATOMIC_OR = 0x19
    ATOMIC_XOR = 0x1A
    LOAD_STATUS = 0x1B
    STORE_UNCOMPRESSED = 0x1C
    CCS_UPDATE = 0x1D
    READ_STATE_INFO = 0x1E
    FENCE = 0x1F
    ATOMIC_BFADD = 0x21
    ATOMIC_BFSUB = 0x22
    ATOMIC_BFMIN = 0x23
    ATOMIC_BFMAX = 0x24
    ATOMIC_BFCAS = 0x25
    APNDCTR_ATOMIC_ADD = 0x28
    APNDCTR_ATOMIC_SUB = 0x29
    APNDCTR_ATOMIC_STORE = 0x2A
    LOAD_QUAD_MSRT = 0x31
    STORE_QUAD_MSRT = 0x32
    INVALID = 0xFFFFFFFF


class OpKind(IntEnum):
    """`LscOpInfo::OpKind`: what an operation does to memory.

    >>> lsc_op_info_get("lsc_read_state_info").kind
    <OpKind.LOAD: 0>
    """

    LOAD = 0
    STORE = 1
    ATOMIC = 2
    OTHER = 3


class CacheOpt(IntEnum):
    """`LSC_CACHE_OPT`: the policy for one cache level.

    >>> CacheOpt.WRITEBACK.suffix
    'wb'
    """

    DEFAULT = 0
    UNCACHED = 1
    CACHED = 2
    WRITEBACK = 3
    WRITETHROUGH = 4
    STREAMING = 5
    READINVALIDATE = 6
    CONSTCACHED = 7

    @property
    def suffix(self) -> str:
        """The name in a dump."""
        return ("df", "uc", "ca", "wb", "wt", "st", "ri", "cc")[self]


CACHE_SUFFIXES = {option.suffix: option for option in CacheOpt}


class CacheOpts(NamedTuple):
    """`LSC_CACHE_OPTS`: the policies for L1 and L3.

    >>> CacheOpts.parse("uc.ca") == CacheOpts(CacheOpt.UNCACHED, CacheOpt.CACHED)
    True
    """

    l1: CacheOpt = CacheOpt.DEFAULT
    l3: CacheOpt = CacheOpt.DEFAULT

    @classmethod
    def parse(cls, text: str) -> "CacheOpts":
        """The policies that suffixes such as `uc.ca` stand for. A level left out is the default."""
        names = text.split(".") if text else []
        if len(names) > 2 or not CACHE_SUFFIXES.keys() >= set(names):
            raise ValueError(f"{text!r} is not a cache policy: expected L1.L3, each one of {' '.join(CACHE_SUFFIXES)}")
        return cls(*(CACHE_SUFFIXES[name] for name in names))

    def __str__(self) -> str:
        return f"{CacheOpt(self.l1).suffix}.{CacheOpt(self.l3).suffix}"


class ThreeLevelCacheOpts(NamedTuple):
    """The policies for L1, L2 and L3, as compilers newer than the tables write them.

    >>> print(ThreeLevelCacheOpts(CacheOpt.CACHED, CacheOpt.UNCACHED, CacheOpt.CACHED))
    ca.uc.ca
    """

    l1: CacheOpt
    l2: CacheOpt
    l3: CacheOpt

    def __str__(self) -> str:
        return ".".join(CacheOpt(level).suffix for level in self)


class LscOpInfo(NamedTuple):
    """What is known of an LSC operation. `encoding` is bits 5 to 0 of the message descriptor.

    >>> info = lsc_op_info_get(LscOp.ATOMIC_ICAS)
    >>> info.mnemonic, info.is_atomic(), info.extra_operands
    ('lsc_atomic_icas', True, 2)
    """

    kind: OpKind
    op: LscOp
    encoding: int
    mnemonic: str
    extra_operands: int

    def is_load(self) -> bool:
        """Whether it only reads."""
        return self.kind is OpKind.LOAD

    def is_store(self) -> bool:
        """Whether it only writes."""
        return self.kind is OpKind.STORE

    def is_atomic(self) -> bool:
        """Whether it is an atomic, atomic loads and stores included."""
        return self.kind is OpKind.ATOMIC

    def is_other(self) -> bool:
        """Whether it is a fence or a compression-state update."""
        return self.kind is OpKind.OTHER

    def is_(self, op: LscOp) -> bool:
        """Whether it is this operation."""
        return self.op == op

    def is_one_of(self, *ops: LscOp) -> bool:
        """Whether it is any of these operations."""
        return self.op in ops

    def has_ch_mask(self) -> bool:
        """Whether its data is chosen by a channel mask such as `.xyzw`."""
        return self.is_one_of(LscOp.LOAD_QUAD, LscOp.STORE_QUAD, LscOp.LOAD_QUAD_MSRT, LscOp.STORE_QUAD_MSRT)

    def is_strided(self) -> bool:
        """Whether its lanes are a fixed pitch apart."""
        return self.is_one_of(LscOp.LOAD_STRIDED, LscOp.STORE_STRIDED)

    def is_block2d(self) -> bool:
        """Whether it moves a two-dimensional block."""
        return self.is_one_of(LscOp.LOAD_BLOCK2D, LscOp.STORE_BLOCK2D)

    def is_apnd_ctr_atomic(self) -> bool:
        """Whether it updates a surface's append counter."""
        return self.is_one_of(LscOp.APNDCTR_ATOMIC_ADD, LscOp.APNDCTR_ATOMIC_SUB, LscOp.APNDCTR_ATOMIC_STORE)


_ATOMIC_ARGUMENTS = {
    LscOp.ATOMIC_IINC: 0,
    LscOp.ATOMIC_IDEC: 0,
    LscOp.ATOMIC_LOAD: 0,
    LscOp.ATOMIC_ICAS: 2,
    LscOp.ATOMIC_FCAS: 2,
}


def kind_of(mnemonic: str) -> OpKind:
    """What an `lsc_` operation does to memory. Its name says so, whether or not the tables have it."""
    verb = mnemonic.removeprefix("lsc_").partition("_")[0].upper()
    return {"READ": OpKind.LOAD, "APNDCTR": OpKind.ATOMIC, **OpKind.__members__}.get(verb, OpKind.OTHER)


def _describe(op: LscOp) -> LscOpInfo:
    mnemonic = f"lsc_{op.name.lower()}"
    kind = kind_of(mnemonic)
    encoding = 0x30 if op is LscOp.APNDCTR_ATOMIC_STORE else op.value
    arguments = _ATOMIC_ARGUMENTS.get(op, 1) if kind is OpKind.ATOMIC else 0
    return LscOpInfo(kind, op, encoding, mnemonic, arguments)


# The bfloat16 atomics have numbers, but the compiler describes none of them.
LSC_OP_TABLE = tuple(_describe(op) for op in LscOp if op is not LscOp.INVALID and "_BF" not in op.name)
_BY_OP_OR_MNEMONIC: dict[int | str, LscOpInfo] = {
    key: info for info in LSC_OP_TABLE for key in (info.op, info.mnemonic)
}


def lsc_op_info_find(op: int | str) -> LscOpInfo | None:
    """`LscOpInfoFind`: the operation with this value or mnemonic, or None.

    >>> lsc_op_info_find(LscOp.ATOMIC_BFADD) is None
    True
    """
    return _BY_OP_OR_MNEMONIC.get(op)


def lsc_op_info_get(op: int | str) -> LscOpInfo:
    """`LscOpInfoGet`: the operation with this value or mnemonic. Raises KeyError if there is none.

    >>> hex(lsc_op_info_get("lsc_apndctr_atomic_store").encoding)
    '0x30'
    """
    info = lsc_op_info_find(op)
    if info is None:
        raise KeyError(f"no LSC operation is described for {op!r}")
    return info


# A policy's position is its value in bits 19 to 17.
_STORE_POLICIES = ("df.df", "uc.uc", "uc.wb", "wt.uc", "wt.wb", "st.uc", "st.wb", "wb.wb")
_POLICIES = {
    OpKind.LOAD: ("df.df", "uc.uc", "uc.ca", "ca.uc", "ca.ca", "st.uc", "st.ca", "ri.ca"),
    OpKind.STORE: _STORE_POLICIES,
    OpKind.ATOMIC: _STORE_POLICIES[:3],
    OpKind.OTHER: _STORE_POLICIES,
}
_FOUR_BIT_LOAD_POLICIES = {"uc.cc": 0x5, "ca.cc": 0x9, "ri.ri": 0xE}


def lsc_try_encode_cache_opts(
    info: LscOpInfo, options: CacheOpts | ThreeLevelCacheOpts | str, is_bits17_19: bool = True
) -> int | None:
    """`LscTryEncodeCacheOpts`: the policy's bits, shifted into place, or None if the operation cannot have it.

    The field is bits 19 to 17 of the descriptor, or else bits 19 to 16, where loads have three more policies.

    >>> load = lsc_op_info_get("lsc_load")
    >>> hex(lsc_try_encode_cache_opts(load, "ca.ca")), lsc_try_encode_cache_opts(load, "ca.cc")
    ('0x80000', None)
    >>> hex(lsc_try_encode_cache_opts(load, "ca.cc", is_bits17_19=False))
    '0x90000'
    """
    parsed = CacheOpts.parse(options) if isinstance(options, str) else options
    return encode_policy(info.kind, ".".join(CacheOpt(level).suffix for level in parsed), is_bits17_19)


def encode_policy(kind: OpKind, policy: str, is_bits17_19: bool) -> int | None:
    """As `lsc_try_encode_cache_opts`, for a kind of operation and a policy with every level written out."""
    if policy in _POLICIES[kind]:
        return _POLICIES[kind].index(policy) << 17
    if kind is OpKind.LOAD and not is_bits17_19 and policy in _FOUR_BIT_LOAD_POLICIES:
        return _FOUR_BIT_LOAD_POLICIES[policy] << 16
    return None
