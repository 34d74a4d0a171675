"""tilejit. Its conjugates are views, and like PyTorch's are made beforehand."""

from dataclasses import replace

from tilejit import kernels

from ...cases.operands import Operands
from .. import with_tilejit
from ..setups import Setups


def product(operands: Operands, threads: int) -> Setups:
    pairs = zip((operands.a, operands.b), operands.case.conjugates, strict=True)
    a, b = (kernels.conj(x) if is_conjugate else x for x, is_conjugate in pairs)
    yield from with_tilejit.product(replace(operands, a=a, b=b), threads)
