"""The attention family: encoders, causal prefill, and decoding one query."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from typing import ClassVar

import numpy as np

from .case import BF16, F16, F32, F64, Shape, short_name
from .family import Draw, Family
from .operands import PERIOD, aligned
from .reference import TOLERANCE, checked_error, sample


@dataclass(frozen=True)
class AttentionCase:
    """`layout` is "heads" for contiguous arrays, "tokens" for views of (batch, length, heads, depth), and "cache" where
    k and v are the start of longer arrays. `mask` is "padding", a boolean for each key of a sequence, or "bias", a
    float for each head, query and key.
    """

    folder: ClassVar[str] = "attention"
    operation: ClassVar[str] = "attention"

    batch: int
    heads: int
    key_heads: int
    queries: int
    keys: int
    depth: int
    causal: bool = False
    mask: str | None = None
    layout: str = "heads"
    types: tuple[np.dtype, np.dtype] = (F32, F32)  # of q and the result, and of k and v
    model: str = ""

    @property
    def result(self) -> Shape:
        return self.batch, self.heads, self.queries, self.depth

    @property
    def lengths(self) -> np.ndarray:
        """Of each sequence, without its padding."""
        shortest = self.keys // 2 if self.mask == "padding" else self.keys
        return np.linspace(self.keys, shortest, self.batch).astype(int)

    @property
    def work(self) -> int:
        """Only for the keys that a query sees."""
        hidden = self.batch * self.queries * (self.queries - 1) // 2 * self.causal
        return (self.queries * int(self.lengths.sum()) - hidden) * self.heads * 2 * self.depth

    @property
    def footprint(self) -> int:
        cache = int(self.lengths.sum()) * self.key_heads * self.depth
        return 2 * (prod(self.result) * self.types[0].itemsize + cache * self.types[1].itemsize)

    @property
    def arithmetic(self) -> np.dtype:
        return BF16 if self.types[0] == BF16 else F32

    @property
    def name(self) -> str:
        heads = f"{self.heads}/{self.key_heads}" if self.heads != self.key_heads else self.heads
        words = [
            "*".join(dict.fromkeys(map(short_name, self.types))),
            f"{self.batch}x{heads}x{self.queries}x{self.depth} on {self.keys}",
            self.causal and "causal",
            self.mask,
            self.layout != "heads" and self.layout,
            self.model and f"({self.model})",
        ]
        return " ".join(word for word in words if word)

    def operands(self) -> "Operands":
        rng = np.random.default_rng(0)

        def array(heads: int, length: int, dtype: np.dtype, room: int = 0) -> np.ndarray:
            whole = laid_out((self.batch, heads, length + room, self.depth), dtype, self.layout)
            whole[...] = np.resize(rng.standard_normal(PERIOD).astype(dtype), whole.shape)
            return whole[:, :, :length]

        q, mask = array(self.heads, self.queries, self.types[0]), None
        k, v = (array(self.key_heads, self.keys, self.types[1], 100 * (self.layout == "cache")) for _ in "kv")
        if self.mask == "padding":
            mask = np.arange(self.keys) < self.lengths[:, None, None, None]
        elif self.mask == "bias":
            mask = rng.standard_normal((1, self.heads, self.queries, self.keys)).astype(self.types[0])
        return Operands(self, q, k, v, mask)

    def reference(self, operands: "Operands") -> "Reference":
        return Reference(operands)


def laid_out(shape: Shape, dtype: np.dtype, layout: str) -> np.ndarray:
    batch, heads, length, depth = shape
    return aligned((batch, length, heads, depth), dtype).swapaxes(1, 2) if layout == "tokens" else aligned(shape, dtype)


@dataclass
class Operands:
    case: AttentionCase
    q: np.ndarray
    k: np.ndarray
    v: np.ndarray
    mask: np.ndarray | None

    def additive_mask(self, *, causal: bool) -> np.ndarray | None:
        """With four axes, for libraries that lack boolean masks, or that line up the first query with the first key."""
        case, mask = self.case, self.mask
        if causal:
            mask = np.tri(case.queries, case.keys, case.keys - case.queries, bool)[None, None]
        return np.where(mask, 0, -np.inf).astype(self.q.dtype) if mask is not None and mask.dtype == bool else mask


class Reference:
    """Whole rows of the result, in float64."""

    def __init__(self, operands: Operands) -> None:
        self.case = case = operands.case
        self.rows = np.unravel_index(sample(prod(case.result[:3]), 48), case.result[:3])
        mask = operands.additive_mask(causal=case.causal)
        mask = np.broadcast_to(0 if mask is None else mask, (*case.result[:3], case.keys))
        expected = []
        for batch, head, query in zip(*self.rows, strict=True):
            k, v = (x[batch, head * case.key_heads // case.heads].astype(F64) for x in (operands.k, operands.v))
            scores = np.einsum("kd,d->k", k, operands.q[batch, head, query].astype(F64)) / case.depth**0.5
            weights = np.exp(scores + mask[batch, head, query].astype(F64))
            expected.append(np.einsum("k,kd->d", weights / weights.sum(), v))
        self.expected = np.array(expected)

    def error(self, result: np.ndarray) -> float:
        """A mean of many values is small, so the tolerance is relative to each row's own size."""
        found = np.asarray(result).reshape(self.case.result)[self.rows].astype(F64)
        allowed = TOLERANCE[self.case.types[0]] * abs(self.expected).max(axis=1, keepdims=True)
        return checked_error(abs(found - self.expected), self.expected, allowed)


