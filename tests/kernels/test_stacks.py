"""Stacks in every order in memory, with shared and broadcast factors."""

from itertools import permutations

import numpy as np
import pytest
from harness import reference
from harness.arrays import placed, random_values, take_result

from tilejit import kernels
from tilejit.kernels.runtime.builtin import dry_run

pytestmark = pytest.mark.kernel


def in_order(values, order, at_end=True):
    """The same values, with their axes in this order in memory, outermost first."""
    return placed(values.transpose(order), at_end=at_end).transpose(np.argsort(order))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("layouts", [("stack inside", "columns", "rows"), ("padded", "stack inside", "stack inside")])
def test_one_kernel_serves_all_sizes_across_the_stack(dtype, layouts):
    rng, used = np.random.default_rng(0), set()
    for index in range(36):
        rows, depth, columns, count = 2 + index % 5, 2 + index * 7 % 19, 2 + index // 6, 49 + index
        shapes = (count, rows, depth), (count, depth, columns), (count, rows, columns)
        a, b, out = (
            placed(random_values(rng, shape, dtype), layout, at_end=index % 3 > 0)
            for shape, layout in zip(shapes, layouts, strict=True)
        )
        reference.check_gemm(take_result(kernels.gemm(a, b, out=out)), a, b)
        if (kernel_set := dry_run("gemm", a, b, out=out).kernel_set).algorithm.form == "across the stack":
            used.add(kernel_set.kernel(rows, columns))
    assert len(used) == 1


@pytest.mark.parametrize("layout", ["rows", "stack inside", "strided"])
def test_epilogues_on_a_stack_that_is_innermost(layout):
    rng = np.random.default_rng(0)
    a, b = (placed(random_values(rng, shape, "float32"), "stack inside") for shape in ((77, 3, 5), (77, 5, 6)))
    for bias in (np.float32(0.5), random_values(rng, (77, 1, 1), "float32")):
        old_out = random_values(rng, (77, 3, 6), "float32")
        options = {"alpha": 0.5, "beta": -2, "bias": bias, "activation": "relu"}
        result = take_result(kernels.gemm(a, b, out=placed(old_out, layout), **options))
        reference.check_gemm(result, a, b, old_out=old_out, **options)


def test_a_stack_that_is_innermost_sums_as_single_products_do():
    rng = np.random.default_rng(0)
    a, b = (random_values(rng, shape, "float32") for shape in ((70, 12, 7), (70, 7, 16)))
    stacked = kernels.gemm(np.asfortranarray(a), np.asfortranarray(b))
    assert stacked.flags.c_contiguous
    assert stacked.tobytes() == np.stack([kernels.gemm(x, y) for x, y in zip(a, b, strict=True)]).tobytes()


@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [
        ((5, 18, 3, 4), (5, 18, 4, 2)),
        ((5, 1, 3, 4), (1, 18, 4, 2)),
        ((7, 9, 2, 33), (1, 1, 33, 35)),
        ((1, 1, 9, 5), (7, 9, 5, 1)),
        ((7, 1, 1, 20), (1, 9, 20, 1)),
        ((1, 1, 3, 520), (3, 4, 520, 2)),
    ],
)
def test_axes_in_any_order(a_shape, b_shape):
    rng = np.random.default_rng(0)
    a, b = (random_values(rng, shape, "float32") for shape in (a_shape, b_shape))
    for index, order in enumerate(permutations(range(4))):
        x, y = in_order(a, order, index % 2), in_order(b, order, index % 2)
        for out in (None, in_order(np.zeros_like(a @ b), order)):
            reference.check_gemm(kernels.gemm(x, y, out=out), a, b)


