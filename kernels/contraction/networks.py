"""A contraction with more operands than one compiled call takes. Its pairs are separate calls, made from Python."""

from collections.abc import Callable
from typing import Any

from .. import dtypes
from ..runtime.arguments import as_input, as_out
from .order import pairs_for
from .subscripts import LETTERS, Parsed
from .type_rules import default_type, partial_type


def spelled_out(parsed: Parsed, shapes: list[tuple[int, ...]]) -> list[str]:
    """The terms, with unused letters for the axes under an ellipsis."""
    spare = "".join(letter for letter in LETTERS if letter not in parsed.letters)
    counts = [
        len(shape) - len(term) + 1 if "." in term else 0 for term, shape in zip(parsed.terms, shapes, strict=False)
    ]
    most = max(0, *counts)
    if most > len(spare) or (most and "." not in parsed.terms[-1]):
        raise ValueError("einsum: the result needs '...' for the operands' unnamed axes, of which too many may be left")
    return [
        term.replace(".", spare[most - count : most]) for term, count in zip(parsed.terms, [*counts, most], strict=True)
    ]


def _lengths(terms: list[str], shapes: list[tuple[int, ...]]) -> dict[int, int]:
    lengths: dict[str, int] = {}
    for index, (term, shape) in enumerate(zip(terms, shapes, strict=True)):
        if len(term) != len(shape):
            raise ValueError(f"einsum: operand {index} has shape {shape}, which does not suit the subscripts {term!r}")
        for letter, length in zip(term, shape, strict=True):
            if lengths.get(letter, 1) == 1:
                lengths[letter] = length
            elif length not in (1, lengths[letter]):
                raise ValueError(
                    f"einsum: {letter!r} is {length} long in operand {index}, but {lengths[letter]} before"
                )
    return {ord(letter): max(length, 1) for letter, length in lengths.items()}


def down_to_a_pair(
    einsum: Callable[..., Any], parsed: Parsed, operands: tuple[Any, ...], options: dict[str, Any]
) -> tuple[Any, ...]:
    """Make all products but the last, and give the subscripts and operands of that. Its type goes into `options`."""
    if len(operands) != len(parsed.terms) - 1:
        raise ValueError(
            f"einsum: the subscripts are for {len(parsed.terms) - 1} operands, but there are {len(operands)}"
        )
    arrays: dict[int, Any] = {index: as_input(each, f"operand{index}") for index, each in enumerate(operands)}
    shapes = [array.shape for array in arrays.values()]
    *terms, result = spelled_out(parsed, shapes)
    elements = [dtypes.from_dtype(array.dtype).native_order for array in arrays.values()]
    asked = options.get("dtype") if options.get("out") is None else as_out(options["out"]).dtype
    wanted = default_type(elements) if asked is None else dtypes.from_dtype(asked).native_order
    partial = partial_type(elements, wanted, is_complex=wanted.is_complex)
    *pairs, last = pairs_for([set(map(ord, term)) for term in terms], set(map(ord, result)), _lengths(terms, shapes))
    passed_on = {name: options[name] for name in ("threads", "fast") if name in options}
    for first, second in pairs:
        pair, terms[first], terms[second] = f"{terms[first]},{terms[second]}", "", ""
        terms[first] = "".join(letter for letter in dict.fromkeys(pair) if letter in "".join(terms) + result)
        factors = arrays[first], arrays.pop(second)
        arrays[first] = einsum(f"{pair}->{terms[first]}", *factors, dtype=partial.dtype, **passed_on)
    if asked is None:
        options["dtype"] = wanted.dtype
    return f"{terms[last[0]]},{terms[last[1]]}->{result}", arrays[last[0]], arrays[last[1]]
