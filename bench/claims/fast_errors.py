"""The error of `gemm(fast=True)` beside NumPy's: the norm of each row's error, on several kinds of data."""

import numpy as np

from tilejit import kernels

PRODUCTS = [("float32", 1000), ("float32", 2500), ("float64", 1000), ("complex64", 1000), ("complex128", 1000)]
KINDS = ("normal", "positive", "heavy-tailed", "sparse", "badly scaled")
ROWS = 48  # that are checked


def sample(kind: str, rng: np.random.Generator, size: int, dtype: str, axis: int) -> np.ndarray:
    """Sparse data is 90% zeros. Badly scaled data has lines along `axis` whose sizes span 16 decades."""
    parts = rng.standard_normal((2, size, size))
    real, imaginary = abs(parts) if kind == "positive" else parts
    values = real + 1j * imaginary if dtype.startswith("complex") else real
    if kind == "heavy-tailed":
        values *= rng.lognormal(0, 2, values.shape)
    elif kind == "sparse":
        values *= rng.random(values.shape) < 0.1
    elif kind == "badly scaled":
        values *= np.expand_dims(10 ** rng.uniform(-8, 8, size), axis)
    return values.astype(dtype)


def main() -> None:
    print("| product | method | data | NumPy | fast | ratio | worst row |\n|---|---|---|---|---|---|---|")
    rng = np.random.default_rng(0)
    for dtype, size in PRODUCTS:
        wide = np.result_type(dtype, np.float64 if np.finfo(dtype).bits == 32 else np.longdouble)
        for kind in KINDS:
            a, b = sample(kind, rng, size, dtype, 1), sample(kind, rng, size, dtype, 0)
            exact = a[:ROWS].astype(wide) @ b.astype(wide, order="F")
            numpys, ours = (
                np.linalg.norm(result[:ROWS] - exact, axis=1) / np.linalg.norm(exact, axis=1)
                for result in (a @ b, kernels.gemm(a, b, fast=True))
            )
            method = kernels.explain("gemm", a, b, fast=True).form
            errors = f"{numpys.mean():.1e} | {ours.mean():.1e} | {ours.mean() / numpys.mean():.1f}"
            print(f"| {dtype} {size} | {method} | {kind} | {errors} | {(ours / numpys).max():.1f} |", flush=True)


if __name__ == "__main__":
    main()
