"""Products whose shapes never repeat, in new processes: on an empty cache, on a filled one, and for a long time."""

import argparse
import json
import subprocess
import sys
from math import prod
from tempfile import TemporaryDirectory
from time import perf_counter

from ..timing.worker import ROOT, environment

LARGEST, LARGEST_IN_STACKS = 160, 48


def multiply_varied_shapes(library: str, seed: int, count: int, are_stacks: bool) -> None:
    """Prints the seconds in the products after a first one, and the resident megabytes after each quarter of them."""
    import numpy as np
    import psutil

    multiply = np.matmul
    if library == "tilejit":
        from tilejit.kernels import gemm as multiply

    random = np.random.default_rng(seed)
    left, right = random.standard_normal((2, LARGEST_IN_STACKS**3 if are_stacks else LARGEST**2), np.float32)
    multiply(left[:64].reshape(8, 8), right[:64].reshape(8, 8))
    shapes = np.unravel_index(random.choice(LARGEST**3, count, replace=False), (LARGEST,) * 3)
    shapes = np.transpose(shapes) + 1
    if are_stacks:
        shapes = np.exp(random.uniform(np.log(2), np.log(LARGEST_IN_STACKS), (count, 4))).astype(int)
    seconds, resident = 0.0, []
    for quarter in np.array_split(shapes, 4):
        for *stack, m, k, n in quarter.tolist():
            a, b = left[: prod(stack) * m * k].reshape(*stack, m, k), right[: prod(stack) * k * n].reshape(*stack, k, n)
            start = perf_counter()
            result = multiply(a, b)
            seconds += perf_counter() - start
            assert abs(result.flat[-1] - a.flat[-k:].astype(float) @ b[..., -1].flat[-k:]) < 1e-3
        resident.append(psutil.Process().memory_info().rss / 1e6)
    print(json.dumps([seconds, resident]))


def in_new_process(
    library: str, seed: int, count: int, threads: int | None, cache: str, are_stacks: bool = False
) -> tuple[float, list[float]]:
    script = (
        f"from {__spec__.name} import multiply_varied_shapes as run; run({library!r}, {seed}, {count}, {are_stacks})"
    )
    script = f"import sys; sys.path.append({str(ROOT)!r}); {script}"
    variables = environment(threads, TILEJIT_CACHE_DIR=cache)
    return tuple(json.loads(subprocess.check_output([sys.executable, "-P", "-c", script], env=variables)))


def seconds_to_import_pytorch() -> float:
    start = perf_counter()
    subprocess.run([sys.executable, "-P", "-c", "import torch"], check=True)
    return perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--threads", type=int, help="default: each library's own. NumPy is also tried on one")
    arguments = parser.parse_args()
    seed, threads = 4 * arguments.seed, arguments.threads
    torch = min(seconds_to_import_pytorch() for _ in range(3))
    with TemporaryDirectory() as cache:
        seconds, _ = in_new_process("tilejit", seed, 1500, threads, cache)
        print(f"1,500 shapes, empty cache: {seconds:.2f} s, {seconds / torch:.2f} imports of PyTorch")
        in_new_process("tilejit", seed, 1500, threads, cache, are_stacks=True)
        for title, count, are_stacks in (
            ("1,500 other shapes, that cache", 1500, False),
            ("100,000 shapes", 100_000, False),
            ("100,000 stacks", 100_000, True),
        ):
            seed += 1
            ours, resident = in_new_process("tilejit", seed, count, threads, cache, are_stacks)
            theirs = min(in_new_process("numpy", seed, count, each, cache, are_stacks)[0] for each in {threads, 1})
            print(
                f"{title}: {1e3 * ours:.1f} ms, {ours / theirs:.2f} times NumPy's {1e3 * theirs:.1f} ms; "
                f"grew {resident[-1] - resident[0]:.1f} MB after the first quarter"
            )


if __name__ == "__main__":
    main()
