"""Speed against size."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..measuring.comparison import compare_workload
from ..measuring.limits import peak
from ..measuring.workloads import made_up_product
from ..threads.limits import get_num_threads
from .picture import LIMIT, OURS, THEIRS, Picture, on_threads, plain_axes

_SIZES = (4, 8, 16, 32, 64, 128, 256, 512, 1024)


def speed(
    sizes: Sequence[int] = _SIZES, dtype: Any = np.float32, *, threads: int | None = None, seconds: float = 0.05
) -> Picture:
    """Time square products of each size, and draw their speed beside NumPy's and the multiply-add instruction's peak.

    >>> [line.get_label() for line in speed([8, 16], seconds=0.001).axes[0].lines][:2]
    ['tilejit', 'NumPy']
    """
    if len(sizes) == 0:
        raise ValueError("sizes is empty; pass at least one")
    sizes = sorted(sizes)
    found = [compare_workload(made_up_product([size] * 3, dtype, threads=threads), seconds) for size in sizes]
    threads, picture = threads or get_num_threads(), Picture()
    axes = plain_axes(picture, f"Square {np.dtype(dtype)} products, {on_threads(threads)}", "size", "Gop/s")
    axes.plot(sizes, [each.operations / each.seconds / 1e9 for each in found], "o-", color=OURS, label="tilejit")
    axes.plot(sizes, [each.operations / each.numpy_seconds / 1e9 for each in found], "s-", color=THEIRS, label="NumPy")
    limit = max(peak(variant, threads) for each in found if (variant := each.explanation.variant)) / 1e9
    axes.axhline(limit, color=LIMIT, linestyle="--", label=f"instruction peak, {limit:.0f}")
    axes.set_xscale("log", base=2)
    axes.set_xticks(sizes, map(str, sizes))
    axes.set_ylim(0, 1.05 * axes.get_ylim()[1])
    axes.minorticks_off()
    picture.legend(loc="outside lower center", ncols=3, frameon=False)
    return picture
