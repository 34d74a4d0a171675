"""Moving lanes between vectors: joining, interleaving, transposing and reducing."""

from collections.abc import Callable, Sequence
from operator import add

from .value import Value

Combine = Callable[[Value, Value], Value]


def concatenate(vectors: Sequence[Value]) -> Value:
    """One vector with the lanes of all."""
    if len(vectors) == 1:
        return vectors[0]
    middle = (len(vectors) + 1) // 2
    first, second = concatenate(vectors[:middle]), concatenate(vectors[middle:])
    width = max(first.lanes, second.lanes)
    indices = [*range(first.lanes), *range(width, width + second.lanes)]
    return resized(first, width).shuffle(indices, resized(second, width))


def resized(vector: Value, lanes: int) -> Value:
    """The first `lanes` lanes, followed by zeros if there are too few."""
    return vector.shuffle([min(lane, vector.lanes) for lane in range(lanes)])


def interleave(vectors: Sequence[Value]) -> Value:
    """The first lane of each, then the second of each, and so on. Together they are at most 64 bits wide."""
    return vectors[0] if len(vectors) == 1 else vectors[0].code.isa.interleave(vectors)


def _exchange(first: Value, second: Value, span: int) -> tuple[Value, Value]:
    """Swap the odd runs of `span` lanes in `first` with the even runs in `second`."""
    lanes = first.lanes
    low = [lane + lanes - span if lane & span else lane for lane in range(lanes)]
    return first.shuffle(low, second), first.shuffle([lane + span for lane in low], second)


def transpose(vectors: Sequence[Value]) -> list[Value]:
    """Of a square whose side is a power of two, or of each of several that lie side by side."""
    rows = list(vectors)
    span = len(rows) // 2
    while span:
        for row in range(len(rows)):
            if not row & span:
                rows[row], rows[row + span] = _exchange(rows[row], rows[row + span], span)
        span //= 2
    return rows


def transpose_tall(vectors: Sequence[Value]) -> list[Value]:
    """Of at least as many vectors as each has lanes. Both numbers are powers of two."""
    width = vectors[0].lanes
    return transpose([concatenate(vectors[at::width]) for at in range(width)])


def zip_lanes(vectors: Sequence[Value]) -> list[Value]:
    """The first lane of each, then the second of each, and so on, in as many vectors: a power of two."""
    rows, lanes = list(vectors), vectors[0].lanes
    order = [lane // 2 + lane % 2 * lanes for lane in range(2 * lanes)]
    for _ in range(len(rows).bit_length() - 1):
        pairs = zip(rows, rows[len(rows) // 2 :], strict=False)
        rows = [one.shuffle(half, other) for one, other in pairs for half in (order[:lanes], order[lanes:])]
    return rows


def reduce_each(vectors: Sequence[Value], combine: Combine = add) -> Value:
    """A vector with the total of each. Their number and their lanes are powers of two.

    Halves are combined first, then quarters, so a total does not depend on how many vectors there are.
    """
    rows, length = list(vectors), vectors[0].lanes
    while length > 1:
        length //= 2
        if len(rows) == 1:
            low = [lane for lane in range(rows[0].lanes) if not lane & length]
            rows = [combine(rows[0].shuffle(low), rows[0].shuffle([lane + length for lane in low]))]
        else:
            low = [lane for lane in range(2 * rows[0].lanes) if not lane & length]
            high = [lane + length for lane in low]
            pairs = zip(rows[::2], rows[1::2], strict=True)
            rows = [combine(one.shuffle(low, other), one.shuffle(high, other)) for one, other in pairs]
    return concatenate(rows)


def add_neighbours(vectors: Sequence[Value]) -> Value:
    """A vector that begins with the sum of each of these.

    Neighbouring lanes are added first. So unlike in `reduce_each` most shuffles stay within 128 bits, which is quicker.
    """
    rows, lanes = list(vectors), vectors[0].lanes
    near = min(lanes, 128 // vectors[0].element.bits)
    for unit, span in (1, near), (near, lanes):
        runs = [[*range(at, at + span), *range(lanes + at, lanes + at + span)] for at in range(0, lanes, span)]
        low = [lane for run in runs for lane in run if not lane & unit]
        high = [lane + unit for lane in low]
        for _ in range((span // unit).bit_length() - 1):
            pairs = zip(rows[::2], [*rows[1::2], rows[-1]], strict=False)
            rows = [one.shuffle(low, other) + one.shuffle(high, other) for one, other in pairs]
    return concatenate(rows)


def reduce(vector: Value, combine: Combine = add) -> Value:
    """The total of one vector, as a scalar."""
    return reduce_each([vector], combine).lane(0)
