"""Calls as values: a user's own, or ones made up from shapes."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import dtypes
from ..explaining.wording import call_title
from ..matmul.weights.packed import pack
from ..runtime.arguments import as_out, as_whole_number
from ..runtime.builtin import DISPATCHERS, dry_run
from ..runtime.operation import OPERATIONS, Arguments, operation_named


@dataclass(frozen=True)
class Workload:
    op: str
    arguments: Arguments

    @property
    def title(self) -> str:
        return call_title(self.op, self.arguments)

    def dry_run(self) -> Any:
        return dry_run(self.op, **self.arguments)

    def run(self) -> Any:
        return DISPATCHERS[self.op].builtin(**self.arguments)


def own_call(op: str, operands: tuple[Any, ...], options: dict[str, Any]) -> Workload:
    """A checked call that may be run any number of times, since it has a copy of `out`."""
    operands = operation_named(op).prepared(operands, options)
    dry_run(op, *operands, **options)
    arguments = OPERATIONS[op].bind(operands, options)
    if arguments.get("out") is not None:
        arguments["out"] = as_out(arguments["out"]).copy("K")
    return Workload(op, arguments)


def random_array(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    element, generator = dtypes.from_dtype(dtype), np.random.default_rng(shape)
    if element.is_complex:
        return random_array((*shape, 2), element.part.name).view(element.dtype).reshape(shape)
    if element.is_float:
        return (generator.random(shape, np.float32) - 0.5).astype(element.dtype)
    return generator.integers(max(element.limits[0], -127), min(element.limits[1], 127) + 1, shape, element.dtype)


def _sizes(shape: Any) -> list[int]:
    sizes = [as_whole_number(size, "each size in a shape") for size in shape] if isinstance(shape, Iterable) else []
    if len(sizes) < 3 or min(sizes) < 1:
        raise ValueError(f"a shape is (rows, depth, columns), all at least 1, after any stack's sizes; not {shape!r}")
    return sizes


def made_up_product(shape: Any, dtype: Any = np.float32, packed: bool = False, **options: Any) -> Workload:
    *stack, rows, depth, columns = _sizes(shape)
    b = pack(random_array((depth, columns), dtype)) if packed else random_array((*stack, depth, columns), dtype)
    return own_call("gemm", (random_array((*stack, rows, depth), dtype), b), options)


def workloads_of(what: Any, operands: tuple[Any, ...], options: dict[str, Any]) -> tuple[Iterable[Workload], int]:
    """The calls and their count, from an operation with its arguments, or from shapes, one call at a time."""
    if isinstance(what, str):
        return [own_call(what, operands, options)], 1
    if isinstance(what, np.ndarray) and operands:
        raise TypeError('to pass your own arrays, name the operation first, as in ("gemm", a, b)')
    items = list(what) if isinstance(what, Iterable) else [what]
    is_one_shape = not any(isinstance(item, Iterable) for item in items) and bool(items)
    shapes = [_sizes(shape) for shape in (*([items] if is_one_shape else items), *operands)]
    return (made_up_product(shape, **options) for shape in shapes), len(shapes)
