"""What control code and the kernels of a search share."""

from ..jit.records import Record, Ref, record
from ..runtime.call import Packed

CANDIDATE_BYTES = NEIGHBOUR_BYTES = 16
QUERY_MASK = (1 << 32) - 1
NO_KEY = (1 << 63) - 1  # greater than the key of any score, even NaN
MAX_BLOCK = 1920  # queries
MAX_COLUMNS = 1024  # points
MAX_LANES = 192  # queries in a transposed filter's scan, so that the candidates' list has room for all their pairs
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
class Heaps(Record):
    """Those of some queries, which lie side by side from `start`. `rank` is the address of a `Ranker`."""

    start: int
    k: int
    rank: int
    scratch: int


@record
class Sweep(Record):
    """`rows` queries from `row` on, against the points from `begin` to `end`, and where their scores go."""

    row: int
    rows: int
    begin: int
    end: int
    heaps: int
    k: int
    candidates: int
    keys: int
    summaries: int


@record
class Scan(Record):
    """The queries from `row_begin` to `row_end` against one block of points, which is `tiles` tiles wide.

    The product leaves their lower `bounds`, and in `hits` a word for each row of a tile, with a bit for each bound that
    is within the query's limit. `uppers` has each query's k least upper bounds in order. The next block's points lie
    from `ahead` to `ahead_end`.
    """

    bounds: int
    bounds_pitch: int
    hits: int
    tiles: int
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
    ahead: int
    ahead_end: int
