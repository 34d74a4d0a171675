"""`from_codes` and `from_gguf` change no weight, and their products are as good as those of `quantize`."""

import pickle

import numpy as np
import pytest
from harness import reference
from harness.plans import variants_for_codes
from numba import njit
from numpy.testing import assert_array_equal

from tilejit import kernels
from tilejit.kernels import PackedMatrix
from tilejit.kernels import subgroup as sg

pytestmark = pytest.mark.kernel

# Where each format's float16 factors lie in its blocks.
HALVES = {"Q8_0": [0], "Q4_0": [0], "Q4_1": [0, 2], "Q5_0": [0], "Q4_K": [0, 2], "Q6_K": [208]}


def random_codes(depth, columns, bits, block, points):
    """Unsigned codes, their scales and zero points, and the weights that they stand for."""
    rng, shape = np.random.default_rng(0), (-(-depth // block) if block else 1, columns)
    codes, scales = rng.integers(0, 1 << bits, (depth, columns), np.uint8), rng.standard_normal(shape, np.float32)
    zero = {
        None: None,
        "whole": rng.integers(0, 1 << bits, shape, np.uint8),
        "fractional": rng.random(shape, np.float32) * (1 << bits),
    }[points]
    spread = np.arange(depth) // (block or depth or 1)
    weights = (codes.astype(np.float32) - (1 << bits - 1 if zero is None else zero[spread])) * scales[spread]
    return codes, scales, zero, weights


def imported(depth, columns, bits, block, points):
    codes, scales, zero, weights = random_codes(depth, columns, bits, block, points)
    return PackedMatrix.from_codes(codes, scales, bits=bits, block=block, zero_points=zero), weights


def check_products(packed, weights, rows=7, **options):
    """Whole rows that span 256 levels are quantized exactly, and an outlier is multiplied as a float."""
    a = np.random.default_rng(1).integers(-100, 156, (rows, len(weights))).astype(np.float32)
    a[:, ::32], a[:, 1::32] = -100, 155
    a[0, 5:6] = 1e5
    result = kernels.gemm(a, packed, **options)
    assert (abs(result - a.astype(float) @ weights) <= 3e-6 * (abs(a) @ abs(weights))).all()
    return a, result


@pytest.mark.parametrize("points", [None, "whole", "fractional"])
@pytest.mark.parametrize("bits", range(2, 9))
def test_codes_keep_their_values(bits, points):
    for depth, block in ((0, 32), (1, None), (77, 16), (2101, None), (2101, 128), (300, 96), (100, 100), (4200, 4096)):
        packed, weights = imported(depth, 5, bits, block, points)
        for each in (packed, pickle.loads(pickle.dumps(packed))):
            assert_array_equal(each.unpack(), weights, strict=True)
        assert_array_equal(packed.take([4, 1]), weights[:, [4, 1]])


def test_signed_codes_and_zero_points_that_need_no_room():
    codes = np.arange(-8, 8).reshape(16, 1)
    plain = PackedMatrix.from_codes(codes, 0.5, bits=4)
    for packed in (plain, PackedMatrix.from_codes(codes + 8, [0.5], bits=4, zero_points=8)):
        assert_array_equal(packed.unpack(), codes / 2)
        assert packed.nbytes == plain.nbytes
    assert_array_equal(PackedMatrix.from_codes(codes, 0.5, bits=4, zero_points=-3).unpack(), (codes + 3) / 2)


@pytest.mark.parametrize(("bits", "block"), [(4, 32), (8, None)])
def test_products_with_zero_points(bits, block):
    packed, weights = imported(2101, 70, bits, block, "fractional")
    a, whole = check_products(packed, weights, rows=40)
    for threads in (1, 2):
        kernels.warmup("gemm", a[:1], packed, threads=threads, progress=False)
        reference.assert_same(kernels.gemm(a[:1], packed, threads=threads), whole[:1])
    a[1, 9] = np.inf
    assert np.isnan(a @ packed).any(axis=1).tolist() == [row == 1 for row in range(40)]
    assert not (a[:, :0] @ imported(0, 70, bits, block, "whole")[0]).any()


@pytest.mark.parametrize("bits", [4, 8])
def test_the_scale_of_a_block_of_zeros_does_not_matter(bits):
    random = np.random.default_rng(0)
    x, codes = random.standard_normal((7, 100), np.float32), random.integers(0, 1 << bits, (100, 20))
    codes[:32] = codes[96:] = codes[:, 3] = 1

    def product(scales, block):
        return x @ kernels.PackedMatrix.from_codes(codes, scales, bits=bits, block=block, zero_points=1)

    np.testing.assert_array_equal(product([[1], [1e-7], [1e-7], [1]], 32), product(1e-7, 32))
    assert not product(0.3, None)[:, 3].any()


def test_zero_points_on_every_instruction_set_here():
    packed, weights = imported(77, 64, 4, 16, "whole")
    for variant in variants_for_codes():
        check_products(packed, weights, rows=1, variant=variant)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"codes": np.full((32, 2), 16, np.uint8)}, "codes range from 16"),
        ({"codes": np.full((32, 2), 8)}, "signed 4-bit codes lie from -8 to 7"),
        ({"codes": np.ones((32, 2))}, "codes must be integers"),
        ({"codes": np.ones(32, int)}, "2-D"),
        ({"scales": np.ones((3, 2))}, r"scales has shape \(3, 2\).*\(2, 2\)"),
        ({"scales": np.nan}, "NaN"),
        ({"scales": 1e-44}, "too close to zero"),
        ({"zero_points": np.nan}, "zero_points must lie"),
        ({"zero_points": 0.1, "codes": np.full((32, 2), -1)}, "unsigned codes"),
        ({"bits": 9}, "bits"),
        ({"block": 24}, "multiple of 16"),
        ({"block": 0}, "multiple of 16"),
    ],
)
def test_bad_codes_are_refused(change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        PackedMatrix.from_codes(**{"codes": np.ones((32, 2), int), "scales": 1, "bits": 4, "block": 16} | change)


@pytest.mark.parametrize("points", [None, "whole", "fractional"])
def test_codes_equal_onnx_runtimes_weights(points):
    runtime, onnx = pytest.importorskip("onnxruntime"), pytest.importorskip("onnx")
    codes, scales, zero, _ = random_codes(128, 24, 4, 32, points)

    def nibbles(values):
        return values.T[:, ::2] | values.T[:, 1::2] << 4

    constants = {"b": nibbles(codes).reshape(24, 4, 16), "scales": scales.T}
    constants |= {} if zero is None else {"zero": nibbles(zero) if points == "whole" else zero.T}
    sizes = {"K": 128, "N": 24, "bits": 4, "block_size": 32}
    node = onnx.helper.make_node("MatMulNBits", ["a", *constants], ["y"], domain="com.microsoft", **sizes)
    a, y = (onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in "ay")
    graph = onnx.helper.make_graph(
        [node], "", [a], [y], [onnx.numpy_helper.from_array(v, k) for k, v in constants.items()]
    )
    opsets = [onnx.helper.make_opsetid("", 17), onnx.helper.make_opsetid("com.microsoft", 1)]
    model = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=8)
    (theirs,) = runtime.InferenceSession(model.SerializeToString()).run(None, {"a": np.eye(128, dtype=np.float32)})
    ours = PackedMatrix.from_codes(codes, scales, bits=4, block=32, zero_points=zero).unpack()
    # It multiplies a fractional zero point by the scale first, and rounds that.
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-5 if points == "fractional" else 0)


