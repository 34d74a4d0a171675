"""Bias with ReLU or PReLU, against the same packed product without them: under 3% from a depth of 256."""

from dataclasses import replace

from ..cases.case import F32, layer
from ..libraries import OURS
from ..tables import duration, table
from ..timing.worker import Worker
from .compare import best_times

SHAPES = [(1, 768, 768), (16, 256, 1024), (128, 256, 256), (3136, 256, 64), (512, 384, 1536), (196, 1024, 256)]


def main() -> None:
    rows = []
    with Worker(OURS, 1) as plain, Worker(OURS, 1) as relu, Worker(OURS, 1) as prelu:
        for shape in SHAPES:
            bare = replace(layer(*shape, F32, None), bias=False)
            fused = {
                "bias, ReLU": (relu, layer(*shape, F32, "relu")),
                "bias, PReLU": (prelu, layer(*shape, F32, "prelu")),
            }
            seconds = best_times({"plain": (plain, bare), **fused}, rounds=24)
            costs = {name: f"{seconds[name] / seconds['plain'] - 1:+.1%}" for name in fused}
            rows.append({"layer": bare.name, "plain": duration(seconds["plain"]), **costs})
    print(table(rows))


if __name__ == "__main__":
    main()
