"""`attention`: both forms on every edge, what hidden keys may not touch, threads, refusals and the tools."""

import signal
import threading
import time

import numba
import numpy as np
import pytest
from harness import generated, reference
from harness.arrays import BFLOAT16, placed, take_result
from harness.processes import run
from harness.teams import by_a_team, many_cpus

from tilejit import kernels
from tilejit.kernels.attention import kernel_set
from tilejit.kernels.jit import linker

pytestmark = pytest.mark.kernel

# One query gets the form for few rows, and the others the form for many.
each_form = pytest.mark.parametrize("queries", [1, 70])


def operands(queries, keys, heads=(4, 2), depth=24, width=20, batch=(2,), seed=0):
    shapes = (heads[0], queries, depth), (heads[1], keys, depth), (heads[1], keys, width)
    random = np.random.default_rng(seed)
    return [random.standard_normal(batch + shape, np.float32) for shape in shapes]


def checked(q, k, v, **options):
    result = kernels.attention(q, k, v, **options)
    reference.check_attention(result, q, k, v, **options)
    return result


@pytest.mark.parametrize("kind", range(12))
def test_generated_cases_match_the_reference(kind):
    for seed in generated.seeds(kind * generated.SEEDS_PER_KIND, 12):
        generated.check(seed, generated.attention)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("queries", [1, 2, 3, 4, 5, 8, 9, 16, 17, 33, 65, 150])
def test_every_edge_beside_an_inaccessible_page(queries, causal):
    for keys in (0, 1, 7, 16, 23, 129, 300, 530):
        q, k, v = (placed(x, at_end=keys % 2) for x in operands(queries, keys, (2, 2), batch=()))
        out = placed(np.zeros((2, queries, 20), np.float32))
        kernels.attention(q, k, v, causal=causal, out=out)
        reference.check_attention(take_result(out), q, k, v, causal=causal)


def test_seeded_cases_agree_with_pytorch_in_float64():
    torch = pytest.importorskip("torch")
    for seed in range(60):
        random = np.random.default_rng(seed)
        queries, keys, key_heads, group = map(int, np.exp(random.uniform(0, np.log([200, 900, 4, 5]))))
        q, k, v = operands(queries, keys, (key_heads * group, key_heads), int(random.integers(1, 100)), seed=seed)
        mask = [None, random.random((2, 1, queries, keys)) < 0.5, random.standard_normal(keys, np.float32)][seed % 3]
        causal, scale = seed % 2 == 0, [None, 0.3][seed % 5 == 0]
        added = 0 if mask is None else np.where(mask, 0, -np.inf) if mask.dtype == bool else mask
        added = np.where(np.tri(queries, keys, keys - queries if causal else keys), added, -np.inf)
        tensors = (torch.from_numpy(x.astype(float)) for x in (q, k, v, added))
        expected = torch.nn.functional.scaled_dot_product_attention(*tensors, scale=scale, enable_gqa=True)
        for dtype, tolerance in (np.float32, 1e-5), (np.float64, 1e-13):
            result = kernels.attention(q.astype(dtype), k, v, mask=mask, causal=causal, scale=scale)
            np.testing.assert_allclose(result, expected, rtol=0, atol=tolerance, err_msg=f"seed {seed}")


@each_form
@pytest.mark.parametrize("is_additive", [False, True])
@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_what_a_mask_hides_changes_no_bit(queries, is_additive, poison):
    q, k, v = operands(queries, 600)
    is_seen = np.random.default_rng(1).random((2, 1, 1, 600)) < 0.7
    is_seen[0, ..., :300] = is_seen[1, ..., 550:] = False
    mask = np.where(is_seen, 0, -np.inf).astype(np.float32) if is_additive else is_seen
    clean, is_seen = checked(q, k, v, mask=mask), is_seen.swapaxes(-1, -2)
    reference.assert_same(kernels.attention(q, *(np.where(is_seen, x, poison) for x in (k, v)), mask=mask), clean)


@pytest.mark.parametrize("queries", [2, 70])
@pytest.mark.parametrize("operand", [1, 2])
def test_nan_reaches_only_the_queries_that_see_it(queries, operand):
    arrays = operands(queries, 100)
    clean = kernels.attention(*arrays, causal=True)
    arrays[operand][0, 1, -1, 5] = clean[0, 2:, -1, 5 if operand == 2 else slice(None)] = np.nan
    reference.assert_same(kernels.attention(*arrays, causal=True), clean)


@pytest.mark.parametrize("heads", [(2, 2), (3, 1)])
def test_nan_on_every_step_of_the_diagonal(heads):
    q, k, v = operands(75, 150, heads, batch=())
    clean = checked(q, k, v, causal=True)
    for key in range(75, 150):
        spoilt, expected = [k.copy(), v.copy()], clean.copy()
        spoilt[key % 2][:, key] = expected[:, key - 75 :] = np.nan
        reference.assert_same(kernels.attention(q, *spoilt, causal=True), expected)


