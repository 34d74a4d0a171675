"""The type rules of a product: its default result, and which multiply-add instructions can compute it."""

from collections.abc import Iterable

import numpy as np

from ...hwinfo import CpuFeatures
from .. import dtypes, registry
from ..dtypes import BF16, BOOL, F16, F32, F64, I8, I16, I32, I64, U8, Element
from ..registry import Arithmetic


def default_result(left: Element, right: Element) -> Element:
    """`np.matmul`'s type, except that small integers get room for their sums."""
    if not (left.is_float or right.is_float or left == right == BOOL) and max(left.size, right.size) <= 2:
        return I32 if left.size == right.size == 1 else I64
    return dtypes.from_dtype(np.matmul.resolve_dtypes((left.dtype, right.dtype, None))[2])


def working_type(element: Element) -> Element:
    """The type that values are computed in: float32 for the 16-bit floats, and otherwise their own."""
    return F32 if element in (F16, BF16) else element


def arithmetics(left: Element, right: Element, total: Element) -> list[Arithmetic]:
    """Those that give the sums of such operands' products in `total`, fastest first. Every CPU has the last.

    Integer sums wrap, so a `total` narrower than 32 bits is the low bits of an int32 sum.
    """
    if total.is_complex:
        mixed = registry.MIXED_COMPLEX[total] if left.is_complex != right.is_complex else ()
        return [*mixed, registry.COMPLEX[total]]
    if total.is_float:
        pairs = [registry.BFLOAT16_MATRICES, registry.BFLOAT16_PAIRS] * (left == right == BF16 and total != F64)
        return [*pairs, registry.FLOAT64 if total == F64 else registry.FLOAT32]
    if total.size == 8:
        return [registry.INT64]
    found = []
    if {left, right} <= {I8, U8}:  # each instruction takes any bytes, but one may spare the sign correction
        found += sorted(registry.BYTE_MATRICES, key=lambda each: (each.right != right, each.left != left))
        found += [registry.SIGNED_BYTES, registry.MIXED_BYTES][:: 1 if left == right else -1]
    if {left, right} <= {I8, U8, I16}:
        found.append(registry.INT16_PAIRS)
    return [*found, registry.INT32]


def first_available(candidates: Iterable[Arithmetic], features: CpuFeatures) -> Arithmetic:
    """The first for which a CPU with these features has GEMM kernels."""
    return next(each for each in candidates if registry.best_rows("gemm", each, features))
