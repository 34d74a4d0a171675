"""Shortest paths between all pairs of nodes, by a matrix product with (min, +) in place of (+, *)."""

import time

import numpy as np
from numba import njit

from tilejit.kernels import subgroup

BEST = subgroup.fastest(np.float32).result  # as many running minima as the registers hold
COLUMN, ROW = subgroup.Result(np.float32, BEST.rows, 1), subgroup.Result(np.float32, 1, BEST.columns)
BLOCK = 64


@njit(cache=True)
def relax(first, second, out):
    """Lowers `out[i, j]` to the least `first[i, k] + second[k, j]`. Operands may overlap: any sum is a real path."""
    for i in range(0, out.shape[0], BEST.rows):
        for j in range(0, out.shape[1], BEST.columns):
            best = subgroup.load(BEST, out, i, j)
            for k in range(len(second)):
                best = subgroup.fmin(best, subgroup.load(COLUMN, first, i, k) + subgroup.load(ROW, second, k, j))
            subgroup.store(best, out, i, j)


def shortest_paths(lengths):
    """Floyd and Warshall's method, through a block of nodes at a time. Infinity stands for no edge."""
    paths = np.array(lengths, np.float32, order="C")
    np.fill_diagonal(paths, 0)
    for start in range(0, len(paths), BLOCK):
        via = slice(start, start + BLOCK)
        among = paths[via, via].copy()
        for _ in range(BLOCK.bit_length()):  # each round doubles the number of edges that a path may have
            relax(among, among, among)
        relax(among, paths[via], paths[via])
        relax(paths[:, via].copy(), paths[via], paths)
    return paths


def with_numpy(lengths):
    paths = np.array(lengths, np.float32)
    np.fill_diagonal(paths, 0)
    for via in range(len(paths)):
        np.minimum(paths, paths[:, via, None] + paths[via], out=paths)
    return paths


def main(nodes=1000):
    random = np.random.default_rng(0)
    lengths = np.where(random.random((nodes, nodes)) < 5 / nodes, random.integers(1, 100, (nodes, nodes)), np.inf)
    shortest_paths(lengths[:9, :9])  # compiles
    for function in shortest_paths, with_numpy:
        start = time.perf_counter()
        paths = function(lengths)
        print(f"{function.__name__}: {time.perf_counter() - start:.3f} s, longest {paths[paths < np.inf].max():.0f}")


if __name__ == "__main__":
    main()
