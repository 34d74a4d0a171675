"""The table of families, and the seeded case generators of those that use `Case`.

Each family mixes shapes from real models with random ones. Random sizes are log-uniform within fixed bands, so that
every seed covers the same ground with different numbers.
"""

from collections.abc import Iterator

from . import attention, complex_products, contractions, convolution, fast_convolution, fast_products, nearest
from .case import (
    BF16,
    F16,
    F32,
    F64,
    I8,
    I16,
    I32,
    I64,
    NORMALIZATIONS,
    U8,
    Case,
    layer,
    normalization,
    prelu,
    product,
    types_of,
)
from .family import Draw, Family

# (m, k, n) of convolutions lowered with channels last, for one image.
RESNET = [(12544, 147, 64), (3136, 576, 64), (3136, 64, 256), (784, 1152, 128), (196, 1024, 256), (49, 4608, 512)]
MOBILENET = [(12544, 16, 96), (3136, 144, 24), (784, 32, 192), (196, 384, 64), (49, 160, 960), (49, 320, 1280)]
P_NET = [(109252, 27, 10), (26649, 90, 16), (25993, 144, 32)]
# (k, n, activation)
MINILM = [(384, 1152, None), (384, 384, None), (384, 1536, "gelu"), (1536, 384, None)]
GPT2 = [(768, 2304, None), (768, 768, None), (768, 3072, "gelu_tanh"), (3072, 768, None)]

SIGNED_BYTES, MIXED_BYTES, UNSIGNED_BYTES = (I8, I8, I32), (U8, I8, I32), (U8, U8, I32)
REQUANTIZED = (U8, I8, U8)


def small(draw: Draw) -> Iterator[Case]:
    for band in (2, 4), (5, 12), (13, 32), (33, 64), (65, 100):
        square, ragged = draw.mixed([F32, F64])
        allocate = draw.random() < 0.5
        yield product(*[draw.size(*band)] * 3, square, allocate=allocate)
        yield product(*draw.sizes(*band), ragged, layout=draw.layout(), allocate=not allocate)
    yield product(*draw.sizes(2, 100), draw.float_type(), layout=draw.layout())
    yield Case("product", (size := draw.size(3, 100), size), (size,), types_of(draw.float_type()))
    yield product(draw.size(4, 64), 128, 4, model="R-Net head")
    yield product(64, 32, 64, layout="CT", model="MiniLM head")


