"""A contraction as a NumPy user would write it, for `compare`."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from ..runtime.reference import Index, Reference


def contraction_reference(
    terms: list[str], operands: list[Any], result: np.ndarray, run: Callable[[], Any]
) -> Reference:
    """`terms` have a letter for every axis, and end with the result's."""
    from opt_einsum import contract_path  # only now, since most programs never need it

    *inputs, output = terms
    lengths = {
        letter: length
        for term, each in zip(inputs, operands, strict=True)
        for letter, length in zip(term, each.shape, strict=True)
        if length != 1
    }
    wide = np.clongdouble if result.dtype.kind == "c" else np.longdouble if result.dtype.kind not in "biu" else object
    summed = [[letter for letter in term if letter not in output] for term in inputs]
    text = ",".join(map("".join, summed)) + "->"

    def at(place: tuple[int, ...]) -> Any:
        fixed = dict(zip(output, place, strict=True))
        parts = [
            each[
                (
                    *(
                        min(fixed[letter], length - 1) if letter in fixed else slice(None)
                        for letter, length in zip(term, each.shape, strict=True)
                    ),
                    ...,
                )
            ]
            for term, each in zip(inputs, operands, strict=True)
        ]
        total = np.einsum(text, *(part.astype(wide) for part in parts), optimize=len(parts) > 2 and wide is not object)
        return bool(total) if result.dtype == bool else total

    def exactly_at(index: Index) -> np.ndarray:
        places = zip(*index, strict=True) if index else [()]
        return np.array([at(place) for place in places], np.longdouble if wide is object else wide)

    depth = prod(length for letter, length in lengths.items() if letter not in output)
    _, costs = contract_path(f"{','.join(inputs)}->{output}", *(each.shape for each in operands), shapes=True)
    # Each place is a call of its own, which takes as long as some thousand terms.
    return Reference(run, exactly_at, depth + 4096, int(costs.opt_cost) * (4 if result.dtype.kind == "c" else 1))
