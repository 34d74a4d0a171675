"""Convolution layers of real networks, in float32 with their bias and activation."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import prod
from typing import ClassVar

import numpy as np

from .case import F32, F64, Shape
from .family import Draw, Family
from .operands import PERIOD, aligned
from .reference import ACTIVATIONS, TOLERANCE, checked_error, sample


@dataclass(frozen=True)
class Convolution:
    """Square filters on square images. With `is_padded`, each side gets half of the filter's reach."""

    folder: ClassVar[str] = "convolution"
    operation: ClassVar[str] = "conv2d"
    arithmetic: ClassVar[np.dtype] = F32

    model: str
    side: int
    channels: int
    filters: int
    size: int
    activation: str | None
    stride: int = 1
    groups: int = 1
    dilation: int = 1
    is_padded: bool = True
    batch: int = 1

    @property
    def padding(self) -> int:
        return self.size // 2 * self.dilation * self.is_padded

    @property
    def x(self) -> Shape:
        return self.batch, self.side, self.side, self.channels

    @property
    def w(self) -> Shape:
        return self.filters, self.channels // self.groups, self.size, self.size

    @property
    def result(self) -> Shape:
        side = (self.side + 2 * self.padding - self.dilation * (self.size - 1) - 1) // self.stride + 1
        return self.batch, side, side, self.filters

    @property
    def places(self) -> np.ndarray:
        """For each row of the result, the rows of the image under the filter. Some lie in the padding."""
        return np.arange(self.result[1])[:, None] * self.stride + np.arange(self.size) * self.dilation - self.padding

    @property
    def work(self) -> int:
        """Without the padding's zeros, which a library may skip."""
        taps = np.count_nonzero((self.places >= 0) & (self.places < self.side))
        return self.batch * int(taps) ** 2 * prod(self.w[:2])

    @property
    def footprint(self) -> int:
        return F32.itemsize * sum(map(prod, (self.x, self.w, self.result)))

    @property
    def name(self) -> str:
        words = [
            "x".join(map(str, self.x)),
            f"{self.size}x{self.size}",
            "depthwise" if self.groups == self.channels else f"to {self.filters}",
            1 < self.groups < self.channels and f"in {self.groups} groups",
            self.stride > 1 and f"stride {self.stride}",
            self.dilation > 1 and f"dilation {self.dilation}",
            self.activation,
            f"({self.model})",
        ]
        return " ".join(word for word in words if word)

    def operands(self) -> "Layer":
        generator = np.random.default_rng(0)

        def normal(shape: Shape, spread: float) -> np.ndarray:
            array = aligned(shape, F32)
            array[...] = np.resize(generator.normal(0, spread, min(prod(shape), PERIOD)).astype(F32), shape)
            return array

        vector = (self.filters,)
        arrays = normal(self.x, 1), normal(self.w, prod(self.w[1:]) ** -0.5), normal(vector, 1), normal(vector, 0.25)
        return Layer(self, *arrays)

    def reference(self, operands: "Layer") -> "Reference":
        return Reference(operands)


@dataclass
class Layer:
    """`x` and a set-up's result are (batch, height, width, channels), and `w` is (out, in, height, width)."""

    case: Convolution
    x: np.ndarray
    w: np.ndarray
    bias: np.ndarray
    slope: np.ndarray


class Reference:
    def __init__(self, layer: Layer) -> None:
        case = layer.case
        self.index = np.unravel_index(sample(prod(case.result), 512), case.result)
        image, row, column, channel = (each[:, None, None, None] for each in self.index)
        rows, columns = case.places[row[:, 0, 0, 0], None, :, None], case.places[column[:, 0, 0, 0], None, None]
        inputs = channel // (case.filters // case.groups) * case.w[1] + np.arange(case.w[1])[:, None, None]
        is_inside = (rows >= 0) & (rows < case.side) & (columns >= 0) & (columns < case.side)
        windows = layer.x[image, rows % case.side, columns % case.side, inputs].astype(F64) * is_inside
        sums = (windows * layer.w[self.index[3]]).sum(axis=(1, 2, 3)) + layer.bias[self.index[3]]
        if case.activation == "prelu":
            self.expected = np.where(sums < 0, sums * layer.slope[self.index[3]], sums)
        else:
            self.expected = ACTIVATIONS[case.activation](sums)

    def error(self, result: np.ndarray) -> float:
        allowed = TOLERANCE[F32] * (1 + abs(self.expected))
        return checked_error(abs(result[self.index] - self.expected), self.expected, allowed)


