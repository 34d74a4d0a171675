"""What control code and the kernels of a search share."""

from ..jit.records import Record, Ref, record
from ..runtime.call import Packed

CANDIDATE_BYTES = NEIGHBOUR_BYTES = 16
QUERY_MASK = (1 << 32) - 1
NO_KEY = (1 << 63) - 1  # greater than the key of any score, even NaN
MAX_BLOCK = 1920  # queries or points
SUMMARY_BYTES = 1 << 16  # for one block


@record
class Rows(Record):
    """The queries or the points, from row `first` on. `centre` is the address of a row to subtract from each."""

    data: int
    stride: int
    step: int
    depth: int
    packed: Ref[Packed]
    first: int
    centre: int


@record
class Candidate(Record):
    """A pair to score. The low half of `query` counts from its block's first, and the high half is a lower bound."""

    point: int
    query: int


@record
class Neighbour(Record):
    """A `key` is an integer that sorts as the score does, best first."""

    key: int
    point: int


@record
class Scan(Record):
    """The lower bounds of some queries against one block of points, and where the candidates among them go.

    `uppers` has each query's k least upper bounds in order, `uppers_pitch` bytes apart.
    """

    bounds: int
    bounds_pitch: int
    row_begin: int
    row_end: int
    columns: int
    first_point: int
    is_first: int
    k: int
    uppers: int
    uppers_pitch: int
    query_summaries: int
    point_summaries: int
