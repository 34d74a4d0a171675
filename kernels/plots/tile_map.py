"""A heat map of the tiles that `tune` tried."""

import numpy as np

from ..tuning.results import Tuning
from .picture import Picture


def tiles(tuning: Tuning) -> Picture:
    """Each tile's speed on each call, as a share of that call's fastest. A frame marks the built-in choice.

    >>> from tilejit import kernels
    >>> tiles(kernels.tune([(48, 64, 64)], seconds=0.001, save=False, progress=False)).axes[0].get_xlabel()
    'tile, rows x columns'
    """
    if not isinstance(tuning, Tuning):
        raise TypeError(f"tiles takes what kernels.tune returns, not {type(tuning).__name__}")
    calls = [(call, call.default) for call in tuning.calls if call.default]
    if not calls:
        raise ValueError("none of these calls had a tile to choose, so there is nothing to draw")
    variants = {trial.tile: trial.variant for call, _ in calls for trial in call.trials}
    names = sorted(variants, key=lambda name: (variants[name].channel_tile, variants[name].row_tile))
    shares = np.full((len(calls), len(names)), np.nan)
    for row, (call, _) in zip(shares, calls, strict=True):
        for trial in call.trials:
            column = names.index(trial.tile)
            row[column] = np.fmax(row[column], 100 * min(each.seconds for each in call.trials) / trial.seconds)

    picture = Picture(4.5 + 0.6 * len(names), 1.4 + 0.45 * len(calls))
    axes = picture.subplots()
    axes.imshow(shares, cmap="Blues", vmin=50, vmax=100, aspect="auto")
    for (y, x), share in np.ndenumerate(shares):
        if not np.isnan(share):
            axes.text(x, y, f"{share:.0f}", ha="center", va="center", color="white" if share > 80 else "black")
    for y, (_, default) in enumerate(calls):
        axes.bar(names.index(default.tile), 0.84, 0.88, y - 0.42, fill=False, edgecolor="orange", linewidth=2)
    axes.set_xticks(range(len(names)), names)
    axes.set_yticks(range(len(calls)), [call.call for call, _ in calls], size=9, parse_math=False)
    axes.set(xlabel="tile, rows x columns", xlim=(-0.5, len(names) - 0.5), ylim=(len(calls) - 0.5, -0.5))
    picture.suptitle("Percent of the fastest tile's speed; the default is framed")
    return picture
