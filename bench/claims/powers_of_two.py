"""Sizes around powers of two, where rows collide in the caches: no dip of more than 10%."""

from contextlib import ExitStack
from statistics import median

from ..cases.case import F32, F64, product
from ..libraries import OURS
from ..tables import table
from ..timing.worker import Worker
from .compare import best_times

OFFSETS = (-16, -1, 0, 1, 16)
SIZES = {F32: (128, 256, 512, 1024, 2048), F64: (128, 256, 512, 1024)}


def main() -> None:
    rows = []
    with ExitStack() as stack:
        workers = {offset: stack.enter_context(Worker(OURS, 1)) for offset in OFFSETS}
        for dtype, sizes in SIZES.items():
            for size in sizes:
                contestants = {f"{o:+}": (worker, product(*[size + o] * 3, dtype)) for o, worker in workers.items()}
                rates = {name: 2e-9 * contestants[name][1].work / t for name, t in best_times(contestants).items()}
                dip = 1 - min(rates.values()) / median(rates.values())
                cells = {name: f"{rate:.0f}" for name, rate in rates.items()}
                rows.append({"type": dtype.name, "size": str(size), **cells, "dip below the median": f"{dip:.1%}"})
    print(f"Gop/s of square products on one thread\n{table(rows)}")


if __name__ == "__main__":
    main()
