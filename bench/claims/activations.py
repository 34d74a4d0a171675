"""Users' activations fused into `gemm`, against `gemm` followed by the same function in NumPy."""

import argparse
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numpy as np

from tilejit import kernels

from ..results import geometric_mean
from ..tables import table, times
from ..timing.stopwatch import best_time

SHAPES = [(16, 16, 16), (2000, 16, 10), (300, 8, 500), (256, 256, 256)]
UFUNCS = "exp exp2 expm1 log log2 log10 log1p sqrt sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arctanh"
FORMULAS: dict[str, Callable[[Any], Any]] = {
    "Gaussian": lambda x: np.exp(-0.5 * x * x),
    "softplus": lambda x: np.log1p(np.exp(x)),
    "softsign": lambda x: x / (1 + np.abs(x)),
    "Mish": lambda x: x * np.tanh(np.log1p(np.exp(x))),
    "cubic": lambda x: (x + 1) ** 3,
    "power": lambda x: x**1.7,
    "hypot": lambda x: np.hypot(x, x + x),
}


def fused(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return numba.njit(lambda x: function(x)) if isinstance(function, np.ufunc) else numba.njit(function)


def gain(function: Callable[[Any], Any], activation: Any, dtype: type, m: int, k: int, n: int) -> float:
    """NumPy works in place where one ufunc does it all. The products lie between 0 and 1."""
    random = np.random.default_rng(0)
    a, b, out = random.random((m, k), dtype), random.random((k, n), dtype) / k, np.empty((m, n), dtype)
    then = partial(function, out=out) if isinstance(function, np.ufunc) else function
    calls = (
        lambda: then(kernels.gemm(a, b, out=out, threads=1)),
        lambda: kernels.gemm(a, b, activation=activation, out=out, threads=1),
    )
    kernels.explain("gemm", a, b, out=out)
    kernels.explain("gemm", a, b, activation=activation, out=out)
    np.testing.assert_allclose(calls[0]().copy(), calls[1](), rtol=1e-5)
    apart, together = np.min([[best_time(call, 0.003) for call in calls] for _ in range(3)], axis=0)
    return apart / together


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a regular expression for the functions' names")
    arguments, rows, gains = parser.parse_args(), [], []
    for name, function in ({name: getattr(np, name) for name in UFUNCS.split()} | FORMULAS).items():
        if not re.search(arguments.only, name):
            continue
        row, activation = {"function": name}, fused(function)
        for dtype in np.float32, np.float64:
            each = [gain(function, activation, dtype, *shape) for shape in SHAPES]
            row[dtype.__name__] = " ".join(map(times, each))
            gains += each
        rows.append(row)
    print(table(rows))
    print(f"shapes {SHAPES}: geometric mean {times(geometric_mean(gains))}, least {times(min(gains))}")


if __name__ == "__main__":
    main()
