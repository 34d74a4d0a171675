"""The error of `fast=True` on several kinds of data: of each row of a product beside NumPy's, and of convolutions."""

import numpy as np

from tilejit import kernels

PRODUCTS = [("float32", 1000), ("float32", 2500), ("float64", 1000), ("complex64", 1000), ("complex128", 1000)]
KINDS = ("normal", "positive", "heavy-tailed", "sparse", "badly scaled")
ROWS = 48  # that are checked
LAYERS = [(56, 64), (14, 512), (7, 512)]  # the image's side, and its channels and filters


def sample(kind: str, rng: np.random.Generator, shape: tuple[int, int], dtype: str, axis: int) -> np.ndarray:
    """Sparse data is 90% zeros. Badly scaled data has lines along `axis` whose sizes span 16 decades."""
    parts = rng.standard_normal((2, *shape))
    real, imaginary = abs(parts) if kind == "positive" else parts
    values = real + 1j * imaginary if dtype.startswith("complex") else real
    if kind == "heavy-tailed":
        values *= rng.lognormal(0, 2, values.shape)
    elif kind == "sparse":
        values *= rng.random(values.shape) < 0.1
    elif kind == "badly scaled":
        values *= np.expand_dims(10 ** rng.uniform(-8, 8, shape[1 - axis]), axis)
    return values.astype(dtype)


def products() -> None:
    print("| product | method | data | NumPy | fast | ratio | worst row |\n|---|---|---|---|---|---|---|")
    rng = np.random.default_rng(0)
    for dtype, size in PRODUCTS:
        wide = np.result_type(dtype, np.float64 if np.finfo(dtype).bits == 32 else np.longdouble)
        for kind in KINDS:
            a, b = (sample(kind, rng, (size, size), dtype, axis) for axis in (1, 0))
            exact = a[:ROWS].astype(wide) @ b.astype(wide, order="F")
            numpys, ours = (
                np.linalg.norm(result[:ROWS] - exact, axis=1) / np.linalg.norm(exact, axis=1)
                for result in (a @ b, kernels.gemm(a, b, fast=True))
            )
            method = kernels.explain("gemm", a, b, fast=True).form
            errors = f"{numpys.mean():.1e} | {ours.mean():.1e} | {ours.mean() / numpys.mean():.1f}"
            print(f"| {dtype} {size} | {method} | {kind} | {errors} | {(ours / numpys).max():.1f} |", flush=True)


def convolutions() -> None:
    """The norm of the error over that of the result. Badly scaled data has such pixels, and such filters."""
    print("\n| float32 layer | data | default | fast |\n|---|---|---|---|")
    rng = np.random.default_rng(0)
    for side, channels in LAYERS:
        for kind in KINDS:
            x = sample(kind, rng, (side * side, channels), "float32", 1).reshape(1, side, side, channels)
            w = sample(kind, rng, (channels, 9 * channels), "float32", 1).reshape(channels, channels, 3, 3)
            padded = np.pad(x.astype(np.float64), ((0, 0), (1, 1), (1, 1), (0, 0)))
            windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))
            exact = np.tensordot(windows, w.astype(np.float64), ([3, 4, 5], [1, 2, 3]))
            results = (kernels.conv2d(x, kernels.pack_filters(w, fast=fast), padding=1) for fast in (False, True))
            errors = " | ".join(f"{np.linalg.norm(each - exact) / np.linalg.norm(exact):.1e}" for each in results)
            print(f"| {side}x{side}, {channels} channels | {kind} | {errors} |", flush=True)


if __name__ == "__main__":
    products()
    convolutions()
