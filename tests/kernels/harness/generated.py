"""Seeded cases of every operation, each checked against the reference.

Compiling costs far more than a small product, so neighbouring seeds share a kind: its types, layouts, options and rough
sizes. They differ in values, depth, stack, threads and the end at which each operand meets an inaccessible page.
"""

from functools import cache

import numba
import numpy as np

from tilejit import kernels
from tilejit.kernels.matmul.planning.heat import all_cold
from tilejit.kernels.runtime.builtin import dry_run

from . import contractions, convolutions, neighbours, reference
from .arrays import BYTES, COMPLEX, FLOATS, INTEGERS, LAYOUTS, is_float, placed, random_values, take_result

SEEDS_PER_KIND = 200
_LARGE_SEEDS = 2  # the first of a kind may be large enough for several blocks and threads
_SPECIALS = (np.nan, np.inf, -np.inf, 0.0, -0.0)
_ANY_BITS = (2, 7, 8, 12, 15, 16, 24, 31, 64)


_variants = cache(kernels.variants)


@numba.njit
def softsign(x):
    return x / (1 + abs(x))


class Case:
    """`kind` makes the choices that neighbouring seeds share, and must be drawn from alike by all. `own` is free."""

    def __init__(self, seed):
        number, index = divmod(seed, SEEDS_PER_KIND)
        self.kind, self.own = np.random.default_rng([number, 0]), np.random.default_rng([seed, 1])
        self.seed, self.call = seed, None
        small, large = self._sizes((1, 4, 8, 20, 50)), self._sizes((2, 30, 150, 700, 3000))
        is_large = self.chance(0.5) and index < _LARGE_SEEDS
        self.rows, depth, self.columns = large if is_large else small
        while self.rows * depth * self.columns > 2e7 or self.rows * self.columns > 3e5:
            self.rows, self.columns = self.rows // 2 + 1, self.columns * 3 // 4 + 1
        self.depth = depth - int(self.own.integers(depth // 8 + 1))
        stack_axes = self.pick([0, 0, 0, 1, 1, 2]) * (not is_large)
        self.stack = tuple(self.own.integers(2, 9 - 2 * stack_axes, stack_axes).tolist())
        if self.stack and self.rows * depth * self.columns < 3000:  # long enough to fill vectors across the stack
            self.stack = (*self.stack[:-1], self.stack[-1] * int(self.own.choice([1, 3, 11])))
        if self.own.random() < 0.01:
            setattr(self, ("rows", "depth", "columns")[self.own.integers(3)], 0)

    def _sizes(self, limits):
        return [int(self.kind.uniform(0.5, 1) * self.pick(limits)) + 1 - self.chance(0.3) or 1 for _ in range(3)]

    def chance(self, probability):
        return bool(self.kind.random() < probability)

    def pick(self, choices):
        return choices[int(self.kind.random() * len(choices))]

    def array(self, shape, dtype, bits=64, *, specials=False, writable=False):
        values = random_values(self.own, shape, dtype, bits)
        if specials and is_float(dtype) and values.size and self.own.random() < 0.1:
            values.flat[self.own.integers(values.size, size=2)] = self.own.choice(_SPECIALS, 2)
        layout = self.pick(("rows",) * 6 + ("columns",) * 2 + LAYOUTS[: -1 if writable else None])
        return placed(values, layout, at_end=self.own.random() < 0.5)

    def broadcastable(self, shape):
        """Mostly along the last axis, as a bias is."""
        keeps = [self.chance(0.8 if axis == 0 else 0.3) for axis in range(4)]
        ndim = min(self.pick([0, 1, 1, 2, 4]), len(shape))
        return tuple(shape[-1 - axis] if keeps[axis] else 1 for axis in range(ndim))[::-1]

    def factors(self, a_type, b_type, *, vectors=True):
        a_stack, b_stack = self.pick([(self.stack, self.stack)] * 2 + [(self.stack, ()), (self.stack[-1:], self.stack)])
        a_shape, b_shape = (*a_stack, self.rows, self.depth), (*b_stack, self.depth, self.columns)
        if vectors:
            a_shape, b_shape = (
                (a_shape[-1:] if self.chance(0.08) else a_shape),
                (b_shape[-2:-1] if self.chance(0.08) else b_shape),
            )
        a = self.array(a_shape, a_type, self.pick(_ANY_BITS), specials=True)
        b = self.array(b_shape, b_type, self.pick(_ANY_BITS), specials=True)
        return a, a.swapaxes(-1, -2) if self.chance(0.1) and vectors and a.ndim > 1 and self.rows < 600 else b

    def run(self, name, *operands, **options):
        options["threads"] = int(self.own.integers(1, 5))
        self.call = name, operands, options
        if name not in ("gemm", "qgemm", "conv2d"):
            return self._call()
        old_out = np.copy(options.get("out"))
        with all_cold():
            cold = self._call()
        if self.seed % 3 == 0:  # the specialised kernels too, which takes more compiling
            if "out" in options:
                options["out"][...] = old_out
            dry_run(name, *operands, **options)
            reference.assert_same(self._call(), cold)
        return cold

    def _call(self):
        name, operands, options = self.call
        result = getattr(kernels, name)(*operands, **options)
        assert options.get("out", result) is result
        return take_result(result) if "out" in options else result

    def destination(self, shape, dtype, default):
        """The options that ask for a type."""
        out, uses_out = self.array(shape, dtype, writable=True), self.chance(0.5)
        return {"out": out} if uses_out else {} if dtype == default else {"dtype": dtype}

    def __str__(self):
        def brief(x):
            return f"{x.dtype}{list(x.shape)} strides {x.strides}" if isinstance(x, np.ndarray) else repr(x)

        if self.call is None:
            return f"seed {self.seed}"
        name, operands, options = self.call
        arguments = [*map(brief, operands), *(f"{key}={brief(value)}" for key, value in options.items())]
        return f"seed {self.seed}: {name}({', '.join(arguments)})"


def _result_shape(a, b):
    rows, columns = a.shape[-2:-1], b.shape[-1:] if b.ndim > 1 else ()
    return np.broadcast_shapes(a.shape[:-2], b.shape[:-2]) + rows + columns


def _maybe_packed(case, b):
    return kernels.pack(b) if case.chance(0.25) and b.ndim == 2 else b


def _float_epilogue(case, shape, dtype):
    options = {"alpha": -0.75} if case.chance(0.25) else {}
    for name, probability in (("bias", 0.35), ("residual", 0.2)):
        if case.chance(probability):
            part = case.broadcastable(shape) if name == "bias" else shape
            options[name] = case.array(part, case.pick([dtype, dtype, *FLOATS]), specials=True)
    if case.chance(0.4):
        slope = case.array(case.broadcastable(shape), np.float32)
        options["activation"] = case.pick(
            [*reference.NAMED_ACTIVATIONS, kernels.Clamp(-1, 2.5), kernels.PReLU(slope), softsign]
        )
    if case.chance(0.2):
        options["gate"] = case.array(case.pick([shape, case.broadcastable(shape)]), case.pick([dtype, *FLOATS]))
    return options


def _gemm(case, a, b, dtype, options):
    shape, operand = _result_shape(a, b), _maybe_packed(case, b)
    default = reference.result_type(a.dtype, b.dtype)
    destination, old_out = case.destination(shape, dtype or default, default), None
    if "out" in destination and (dtype or default).kind != "b":
        old_out = destination["out"].copy()
        options |= {"beta": case.pick([2, 2 + 0.5j]) if old_out.dtype.kind == "c" else 2} if case.chance(0.4) else {}
        if case.chance(0.15):
            options["residual"] = destination["out"]
    if case.chance(0.3) and operand is b and a.dtype == b.dtype and dtype is None:
        destination["variant"] = case.pick(_variants("gemm", a.dtype))
    result = case.run("gemm", a, operand, **options, **destination)
    assert result.dtype == (dtype or default)
    if options.get("residual") is destination.get("out", False):
        options["residual"] = old_out
    reference.check_gemm(result, a, b, old_out=old_out, **options)


def float_product(case):
    a_type = case.pick([FLOATS[0], *FLOATS])
    a, b = case.factors(a_type, case.pick([a_type] * 12 + FLOATS + INTEGERS[:2]))
    _gemm(case, a, b, case.pick([None] * 6 + FLOATS), _float_epilogue(case, _result_shape(a, b), a_type))


def complex_product(case):
    own = case.pick(COMPLEX)
    types = [own, case.pick([own] * 12 + COMPLEX + FLOATS[:3] + INTEGERS[:1] + INTEGERS[4:5])]
    types = [case.pick(FLOATS[:2] + BYTES)] * 2 if case.chance(0.05) else types[:: case.pick([1, -1])]

    def maybe_conjugated(x):
        return kernels.conj(x) if case.chance(0.25) else x

    a, b = map(maybe_conjugated, case.factors(*types))
    shape, options = _result_shape(a, b), case.pick([{}] * 4 + [{"alpha": -0.75}, {"alpha": 0.5 - 2j}])
    for name, probability in (("bias", 0.3), ("residual", 0.15), ("gate", 0.1)):
        if case.chance(probability):
            part = case.broadcastable(shape) if name == "bias" else shape
            values = case.array(part, case.pick([own, own, *COMPLEX, *FLOATS[:2]]), specials=True)
            options[name] = maybe_conjugated(values)
    is_real = "c" not in (a.dtype.kind, b.dtype.kind)
    _gemm(case, a, b, own if is_real else case.pick([None] * 8 + COMPLEX), options)


def integer_product(case):
    a_type = case.pick([*BYTES, *INTEGERS, np.dtype(bool)])
    a, b = case.factors(a_type, case.pick([a_type] * 12 + INTEGERS))
    shape, default = _result_shape(a, b), reference.result_type(a.dtype, b.dtype)
    if is_float(default) or case.chance(0.1):
        return _gemm(case, a, b, case.pick(FLOATS[:2]), {})
    dtype, options = case.pick([None] * 12 + INTEGERS), {}
    if default.kind != "b":
        options |= {"alpha": -3} if case.chance(0.15) else {}
        options |= {"bias": case.array(case.broadcastable(shape), np.int16)} if case.chance(0.3) else {}
        if case.chance(0.25) and dtype is None and default.kind == "i" and max(a.itemsize, b.itemsize) <= 2:
            options["activation"] = case.pick(["relu", kernels.Clamp(-100, 5000), kernels.PReLU(2)])
            result = case.run("gemm", a, b, **options)
            return reference.check_gemm(result, a, b, **options)
    return _gemm(case, a, b, dtype, options)


def quantized_product(case):
    a, b = case.factors(case.pick(BYTES), case.pick(BYTES), vectors=False)
    shape, options = _result_shape(a, b), {}
    for name, side, lines in (("a_zero_point", a, case.rows), ("b_zero_point", b, case.columns)):
        point = case.array(case.pick([(), (lines,)]), side.dtype)
        options |= case.pick([{}, {name: point}, {name: point.astype(int) if point.ndim else int(point)}])
    if case.chance(0.5):
        options["bias"] = case.array(case.broadcastable(shape), np.int32, 20)
    default = dtype = np.dtype(np.int32)
    if case.chance(0.6):
        default, dtype = FLOATS[0], case.pick(FLOATS + 2 * BYTES)
        options["scale"] = np.asarray(case.array(case.broadcastable(shape), np.float32) / np.float32(512))
        options |= {} if is_float(dtype) else {"out_zero_point": int(random_values(case.own, (), dtype))}
    options["activation"] = case.pick([None, None, "relu", kernels.Clamp(-20, 90)])
    result = case.run("qgemm", a, _maybe_packed(case, b), **options, **case.destination(shape, dtype, default))
    reference.assert_within(result.astype(float), reference.qgemm(a, b, dtype, **options).astype(float))
    assert result.dtype == dtype


def quantized_weights(case):
    a = case.array((*case.stack, case.rows, case.depth), case.pick([FLOATS[0], *FLOATS]))
    weights = case.array((case.depth, case.columns), np.float32)
    packed = kernels.quantize(weights, case.pick([4, 8]), case.pick([None, 16, 32, 128]))
    options = {"bias": case.array((case.columns,), np.float32), "activation": "relu"} if case.chance(0.5) else {}
    result, weights = case.run("gemm", a, packed, **options), packed.unpack()
    reference.check_gemm(result, a, weights, slack=reference.quantization_slack(a, weights), **options)


def prelu(case):
    dtype, shape = case.pick(FLOATS), (*case.stack, case.rows, case.columns)
    x = case.array(shape, dtype, specials=True, writable=True)
    slope = case.array(case.broadcastable(shape), case.pick([dtype] * 8 + FLOATS + INTEGERS[:1]), specials=True)
    given, options = slope, {}
    if case.chance(0.3):
        axis = int(case.kind.random() * len(shape))
        given, options = case.array((shape[axis],), dtype), {"axis": axis - len(shape) * case.chance(0.5)}
        slope = given.reshape(given.shape + (1,) * (len(shape) - 1 - axis))
    elif case.chance(0.15):
        given = slope = float(case.own.standard_normal())
    expected = reference.prelu(x, slope)
    options |= case.pick([{}, {"out": x}, {"out": case.array(shape, dtype, writable=True)}])
    reference.assert_same(case.run("prelu", x, given, **options), expected)


def normalization(case):
    name, dtype = case.pick(["softmax", "layer_norm", "rms_norm"]), case.pick([FLOATS[0], *FLOATS])
    shape = (*case.stack, case.rows, case.pick([case.depth, case.depth * 13 % 700]))[case.chance(0.1) :]
    x, options = case.array(shape, dtype, specials=True, writable=True), {}
    if name == "softmax":
        options["axis"] = int(case.own.integers(-len(shape), len(shape))) if case.chance(0.5) else -1
    else:
        for vector in ["weight", "bias"][: 1 + (name == "layer_norm")]:
            given = case.array(shape[-1:], case.pick([dtype] * 4 + FLOATS), specials=True)
            options |= {vector: given} if case.chance(0.7) else {}
        options |= case.pick([{}, {"eps": 0}, {"eps": 0.25}])
    before, destination = x.copy(), case.pick([{}, {"out": x}, {"out": case.array(shape, dtype, writable=True)}])
    reference.check_normalization(name, case.run(name, x, **options, **destination), before, **options)


def convolution(case):
    dtype, (size, taps, geometry) = case.pick([FLOATS[0], *FLOATS]), convolutions.random_geometry(case.own)
    groups, channels, columns = case.pick(
        [(1, case.pick([1, 3, 16, 150]), min(case.columns, 150))] * 3
        + [(case.columns + 1, 1, 1)] * 2
        + [(case.pick([2, 7]), case.pick([1, 4, 10]), case.pick([2, 4, 19]))]
    )
    x = case.array((case.own.integers(1, 4), *size, groups * channels), dtype, specials=True)
    w = case.array((groups * columns, channels, *taps), case.pick([dtype] * 8 + FLOATS))
    shape = (*convolutions.windows(x[..., :0], taps, **geometry).shape[:3], len(w))
    terms = {name: term for name, term in _float_epilogue(case, shape, dtype).items() if name not in ("alpha", "gate")}
    filters, given = (kernels.pack_filters(w, groups), {}) if case.chance(0.6) else (w, {"groups": groups})
    default = reference.result_type(x.dtype, w.dtype)
    destination = case.destination(shape, wanted := case.pick([default] * 8 + FLOATS), default)
    result = case.run("conv2d", x, filters, **given, **geometry, **terms, **destination)
    assert result.dtype == wanted
    convolutions.check(result, x, w, groups, **geometry, **terms)


def attention(case):
    key_heads, group, width = case.pick([1, 2, 3]), case.pick([1, 1, 2, 3]), case.pick([1, 16, 20, 64, 150])
    stack, depth = tuple(min(extent, 3) for extent in case.stack), min(case.depth, 130)
    queries, keys = min(case.rows, 140), min(case.columns * int(case.own.choice([1, 3, 14])), 700)
    q_type, cache_type = (case.pick([FLOATS[0], *FLOATS]) for _ in range(2))
    q = case.array((*stack, key_heads * group, queries, depth), q_type)
    k, v = (
        case.array((*case.pick([stack, stack[-1:]]), key_heads, keys, last), cache_type, specials=specials)
        for last, specials in ((depth, False), (width, True))
    )
    options = {"causal": bool(case.own.random() < 0.5)} | case.pick([{}, {}, {"scale": -0.25}])
    if case.chance(0.5):
        options["mask"] = case.array(case.broadcastable((*q.shape[:-1], keys)), case.pick([bool, bool, *FLOATS]))
    out = case.array((*q.shape[:-1], width), case.pick([q_type] * 4 + FLOATS), writable=True)
    result = case.run("attention", q, k, v, **options, **case.pick([{}, {"out": out}]))
    reference.check_attention(result, q, k, v, **options)


def search(case):
    metric, dtype = case.pick(neighbours.METRICS), case.pick([FLOATS[0], *FLOATS, *BYTES])
    types = [np.dtype(np.uint8)] * 2 if metric == "hamming" else [dtype, case.pick([dtype] * 8 + FLOATS + BYTES)]
    count, bits = max(case.columns, 1) * case.pick([1, 7]), case.pick([1, 8])
    queries = case.array((case.rows, case.depth), types[0], bits, specials=True)
    points = case.array((count, case.depth), types[1], bits, specials=True)
    k = min(case.pick([1, 1, 3, 20, count]), count)
    result = case.run("nearest", queries, kernels.pack(points.T) if case.chance(0.2) else points, k, metric=metric)
    neighbours.check([part[-40:] for part in result], queries[-40:], points, k, metric)


def contraction(case):
    dtypes = [case.pick([FLOATS[1], FLOATS[2], COMPLEX[0], INTEGERS[0], INTEGERS[6]])]
    contractions.check_seed(case.seed, dtypes, layouts=(*contractions.LAYOUTS[:4], case.pick(LAYOUTS)))


_FAMILIES = (float_product, integer_product, prelu, float_product, quantized_product) * 2 + (
    quantized_weights,
    normalization,
    normalization,
    complex_product,
    convolution,
    attention,
    search,
    contraction,
)


def check(seed, family=None):
    """Run one case, of the seed's own family unless one is given. A failure names the seed and the call."""
    case = Case(seed)
    try:
        (family or _FAMILIES[seed // SEEDS_PER_KIND % len(_FAMILIES)])(case)
    except Exception as error:
        error.add_note(str(case))
        raise


def seeds(first, count, per_kind=SEEDS_PER_KIND):
    """`count` seeds from `first` on, of which at most `per_kind` share a kind."""
    return [first + index // per_kind * SEEDS_PER_KIND + index % per_kind for index in range(count)]
