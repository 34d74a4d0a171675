"""PyTorch, whose lazy conjugates are made beforehand. It mixes no types, so a real operand is cast in each call."""

import torch

from ...cases.operands import Operands
from ..setups import Setup, Setups, equivalent_products, product_shape

torch.set_grad_enabled(False)


def product(operands: Operands, threads: int) -> Setups:
    case = operands.case
    if case.allocate:
        a, b = _tensors((operands.a, operands.b), case.conjugates)
        yield Setup("@", lambda: a @ b)
        return
    for form, left, right in equivalent_products(operands):
        out = torch.from_numpy(operands.new_result().reshape(product_shape(left, right)))
        yield _matmul(form, *_tensors((left, right), case.conjugates[:: -1 if form == " swapped" else 1]), out)
    if case.types[0].kind != "c":
        views = (torch.from_numpy(x.view(case.types[0])) for x in (operands.a, operands.b, operands.new_result()))
        setup = _matmul(" on real views", *views)
        yield setup._replace(result=lambda: setup.call().numpy().view(case.types[2]))


def _tensors(arrays: tuple, conjugates: tuple[bool, bool]) -> list[torch.Tensor]:
    return [
        torch.from_numpy(x).conj() if flag else torch.from_numpy(x) for x, flag in zip(arrays, conjugates, strict=True)
    ]


def _matmul(form: str, a: torch.Tensor, b: torch.Tensor, out: torch.Tensor) -> Setup:
    multiply = {(2, 2): torch.mm, (3, 3): torch.bmm}.get((a.ndim, b.ndim), torch.matmul)
    if a.dtype != b.dtype:
        return Setup(f"cast, {multiply.__name__}{form}", lambda: multiply(a.to(out.dtype), b.to(out.dtype), out=out))
    return Setup(multiply.__name__ + form, lambda: multiply(a, b, out=out))