def _encoders(draw: Draw) -> Iterator[AttentionCase]:
    def encoder(batch: int, heads: int, length: int, depth: int, **options: object) -> AttentionCase:
        return AttentionCase(batch, heads, heads, length, length, depth, **options)

    yield encoder(1, 12, draw.size(8, 32), 32, layout="tokens", model="MiniLM")
    yield encoder(draw.size(2, 16), 12, draw.size(32, 128), 32, layout="tokens", model="MiniLM")
    yield encoder(draw.size(4, 8), 12, draw.size(64, 256), 64, mask="padding", layout="tokens", model="BERT")
    yield encoder(draw.size(1, 4), draw.choice([6, 12]), draw.choice([197, 257]), 64, model="ViT")
    yield encoder(1, 6, 1500, 64, model="Whisper")
    yield encoder(draw.size(16, 64), draw.choice([3, 6]), 49, 32, mask="bias", model="Swin")
    yield AttentionCase(1, 8, 8, draw.choice([256, 1024]), 77, draw.choice([40, 80]), model="Stable Diffusion")
    yield encoder(1, draw.size(2, 16), draw.size(100, 600), 64, types=(draw.choice([F16, BF16]),) * 2)


def _prefill(draw: Draw) -> Iterator[AttentionCase]:
    def prefill(heads: int, key_heads: int, length: int, depth: int, past: int = 0, **options: object) -> AttentionCase:
        return AttentionCase(1, heads, key_heads, length, past + length, depth, causal=True, **options)

    yield prefill(12, 12, draw.size(16, 100), 64, layout="tokens", model="GPT-2")
    yield prefill(12, 12, draw.size(200, 1024), 64, model="GPT-2")
    yield prefill(9, 3, draw.size(128, 700), 64, layout="cache", types=(F32, F16), model="SmolLM2")
    yield prefill(9, 3, draw.size(1000, 2048), 64, layout="cache", model="SmolLM2")
    yield prefill(32, 8, draw.size(64, 512), 128, layout="tokens", model="Llama")
    yield prefill(14, 2, draw.size(4, 64), 64, draw.size(300, 2000), layout="cache", model="Qwen")
    yield prefill(*[draw.size(2, 16)] * 2, draw.size(50, 800), 16 * draw.size(2, 8))


def _decoding(draw: Draw) -> Iterator[AttentionCase]:
    def step(batch: int, heads: int, key_heads: int, keys: int, depth: int, **options: object) -> AttentionCase:
        return AttentionCase(batch, heads, key_heads, 1, keys, depth, **{"layout": "cache"} | options)

    yield step(1, 12, 12, draw.size(16, 128), 64, model="GPT-2")
    yield step(1, 12, 12, draw.size(256, 1024), 64, model="GPT-2")
    yield step(1, 9, 3, draw.size(128, 2048), 64, model="SmolLM2")
    yield step(1, 9, 3, draw.size(512, 8192), 64, types=(F32, F16), model="SmolLM2")
    yield step(1, 32, 8, draw.size(512, 8192), 128, types=(F32, draw.choice([F16, BF16])), model="Llama")
    yield step(1, 8, 1, draw.size(256, 4096), 256, model="Gemma")
    yield step(draw.size(4, 16), 14, 2, draw.size(128, 1024), 64, mask="padding", model="Qwen")
    yield step(1, 6, 6, 1500, 64, layout=draw.choice(["heads", "tokens"]), model="Whisper")


def attention(draw: Draw) -> Iterator[AttentionCase]:
    for part in _encoders, _prefill, _decoding:
        yield from part(draw)


FAMILY = Family("attention", "Attention", 2, attention, in_overall_mean=False)
