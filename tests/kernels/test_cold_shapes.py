"""A shape runs on generic kernels until it is hot, and keeps its bits when it gets its own."""

import numpy as np
import pytest
from harness import reference
from harness.arrays import placed, random_values, take_result
from harness.processes import run

from tilejit import kernels
from tilejit.kernels.jit import linker
from tilejit.kernels.matmul.planning import kernel_params
from tilejit.kernels.matmul.planning.heat import all_cold


@pytest.mark.kernel
@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16"])
def test_the_same_bits_cold_and_hot(dtype):
    rng = np.random.default_rng(len(dtype))
    sizes = [
        *np.exp(rng.uniform(0, np.log(330), (30, 3))).astype(int),
        (100, 90, 66),
        (1, 200, 40),
        (3, 100, 9),
        (1, 256, 1),
        *((5, 650, 530), (20, 1000, 9), (600, 270, 3), (70, 300, 130)),
    ]
    for rows, depth, columns in sizes:
        a, b = (
            placed(random_values(rng, shape, dtype), rng.choice(["rows", "rows", "columns"]))
            for shape in ((rows, depth), (depth, columns))
        )
        out = placed(np.zeros((rows, columns), reference.result_type(a.dtype, b.dtype)))
        with all_cold():
            cold = take_result(kernels.gemm(a, b, out=out))
        kernels.explain("gemm", a, b, out=out)
        reference.check_gemm(cold, a, b)
        assert take_result(kernels.gemm(a, b, out=out)).tobytes() == cold.tobytes(), (rows, depth, columns)


@pytest.mark.kernel
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_stacks_have_the_same_bits_cold_and_hot(dtype):
    rng = np.random.default_rng(len(dtype))
    for count, rows, depth, columns in np.exp(rng.uniform(0, np.log([90, 40, 300, 40]), (24, 4))).astype(int):
        order = rng.choice(["C", "C", "F"])
        a, b = (
            random_values(rng, (count + 1, *shape), dtype).copy(order) for shape in ((rows, depth), (depth, columns))
        )
        with all_cold():
            cold = kernels.gemm(a, b)
        kernels.explain("gemm", a, b)
        reference.check_gemm(cold, a, b)
        assert kernels.gemm(a, b).tobytes() == cold.tobytes(), (count, rows, depth, columns, order)


def test_repeated_rows_at_an_edge_are_added_to_once():
    a, b, out = np.full((7, 3), 127, np.int8), np.ones((3, 5), np.int8), np.ones((7, 5), np.int64)
    with all_cold():
        assert (kernels.gemm(a, b, beta=2, residual=out, out=out) == 384).all()
        kernels.gemm(a, b, alpha=2**62, beta=1, activation="relu", out=out)  # overflows, so tiles are done again
    assert (out == (381 * 2**62 + 384) % 2**64).all()


def multiply_varied_shapes():
    rng, ones = np.random.default_rng(0), np.ones(160 * 160, np.float32)
    for count in (1, 1500, 20_000):
        for m, k, n in rng.integers(1, 161, (count, 3)):
            assert kernels.gemm(ones[: m * k].reshape(m, k), ones[: k * n].reshape(k, n), threads=1)[-1, -1] == k
        print(len(linker._loaded), len(kernel_params._kernel_sets))


def test_varied_shapes_need_few_kernels_and_few_plans():
    first, some, many = ([*map(int, line.split())] for line in run(multiply_varied_shapes).splitlines())
    assert some[0] - first[0] <= 14 and many[0] - some[0] <= 1 and many[1] < 200


def multiply_larger_shapes():
    ones = np.ones(512 * 512, np.float32)
    for m, k, n in np.random.default_rng(0).integers(200, 513, (2000, 3)):
        assert kernels.gemm(ones[: m * k].reshape(m, k), ones[: k * n].reshape(k, n))[-1, -1] == k
    print(len(kernel_params._kernel_sets))


def test_larger_shapes_share_their_plans_too():
    assert int(run(multiply_larger_shapes)) < 100


def multiply_varied_stacks():
    ones = np.ones(64**3, np.float32)
    for count, m, k, n in np.exp(np.random.default_rng(0).uniform(0.7, np.log(64), (20_000, 4))).astype(int):
        a, b = ones[: count * m * k].reshape(count, m, k), ones[: count * k * n].reshape(count, k, n)
        assert kernels.gemm(a, b)[-1, -1, -1] == k
    print(len(kernel_params._kernel_sets))


def test_stacks_share_their_plans_too():
    assert int(run(multiply_varied_stacks)) < 400


def repeat_one_shape():
    a = np.ones((40, 40), np.float32)
    for calls in (1, 1000, 20_000):
        for _ in range(calls):
            kernels.gemm(a, a)
        print(sum(not each.algorithm.is_generic for each in kernel_params._kernel_sets.values()))


def test_a_shape_is_specialised_once_it_has_run_for_a_while():
    assert run(repeat_one_shape).split() == ["0", "0", "1"]
