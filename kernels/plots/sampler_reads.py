"""What a sampler reads at a tensor's edges, found by running its load."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numba import njit

from ...ckw import TensorSampler
from .. import subgroup
from ..runtime.arguments import as_whole_number
from .picture import Picture

_KEPT, _OUTSIDE, _ZERO = -2, -1, 0
_LOOKS = {  # a cell's text, its colour, and its meaning
    _KEPT: ("", "#dddddd", "left as it was"),
    _ZERO: ("0", "#fbd38d", "zero"),
    _OUTSIDE: ("!", "#fc8181", "unchecked read outside the tensor"),
    1: (None, "#90cdf4", "the element with this flat index"),
}
_LARGEST_SIDE = 32


@cache
def _loader(sampler: TensorSampler, rows: int, columns: int) -> Any:
    kind = subgroup.Result(np.int32, rows, columns)

    @njit
    def load(tensor: np.ndarray, x: int, y: int, out: np.ndarray) -> None:
        subgroup.store(subgroup.load_sampled(subgroup.fill(kind, _KEPT), sampler, tensor, x, y), out, 0, 0)

    return load


def _read(sampler: TensorSampler, shape: Sequence[int], tile: Sequence[int], x: int, y: int) -> np.ndarray:
    """Elements count from 1. The tensor lies within a larger array, where unchecked reads can do no harm."""
    margin = max(tile) + max(abs(x), abs(y))
    padded = np.pad(1 + np.arange(np.prod(shape), dtype=np.int32).reshape(shape), margin, constant_values=_OUTSIDE)
    out = np.empty(tile, np.int32)
    _loader(sampler, *tile)(padded[margin:-margin, margin:-margin], x, y, out)
    return out


def _sides(pair: Sequence[int], name: str) -> tuple[int, int]:
    sides = [as_whole_number(side, f"each side of {name}") for side in pair]
    if len(sides) != 2 or not all(1 <= side <= _LARGEST_SIDE for side in sides):
        raise ValueError(f"{name} must be (rows, columns), each from 1 to {_LARGEST_SIDE}, not {pair!r}")
    return sides[0], sides[1]


def sampler(sampler: TensorSampler, shape: Sequence[int] = (5, 6), tile: Sequence[int] = (3, 4)) -> Picture:
    """What a `tile` gets from a tensor of this `shape` at its start, above its top, and past its bottom and its side.

    >>> picture = sampler(TensorSampler("Dim0_Dim1_Dim2", "OverlappingMin", "ClampToBorderMaxOnly"))
    >>> [text.get_text() for text in picture.axes[0].texts][:4]
    ['0', '1', '', '']
    """
    if not isinstance(sampler, TensorSampler):
        raise TypeError(f"sampler must be a ckw.TensorSampler, not {type(sampler).__name__}")
    (height, width), (rows, columns) = _sides(shape, "shape"), _sides(tile, "tile")
    right = max(width - columns, 0)
    places = (0, 0), (right, -1), (right, height - rows + 1), (right + 1, 1)
    picture = Picture(10, 1.5 + 2.2 * (height + 2) / (width + 2))
    for axes, (x, y) in zip(picture.subplots(1, len(places)), places, strict=True):
        axes.bar((width - 1) / 2, height, width, -0.5, fill=False, edgecolor="black", linewidth=1.5, zorder=3)
        for (row, column), value in np.ndenumerate(_read(sampler, (height, width), (rows, columns), x, y)):
            text, colour, _ = _LOOKS[min(value, 1)]
            axes.bar(x + column, 1, 1, y + row - 0.5, color=colour, edgecolor="white")
            axes.text(x + column, y + row, str(value - 1) if text is None else text, ha="center", va="center", size=9)
        limits = {"xlim": (-1, max(width, columns) + 1), "ylim": (max(height, rows + 1) + 1, min(-2, height - rows))}
        axes.set(title=f"x={x}, y={y}", aspect="equal", **limits)
        axes.set_axis_off()
    keys = [picture.axes[0].bar(0, 0, color=colour, label=meaning) for _, colour, meaning in _LOOKS.values()]
    picture.legend(handles=keys, loc="outside lower center", ncols=len(keys), frameon=False)
    picture.suptitle(repr(sampler))
    return picture
