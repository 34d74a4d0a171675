"""`conv2d` as a NumPy user would write it, for `compare`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..activation.reference import activated
from ..runtime.operation import OPERATIONS, Arguments
from ..runtime.reference import Index, Reference, extended, precise_dot


def convolution_reference(arguments: Arguments, result: np.ndarray) -> Reference:
    x, filters = arguments["x"], arguments["filters"]
    stride, padding, dilation, groups = (
        OPERATIONS["conv2d"].setting(name, arguments) for name in ("stride", "padding", "dilation", "groups")
    )
    w, groups = (filters, groups) if isinstance(filters, np.ndarray) else (filters.unpack(), filters.groups)
    count, channels, *taps = w.shape
    depth, working = channels * taps[0] * taps[1], np.float64 if result.itemsize == 8 else np.float32

    def windows() -> np.ndarray:
        """(image, row, column, group, channel, filter's row, filter's column)."""
        padded = np.pad(x, ((0, 0), *padding, (0, 0))).reshape(
            len(x), *np.add(x.shape[1:3], np.sum(padding, 1)), groups, channels
        )
        reach = [(size - 1) * gap + 1 for size, gap in zip(taps, dilation, strict=True)]
        return sliding_window_view(padded, reach, (1, 2))[
            :, :: stride[0], :: stride[1], ..., :: dilation[0], :: dilation[1]
        ]

    def finished(sums: np.ndarray, term: Callable[[Any], Any], is_exact: bool) -> Any:
        for name in ("bias", "residual"):
            sums = sums if arguments.get(name) is None else sums + term(arguments[name])
        return activated(arguments.get("activation"), sums, 4, term, is_exact=is_exact)

    def whole() -> np.ndarray:
        rows = np.moveaxis(windows(), 3, 0).reshape(groups, int(np.prod(result.shape[:3])), depth)
        sums = np.matmul(rows, w.reshape(groups, count // groups, depth).swapaxes(1, 2), dtype=working)
        return finished(sums.swapaxes(0, 1).reshape(result.shape), lambda term: term, False).astype(result.dtype)

    def exactly_at(index: Index) -> np.ndarray:
        *pixel, column = index
        left = windows()[(*pixel, column // max(count // groups, 1))]
        sums = precise_dot(left.reshape(len(column), depth), w[column].reshape(len(column), depth))
        return finished(sums, partial(extended, shape=result.shape, index=index), True)

    return Reference(whole, exactly_at, depth, 2 * depth * result.size)
