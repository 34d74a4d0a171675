"""The questions that the planner asks Python, and the records in which it gets the answers."""

from dataclasses import replace
from functools import cache

from .... import hwinfo
from ...runtime import elements
from ...runtime.call import BIAS, LEFT, LEFT_ZERO, OUT_ZERO, RIGHT, RIGHT_ZERO
from ...runtime.questions import question
from ...runtime.records import Record, immortal, record
from ...runtime.request import Request
from ...subgroup.panels import PanelLayout
from ..microkernels.scan import Scan
from . import strategy as strategies
from . import tuned
from .assembly import Assembly
from .blocking import blocking_for, most_split_off
from .facts import Facts
from .recipe import Recipe, recipe_for
from .strategy import Form

_CYCLES_PER_NANOSECOND = 4
_BYTES_PER_NANOSECOND = 80

LAYOUTS: list[PanelLayout | None] = [None]
_recipes: dict[int, Recipe] = {}
_assemblies: dict[int, Assembly] = {}


@record
class Types(Record):
    """`scanned` has a bit for each slot whose range matters. `always_scans` holds even where scanning does not pay."""

    result_code: int
    scanned: int
    always_scans: int


@record
class Choice(Record):
    """A strategy and its blocking, for compiled code. The packers and `mirror` are addresses, or 0.

    `left_size` and `right_size` are of packed elements. `right_is_rows` marks the inner form's right operand.
    """

    swapped: int
    tile_rows: int
    tile_columns: int
    lanes: int
    most_split_off: int
    depth_limit: int
    column_limit: int
    row_limit: int
    chunk_rows: int
    slices: int
    may_keep_left: int
    pack_left: int
    pack_right: int
    mirror: int
    left_size: int
    right_size: int
    right_header: int
    right_is_rows: int
    total_size: int
    picoseconds: int


def layout_number(layout: PanelLayout) -> int:
    if layout not in LAYOUTS:
        LAYOUTS.append(layout)
    return LAYOUTS.index(layout)


@cache
def _types(recipe: Recipe) -> int:
    request = recipe.request
    slots = [slot for slot in (LEFT, RIGHT) if recipe.exact and request.element(slot).size > 1]
    if recipe.has_exact_bias and (recipe.real or recipe.never_wraps) and request.element(BIAS).size > 2:
        slots.append(BIAS)
    for slot, owner in ((LEFT_ZERO, request.element(LEFT)), (RIGHT_ZERO, request.element(RIGHT)), (OUT_ZERO, None)):
        if request.has(slot) and request.element(slot) != (owner or recipe.result):
            slots.append(slot)
    types = immortal(Types(recipe.result.code, sum(1 << slot for slot in slots), bool(recipe.variant)))
    _recipes[types.address] = recipe
    return types.address


@question
def types_for(types: int, options: int, layout: int) -> int:
    return _types(recipe_for(Request.decode(types, options), LAYOUTS[layout]))


def assembly_for(recipe: Recipe, facts: Facts) -> Assembly:
    strategy = strategies.choose(recipe, facts, hwinfo.target_features())
    preference = tuned.preference_for(strategy)
    if preference:
        strategy = replace(strategy, variant=preference.variant)
    return Assembly(
        strategy,
        blocking_for(strategy, hwinfo.core_caches(), hwinfo.cache_params(), preference.columns if preference else 0),
    )


@question
def choice_for(types: int, sizes: int, layouts: int) -> int:
    assembly = assembly_for(_recipes[types], Facts.decode(sizes, layouts))
    strategy, blocking = assembly.strategy, assembly.blocking
    left, right, depth = strategy.left, strategy.right, strategy.facts.depth
    traffic = sum(side.lines * depth * side.element.size for side in (left, right))
    traffic += left.lines * right.lines * strategy.recipe.result.size
    nanoseconds = max(strategy.cycles / _CYCLES_PER_NANOSECOND, traffic / _BYTES_PER_NANOSECOND)
    routines = assembly.left_packer, assembly.right_packer, assembly.mirror
    pack_left, pack_right, mirror = (routine.address() if routine else 0 for routine in routines)
    choice = Choice(
        swapped=strategy.swapped,
        tile_rows=strategy.tile[0],
        tile_columns=strategy.tile[1],
        lanes=strategy.lanes,
        most_split_off=most_split_off(strategy),
        depth_limit=blocking.depth,
        column_limit=blocking.columns,
        row_limit=blocking.rows,
        chunk_rows=blocking.chunk_rows,
        slices=blocking.slices,
        may_keep_left=blocking.may_keep_left,
        pack_left=pack_left,
        pack_right=pack_right,
        mirror=mirror,
        left_size=strategy.arithmetic.left.size,
        right_size=strategy.arithmetic.right.size,
        right_header=assembly.panels.header_bytes if assembly.panels else 0,
        right_is_rows=strategy.form == Form.INNER,
        total_size=strategy.sums.total.size,
        picoseconds=min(int(1000 * nanoseconds) + 1, 1 << 40),
    )
    _assemblies[immortal(choice).address] = assembly
    return choice.address


def assembly_at(choice: int) -> Assembly:
    return _assemblies[choice]


@question
def kernel_for(choice: int, rows: int, columns: int) -> int:
    return _assemblies[choice].kernel(rows, columns).address()


@question
def scan_for(code: int, is_strided: int) -> int:
    return Scan(hwinfo.target_features(), elements.from_code(code), bool(is_strided)).address()
