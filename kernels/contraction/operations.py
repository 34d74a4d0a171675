"""`einsum` and `tensordot`, as users call them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..explaining.explanation import Explanation
from ..matmul.slots import LEFT, RIGHT
from ..runtime.builtin import public
from ..runtime.call import ARRAY, NUMBER
from ..runtime.operation import Arguments, Operation, Slot
from ..runtime.reference import Reference
from ..runtime.settings import Setting
from ..runtime.subscripts import Subscripts
from . import axis_lists, subscripts
from .driver import run
from .explain import PlannedStep, describe, explain_steps
from .failures import FAILURES
from .labels import label_by_axes, label_by_subscripts
from .networks import down_to_a_pair, spelled_out
from .reference import contraction_reference
from .subscripts import LETTERS, MOST_OPERANDS, from_sublists, parse
from .type_rules import result_type

_OPERANDS = {f"operand{index}": Slot(index + 1, ARRAY | NUMBER) for index in range(MOST_OPERANDS)}
_contraction = partial(
    Operation,
    result_type=result_type,
    run=run,
    describe=describe,
    failures=FAILURES,
    takes_complex=True,
    settings={"fast": Setting(0, is_flag=True)},
)


def _prepare(positional: tuple[Any, ...], keywords: Arguments) -> tuple[Any, ...]:
    if "subscripts" in keywords and not positional:  # as the tools call it
        return positional
    text, *operands = positional if positional and isinstance(positional[0], str) else from_sublists(positional)
    if len(operands) <= MOST_OPERANDS and (subscripts.is_known(text) or parse(text).fits_a_call):
        return text, *operands
    return down_to_a_pair(einsum, parse(text), tuple(operands), keywords)


def _widened(operands: list[np.ndarray], result: np.ndarray) -> list[np.ndarray]:
    """NumPy would sum short integers in their own type, and has no einsum for bfloat16."""
    dtype = np.dtype(np.float32) if result.dtype.name == "bfloat16" else result.dtype
    return [each.astype(dtype) if each.itemsize <= 2 and each.dtype != dtype else each for each in operands]


def _einsum_reference(arguments: Arguments, result: np.ndarray) -> Reference:
    text, operands = arguments["subscripts"], [np.asarray(arguments[name]) for name in _OPERANDS if name in arguments]
    path = np.einsum_path(text, *operands, optimize="greedy")[0] if sum(map(np.size, operands)) > 4096 else False
    terms = spelled_out(parse(text), [each.shape for each in operands])
    return contraction_reference(
        terms, operands, result, lambda: np.einsum(text, *_widened(operands, result), optimize=path)
    )


def _tensordot_reference(arguments: Arguments, result: np.ndarray) -> Reference:
    operands, axes = [np.asarray(arguments[name]) for name in "ab"], arguments.get("axes", axis_lists.DEFAULT_COUNT)
    a, b = list(LETTERS[: operands[0].ndim]), list(LETTERS[operands[0].ndim :][: operands[1].ndim])
    for one, other in zip(*((range(-axes, 0), range(axes)) if isinstance(axes, int) else axes), strict=True):
        b[other] = a[one]
    terms = ["".join(a), "".join(b), "".join(letter for letter in a + b if (letter in a) != (letter in b))]

    def numpys() -> np.ndarray:
        left, right = _widened(operands, result)
        return np.tensordot(left, right, axes)

    return contraction_reference(terms, operands, result, numpys)


def _explain(steps: dict[int, PlannedStep], title: str, arguments: Arguments) -> Explanation:
    """Axes that the user did not name get other letters."""
    named = parse(arguments["subscripts"]).letters if "subscripts" in arguments else ""
    return explain_steps(
        steps, title, "".join(dict.fromkeys(named + LETTERS.swapcase() + "0123456789+-")), arguments.get("threads")
    )


def _everyday(make: Callable[..., np.ndarray]) -> list[Arguments]:
    return [{"subscripts": "ij,jk->ik", "operand0": make(64, 64), "operand1": make(64, 64)}]


@public(
    _contraction(
        _OPERANDS,
        variadic=tuple(_OPERANDS),
        subscripts=Subscripts(
            "subscripts", subscripts.take, subscripts.accept, subscripts.words_of, subscripts.result_rank, _prepare
        ),
        shape=label_by_subscripts,
        explain=_explain,
        reference=_einsum_reference,
        everyday=_everyday,
    )
)
def einsum(
    subscripts: Any,
    /,
    *operands: Any,
    out: Any = None,
    dtype: Any = None,
    threads: int | None = None,
    fast: bool = False,
) -> Any:
    """The sum of products that `subscripts` describe, as `np.einsum` gives it, but always as new values.

    Two operands are contracted where they lie, and more get a good order. The result's type follows `gemm`'s rule,
    and `fast` is as for `gemm`.

    >>> a = [[1, 2], [3, 4]]
    >>> einsum("ij,kj->ik", a, a).tolist(), int(einsum("ii", a))
    ([[5, 11], [11, 25]], 5)
    """


@public(
    _contraction(
        {"a": Slot(LEFT, ARRAY | NUMBER), "b": Slot(RIGHT, ARRAY | NUMBER)},
        subscripts=Subscripts("axes", axis_lists.take, axis_lists.accept, axis_lists.words_of, axis_lists.result_rank),
        shape=label_by_axes,
        explain=_explain,
        reference=_tensordot_reference,
        everyday=lambda make: [{"a": make(64, 64), "b": make(64, 64), "axes": 1}],
    )
)
def tensordot(
    a: Any, b: Any, axes: Any = 2, *, out: Any = None, dtype: Any = None, threads: int | None = None, fast: bool = False
) -> Any:
    """The sum of products over the last `axes` axes of `a` and the first of `b`, or over a list of axes of each.

    The result has `a`'s other axes and then `b`'s, as in `np.tensordot`. Its type and `fast` follow `gemm`'s rules.

    >>> a = [[1, 2], [3, 4]]
    >>> tensordot(a, a, ([0], [0])).tolist()
    [[10, 14], [14, 20]]
    """
