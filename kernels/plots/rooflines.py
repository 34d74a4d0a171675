"""A roofline with the user's own calls on it."""

import numpy as np

from ... import hwinfo
from .. import registry
from ..measuring.comparison import Comparison
from ..measuring.limits import copy_speed, peak
from ..threads.limits import get_num_threads
from .picture import LIMIT, OURS, THEIRS, Picture, on_threads, plain_axes


def _peaks(calls: list[Comparison], threads: int) -> dict[str, float]:
    """Of float32, and of each other arithmetic that the products use."""
    variants = [registry.best_rows("gemm", registry.FLOAT32, hwinfo.target_features())[0]]
    variants += [variant for call in calls if (variant := call.explanation.variant) and variant.operation == "gemm"]
    by_name = {variant.arithmetic.name: variant for variant in reversed(variants)}
    return {name: peak(variant, threads) / 1e9 for name, variant in by_name.items()}


def roofline(*calls: Comparison, threads: int | None = None) -> Picture:
    """Place results of `kernels.compare` under the measured limits: copying on the left, multiplying on the right.

    The limits are for `threads`, or else for the default number.

    >>> from tilejit import kernels
    >>> roofline(kernels.compare("gemm", np.ones((48, 64)), np.ones((64, 64)))).axes[0].get_xlabel()
    'operations for each byte of the operands and the result'
    """
    if not all(isinstance(call, Comparison) for call in calls):
        raise TypeError("roofline takes what kernels.compare returns, one argument for each call")
    threads, shown = threads or get_num_threads(), [call for call in calls if call.operations]
    intensities = [call.operations / call.traffic for call in shown]
    span = np.geomspace(min([0.2, *intensities]) / 2, max([100, *intensities]) * 2, 400)
    picture = Picture(8, 4.6 + 0.2 * len(shown))
    x_label = "operations for each byte of the operands and the result"
    axes = plain_axes(picture, f"Roofline, {on_threads(threads)}", x_label, "Gop/s")
    axes.set(xscale="log", yscale="log", xlim=span[[0, -1]])
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:g}")

    peaks = _peaks(shown, threads)
    beyond_caches = min(8 * hwinfo.cache_params().last_level_cache_size, 512 << 20) // threads
    footprints = {"L2": hwinfo.core_caches().l2_share // 2, "memory": beyond_caches}
    speeds = {name: copy_speed(size, threads) / 1e9 for name, size in footprints.items()}
    for (name, speed), style in zip(speeds.items(), (":", "-"), strict=True):
        below = span[span * speed <= max(peaks.values())]
        axes.plot(below, below * speed, style, color=LIMIT, label=f"copy in {name}, {speed:.0f} GB/s")
    for name, rate in peaks.items():
        axes.hlines(rate, rate / max(speeds.values()), span[-1], LIMIT)
        axes.text(span[-1], rate * 1.04, f"{name} peak, {rate:.0f}", ha="right", va="bottom", color=LIMIT, size=9)

    ours, theirs = ([c.operations / getattr(c, name) / 1e9 for c in shown] for name in ("seconds", "numpy_seconds"))
    axes.vlines(intensities, theirs, ours, "#bbbbbb", linewidth=1)
    axes.plot(intensities, theirs, "s", color=THEIRS, markersize=5, label="NumPy")
    axes.plot(intensities, ours, "o", color=OURS, label="tilejit")
    for number, (call, *place) in enumerate(zip(shown, intensities, ours, strict=True), 1):
        axes.annotate(str(number), place, (-7, -4), textcoords="offset points", ha="right", color=OURS, weight="bold")
        axes.plot([], [], " ", marker=f"${number}$", color=OURS, label=call.explanation.call)
    axes.set_ylim(top=2.5 * max(*peaks.values(), *ours, 0))
    picture.legend(loc="outside lower center", ncols=2, frameon=False, fontsize=9)
    return picture