@pytest.mark.parametrize("queries", [1, 3, 70])
@pytest.mark.parametrize("rows", [(), (4, 1), (1, -1), (4, -1)], ids=["shared", "by head", "by query", "by both"])
def test_windows_that_leave_whole_blocks_hidden_or_plain(queries, rows):
    q, k, v = operands(queries, 700)
    random, shape = np.random.default_rng(2), [queries if extent < 0 else extent for extent in rows]
    for begin, end in (0, 0), (0, 40), (0, 700), (130, 300), (520, 700), (690, 700):
        places = np.arange(700) + random.integers(0, 9, (*shape, 1))
        kernels.attention(q * np.nan, k, v)  # leaves NaN in the working memory
        for causal in (False, True):
            checked(q, k, v, mask=(begin <= places) & (places < end), causal=causal)


@each_form
def test_nan_with_a_weight_that_underflows_is_not_hidden(queries):
    q, k, v = operands(queries, 40)
    mask, v[..., 7, 0] = np.zeros(40, np.float32), np.nan
    mask[7], mask[8] = -1e4, -np.inf
    assert np.isnan(kernels.attention(q, k, v, mask=mask)[..., 0]).all()


@each_form
def test_a_query_that_sees_nothing_gives_zeros(queries):
    q, k, v = operands(queries, 600)
    mask = np.ones((4, queries, 600), bool)
    mask[1, 0], q[:, 1, 0] = False, np.nan
    result = checked(q, k, v, mask=mask)
    assert not result[:, 1, 0].any() and result[:, 0].all()
    assert not kernels.attention(q, k[..., :0, :], v[..., :0, :]).any()


@each_form
def test_large_scores_neither_overflow_nor_vanish(queries):
    q, k, v = operands(queries, 600)
    for scale in (100, -100, 0, 2**63):
        assert np.isfinite(checked(q, k, v, scale=scale)).all()
    lowest = np.full(600, np.finfo(np.float32).min)  # as some models write "hidden"; the scores are lost beside it
    mean = np.broadcast_to(v.mean(axis=-2, keepdims=True).repeat(2, axis=1), (2, 4, queries, 20))
    np.testing.assert_allclose(kernels.attention(q, k, v, mask=lowest), mean, atol=1e-6)


def test_shapes_broadcast_and_may_be_empty():
    q, k, v = operands(9, 11)
    for arrays, shape in [
        ((q[0, 0], k[0, 0], v[0, 0]), (9, 20)),
        ((q, k[0, 0], v[0, 0]), (2, 4, 9, 20)),
        ((q[0], k[:, None], v), (2, 2, 4, 9, 20)),
        ((q[..., :0], k[..., :0], v), (2, 4, 9, 20)),
        ((q[:0], k[:0], v[:1]), (0, 4, 9, 20)),
        ((q[:, :0], k[:, :0], v[:, :0]), (2, 0, 9, 20)),
        ((q[:, :, :0], k, v), (2, 4, 0, 20)),
        ((q, k, v[..., :0]), (2, 4, 9, 0)),
    ]:
        assert checked(*arrays).shape == shape


@pytest.mark.parametrize(("queries", "keys"), [(1, 520), (64, 20), (9, 130)])
def test_the_greatest_depth(queries, keys):
    checked(*operands(queries, keys, (1, 1), 4096, 4096, ()), mask=np.arange(keys) % 3 > 0)


@each_form
def test_out_may_overlap_any_operand(queries):
    for target in range(3):
        arrays = operands(queries, 600, (2, 2), depth=20)
        expected, out = kernels.attention(*arrays), arrays[target][:, :, :queries]
        assert kernels.attention(*arrays, out=out) is out
        reference.assert_same(out, expected)


@pytest.mark.parametrize(("queries", "keys"), [(1, 5000), (20, 3000), (300, 300)])
def test_every_thread_count_gives_the_same_bits(queries, keys):
    arrays = operands(queries, keys)
    with many_cpus():
        alone = kernels.attention(*arrays, causal=True, threads=1)
        for threads in (2, 5):
            reference.assert_same(by_a_team("attention", *arrays, causal=True, threads=threads), alone)


def test_a_16_bit_cache_for_every_few_rows():
    for heads in range(1, 14):
        q, k, v = operands(1, 45, (heads, 1), depth=32, width=16)
        checked(q, k.astype(np.float16), v.astype(np.float16))


@pytest.mark.parametrize("depth", [0, 2, 23, 34, 64])
def test_bfloat16_queries_and_keys_beside_an_inaccessible_page(depth):
    for queries, scale in (20, None), (70, -0.3):
        q, k, v = (placed(x.astype(BFLOAT16), at_end=True) for x in operands(queries, 150, (2, 2), depth, batch=()))
        out = np.empty((2, queries, 20), np.float32)
        kernels.attention(q, k, v, causal=scale is None, scale=scale, out=out)
        reference.check_attention(out, q, k, v, causal=scale is None, scale=scale)


