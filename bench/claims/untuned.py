"""The untuned choice is within 5% of `tune`'s best on 95% of random shapes."""

import argparse

import numpy as np

from tilejit import kernels

from ..tables import table

DTYPES = ("float32", "float32", "float64", "bfloat16", "int8")
SMALLEST, LARGEST, TOLERANCE = 4, 1500, 1.05


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    generator, calls = np.random.default_rng(arguments.seed), []
    for _ in range(arguments.count):
        shape = np.exp(generator.uniform(np.log(SMALLEST), np.log(LARGEST), 3)).round().astype(int).tolist()
        options = {"dtype": str(generator.choice(DTYPES)), "packed": generator.random() < 0.3}
        calls += kernels.tune(
            shape, threads=arguments.threads, seconds=0.003, save=False, progress=False, **options
        ).calls
    behind = sorted((call for call in calls if call.gain > TOLERANCE), key=lambda call: -call.gain)
    if behind:
        names = "call", "default tile, block", "default", "best tile, block", "best", "gain"
        print(table([dict(zip(names, call.row(), strict=False)) for call in behind]))
    fixed = sum(not call.trials for call in calls)
    print(f"{len(calls) - len(behind)} of {len(calls)} within 5%, of which {fixed} have no tile to choose")


if __name__ == "__main__":
    main()
