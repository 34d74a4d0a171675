"""What a kernel knows, while it is emitted, of the runs of adjacent elements in a scattered operand."""

from enum import IntEnum
from typing import NamedTuple

from ...jit.native import native
from ...jit.primitives import bit_length

LONGEST_PIECE = 16
RUNS_BITS = 5
COMPACT_SHIFT = 3 + 6 * RUNS_BITS
HADAMARD = 1 << COMPACT_SHIFT + 3  # in the key: the left factor has the columns too, and they are adjacent there


class Cut(IntEnum):
    """How the ends of the runs fall among the pieces."""

    NEVER = 0  # there is only one run
    BETWEEN = 1
    WITHIN = 2  # a piece may have the end of one run and the start of the next
    CROSSED = 3  # there are no runs along the first axis, but there are along the second


_NEVER, _BETWEEN, _WITHIN, _CROSSED = map(int, Cut)
CROSSED_CODE = _CROSSED << 3


@native
def runs_code(run: int, extent: int) -> int:
    """For `extent` elements in runs of `run`."""
    if run == extent:
        return _NEVER << 3 | 4
    longest, aligned = bit_length(min(run, LONGEST_PIECE)) - 1, bit_length(run & -run) - 1
    return _BETWEEN << 3 | min(aligned, longest) if aligned + 1 >= longest else _WITHIN << 3 | longest


class Runs(NamedTuple):
    """Along one direction. A vector is moved in pieces of `piece` elements: a power of two, no longer than a run."""

    piece: int
    cut: Cut

    @classmethod
    def decode(cls, code: int) -> "Runs":
        return cls(1 << (code & 7), Cut(code >> 3 & 3))

    @property
    def from_anywhere(self) -> "Runs":
        """For vectors that need not start at a multiple of their length."""
        if self.cut != Cut.BETWEEN:
            return self
        return Runs(self.piece, Cut.WITHIN) if self.piece > 2 else Runs(1, Cut.BETWEEN)

    def moves(self, lanes: int) -> float:
        """How many loads or stores a vector takes."""
        return max(1, lanes // self.piece) * (1.5 if self.cut == Cut.WITHIN else 1)


class Scattering(NamedTuple):
    """Of a factor, along its lines and its depth. Of the result, along a's rows and b's columns.

    If it `is_compact`, the elements of one matrix fill a range of memory, in some order.
    """

    first: Runs
    second: Runs
    is_compact: bool

    def along(self, is_second: bool) -> Runs:
        return self.second if is_second else self.first

    @classmethod
    def decode(cls, key: int, slot: int) -> "Scattering | None":
        """From `Scatter.key`."""
        codes = key >> 3 + 2 * RUNS_BITS * slot
        is_compact = bool(key >> COMPACT_SHIFT + slot & 1)
        return cls(Runs.decode(codes), Runs.decode(codes >> RUNS_BITS), is_compact) if key >> slot & 1 else None