@pytest.fixture(scope="module")
def gguf():
    return pytest.importorskip("gguf")


@pytest.fixture(scope="module")
def tensors(gguf, tmp_path_factory):
    """Random blocks of each type, in a file. A depth of 2,304 is packed in two blocks, which cut one of Q4_K's."""
    rng, path = np.random.default_rng(0), tmp_path_factory.mktemp("gguf") / "random.gguf"
    writer = gguf.GGUFWriter(path, "test")
    for name, places in (HALVES | {"Q2_K": []}).items():
        kind = gguf.GGMLQuantizationType[name]
        weights, size = gguf.GGML_QUANT_SIZES[kind]
        blocks = rng.integers(0, 256, (70, 2304 // weights, size), np.uint8)
        for place in places:
            blocks[..., place : place + 2].view(np.float16)[..., 0] = rng.standard_normal(blocks.shape[:2]) / 100
        writer.add_tensor(name, blocks.reshape(70, -1), raw_dtype=kind)
    for name in ("F32", "F16", "BF16"):
        kind = gguf.GGMLQuantizationType[name]
        writer.add_tensor(name, gguf.quantize(rng.standard_normal((70, 33), np.float32), kind), raw_dtype=kind)
    writer.add_tensor("vector", np.ones(32, np.float32))
    writer.add_tensor("NaN", np.full((1, 34), 255, np.uint8), raw_dtype=gguf.GGMLQuantizationType.Q8_0)
    writer.write_header_to_file(), writer.write_kv_data_to_file(), writer.write_tensors_to_file(), writer.close()
    return {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}


@pytest.mark.parametrize("name", [*HALVES, "F32", "F16", "BF16"])
def test_gguf_tensors_keep_their_values(gguf, tensors, name):
    packed, weights = (
        PackedMatrix.from_gguf(tensors[name]),
        gguf.dequantize(tensors[name].data, tensors[name].tensor_type).T,
    )
    for each in (packed, pickle.loads(pickle.dumps(packed))):
        assert_array_equal(each.unpack().astype(np.float32), weights)
        assert each.nbytes == packed.nbytes
    if name in ("Q8_0", "Q4_1", "Q6_K"):
        check_products(packed, weights)


@pytest.mark.parametrize(("name", "message"), [("Q2_K", "Q2_K, but .* Q8_0"), ("vector", "matrix"), ("NaN", "damaged")])
def test_other_gguf_tensors_are_refused(tensors, name, message):
    with pytest.raises(ValueError, match=message):
        PackedMatrix.from_gguf(tensors[name])
    with pytest.raises(TypeError, match="GGUFReader"):
        PackedMatrix.from_gguf(tensors[name].data)


def test_users_kernels_read_imported_weights(tensors):
    @njit
    def tile_of(packed, out):
        sg.store(sg.load(sg.Right(np.float32, 4, 16), packed, 30, 3), out, 0, 0)

    for packed in (*(PackedMatrix.from_gguf(tensors[name]) for name in HALVES), imported(77, 70, 8, None, "whole")[0]):
        out = np.empty((4, 16), np.float32)
        tile_of(packed, out)
        assert_array_equal(out, packed.unpack()[30:34, 3:19])