@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [((30, 20), (6, 50, 20, 1)), ((6, 50, 1, 20), (20, 30)), ((30, 1, 1, 20), (300, 20, 1))],
)
def test_a_shared_factor_and_a_stack_of_vectors_are_one_product(a_shape, b_shape):
    rng = np.random.default_rng(0)
    a, b = (placed(random_values(rng, shape, "float32")) for shape in (a_shape, b_shape))
    bias = random_values(rng, (a @ b).shape, "float32")
    plan = dry_run("gemm", a, b, bias=bias)
    assert (plan.matrices, {plan.rows, plan.columns}) == (1, {30, 300})
    assert "one product" in str(kernels.explain("gemm", a, b, bias=bias))
    reference.check_gemm(kernels.gemm(a, b, bias=bias), a, b, bias=bias)


@pytest.mark.parametrize(
    ("dtype", "rows", "depth", "columns", "layouts"),
    [
        ("float32", 13, 7, 3, ("rows", "rows")),
        ("float32", 9, 6, 5, ("columns", "columns")),
        ("float32", 10, 11, 13, ("rows", "columns")),
        ("float64", 7, 13, 5, ("columns", "columns")),
        ("float16", 11, 3, 2, ("columns", "rows")),
        ("int32", 9, 5, 4, ("rows", "columns")),
    ],
)
def test_short_rows_keep_their_bits_when_they_get_hot(dtype, rows, depth, columns, layouts):
    rng = np.random.default_rng(0)
    values = [random_values(rng, shape, dtype) for shape in ((23, rows, depth), (23, depth, columns))]
    cold = kernels.gemm(*map(placed, values, layouts))
    reference.check_gemm(cold, *values)
    for at_end in (True, False):
        a, b = (placed(each, layout, at_end) for each, layout in zip(values, layouts, strict=True))
        out = placed(np.zeros_like(cold), at_end=at_end)
        dry_run("gemm", a, b, out=out)
        assert take_result(kernels.gemm(a, b, out=out)).tobytes() == cold.tobytes()


@pytest.mark.parametrize(("stack", "rows", "depth"), [((), 1000, 10), ((300,), 3, 3), ((50,), 40, 7)])
def test_short_rows_times_a_column_with_any_stride(stack, rows, depth):
    random = np.random.default_rng(0)
    a, b = (random.integers(-9, 9, (*stack, side, depth)).astype(np.float32) for side in (rows, 3))
    columns = b.swapaxes(-1, -2)
    for column in columns.copy()[..., :1], columns[..., ::-1, :1], columns[..., :1], columns[..., :1, :1]:
        column = np.broadcast_to(column, (*stack, depth, 1))
        cold = kernels.gemm(a, column)
        kernels.warmup("gemm", a, column, progress=False)
        np.testing.assert_array_equal([cold, kernels.gemm(a, column)], [a @ column] * 2)


def test_operands_are_scanned_whole_when_their_rows_change_places_with_the_stack():
    a, b = np.ones((4, 64), np.int32), np.broadcast_to(np.full((64, 32), 3, np.int32), (40, 64, 32))
    a[1:] = 1 << 20
    assert (kernels.gemm(a, b) == a @ b).all()
    a, b = np.ones((40, 4, 64), np.uint8), np.ones((64, 32), np.uint8)
    with pytest.raises(ValueError, match="a_zero_point"):
        kernels.qgemm(a, b, a_zero_point=np.array([0, 0, 0, 256]))


@pytest.mark.parametrize(
    ("rows", "depth", "columns", "orders"),
    [
        (247, 74, 30, [(0, 2, 1), (0, 1, 2)]),
        (200, 120, 8, [(0, 1, 2), (0, 1, 2)]),
        (6, 150, 200, [(0, 1, 2), (0, 2, 1)]),
    ],
)
def test_stacks_of_large_matrices_from_memory(rows, depth, columns, orders):
    """Those are packed or prefetched, where a short stack of the same matrices is only read."""
    rng = np.random.default_rng(0)
    values = [rng.integers(-9, 9, (160, *shape)).astype(np.float64) for shape in ((rows, depth), (depth, columns))]
    a, b = map(in_order, values, orders)
    dry_run("gemm", a, b)
    np.testing.assert_array_equal(kernels.gemm(a, b), values[0] @ values[1])
