"""3x3 convolutions of 64 channels or more with `fast=True`, from real networks."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

from .convolution import Convolution
from .family import Draw, Family


@dataclass(frozen=True)
class FastConvolution(Convolution):
    folder: ClassVar[str] = "fast_convolution"


_RESNET = [FastConvolution("ResNet", 7 << stage, 512 >> stage, 512 >> stage, 3, "relu") for stage in (3, 2, 1, 0)]
_OTHERS = [
    *(
        FastConvolution("VGG", *shape, 3, "relu")
        for shape in ((112, 64, 128), (56, 256, 256), (28, 256, 512), (14, 512, 512))
    ),
    *(
        FastConvolution("YOLOv8", side, channels, channels, 3, "silu")
        for side, channels in ((80, 64), (40, 128), (20, 256))
    ),
    *(FastConvolution("U-Net", *shape, 3, "relu", is_padded=False) for shape in ((104, 256, 128), (66, 128, 256))),
    FastConvolution("Real-ESRGAN", 64, 64, 64, 3, "prelu"),
    FastConvolution("Inception", 35, 96, 96, 3, "relu"),
    FastConvolution("MTCNN", 10, 64, 64, 3, "prelu", is_padded=False, batch=8),
]


def _layers(draw: Draw) -> Iterator[Convolution]:
    yield from _RESNET
    yield replace(draw.choice(_RESNET), batch=draw.choice([2, 4, 8]))
    yield from draw.sample(_OTHERS, 5)


FAMILY = Family(
    "fast-convolution", "3x3 convolutions with fast=True", 1.8, _layers, in_overall_mean=False, shows_error=True
)
