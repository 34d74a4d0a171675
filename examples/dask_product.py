"""A blocked product and a packed layer on Dask's distributed scheduler, with local worker processes.

Dask already runs a task on every core, so each task's kernels get one thread. Needs `pip install "dask[distributed]"`.
"""

import dask.array as da
import numpy as np
from dask.distributed import Client, LocalCluster

from tilejit import hwinfo, kernels


def local_cluster(workers: int) -> LocalCluster:
    """One process a core, each with one thread for Dask and for the kernels."""
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        env={"TILEJIT_NUM_THREADS": "1"},
        host="127.0.0.1",
        dashboard_address=None,
    )


def _row_by_column(lefts: list[np.ndarray], rights: list[np.ndarray]) -> np.ndarray:
    total = kernels.gemm(lefts[0], rights[0])
    for left, right in zip(lefts[1:], rights[1:], strict=True):
        kernels.gemm(left, right, beta=1, out=total)
    return total


def blocked_product(a: da.Array, b: da.Array) -> da.Array:
    """`a @ b` of float32 arrays, with a task for each block of the result."""
    return da.blockwise(_row_by_column, "ij", a, "ik", b, "kj", meta=np.empty((0, 0), np.float32))


def packed_layer(client: Client, rows: da.Array, weights: np.ndarray, bias: np.ndarray) -> da.Array:
    """`relu(rows @ weights + bias)`. The weights are sent once, and each worker lays them out for its own CPU."""
    packed = client.scatter(kernels.pack(weights), broadcast=True)
    return rows.rechunk({1: -1}).map_blocks(
        kernels.gemm,
        b=packed,
        bias=bias,
        activation="relu",
        chunks=(rows.chunks[0], (weights.shape[1],)),
        meta=np.empty((0, 0), np.float32),
    )


def main() -> None:
    rng = np.random.default_rng(0)
    a, b, bias = (rng.standard_normal(shape, np.float32) for shape in ((1000, 700), (700, 500), 500))
    with local_cluster(min(hwinfo.usable_cpus(), 4)) as cluster, Client(cluster) as client:
        left, right = da.from_array(a, chunks=(250, 350)), da.from_array(b, chunks=(350, 250))
        product, layer = da.compute(blocked_product(left, right), packed_layer(client, left, b, bias))
        threads = list(client.run(kernels.get_num_threads).values())
    np.testing.assert_allclose(product, a @ b, atol=1e-3)
    np.testing.assert_allclose(layer, np.maximum(a @ b + bias, 0), atol=1e-3)
    print(f"The blocked product and the packed layer match NumPy. Kernel threads in each worker: {threads}")


if __name__ == "__main__":
    main()