def stacks(draw: Draw) -> Iterator[Case]:
    def count(matrix_size: int) -> tuple[int]:
        return (max(4, draw.size(20_000, 2_000_000) // matrix_size),)

    for size in 2, 3, 4, draw.size(5, 10), draw.size(11, 32), draw.size(33, 128):
        yield product(size, size, size, draw.float_type(), count(size * size))
    for band in (2, 12), (12, 96):
        m, k, n = draw.sizes(*band)
        yield product(m, k, n, draw.float_type(), count(k * max(m, n)), layout=draw.layout())
    size = draw.size(3, 32)
    yield product(size, size, 1, draw.float_type(), count(size * size))
    size = draw.size(3, 16)
    one, many = (size, size), (*count(size * size), size, size)
    yield Case("product", *draw.mixed([one, many]), types_of(draw.float_type()))
    tokens = draw.size(16, 128)
    yield product(tokens, 32, tokens, F32, (draw.size(1, 8), 12), layout="CT", model="MiniLM scores")
    tokens = draw.size(16, 128)
    yield product(tokens, tokens, 64, F32, (12,), model="GPT-2 context")


def skinny(draw: Draw) -> Iterator[Case]:
    def wide() -> int:
        return draw.size(200, 3000)

    def few() -> int:
        return draw.size(2, 16)

    def long() -> int:
        return draw.size(5000, 100_000)

    yield Case("product", (wide(), depth := wide()), (depth,), types_of(draw.float_type()))
    yield Case("product", (depth := wide(),), (depth, wide()), types_of(draw.float_type()))
    yield Case("product", (depth := long(),), (depth,), types_of(draw.float_type()), allocate=True)
    yield product(few(), wide(), wide(), draw.float_type())
    yield product(wide(), wide(), few(), draw.float_type())
    yield product(wide(), few(), wide(), draw.float_type())
    yield product(few(), long(), few(), draw.float_type(), layout=draw.choice(["CC", "CT"]))
    yield product(draw.size(8, 64), long(), few(), draw.float_type(), layout="TC")
    yield product(size := draw.size(8, 128), long(), size, draw.float_type(), layout="gram")
    yield product(long(), size := draw.choice([3, 4]), size, draw.float_type(), layout="CT", model="points")
    yield product(wide(), wide(), few(), draw.float_type(), layout=draw.choice(["WC", "SC", "CS", "WW"]))
    yield product(draw.size(1, 32), 384, draw.size(2000, 30_000), layout="CT", model="MiniLM search")
    yield product(*draw.choice([*P_NET, (25993, 32, 4)]), model="P-Net")


def large(draw: Draw) -> Iterator[Case]:
    for dtype in F32, F64:
        yield product(*[draw.size(250, 500)] * 3, dtype)
        yield product(*draw.sizes(250, 700), dtype, layout=draw.layout())
        yield product(*[draw.choice([512, 768, 1024])] * 3, dtype)
        yield product(*draw.sizes(700, 1500), dtype, layout=draw.layout())
    yield product(*draw.mixed([draw.size(3000, 4096), draw.size(250, 700), draw.size(700, 1500)]), F64)
    yield product(*draw.mixed([4096, draw.size(1800, 2500), draw.size(1800, 2500)]), F32)
    yield product(1024, *draw.choice(GPT2)[:2], model="GPT-2")


def narrow(draw: Draw) -> Iterator[Case]:
    for dtype in F16, BF16, SIGNED_BYTES:
        yield product(*draw.sizes(16, 100), dtype)
        yield product(*draw.sizes(100, 600), dtype, layout=draw.layout())
        yield product(*draw.sizes(900, 2000), dtype)
    yield product(*draw.sizes(100, 1000), MIXED_BYTES)
    yield product(*draw.sizes(100, 1000), UNSIGNED_BYTES, magnitude=draw.choice([1, 15]))
    for dtype in draw.choice([F16, BF16]), SIGNED_BYTES:
        yield product(draw.size(1, 32), 384, draw.size(2000, 30_000), dtype, layout="CT", model="MiniLM search")


def integers(draw: Draw) -> Iterator[Case]:
    """Half of the cases use the type's whole range, where int32 and int64 sums wrap."""
    for types, values in ((I16, I16, I64), [10, 1000]), (I32, [100, 1000]), (I64, [100, 100_000]):
        for band, magnitude in zip([(20, 150), (200, 800)], draw.mixed(values), strict=True):
            yield product(*draw.sizes(*band), types, layout=draw.layout(), magnitude=magnitude)
            yield product(*draw.sizes(*band), types, layout=draw.layout())


def layers(draw: Draw) -> Iterator[Case]:
    for rows in 1, 16, 128:
        k, n, activation = draw.choice(GPT2)
        yield layer(rows, k, n, F32, activation, "GPT-2")
    yield layer(draw.size(16, 512), 384, 1536, F32, "gelu", "MiniLM")
    yield layer(draw.size(16, 512), 1536, 384, F32, None, "MiniLM")
    yield layer(*draw.choice(RESNET), F32, "relu", "ResNet-50")
    yield layer(*draw.choice(MOBILENET), F32, "relu6", "MobileNetV2")
    yield layer(*draw.choice(P_NET), F32, "prelu", "P-Net")
    yield layer(draw.size(1000, 10_000), 576, 64, F32, "prelu", "Real-ESRGAN")
    for rows in (1, 4), (5, 64), (65, 1000):
        activation = draw.choice([None, "relu", "silu", "sigmoid", "tanh"])
        yield layer(draw.size(*rows), draw.size(64, 2048), draw.size(64, 2048), F32, activation)


def narrow_layers(draw: Draw) -> Iterator[Case]:
    for dtype in F16, BF16:
        mixed = (F32, dtype, F32)
        k, n, activation = draw.choice(GPT2)
        yield layer(1, k, n, draw.choice([dtype, mixed]), activation, "GPT-2")
        k, n, activation = draw.choice(MINILM)
        yield layer(draw.size(64, 512), k, n, dtype, activation, "MiniLM")
        for types in dtype, mixed:
            yield layer(draw.size(2, 64), draw.size(128, 2048), draw.size(128, 2048), types, "relu")
    yield layer(1, *draw.choice(GPT2)[:2], REQUANTIZED, None, "GPT-2")
    yield layer(draw.size(2, 64), draw.size(128, 2048), draw.size(128, 2048), REQUANTIZED, "relu")
    yield layer(*draw.choice(RESNET), REQUANTIZED, "relu", "ResNet-50")
    yield layer(*draw.choice(MOBILENET), REQUANTIZED, "relu", "MobileNetV2")


def prelus(draw: Draw) -> Iterator[Case]:
    for dtype in F32, F16:
        bands = [(1000, 10_000), (10_000, 300_000), (300_000, 3_000_000), (8_000_000, 20_000_000)]
        kinds = draw.mixed([((3, 12), -1), ((13, 64), -1), ((65, 512), -1), ((3, 128), 1)])
        for band, (channel_band, axis) in zip(bands, kinds, strict=True):
            channels = draw.size(*channel_band)
            pixels = max(2, draw.size(*band) // channels)
            yield prelu((1, channels, pixels) if axis == 1 else (pixels, channels), axis, dtype)
        boxes = draw.size(4, 128)
        shapes = [(1, 286, 382, 10), (1, 141, 189, 16), (boxes, 22, 22, 28), (boxes, 9, 9, 48), (boxes, 128)]
        yield prelu(draw.choice(shapes), -1, dtype, "MTCNN")
        yield prelu((1, 64, side := draw.size(32, 256), side), 1, dtype, "Real-ESRGAN")


def normalizations(draw: Draw) -> Iterator[Case]:
    def shape(elements: tuple[int, int], lengths: tuple[int, int]) -> tuple[int, int]:
        length = draw.size(*lengths)
        return max(1, draw.size(*elements) // length), length

    sizes = [(2000, 20_000), (20_000, 300_000), (300_000, 2_000_000), (2_000_000, 10_000_000)]
    lengths = [(3, 16), (17, 128), (129, 1024), (1025, 16_384)]
    for operation in NORMALIZATIONS:
        yield normalization(operation, (1, draw.size(4, 128)))
        yield normalization(operation, (draw.size(100, 30_000), 10))
        for elements, band in zip(sizes, draw.mixed(lengths), strict=True):
            yield normalization(operation, shape(elements, band))
        for dtype in draw.sample([F16, BF16, F64], 2):
            yield normalization(operation, shape((10_000, 2_000_000), (32, 4096)), dtype)
    yield normalization(draw.choice(NORMALIZATIONS), (1, draw.size(500_000, 4_000_000)))
    yield normalization("softmax", (draw.size(1, 4), 50257), model="GPT-2 logits")
    yield normalization("softmax", (12, tokens := draw.size(16, 512), tokens), model="MiniLM scores")
    yield normalization("softmax", (1, draw.choice([2, 19, 21]), side := draw.size(32, 256), side), F32, 1, "classes")
    yield normalization("softmax", (draw.size(16, 1000), draw.size(16, 1000)), axis=0)
    yield normalization("layer_norm", (draw.size(16, 512), 384), model="MiniLM")
    yield normalization("layer_norm", (draw.choice([1, 16, 128]), 768), model="GPT-2")
    yield normalization("rms_norm", (draw.choice([1, 16, 128]), 4096), draw.choice([F32, BF16]), model="Llama")


def quantized(draw: Draw) -> Iterator[Case]:
    for bits in 8, 4:
        for rows in 1, 16, 256:
            sizes = 128 * draw.size(4, 24), 16 * draw.size(32, 200)
            for (k, n), model in (draw.choice(GPT2)[:2], "GPT-2"), (sizes, ""):
                block = draw.choice([32, 128]) if bits == 4 else None
                yield Case("quantized", (rows, k), (k, n), types_of(F32), bits=bits, block=block, model=model)


FAMILIES = {
    family.name: family
    for family in (
        Family("small", "Small products", 1.3, small),
        Family("stacks", "Stacks", 3, stacks),
        Family("skinny", "Skinny and transposed", 1.4, skinny),
        Family("large", "Large float32 and float64", 1.05, large),
        Family("narrow", "float16, bfloat16 and int8", 1.4, narrow),
        Family("integers", "int16, int32 and int64", 4, integers),
        Family("layers", "float32 layers", 1.15, layers),
        Family("narrow-layers", "float16, bfloat16 and int8 layers", 1.5, narrow_layers),
        Family("prelu", "PReLU", 4, prelus),
        Family("quantized", "Quantized layers", 1.3, quantized, in_overall_mean=False, shows_error=True),
        Family("normalization", "Softmax, layer norm and RMS norm", 2.5, normalizations, in_overall_mean=False),
        complex_products.FAMILY,
        convolution.FAMILY,
        attention.FAMILY,
        nearest.FAMILY,
        contractions.FAMILY,
        fast_products.FAMILY,
        fast_convolution.FAMILY,
    )
}
