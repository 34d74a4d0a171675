"""Broadcasting of tiles: as in NumPy, a single row or column is repeated."""

from collections.abc import Sequence

from numba.core.errors import TypingError

from ..tiles.tile import Tile
from .kinds import Kind


def common_shape(kinds: Sequence[Kind]) -> tuple[int, int]:
    rows, columns = max(kind.rows for kind in kinds), max(kind.columns for kind in kinds)
    if any(kind.rows not in (1, rows) or kind.columns not in (1, columns) for kind in kinds):
        raise TypingError(f"the shapes of {' and '.join(map(str, kinds))} do not broadcast")
    return rows, columns


def broadcast_to(tile: Tile, own: Kind, wanted: Kind) -> Tile:
    rows = [
        row if own.columns == wanted.columns else [row[0].splat(wanted.lanes)] * wanted.vectors for row in tile.rows
    ]
    return Tile(rows * (wanted.rows // own.rows))
