"""Large products and packed layers with `fast=True`. tilejit's own default is one of the peers."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from .case import F32, F64, Case, types_of
from .complex_products import C64, C128, ComplexCase
from .family import Draw, Family

# (k, n, activation, model)
_LAYERS = [
    (384, 1152, None, "MiniLM"),
    (384, 1536, "gelu", "MiniLM"),
    (1536, 384, None, "MiniLM"),
    (768, 2304, None, "GPT-2"),
    (768, 3072, "gelu_tanh", "GPT-2"),
    (3072, 768, None, "GPT-2"),
]


@dataclass(frozen=True)
class FastCase(Case):
    folder: ClassVar[str] = "fast"


@dataclass(frozen=True)
class FastComplexCase(ComplexCase):
    folder: ClassVar[str] = "fast"


def _layer(rows: int, k: int, n: int, activation: str | None, model: str = "") -> FastCase:
    return FastCase("layer", (rows, k), (k, n), types_of(F32), bias=True, activation=activation, model=model)


def _cases(draw: Draw) -> Iterator[Case]:
    for dtype in F32, F64:
        for (m, k, n), layout in (
            ([draw.size(700, 900)] * 3, "CC"),
            (draw.sizes(700, 1500), draw.layout()),
            (draw.sizes(1500, 2500), draw.layout()),
            ([4096] * 3, "CC"),
        ):
            yield FastCase("product", (m, k), (k, n), types_of(dtype), layout=layout)
    for rows in 64, draw.size(65, 256), draw.size(257, 1024):
        yield _layer(rows, *draw.choice(_LAYERS))
    yield _layer(draw.size(64, 1024), draw.size(256, 2048), draw.size(256, 2048), draw.choice([None, "relu", "silu"]))
    for dtype in C64, C128:
        m, k, n = draw.sizes(700, 1500)
        yield FastComplexCase("product", (m, k), (k, n), types_of(dtype), layout=draw.layout())


FAMILY = Family("fast", "Large products with fast=True", 1.3, _cases, in_overall_mean=False, shows_error=True)
