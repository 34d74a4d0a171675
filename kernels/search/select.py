"""The decisions that Python makes once for each kind of call. The kernels' modules are imported only then."""

from typing import TYPE_CHECKING

from ... import hwinfo
from .. import dtypes
from ..jit.callbacks import cached_callback
from ..jit.records import Record, immortal, record
from ..matmul.packing.source import ORDERS, Order, Source
from ..matmul.planning.kernel_params import LAYOUTS
from ..registry import MIXED_BYTES, vector_bytes, vector_registers
from .memory import MAX_HEIGHT
from .metrics import BYTES, HAMMING, score_type

if TYPE_CHECKING:
    from .filtering.routines import FilterRoutines
    from .scoring import RangeScorer, Scorer

# A kind of call is one word: a byte each for the two element codes, the metric and the two orders, and then the layout.
# The options of a filter. Above them are the most rows that a tile may have, and the depth if it is short.
ROUNDED, NARROW, WANTS_ONE, PREFETCHES, TRANSPOSED, TEAMS = (1 << bit for bit in range(6))
ROWS_SHIFT, DEPTH_SHIFT = 6, 10
EVERY_PAIR, SCREENED = -1, -2  # in their place, where there is no filter
_FLAGS = dict(
    is_rounded=ROUNDED,
    is_narrow=NARROW,
    wants_one=WANTS_ONE,
    prefetches=PREFETCHES,
    is_transposed=TRANSPOSED,
    has_teams=TEAMS,
)


@record
class Traits(Record):
    """What planning needs to know of a kind. Each rate is in elements of the depth for a cycle.

    `rounded_rate` is 0 where rounding to int8 would gain nothing, and `screen_lanes` where no screen can be used.
    """

    scoring_rate: int
    packing_rate: int
    product_rate: int
    rounded_rate: int
    screen_lanes: int
    multiplies_floats: int
    most_height: int
    write: int
    rank: int


@record
class Filter(Record):
    """The addresses of `FilterRoutines.routines`, or 0, and their sizes. A word is one line's group of depths."""

    centre: int
    stage_queries: int
    stage_points: int
    summarise: int
    pack_rows: int
    pack_levels: int
    product: int
    collect: int
    prune: int
    mr: int
    nr: int
    group: int
    header: int


def _decoded(kind: int) -> tuple[int, Source, Source]:
    from .sources import source_of

    query_code, point_code, metric, query_order, point_order = (kind >> 8 * at & 255 for at in range(5))
    queries = source_of(dtypes.from_code(query_code), ORDERS[query_order], None)
    return metric, queries, source_of(dtypes.from_code(point_code), ORDERS[point_order], LAYOUTS[kind >> 40])


def range_scorer(kind: int, height: int, code_words: int) -> "RangeScorer":
    from .scoring import RangeScorer, ShortCodeScorer

    fields = hwinfo.target_features(), *_decoded(kind), height
    return ShortCodeScorer(*fields, code_words) if code_words else RangeScorer(*fields)


def screen(kind: int, height: int, is_tall: int, short_depth: int) -> "Scorer":
    from .screening import ByteScreen, LongRowScreen, ShortRowScreen

    fields = hwinfo.target_features(), *_decoded(kind)
    if short_depth:
        return ShortRowScreen(*fields, short_depth)
    return (ByteScreen if filter_routines(kind, 0).is_exact else LongRowScreen)(*fields, height, bool(is_tall))


def filter_routines(kind: int, options: int) -> "FilterRoutines":
    from .filtering.routines import FilterRoutines

    most_rows, short_depth = options >> ROWS_SHIFT & 15, options >> DEPTH_SHIFT
    flags = {name: bool(options & flag) for name, flag in _FLAGS.items()}
    metric, queries, points = _decoded(kind)
    return FilterRoutines(
        hwinfo.target_features(), metric, queries, points, most_rows, short_depth=short_depth, **flags
    )


@cached_callback
def score_code(query_code: int, point_code: int, metric: int) -> int:
    return score_type(metric, dtypes.from_code(query_code), dtypes.from_code(point_code)).code


@cached_callback
def traits_for(kind: int) -> int:
    from .ranking import Ranker
    from .scoring import Writer

    (metric, queries, points), features = _decoded(kind), hwinfo.target_features()
    plain, rounded = filter_routines(kind, 0), filter_routines(kind, ROUNDED)
    lanes, are_bytes = vector_bytes(features) // 4, queries.element in BYTES and points.element in BYTES
    scoring_rate = lanes * (8 if metric == HAMMING else 4 if are_bytes else 1) // 2
    are_in_rows = queries.order == points.order == Order.DEPTHS
    screens_floats = not are_bytes and max(queries.element.size, points.element.size) <= 4
    screen_lanes = 4 * lanes if plain.arithmetic == MIXED_BYTES else lanes * screens_floats
    traits = Traits(
        scoring_rate=scoring_rate if are_in_rows else 1,
        packing_rate=max(lanes * plain.arithmetic.group // 5, 1),
        product_rate=2 * lanes * plain.arithmetic.group,
        rounded_rate=8 * rounded.variant.lanes * (rounded.arithmetic.group == 4 and not plain.is_exact),
        screen_lanes=screen_lanes * are_in_rows,
        multiplies_floats=not plain.is_exact,
        most_height=MAX_HEIGHT * vector_registers(features) // 32,
        write=Writer(features, metric, score_type(metric, queries.element, points.element)).address(),
        rank=Ranker(features).address(),
    )
    return immortal(traits).address


@cached_callback
def scorer_for(kind: int, height: int, code_words: int) -> int:
    """`height` is 0 for the scorer of a filter's candidates."""
    from .scoring import CandidateScorer

    if not height:
        return CandidateScorer(hwinfo.target_features(), *_decoded(kind)).address()
    return range_scorer(kind, height, code_words).address()


@cached_callback
def screen_for(kind: int, height: int, is_tall: int, short_depth: int) -> int:
    return screen(kind, height, is_tall, short_depth).address()


@cached_callback
def filter_for(kind: int, options: int) -> int:
    described = filter_routines(kind, options)
    addresses = {name: routine.address() if routine else 0 for name, routine in described.routines().items()}
    (mr, nr), panels = described.tile, described.panels
    return immortal(Filter(**addresses, mr=mr, nr=nr, group=panels.group, header=panels.header_bytes)).address
