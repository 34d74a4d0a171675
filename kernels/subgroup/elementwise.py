"""Functions of each element of a tile."""

import operator
from functools import partial
from typing import Any

from ..dtypes import F32
from ..simd import elementary, logarithms, shuffles
from ..simd.code import Code
from ..simd.convert import convert
from ..simd.value import Value
from ..tiles.reduce import greater, lesser
from ..tiles.tile import Tile
from . import checks
from .lanewise import FLOATS, INTEGERS, MASKS, NUMBERS, Lanewise, common_kind, lanewise, spread
from .lowering import Lowering, TileArg, operation
from .scalars import checked, component
from .values import common_shape


def _function(name: str, function: Lanewise, tile: Any) -> Lowering:
    """A costly function of floats. The rows of a one-column tile are gathered, so that it is evaluated once."""
    kind = common_kind(name, FLOATS, tile)

    def for_column(code: Code, tile: TileArg) -> Tile:
        column = shuffles.concatenate(spread(tile, kind).values)
        results = convert(function(shuffles.resized(column, max(kind.rows, code.lanes(F32)))), kind.element)
        return Tile([[results.shuffle([row])] for row in range(kind.rows)])

    return Lowering(kind, for_column) if kind.columns == 1 else lanewise(name, function, FLOATS, tile)


def _with_scalar(name: str, function: Lanewise, tile: Any, scalar: Any) -> Lowering:
    kind = checks.tile_argument(tile)
    checks.require_scalar(scalar, kind)
    return lanewise(
        name, function, NUMBERS, tile, scalar, scalar=lambda x, wide: convert(component(x, kind.element), wide)
    )


@operation
def scalar_add(tile: Any, scalar: Any) -> Lowering:
    """WGSL's `subgroupMatrixScalarAdd`. For bytes it clamps a scalar that `+` would refuse. The sum wraps.

    >>> import numpy as np
    >>> from numba import njit
    >>> from tilejit.kernels.subgroup import Result, fill, scalar_add
    >>> njit(lambda: scalar_add(fill(Result(np.uint8, 2, 3), 100), 300)[0, 0])()
    99
    """
    return _with_scalar("scalar_add", operator.add, tile, scalar)


@operation
def scalar_subtract(tile: Any, scalar: Any) -> Lowering:
    """WGSL's `subgroupMatrixScalarSubtract`; see `scalar_add`.

    >>> import numpy as np
    >>> from numba import njit
    >>> from tilejit.kernels.subgroup import Left, fill, scalar_subtract
    >>> njit(lambda: scalar_subtract(fill(Left(np.int8, 2, 3), 100), 200)[0, 0])()
    -27
    """
    return _with_scalar("scalar_subtract", operator.sub, tile, scalar)


@operation
def scalar_multiply(tile: Any, scalar: Any) -> Lowering:
    """WGSL's `subgroupMatrixScalarMultiply`; see `scalar_add`.

    >>> import numpy as np
    >>> from numba import njit
    >>> from tilejit.kernels.subgroup import Right, fill, scalar_multiply
    >>> njit(lambda: scalar_multiply(fill(Right(np.uint8, 2, 3), 100), 3)[0, 0])()
    44
    """
    return _with_scalar("scalar_multiply", operator.mul, tile, scalar)


@operation
def maximum(first: Any, second: Any) -> Lowering:
    """The greater of two tiles, or of a tile and a number, element by element. NaN wins, as in NumPy.

    >>> import numpy as np
    >>> from numba import njit
    >>> from tilejit.kernels.subgroup import Result, fill, maximum
    >>> njit(lambda: maximum(fill(Result(np.float32, 2, 3), -4), 0)[0, 0])()
    0.0
    """
    return lanewise("maximum", greater, NUMBERS, first, second, scalar=partial(checked, raised=True))


@operation
def minimum(first: Any, second: Any) -> Lowering:
    """The lesser of two tiles, or of a tile and a number, element by element. NaN wins, as in NumPy.

    >>> import numpy as np
    >>> from numba import njit
    >>> from tilejit.kernels.subgroup import Result, fill, minimum
    >>> njit(lambda: minimum(fill(Result(np.int8, 2, 3), 100), 1000)[0, 0])()
    100
    """
    return lanewise("minimum", lesser, NUMBERS, first, second, scalar=partial(checked, lowered=True))


