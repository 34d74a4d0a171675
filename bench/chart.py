"""A dot for every case: against the fastest peer on the left, against the hardware on the right."""

from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator, PercentFormatter

from .cases.families import FAMILIES
from .results import Result, by_family, grouped, mean, overall_ratio
from .tables import thread_count, times

WIN, LOSS, NEUTRAL = "#2b6cb0", "#d1242f", "#777777"


def draw_chart(results: list[Result], path: Path) -> None:
    runs = sorted(grouped([result for result in results if result.ratio], "threads").items())
    figure = Figure((10, sum(1.1 + 0.33 * len(by_family(run)) for _, run in runs)), layout="constrained")
    grid = figure.subplots(len(runs), 2, sharex="col", sharey="row", squeeze=False, width_ratios=(3, 2))
    for (threads, run), (left, right) in zip(runs, grid, strict=True):
        _draw_run(run, left, right)
        overall = f", {times(ratio)} overall" if (ratio := overall_ratio(run)) else ""
        left.set_title(f"{thread_count(threads)}: speed against the fastest peer{overall}", size=10)
        right.set_title("Share of the hardware's limit", size=10)
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    # Text stays text, and the same run gives the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "tilejit"}):
        figure.savefig(path, metadata={"Date": None})


def _draw_run(run: list[Result], left: Axes, right: Axes) -> None:
    families = by_family(run)
    rows = np.arange(len(families))
    places = np.concatenate([row + np.linspace(-0.2, 0.2, len(group)) for row, group in enumerate(families.values())])
    for axes, measure in (left, "ratio"), (right, "share_of_limit"):
        values = [[getattr(result, measure) for result in group] for group in families.values()]
        lost = np.array([result.ratio < 1 for group in families.values() for result in group])
        for chosen, colour, marker, label in (~lost, WIN, "o", "a case"), (lost, LOSS, "x", "a loss"):
            axes.scatter(np.concatenate(values)[chosen], places[chosen], 16, colour, marker=marker, label=label)
        axes.scatter(list(map(mean, values)), rows, 220, "black", marker="|", label="geometric mean")
        axes.axvline(1, color=NEUTRAL, linewidth=1)
        axes.grid(axis="x", alpha=0.25)
        axes.tick_params(labelbottom=True)
    left.set_xscale("log", base=2)
    left.xaxis.set_major_formatter("{x:.3g}x")
    left.xaxis.set_minor_locator(NullLocator())
    right.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    left.set_yticks(rows, [FAMILIES[name].title for name in families])
    left.set_ylim(len(families) - 0.4, -0.6)
