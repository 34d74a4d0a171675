"""tilejit, on the arrays as they lie."""

from tilejit import kernels

from ...cases.attention import Operands, laid_out
from ..setups import Setup, Setups


def attention(operands: Operands, threads: int) -> Setups:
    case, q, k, v, mask = operands.case, operands.q, operands.k, operands.v, operands.mask
    out, causal, run = laid_out(case.result, q.dtype, case.layout), case.causal, kernels.attention
    yield Setup("attention", lambda: run(q, k, v, mask=mask, causal=causal, out=out))
