"""A whole process, up to its first 300x300 product: under half of PyTorch's time, or twice with an empty cache."""

import subprocess
import sys
from tempfile import TemporaryDirectory
from time import perf_counter

from ..libraries import LIBRARIES
from ..tables import duration, table, times
from ..timing.worker import environment

REPEATS = 4
PROGRAMS = {
    "tilejit": "import numpy; from tilejit import kernels; a = numpy.ones((300, 300), 'f'); c = kernels.gemm(a, a)",
    "torch": "import torch; a = torch.ones(300, 300); c = a @ a",
    "numpy": "import numpy; a = numpy.ones((300, 300), 'f'); c = a @ a",
}


def process_time(library: str, cache: str) -> float:
    command = [sys.executable, "-c", PROGRAMS[library] + "; assert c[-1, -1] == 300"]
    start = perf_counter()
    subprocess.run(command, env=environment(None, TILEJIT_CACHE_DIR=cache), cwd=cache, check=True)
    return perf_counter() - start


def main() -> None:
    runs = {"tilejit, empty cache": "tilejit", "tilejit, filled cache": "tilejit", "NumPy": "numpy"}
    if LIBRARIES["torch"].installed:
        runs["PyTorch"] = "torch"
    best = dict.fromkeys(runs, float("inf"))
    for _ in range(REPEATS):
        with TemporaryDirectory() as cache:  # the first run fills it for the second
            for name, library in runs.items():
                best[name] = min(best[name], process_time(library, cache))
    torch = best.get("PyTorch")
    print(
        table(
            [{"process": n, "time": duration(t), "of PyTorch's": times(torch and t / torch)} for n, t in best.items()]
        )
    )


if __name__ == "__main__":
    main()
