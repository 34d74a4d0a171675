"""Ten times the usual size: time grows no faster than the work, and extra memory stays under 32 MB a thread."""

import argparse
import re
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path

from tilejit import kernels

from ..cases.attention import AttentionCase
from ..cases.case import F16, F32, I64, layer, prelu, product
from ..cases.families import SIGNED_BYTES
from ..cases.family import AnyCase
from ..libraries import LIBRARIES, OURS
from ..tables import duration, table, times
from ..timing.stopwatch import best_time

# Each takes the factor by which one dimension grows.
CASES = {
    "rows": lambda grow: product(1000 * grow, 1000, 1000),
    "depth": lambda grow: product(1000, 1000 * grow, 1000),
    "columns": lambda grow: product(1000, 1000, 2000 * grow, layout="TC"),
    "float16": lambda grow: product(1000, 2000 * grow, 1000, F16, layout="CT"),
    "int8": lambda grow: product(1000, 1000, 4000 * grow, SIGNED_BYTES),
    "int64": lambda grow: product(1000 * grow, 1000, 500, I64, magnitude=1000),
    "long depth": lambda grow: product(16, 500_000 * grow, 8),
    "stack": lambda grow: product(4, 4, 4, F32, (500_000 * grow,)),
    "layer": lambda grow: layer(4096 * grow, 384, 1536, F32, "gelu"),
    "PReLU": lambda grow: prelu((2_000_000 * grow, 10), -1, F32),
    "attention's queries and keys": lambda grow: AttentionCase(1, 1, 1, 3000 * grow, 3000 * grow, 64, causal=True),
    "attention's cache": lambda grow: AttentionCase(1, 9, 3, 1, 50_000 * grow, 64, layout="cache", types=(F32, F16)),
}


def megabytes(field: str) -> float:
    """From Linux's account of this process, which also sees what compiled code allocates."""
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measure(case: AnyCase) -> tuple[float, float]:
    """The time of a call, and how far the first one raised the peak of resident memory, loading its code included."""
    kernels.set_num_threads(1)
    operands = case.operands()
    kernels.gemm([[1.0]], [[1.0]])  # Numba's own start-up is not the call's memory
    (setup,) = getattr(import_module(LIBRARIES[OURS].module(case.folder)), case.operation)(operands, 1)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = megabytes("VmRSS")
    result = setup.call()
    extra = megabytes("VmHWM") - before
    case.reference(operands).error(result)
    return best_time(setup.call, 0.2), extra


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a part of the rows' names")
    only, rows = parser.parse_args().only, []
    # A new process each time, so that no scratch memory is left from an earlier case.
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for name, make in CASES.items():
            if only not in name:
                continue
            (usual, usual_memory), (grown, grown_memory) = pool.map(measure, [make(1), make(10)])
            row = {"grows": name, "from": make(1).name, "time": duration(usual), "at ten times": times(grown / usual)}
            rows.append(row | {"extra MB": f"{usual_memory:.1f}", "extra MB at ten times": f"{grown_memory:.1f}"})
    print(f"One thread. Run it twice: with an empty disk cache, the compiler's memory is counted.\n{table(rows)}")


if __name__ == "__main__":
    main()
