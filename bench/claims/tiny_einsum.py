"""A repeated tiny `einsum` or `tensordot` should cost no more than `np.dot` on the same matrices."""

import numpy as np

from tilejit.kernels import einsum, explain, tensordot

from ..tables import table
from ..timing.stopwatch import best_time


def _row(size: int) -> dict[str, str]:
    a, b, dot = *np.random.default_rng(0).normal(size=(2, size, size)), np.dot
    explain("einsum", "ij,jk->ik", a, b)
    calls = {
        "np.dot": lambda: dot(a, b),
        "einsum": lambda: einsum("ij,jk->ik", a, b),
        "tensordot": lambda: tensordot(a, b, 1),
    }
    for call in calls.values():
        np.testing.assert_allclose(call(), a @ b)
    best = np.min([[best_time(call, 0.02) for call in calls.values()] for _ in range(5)], axis=0)
    return {"size": str(size)} | {name: f"{seconds * 1e9:.0f}" for name, seconds in zip(calls, best, strict=True)}


def main() -> None:
    print(f"Nanoseconds a call, in float64, each with a new result\n{table([_row(size) for size in (2, 3, 4, 8)])}")


if __name__ == "__main__":
    main()