@operation
def fmax(first: Any, second: Any) -> Lowering:
    """As `maximum`, but a number wins over NaN.

    >>> import numpy as np
    >>> from numba import njit
    >>> from tilejit.kernels.subgroup import Result, fill, fmax
    >>> njit(lambda: fmax(fill(Result(np.float32, 2, 3), np.nan), -1)[0, 0])()
    -1.0
    """
    return lanewise(
        "fmax", partial(greater, keeps_nan=False), NUMBERS, first, second, scalar=partial(checked, raised=True)
    )


@operation
def fmin(first: Any, second: Any) -> Lowering:
    """As `minimum`, but a number wins over NaN.

    >>> import numpy as np
    >>> from numba import njit
    >>> from tilejit.kernels.subgroup import Result, fill, fmin
    >>> njit(lambda: fmin(fill(Result(np.float32, 2, 3), np.nan), 1)[0, 0])()
    1.0
    """
    return lanewise(
        "fmin", partial(lesser, keeps_nan=False), NUMBERS, first, second, scalar=partial(checked, lowered=True)
    )


@operation
def popcount(tile: Any) -> Lowering:
    """How many bits of each integer are set, in its own type.

    >>> import numpy as np
    >>> from numba import njit
    >>> from tilejit.kernels.subgroup import Result, fill, popcount
    >>> njit(lambda: popcount(fill(Result(np.int8, 2, 3), -2))[0, 0])()
    7
    """
    return lanewise("popcount", lambda x: x.apply("ctpop"), INTEGERS, tile)


@operation
def where(mask: Any, chosen: Any, otherwise: Any) -> Lowering:
    """`chosen` where the mask from a comparison is true, else `otherwise`. One of the two may be a number.

    >>> import numpy as np
    >>> from numba import njit
    >>> from tilejit.kernels.subgroup import Result, fill, where
    >>> @njit
    ... def leaky(x):
    ...     tile = fill(Result(np.float32, 2, 3), x)
    ...     return where(tile < 0, tile * 0.5, tile)[0, 0]
    >>> leaky(-3.0), leaky(3.0)
    (-1.5, 3.0)
    """
    kind, mask_kind = common_kind("where", NUMBERS + MASKS, chosen, otherwise), checks.mask_argument(mask)
    kind = kind.resized(*common_shape([mask_kind, kind]))

    def emit(code: Code, *given: TileArg | Value) -> Tile:
        mask, chosen, otherwise = (spread(each, kind) for each in given)
        return mask.map(lambda bits, x, y: bits.differs(0).select(x, y), chosen, otherwise).converted(kind.element)

    return Lowering(kind, emit)


@operation
def exp(tile: Any) -> Lowering:
    """The exponential of each element, within a few units in the last place.

    >>> import numpy as np
    >>> from numba import njit
    >>> from tilejit.kernels.subgroup import Result, exp, fill
    >>> round(njit(lambda: exp(fill(Result(np.float32, 2, 3), 1))[0, 0])(), 5)
    2.71828
    """
    return _function("exp", elementary.exp, tile)


@operation
def log(tile: Any) -> Lowering:
    """The natural logarithm of each element, within a few units in the last place.

    >>> import numpy as np
    >>> from numba import njit
    >>> from tilejit.kernels.subgroup import Result, fill, log
    >>> njit(lambda: log(fill(Result(np.float32, 2, 1), 1))[0, 0])()
    0.0
    """
    return _function("log", logarithms.log, tile)


@operation
def sqrt(tile: Any) -> Lowering:
    """The square root of each element.

    >>> import numpy as np
    >>> from numba import njit
    >>> from tilejit.kernels.subgroup import Result, fill, sqrt
    >>> njit(lambda: sqrt(fill(Result(np.float32, 2, 3), 9))[0, 0])()
    3.0
    """
    return _function("sqrt", lambda x: x.apply("sqrt"), tile)


@operation
def rint(tile: Any) -> Lowering:
    """Each element rounded to a whole number, with ties to even.

    >>> import numpy as np
    >>> from numba import njit
    >>> from tilejit.kernels.subgroup import Result, fill, rint
    >>> njit(lambda: rint(fill(Result(np.float32, 2, 3), 2.5))[0, 0])()
    2.0
    """
    return lanewise("rint", lambda x: x.apply("rint"), FLOATS, tile)