@pytest.mark.parametrize("dtype", [np.float16, BFLOAT16], ids=str)
def test_a_growing_cache_runs_no_python(dtype):
    q, *cache = operands(40, 1100)
    k, v = (x.astype(dtype) for x in cache)
    for queries in (1, 40):
        checked(q[:, :, :queries], k, v, causal=True)
    kernels.attention(q, k, v, threads=1)
    before = len(linker._loaded), len(kernel_set._kernel_sets)
    for length in range(1, 1100):
        for queries in (1, 7 + length % 33):
            kernels.attention(q[:, :, :queries], k[:, :, :length], v[:, :, :length], causal=True, threads=1)
    assert (len(linker._loaded), len(kernel_set._kernel_sets)) == before


def interrupt_endless_keys():
    for queries in (1, 70):
        q, k, v = operands(queries, 1)
        expected = kernels.attention(q, k, v)
        for threads in (1, 2):
            endless = [np.broadcast_to(x, (2, 2, 1 << 40, x.shape[-1])) for x in (k, v)]
            kernels.attention(q, *(x[:, :, :100_000] for x in endless), threads=threads)  # compiles
            threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
            start = time.monotonic()
            with pytest.raises(KeyboardInterrupt):
                kernels.attention(q, *endless, threads=threads)
            assert time.monotonic() - start < 30
            reference.assert_same(kernels.attention(q, k, v), expected)


def test_keys_whose_scores_no_memory_could_hold_can_be_interrupted():
    run(interrupt_endless_keys)


Q, K, V = operands(3, 5)
REFUSED = [
    ((Q[0, 0, 0], K, V), {}, ValueError, "q must be"),
    ((Q, K[..., 1:], V), {}, ValueError, "same depth"),
    ((Q, K, V[:, :, 1:]), {}, ValueError, "same heads and length"),
    ((Q, K, V[:, :1]), {}, ValueError, "same heads and length"),
    ((Q[:, :3], K, V), {}, ValueError, "multiple of k's"),
    ((Q, K[:, :0], V[:, :0]), {}, ValueError, "multiple of k's"),
    ((Q, K[[0, 1, 1]], V), {}, ValueError, "do not broadcast"),
    ((Q, K, np.ones((2, 2, 5, 4097))), {}, ValueError, "at most 4096"),
    ((Q, K.astype(int), V), {}, TypeError, "k is int64"),
    ((Q, K, V.astype(complex)), {}, TypeError, "v is complex128"),
    ((Q, K, V), {"mask": np.ones(5, int)}, TypeError, "mask is int64.*bool"),
    ((Q, K, V), {"mask": np.ones((2, 3, 5), bool)}, ValueError, "mask does not broadcast"),
    ((Q, K, V), {"mask": np.ones((1, 2, 4, 3, 5), bool)}, ValueError, "mask does not broadcast"),
    ((Q, K, V), {"scale": np.inf}, ValueError, "scale must be finite"),
    ((Q, K, V), {"scale": 1j}, TypeError, "scale"),
    ((Q, K, V), {"causal": 1}, TypeError, "causal"),
    ((Q, K, V[..., 1:]), {}, ValueError, "out must have"),
    ((Q, K, V), {"out": np.ones((2, 4, 3, 20), int)}, TypeError, "out is int64"),
]


@pytest.mark.parametrize(("arrays", "options", "error", "message"), REFUSED, ids=[each[3] for each in REFUSED])
def test_a_refused_call_says_why_and_writes_nothing(arrays, options, error, message):
    out = np.full((2, 4, 3, 20), 7, np.float32)
    with pytest.raises(error, match=message):
        kernels.attention(*arrays, **{"out": out} | options)
    assert (out == 7).all()


def test_inside_njit():
    @numba.njit
    def attend(q, k, v, mask, causal):
        keys, values = kernels.as_float16(k[:, :, :50]), kernels.as_float16(v[:, :, :50])
        return kernels.attention(q, keys, values, mask=mask, causal=causal, scale=0.5)

    q, *cache = operands(20, 60)
    (k, v), mask = (x.astype(np.float16) for x in cache), np.arange(50) % 3 > 0
    for causal in (False, True):
        expected = checked(q, k[:, :, :50], v[:, :, :50], mask=mask, causal=causal, scale=0.5)
        reference.assert_same(attend(q, k.view(np.uint16), v.view(np.uint16), mask, causal), expected)
    with pytest.raises(ValueError, match="mask does not broadcast"):
        attend(q, k.view(np.uint16), v.view(np.uint16), mask[1:], True)


@each_form
def test_the_tools_know_it(queries):
    q, k, v = operands(queries, 600)
    plan = kernels.explain("attention", q, k, v.astype(np.float16), causal=True)
    assert (plan.form, plan.packs) == (("dot products", ("q",)) if queries == 1 else ("outer products", ("q", "v")))
    assert "causal=True" in str(plan) and plan.assembly()
    for arrays in (q, k, v), (q[0, 0], k[0, 0], v[0, 0]), (q[0], k, v[0]):
        found = kernels.compare("attention", *arrays, mask=np.arange(600) % 3 > 0, causal=True)
        assert 0 < found.error < 1e-5 and 0 < found.numpy_error < 1e-5
