"""Every kernel variant as a row of data, and the functions that choose among them. Nothing here compiles."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import groupby
from operator import attrgetter

from .. import hwinfo
from ..hwinfo import CpuFeatures
from ..hwinfo.display import Table, Tabular
from .dtypes import BF16, C64, C128, F16, F32, F64, I8, I16, I32, I64, U8, Element

MAX_TILE_ROWS, MAX_TILE_VECTORS = 16, 8


@dataclass(frozen=True)
class Arithmetic:
    """A multiply-add: each lane of `accumulator` gains the products of `group` neighbours along the depth.

    If it `splits_right`, that side's high and low bytes get sums of their own, so that any int16 values fit.
    If it `splits_left`, that side's real and imaginary parts do. If it `pairs_rows`, one instruction covers two rows
    and two columns.
    """

    name: str
    left: Element
    right: Element
    accumulator: Element
    group: int = 1
    splits_right: bool = False
    splits_left: bool = False
    pairs_rows: bool = False

    @property
    def is_complex(self) -> bool:
        """Such a one is made of real multiply-adds, and `accumulator` is the type of the right side."""
        return self.left.is_complex or self.right.is_complex


FLOAT32 = Arithmetic("f32", F32, F32, F32)
FLOAT64 = Arithmetic("f64", F64, F64, F64)
BFLOAT16_PAIRS = Arithmetic("bf16", BF16, BF16, F32, 2)
MIXED_BYTES = Arithmetic("u8s8", U8, I8, I32, 4)
SIGNED_BYTES = Arithmetic("s8s8", I8, I8, I32, 4)
BFLOAT16_MATRICES = Arithmetic("bf16mm", BF16, BF16, F32, 4, pairs_rows=True)
BYTE_MATRICES = tuple(
    Arithmetic(name, left, right, I32, 8, pairs_rows=True)
    for name, left, right in (("s8s8mm", I8, I8), ("u8s8mm", U8, I8), ("u8u8mm", U8, U8))
)
INT16_PAIRS = Arithmetic("i16", I16, I16, I32, 2)
SPLIT_INT16_PAIRS = Arithmetic("i16split", I16, I16, I32, 2, splits_right=True)
INT32 = Arithmetic("i32", I32, I32, I32)
INT64 = Arithmetic("i64", I64, I64, I64)
FLOAT16 = Arithmetic("f16", F16, F16, F16)
COMPLEX = {each: Arithmetic(f"c{each.bits}", each, each, each) for each in (C64, C128)}
_REAL_BY_COMPLEX = {each: Arithmetic(f"f{each.part.bits}c{each.bits}", each.part, each, each) for each in COMPLEX}
_COMPLEX_BY_REAL = {
    each: Arithmetic(f"c{each.bits}f{each.part.bits}", each, each.part, each.part, splits_left=True) for each in COMPLEX
}
MIXED_COMPLEX = {each: (_REAL_BY_COMPLEX[each], _COMPLEX_BY_REAL[each]) for each in COMPLEX}


def vector_bytes(features: CpuFeatures) -> int:
    """The width of the vector registers. Portable code assumes 16 bytes, and LLVM splits what does not fit."""
    return 64 if features.avx512f else 32 if features.avx else 16


def vector_registers(features: CpuFeatures) -> int:
    return 32 if features.avx512f or features.neon else 16


@dataclass(frozen=True, repr=False)
class Variant:
    """One kernel: its operation and arithmetic, the features that it needs, and its tile in rows and channels.

    >>> from tilejit import kernels
    >>> portable = kernels.variants("prelu", "float32")[-1]
    >>> portable.name, portable.row_tile, portable.channel_tile
    ('f32_prelu_scalar_2x4', 2, 4)
    """

    operation: str
    arithmetic: Arithmetic
    isa: str
    features: CpuFeatures
    row_tile: int
    channel_tile: int

    def __post_init__(self) -> None:
        is_whole = self.channel_tile % self.lanes == 0 and self.vectors <= MAX_TILE_VECTORS
        if self.operation == "gemm" and not (is_whole and 1 <= self.row_tile <= MAX_TILE_ROWS):
            raise ValueError(f"{self.name} is not a tile of whole vectors within the limits")

    @property
    def name(self) -> str:
        return f"{self.arithmetic.name}_{self.operation}_{self.isa}_{self.row_tile}x{self.channel_tile}"

    @cached_property
    def lanes(self) -> int:
        return min(vector_bytes(self.features) // self.arithmetic.accumulator.size, self.channel_tile)

    @cached_property
    def vectors(self) -> int:
        return self.channel_tile // self.lanes

    def runs_on(self, features: CpuFeatures) -> bool:
        return self.features.names <= features.names

    def __repr__(self) -> str:
        return self.name


class Variants(Tabular, tuple[Variant, ...]):
    """A tuple of variants that draws itself as a table."""

    def tables(self) -> list[Table]:
        rows = []
        for (_, arithmetic, isa), (first, *others) in groupby(self, attrgetter("operation", "arithmetic", "isa")):
            tiles = " ".join(f"{row.row_tile}x{row.channel_tile}" for row in others)
            rows.append((first.name, tiles, f"{arithmetic.left} x {arithmetic.right}", arithmetic.accumulator, isa))
        headers = "name", "other tiles", "multiplies", "sums in", "instruction set"
        return [Table("Variants, preferred first", headers, rows)]


# Each instruction set's name in variants, with its features as TILEJIT_ISA writes them.
_FEATURES = {
    "avx512bf16": "avx512+avx512bf16",
    "avx512vnni": "avx512+avx512vnni",
    "avx512f": "avx2+avx512f",
    "avxvnni": "avx2+avxvnni",
    "f16c": "avx2",
    "neoni8mm": "neon+dotprod+i8mm",
    "neonbf16": "neon+bf16",
    "neondot": "neon+dotprod",
    "neonfp16arith": "neon+fp16",
    "scalar": "portable",
}


@cache
def _features(isa: str) -> CpuFeatures:
    return CpuFeatures.from_isa(_FEATURES.get(isa, isa))


def _gemm(isa: str, arithmetics: Iterable[Arithmetic], tiles: Sequence[tuple[int, int]]) -> list[Variant]:
    """`tiles` are (rows, vectors)."""
    width = vector_bytes(_features(isa))
    return [
        Variant("gemm", arithmetic, isa, _features(isa), rows, vectors * width // arithmetic.accumulator.size)
        for arithmetic in arithmetics
        for rows, vectors in tiles
    ]


def _prelu(isa: str, arithmetics: Iterable[Arithmetic], rows: int, channels: int) -> list[Variant]:
    return [Variant("prelu", arithmetic, isa, _features(isa), rows, channels) for arithmetic in arithmetics]


_FLOATS, _INTEGERS = (FLOAT32, FLOAT64), (INT16_PAIRS, INT32, INT64)
_TILES_OF_32_REGISTERS = ((6, 4), (5, 5), (8, 3), (8, 2), (8, 1), (4, 6), (2, 8))
_NEON_TILES = ((5, 4), (6, 4), (6, 3), (8, 2), (8, 1), (4, 5), (2, 8))  # most leave a register for each left row
_SPILLING_ON_NEON = ((5, 5), (8, 3), (4, 6))
_TILES_OF_ROW_PAIRS = ((8, 3), (4, 4), (8, 2), (8, 1), (2, 8))
_TILES_OF_16_REGISTERS = ((6, 2), (8, 1), (2, 4), (1, 8))
_FUSED_TILES_OF_16_REGISTERS = ((6, 2), (4, 3), (8, 1), (2, 4), (1, 8))

# PReLU's arithmetic is its storage type. bfloat16 has no instructions of its own, and is widened like float16.
BFLOAT16 = Arithmetic("bf16", BF16, BF16, BF16)
_ALL_FLOATS = (FLOAT32, FLOAT64, FLOAT16, BFLOAT16)

# XNNPACK's ladder of PReLU microkernels, in its order.
_PRELU_LADDER = (
    *_prelu("avx512f", [FLOAT32], 2, 16),
    *_prelu("avx", [FLOAT32], 2, 16),
    *_prelu("sse41", [FLOAT32], 2, 8),
    *_prelu("sse2", [FLOAT32], 2, 8),
    *_prelu("f16c", [FLOAT16], 2, 16),
    *_prelu("neon", [FLOAT32], 2, 8),
    *_prelu("neonfp16arith", [FLOAT16], 2, 16),
    *_prelu("scalar", _ALL_FLOATS, 2, 4),
)

# Slower than their neighbours, and never chosen. Programs may name them as `variant`.
_BY_NAME_ONLY = (
    *_gemm("neoni8mm", [MIXED_BYTES], _SPILLING_ON_NEON),
    *_gemm("neondot", [SIGNED_BYTES], _SPILLING_ON_NEON),
    *_gemm("neon", _FLOATS + _INTEGERS, _SPILLING_ON_NEON),
    *_gemm("neon", [INT16_PAIRS], ((6, 4), (2, 8))),
)

# For each arithmetic, the first instruction set that the CPU has is the one used.
VARIANTS = Variants(
    (
        *_gemm("avx512bf16", [BFLOAT16_PAIRS], _TILES_OF_32_REGISTERS),
        *_gemm("avx512vnni", [MIXED_BYTES, INT16_PAIRS], _TILES_OF_32_REGISTERS),
        *_gemm("avx512vnni", [SPLIT_INT16_PAIRS], ((6, 2), (4, 3), (8, 1))),
        *_gemm("avx512", _FLOATS + _INTEGERS, _TILES_OF_32_REGISTERS),
        *_gemm("avxvnni", [MIXED_BYTES, INT16_PAIRS], _FUSED_TILES_OF_16_REGISTERS),
        *_gemm("avxvnni", [SPLIT_INT16_PAIRS], ((6, 1),)),
        *_gemm("avx2", _FLOATS, _FUSED_TILES_OF_16_REGISTERS),
        *_gemm("avx2", _INTEGERS, _TILES_OF_16_REGISTERS),
        *_gemm("avx", _FLOATS, _TILES_OF_16_REGISTERS),
        *_gemm("sse41", _FLOATS + _INTEGERS, _TILES_OF_16_REGISTERS),
        *_gemm("sse2", _FLOATS + _INTEGERS, _TILES_OF_16_REGISTERS),
        *_gemm("neonbf16", [BFLOAT16_MATRICES], _TILES_OF_ROW_PAIRS),
        *_gemm("neonbf16", [BFLOAT16_PAIRS], _NEON_TILES),
        *_gemm("neoni8mm", BYTE_MATRICES, _TILES_OF_ROW_PAIRS),
        *_gemm("neoni8mm", [MIXED_BYTES], _NEON_TILES),
        *_gemm("neondot", [SIGNED_BYTES], _NEON_TILES),
        *_gemm("neon", (*_FLOATS, INT32, INT64), _NEON_TILES),
        *_gemm("neon", [INT16_PAIRS], ((4, 4), (8, 2), (8, 1), (2, 6))),  # each right vector takes two registers
        *_BY_NAME_ONLY,
        *_gemm("portable", _FLOATS + _INTEGERS, ((4, 2), (3, 3), (1, 4))),
        *_prelu("avx512", _ALL_FLOATS, 1, 64),
        *_prelu("avx2", _ALL_FLOATS, 1, 32),
        *_prelu("neonfp16arith", [FLOAT16], 1, 32),
        *_prelu("neon", _ALL_FLOATS, 1, 16),
        *_PRELU_LADDER,
        *_gemm("avx512", COMPLEX.values(), ((8, 3), (6, 4), (8, 2), (4, 4), (2, 8))),
        *_gemm("avx512", _COMPLEX_BY_REAL.values(), ((3, 4), (6, 2))),
        *_gemm("avx512", _REAL_BY_COMPLEX.values(), ((6, 4), (8, 2))),
        *_gemm("avx2", COMPLEX.values(), ((6, 2), (5, 2), (2, 4))),
        *_gemm("avx2", _COMPLEX_BY_REAL.values(), ((3, 2),)),
        *_gemm("avx2", _REAL_BY_COMPLEX.values(), ((6, 2),)),
        *_gemm("avx", COMPLEX.values(), ((4, 2),)),
        *_gemm("sse2", COMPLEX.values(), ((4, 2),)),
        *_gemm("neon", COMPLEX.values(), ((6, 3), (4, 4), (2, 8))),
        *_gemm("neon", _COMPLEX_BY_REAL.values(), ((3, 4),)),
        *_gemm("neon", _REAL_BY_COMPLEX.values(), ((6, 4),)),
        *_gemm("portable", COMPLEX.values(), ((4, 2),)),
    )
)


# What a vendor's cores have, but do no faster than with plainer instructions. `docs/hardware.md` has the figures.
_NO_FASTER = {
    "apple": (BFLOAT16_PAIRS, BFLOAT16_MATRICES, *BYTE_MATRICES),
    "intel": (BFLOAT16_PAIRS,),
    "qualcomm": (BFLOAT16_MATRICES, *BYTE_MATRICES),
}


def passed_over() -> tuple[Arithmetic, ...]:
    """The arithmetics that this CPU uses only for a call that names their variant."""
    return _NO_FASTER.get(hwinfo.cpu_vendor(), ())


@cache
def best_rows(operation: str, arithmetic: Arithmetic, features: CpuFeatures) -> tuple[Variant, ...]:
    """The variants of the best instruction set that has this arithmetic; none if it is lacking or passed over."""
    if arithmetic in passed_over():
        return ()
    rows = [
        row for row in VARIANTS if (row.operation, row.arithmetic) == (operation, arithmetic) and row.runs_on(features)
    ]
    return tuple(row for row in rows if row.isa == rows[0].isa and row not in _BY_NAME_ONLY)


def first_on_ladder(element: Element, features: CpuFeatures) -> Variant:
    """The PReLU microkernel that XNNPACK's rule picks."""
    return next(row for row in _PRELU_LADDER if row.arithmetic.left == element and row.runs_on(features))


def from_number(number: int, operation: str) -> Variant:
    """The compiled entry knows a variant's number from any earlier call, which may have been of another operation."""
    variant = VARIANTS[number - 1]
    number_of(variant, operation, variant.features)
    return variant


def number_of(variant: object, operation: str, features: CpuFeatures) -> int:
    """The 1-based place of a variant that a user named, once it is known to run here."""
    for number, row in enumerate(VARIANTS, 1):
        if isinstance(variant, Variant | str) and variant in (row, row.name) and row.operation == operation:
            if lacking := sorted(row.features.names - features.names):
                raise ValueError(
                    f"variant {row} needs {', '.join(lacking)}, which this CPU, TILEJIT_ISA or Numba's target lacks; "
                    f"kernels.variants({operation!r}) lists those that run here"
                )
            return number
    raise ValueError(f"variant {variant!r} is not a {operation} variant; kernels.variants({operation!r}) lists them")
