"""How `OverlappingMin` cuts an axis into blocks: the first is the short one, so all the others are whole.

Both functions are integer arithmetic that Numba can compile as it stands.
"""


def block_start(block: int, width: int, extent: int) -> int:
    """Where block number `block` starts, on an axis of `extent` elements cut into blocks of `width`.

    >>> [block_start(block, 4, 10) for block in range(3)]
    [0, 2, 6]
    """
    if width < 1:
        raise ValueError("a block's width must be at least 1")
    if block < 0 or block * width >= extent:
        raise IndexError("there is no such block: they are numbered from 0 to ceil(extent / width) - 1")
    return max(block * width - (width - extent % width) % width, 0)


def block_length(start: int, width: int, extent: int) -> int:
    """How many elements an access at `start` moves: the remainder at the start of the axis, and `width` elsewhere.

    >>> [block_length(start, 4, 10) for start in (0, 2, 6)]
    [2, 4, 4]
    """
    if width < 1:
        raise ValueError("a block's width must be at least 1")
    if extent < 1:
        return 0
    return extent % width if start <= 0 and extent % width else width
