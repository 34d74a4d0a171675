"""The headers that Winograd's inner product needs of a matrix packed with `fast=True` (see `forms/methods.py`).

They lie in a table of their own, and the panels keep their values, so everything else reads such a matrix as usual.
"""

from typing import NamedTuple

import numpy as np

from ... import dtypes
from ...jit.primitives import round_up
from ..forms.fast import ALIKE, UNLIKE
from ..packing.fast_packer import least_norm
from .panel_memory import PanelMemory

_ALIKE_SPREAD = 2  # between the exponents of the columns' norms; the error grows with their distance from the rows'
_MOST_EXPONENT = 30


class Balance(NamedTuple):
    """`headers` has a row of scales and one of corrections for each block of the depth.

    The left operand's rows are brought to the norm `2 ** exponent`. Columns of an ALIKE `kind` are near that as they
    are, and UNLIKE ones are scaled up to it.
    """

    kind: int
    exponent: int
    headers: np.ndarray


def balance_of(panels: PanelMemory) -> Balance | None:
    """None for a matrix that the method does not serve: by its type, or as it is empty, or not finite, or extreme."""
    (depth, count), element, height = panels.shape, panels.layout.element, panels.extents.depth_block
    if element not in (dtypes.F32, dtypes.F64):
        return None
    squares, corrections, sizes = np.zeros((3, -(-depth // height), round_up(count, panels.layout.width)))

    def measure(rows: slice, columns: slice) -> None:
        values, place = panels.read(rows, columns)[0].astype(np.float64), (rows.start // height, columns)
        with np.errstate(all="ignore"):
            squares[place], sizes[place] = np.square(values).sum(axis=0), abs(values).max(axis=0)
            corrections[place] = (values[1:-1:3] * values[2::3]).sum(axis=0)

    panels.each_piece(measure, count)
    is_used = sizes != 0
    if not (is_used.any() and np.isfinite(squares).all() and (squares[is_used] >= least_norm(element) ** 2).all()):
        return None
    exponents = np.frexp(squares)[1] >> 1
    low, high = int(exponents[is_used].min()), int(exponents[is_used].max())
    if abs(high) > _MOST_EXPONENT:
        return None
    is_alike = high - low <= _ALIKE_SPREAD
    exponent = round(exponents[is_used].mean()) if is_alike else high
    scales = np.ldexp(1.0, np.where(is_used & (not is_alike), exponents - exponent, 0))
    headers = np.stack([scales * is_used, -corrections / scales / scales], axis=1).astype(element.dtype)
    return Balance(ALIKE if is_alike else UNLIKE, exponent, headers)