def _depthwise(model: str, side: int, channels: int, size: int, activation: str | None, stride: int = 1) -> Convolution:
    return Convolution(model, side, channels, channels, size, activation, stride, groups=channels)


def _mtcnn(side: int, channels: int, filters: int, size: int = 3, batch: int = 1) -> Convolution:
    return Convolution("MTCNN", side, channels, filters, size, "prelu", is_padded=False, batch=batch)


_STAGES = (56, 64), (28, 128), (14, 256), (7, 512)  # of a ResNet: the side, and the channels
_BLOCKS = (56, 24), (28, 32), (14, 64), (14, 96), (7, 160)  # of MobileNetV2, which expands them six times

FIRST = [
    Convolution("ResNet", 224, 3, 64, 7, "relu", stride=2),
    Convolution("MobileNetV2", 224, 3, 32, 3, "relu6", stride=2),
    Convolution("Real-ESRGAN", 128, 3, 64, 3, "prelu"),
    Convolution("VGG", 224, 3, 64, 3, "relu"),
]
WIDE = [
    *(Convolution("ResNet", side, channels, channels, 3, "relu") for side, channels in _STAGES),
    *(Convolution("ResNet", side, channels, 2 * channels, 3, "relu", stride=2) for side, channels in _STAGES[:3]),
    Convolution("Real-ESRGAN", 64, 64, 64, 3, "prelu"),
    Convolution("DeepLabV3", 33, 320, 256, 3, "relu", dilation=12),
]
POINTWISE = [
    *(Convolution("ResNet-50", side, channels, 4 * channels, 1, None) for side, channels in _STAGES),
    *(Convolution("ResNet-50", side, 4 * channels, channels, 1, "relu") for side, channels in _STAGES),
    *(Convolution("ResNet-18", side, channels, 2 * channels, 1, None, stride=2) for side, channels in _STAGES[:3]),
    *(Convolution("MobileNetV2", side, channels, 6 * channels, 1, "relu6") for side, channels in _BLOCKS),
    *(Convolution("MobileNetV2", side, 6 * channels, channels, 1, None) for side, channels in _BLOCKS),
]
DEPTHWISE = [
    _depthwise("MobileNetV2", 112, 32, 3, "relu6"),
    *(_depthwise("MobileNetV2", side, 6 * channels, 3, "relu6") for side, channels in _BLOCKS),
    *(_depthwise("MobileNetV2", *shape, 3, "relu6", 2) for shape in ((112, 96), (56, 144), (28, 192), (14, 576))),
    *(_depthwise("EfficientNet", *shape, 5, "silu") for shape in ((28, 240), (14, 672), (7, 1152))),
    *(_depthwise("ConvNeXt", side, channels * 3 // 2, 7, None) for side, channels in _STAGES),
]
NARROW = [
    *(_mtcnn(308, 3, 10), _mtcnn(153, 10, 16), _mtcnn(151, 16, 32)),
    *(_mtcnn(24, 3, 28, batch=64), _mtcnn(11, 28, 48, batch=64), _mtcnn(4, 48, 64, 2, batch=64)),
    *(_mtcnn(48, 3, 32, batch=8), _mtcnn(23, 32, 64, batch=8), _mtcnn(10, 64, 64, batch=8)),
]
GROUPED = [
    *(Convolution("ResNeXt-50", side, 2 * channels, 2 * channels, 3, "relu", groups=32) for side, channels in _STAGES),
    *(
        Convolution("RegNetX", side, width, width, 3, "relu", groups=width // 16)
        for side, width in ((28, 64), (14, 160))
    ),
]


def layers(draw: Draw) -> Iterator[Convolution]:
    for kind, count in (FIRST, 2), (WIDE, 3), (POINTWISE, 4), (DEPTHWISE, 4), (NARROW, 2), (GROUPED, 1):
        for case in draw.sample(kind, count):
            yield replace(case, batch=case.batch * draw.choice([1, 1, 1, 2, 4]))


FAMILY = Family("convolution", "Convolution layers", 1.2, layers, in_overall_mean=False)
