"""Products large or odd enough for each part of the driver. No case says which part it gets; together they get all."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pytest
from harness import reference
from harness.arrays import placed, random_values, take_result
from harness.plans import paths_of
from harness.teams import by_a_team, many_cpus

from tilejit import hwinfo, kernels
from tilejit.kernels import registry
from tilejit.kernels.jit import linker
from tilejit.kernels.jit.callbacks import invalidate_plans
from tilejit.kernels.matmul.planning.heat import all_cold

pytestmark = pytest.mark.kernel


@pytest.fixture(autouse=True)
def as_on_a_large_machine():
    with many_cpus():
        yield


class Product(NamedTuple):
    rows: int
    depth: int
    columns: int
    dtype: str = "float32"
    layouts: tuple[str, str, str] = ("rows", "rows", "rows")
    stack: tuple[int, ...] = ()
    bits: int = 64
    b_is: str = "an array"
    b_dtype: str | None = None

    def operands(self):
        rng = np.random.default_rng(0)
        a = placed(random_values(rng, (*self.stack, self.rows, self.depth), self.dtype, self.bits), self.layouts[0])
        b_shape = (*self.stack, self.depth, self.columns)
        b = placed(random_values(rng, b_shape, self.b_dtype or self.dtype, self.bits), self.layouts[1])
        b = kernels.conj(a).T if self.b_is == "a.H" else b
        b = a.T if self.b_is == "a.T" else b.view(np.int8) if self.b_is == "signed" else b
        out = np.zeros((*self.stack, self.rows, self.columns), reference.result_type(a.dtype, b.dtype))
        return a, b, kernels.pack(b) if self.b_is == "packed" else b, placed(out, self.layouts[2])


PRODUCTS = {
    "wide and deep": Product(301, 530, 2101, "float16"),
    "wide, by a transposed left": Product(270, 513, 1300, layouts=("columns", "columns", "rows")),
    "all transposed": Product(151, 300, 203, "float64", ("columns", "columns", "columns")),
    "all strided": Product(101, 130, 131, layouts=("strided", "odd bytes", "reversed")),
    "row by matrix": Product(1, 1500, 1101),
    "matrix by column": Product(1101, 5003, 1),
    "long dot": Product(1, 300_001, 1, "float64"),
    "dot in two halves": Product(1, 31_001, 1, "float64"),
    "strided dot": Product(1, 5003, 1, layouts=("strided", "rows", "rows")),
    "stack of strided dots": Product(1, 75, 1, "float64", ("rows", "strided", "rows"), stack=(301,)),
    "by a few strided columns": Product(7, 875, 3, layouts=("columns", "reversed", "rows")),
    "deep by two columns": Product(39, 2003, 2),
    "by a strided column": Product(19, 3001, 1, layouts=("rows", "strided", "rows")),
    "tall and transposed": Product(1803, 21, 3, layouts=("columns", "rows", "rows")),
    "shallow by a transposed right": Product(18, 3, 2011, "float64", ("rows", "columns", "rows")),
    "thin and deep": Product(37, 9001, 41),
    "thin and deep bytes": Product(33, 40_003, 70, "int8"),
    "deep stack": Product(2, 70_001, 3, stack=(3,)),
    "tiny stack": Product(3, 3, 3, stack=(30_011,)),
    "tiny stack of pairs": Product(2, 2, 2, "float64", stack=(7, 301)),
    "small stack": Product(17, 19, 23, "bfloat16", stack=(5, 41)),
    "stack innermost": Product(7, 9, 6, layouts=("stack inside", "stack inside", "rows"), stack=(2003,)),
    "all in Fortran order": Product(5, 3, 18, "float64", ("stack inside",) * 3, stack=(37, 19)),
    "stack innermost and strided": Product(2, 5, 2, "float16", ("stack inside", "strided", "reversed"), stack=(1001,)),
    "stack of transposes": Product(19, 21, 35, layouts=("rows", "columns", "padded"), stack=(3, 101)),
    "stack of transposed bytes": Product(9, 11, 13, "int8", ("columns", "columns", "rows"), stack=(301,)),
    "short rows by transposes": Product(11, 13, 7, layouts=("rows", "columns", "rows"), stack=(1001,)),
    "rows by short columns": Product(1, 7, 107, layouts=("rows", "columns", "rows"), stack=(301,)),
    "stack beyond the caches": Product(20, 9, 40, "float64", ("rows", "columns", "rows"), stack=(2201,)),
    "tall and tiny": Product(50_001, 3, 2),
    "packed": Product(131, 1100, 301, b_is="packed"),
    "packed bytes": Product(67, 4500, 131, "uint8", b_is="packed"),
    "Gram": Product(301, 700, 301, layouts=("columns", "rows", "rows"), b_is="a.T"),
    "deep Gram": Product(131, 3000, 131, "float64", ("rows", "rows", "columns"), b_is="a.T"),
    "bfloat16": Product(100, 1101, 130, "bfloat16"),
    "bytes": Product(99, 301, 131, "int8", ("columns", "columns", "rows")),
    "mixed bytes": Product(99, 300, 131, "uint8", b_is="signed"),
    "bfloat16 by a column": Product(31, 301, 1, "bfloat16"),  # where the three above take Arm's matrix instructions
    "bytes by a column": Product(31, 301, 1, "int8"),
    "mixed bytes by a column": Product(31, 301, 1, "uint8", b_is="signed"),
    "bools": Product(70, 30, 90, "bool"),
    "int16": Product(67, 301, 70, "int16"),
    "int64 of 7 bits": Product(99, 301, 131, "int64", bits=7),
    "int64 of 11 bits": Product(99, 1301, 131, "int64", bits=11),
    "int64 of 22 bits": Product(67, 1301, 70, "int64", bits=22),
    "int64": Product(67, 301, 70, "int64"),
    "int32": Product(67, 301, 70, "int32"),
    "complex, wide and deep": Product(140, 530, 601, "complex64", ("columns", "columns", "rows")),
    "complex, thin and deep": Product(7, 9001, 11, "complex128"),
    "complex dot": Product(1, 100_001, 1, "complex64", b_is="a.H"),
    "Hermitian": Product(101, 450, 101, "complex128", ("columns", "rows", "rows"), b_is="a.H"),
    "complex Gram": Product(131, 70, 131, "complex64", b_is="a.T"),
    "packed complex": Product(31, 900, 101, "complex128", b_is="packed"),
    "complex stack innermost": Product(5, 7, 6, "complex128", ("stack inside", "rows", "strided"), stack=(1003,)),
    "tiny complex stack": Product(2, 2, 2, "complex64", stack=(3011,)),
    "real by complex": Product(67, 600, 70, "float32", b_dtype="complex64"),
    "real by packed complex": Product(9, 40, 30, "float64", b_is="packed", b_dtype="complex128"),
    "complex by real": Product(67, 600, 70, "complex128", b_dtype="float64"),
    "complex by packed real": Product(9, 40, 70, "complex64", b_is="packed", b_dtype="float32"),
}


@pytest.mark.parametrize("product", PRODUCTS.values(), ids=PRODUCTS)
def test_right_and_the_same_bits_cold_and_hot_at_every_thread_count(product):
    a, b, operand, out = product.operands()
    with all_cold():
        results = [take_result(kernels.gemm(a, operand, out=out, threads=threads)) for threads in (1, 5)]
    for threads in (1, 2, 3, 8, 24):
        results.append(take_result(by_a_team("gemm", a, operand, out=out, threads=threads)))
    reference.check_gemm(results[0], a, b)
    assert len({result.tobytes() for result in results}) == 1


@pytest.mark.parametrize(
    "product",
    [
        Product(1, 700, 801),
        Product(7, 40_001, 3, layouts=("columns", "rows", "rows")),
        Product(701, 600, 2),
        Product(3, 600, 701, layouts=("rows", "columns", "rows")),
    ],
    ids=str,
)
def test_prefetching_changes_no_bits(product, monkeypatch):
    a, b, _, out = product.operands()
    with all_cold():
        cold = take_result(kernels.gemm(a, b, out=out))
    small = replace(hwinfo.cache_params(), last_level_cache_size=1 << 20)
    monkeypatch.setattr(hwinfo, "cache_params", lambda: small)
    invalidate_plans()
    try:
        assert "prefetch" in kernels.explain("gemm", a, b, out=out).assembly().replace("prfm", "prefetch")
        assert take_result(kernels.gemm(a, b, out=out)).tobytes() == cold.tobytes()
    finally:
        invalidate_plans()
    reference.check_gemm(cold, a, b)


@pytest.mark.parametrize(
    ("prepare", "rows"),
    [*((kernels.pack, rows) for rows in (2, 8, 37)), (kernels.quantize, 37), (partial(kernels.quantize, block=32), 37)],
)
def test_weights_from_memory_take_kernels_that_warmup_compiled_and_keep_their_bits(prepare, rows):
    random, others = np.random.default_rng(0), kernels.pack(np.ones((512, 13_000), np.float32))
    a, packed = random.random((rows, 2101), np.float32), prepare(random.random((2101, 130), np.float32))
    kernels.gemm(a[0, :512], others)
    kernels.warmup("gemm", a, packed, progress=False)
    compiled, far = len(linker._loaded), kernels.gemm(a, packed)
    assert packed._record.is_far and len(linker._loaded) == compiled
    assert kernels.gemm(a, packed).tobytes() == far.tobytes() and not packed._record.is_far


def test_the_products_reach_every_path():
    reached = set()
    for product in PRODUCTS.values():
        a, _, operand, out = product.operands()
        reached |= paths_of("gemm", a, operand, out=out, threads=3) | paths_of("gemm", a, operand, out=out, threads=24)
    runnable = {variant.arithmetic for variant in kernels.variants("gemm")} - set(registry.passed_over())
    wanted = {"outer products", "inner products", "whole matrices in vectors", "short rows", "across the stack"}
    wanted |= {"packed in runs"}
    wanted |= {"swapped", "unswapped", "stored by columns", "left in place", "right in place", "prepacked"}
    wanted |= {
        "depth blocks",
        "column blocks",
        "split-K",
        "kept left",
        "symmetric",
        "threads",
        "shared left",
        "shared right",
    }
    wanted |= {f"{side} packed from {order}" for side in ("left", "right") for order in ("depths", "lines", "neither")}
    missing = (wanted | {arithmetic.name for arithmetic in runnable}) - reached
    assert not missing


@pytest.mark.parametrize("dtype", ["float32", "float64", "int8"])
def test_gram_matrices_with_any_edge(dtype):
    rng = np.random.default_rng(0)
    for size in (20, 36, 71, 137, 150, 169, 183, 215, 235):
        a = placed(random_values(rng, (64, size), dtype))
        out = placed(np.zeros((size, size), reference.result_type(a.dtype, a.dtype)), "padded")
        result = take_result(kernels.gemm(a.T, a, out=out))
        reference.check_gemm(result, a.T, a)
        assert (result == result.T).all()


@pytest.mark.parametrize("name", ["thin and deep", "row by matrix", "wide, by a transposed left", "Gram", "deep stack"])
def test_the_epilogue_runs_once_however_the_depth_is_cut(name):
    a, b, _, out = PRODUCTS[name].operands()
    rng = np.random.default_rng(1)
    out[...] = old_out = random_values(rng, out.shape, out.dtype)
    options = {"alpha": 0.5, "beta": -2, "bias": random_values(rng, b.shape[-1], a.dtype), "activation": "relu"}
    reference.check_gemm(
        take_result(kernels.gemm(a, b, out=out, threads=3, **options)), a, b, old_out=old_out, **options
    )


@pytest.mark.parametrize("name", ["thin and deep bytes", "packed bytes"])
def test_zero_points_over_many_blocks_of_the_depth(name):
    a, b, operand, _ = PRODUCTS[name].operands()
    options = {"a_zero_point": a[:, 0], "b_zero_point": b[0], "bias": 7, "scale": 0.25}
    expected = reference.qgemm(a, b, np.dtype(np.float32), **options)
    reference.assert_same(kernels.qgemm(a, operand, threads=3, **options), expected)


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
def test_sizes_up_to_35_against_inaccessible_pages(dtype):
    rng = np.random.default_rng(0)
    for index in range(35):
        rows, depth, columns = (index * step % 35 + 1 for step in (1, 11, 17))
        for at_end in (True, False):
            a, b = (
                placed(random_values(rng, shape, dtype), at_end=at_end) for shape in ((rows, depth), (depth, columns))
            )
            out = placed(np.zeros((rows, columns), reference.result_type(a.dtype, b.dtype)), at_end=at_end)
            reference.check_gemm(take_result(kernels.gemm(a, b, out=out)), a, b)
            reference.check_gemm(take_result(by_a_team("gemm", a, b, out=out, threads=1)), a, b)  # specialised
