"""What the elementwise operations and the reductions share: broadcasting, and the type that arithmetic is done in."""

from collections.abc import Sequence

from numba.core.errors import TypingError

from ..dtypes import BF16, F16, F32, Element
from ..tiles.tile import Tile
from .kinds import Kind


def working_type(element: Element) -> Element:
    """Floats of 16 bits are widened for each operation, and its result is rounded."""
    return F32 if element in (F16, BF16) else element


def common_shape(kinds: Sequence[Kind]) -> tuple[int, int]:
    """As in NumPy, a single row or column is repeated."""
    rows, columns = max(kind.rows for kind in kinds), max(kind.columns for kind in kinds)
    if any(kind.rows not in (1, rows) or kind.columns not in (1, columns) for kind in kinds):
        raise TypingError(f"the shapes of {' and '.join(map(str, kinds))} do not broadcast")
    return rows, columns


def broadcast_to(tile: Tile, own: Kind, wanted: Kind) -> Tile:
    rows = [
        row if own.columns == wanted.columns else [row[0].splat(wanted.lanes)] * wanted.vectors for row in tile.rows
    ]
    return Tile(rows * (wanted.rows // own.rows))
