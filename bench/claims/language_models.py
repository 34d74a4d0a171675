"""GPT-2 and SmolLM2-135M with every dense layer and the head quantized: what that costs in quality, and its speed.

PyTorch runs the rest of each model in float32. The text is from Python's own manual, so figures move a little with
Python's version. Everything runs on one thread, where no library has a pool that could disturb another.
"""
# ruff: noqa: E402

import argparse
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pydoc_data.topics import topics

import numpy as np

from ..libraries.setups import Setup
from ..libraries.with_onnxruntime import dynamic_quantize_matmul, matmul_nbits
from ..tables import duration, table, times
from ..timing.stopwatch import best_time
from ..timing.worker import ROOT

# The checkout's `kernels` would hide the one that transformers needs.
sys.path[:] = [*(entry for entry in sys.path if entry not in ("", str(ROOT))), str(ROOT)]

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.pytorch_utils import Conv1D

from tilejit import kernels

MODELS = {"GPT-2": "openai-community/gpt2", "SmolLM2-135M": "HuggingFaceTB/SmolLM2-135M"}
TOPICS = "objects", "execmodel", "exceptions", "types", "specialnames", "debugger", "formatstrings", "import"
TOKENS, BLOCK = 256, 32
TIMED_ROWS, TIMED_BLOCKS, ROUNDS, TURN_SECONDS = (1, 16, TOKENS), 4, 3, 0.002

Product = Callable[[np.ndarray, np.ndarray], np.ndarray]  # of (tokens, inputs) rows and (inputs, outputs) weights


def in_floats(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return (torch.from_numpy(rows) @ torch.from_numpy(weights)).numpy()


def rounded_to_q8_0(rows: np.ndarray) -> np.ndarray:
    """As ggml's `quantize_row_q8_0_ref`: each 32 values get codes up to 127, and a scale that is kept in float16."""
    blocks = rows.reshape(len(rows), -1, 32)
    scales = abs(blocks).max(axis=-1, keepdims=True) / np.float32(127)
    levels = blocks * np.divide(1, scales, out=np.zeros_like(scales), where=scales > 0)
    codes = np.trunc(levels + np.copysign(0.5, levels))  # ties go away from zero
    return (codes * scales.astype(np.float16)).reshape(rows.shape)


def as_q8_0(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """llama.cpp rounds the rows to Q8_0 too, to meet weights of that type."""
    return in_floats(rounded_to_q8_0(rows), rounded_to_q8_0(weights.T).T)


def on_float_rows(rows: np.ndarray, weights: np.ndarray, block: int | None) -> np.ndarray:
    return in_floats(rows, kernels.quantize(weights, 8, block).unpack())


def ours(rows: np.ndarray, weights: np.ndarray, out: np.ndarray, threads: int, block: int | None) -> Setup:
    packed = kernels.quantize(weights, 8, block)
    kernels.warmup("gemm", rows, packed, out=out, threads=threads, progress=False)  # as the first few tokens would
    return Setup("gemm", partial(kernels.gemm, rows, packed, out=out, threads=threads))


SETUPS = {
    "`quantize(w)`": partial(ours, block=None),
    f"`quantize(w, block={BLOCK})`": partial(ours, block=BLOCK),
    "DynamicQuantizeMatMul": dynamic_quantize_matmul,
    "MatMulNBits": partial(matmul_nbits, bits=8, block=BLOCK),
}


def through(name: str, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    out = np.empty((len(rows), weights.shape[1]), np.float32)
    SETUPS[name](rows, weights, out, 1).call()
    return out


PRODUCTS: dict[str, Product] = {
    **{name: partial(through, name) for name in SETUPS},
    "`quantize(w)`'s weights on float rows": partial(on_float_rows, block=None),
    f"`quantize(w, block={BLOCK})`'s weights on float rows": partial(on_float_rows, block=BLOCK),
    "Q8_0's rounding, in NumPy": as_q8_0,
}


class Model:
    def __init__(self, name: str) -> None:
        self.network = AutoModelForCausalLM.from_pretrained(MODELS[name], dtype=torch.float32).requires_grad_(False)
        tokenize = partial(AutoTokenizer.from_pretrained(MODELS[name]).encode, truncation=True, max_length=TOKENS)
        self.ids = torch.tensor([tokenize(" ".join(topics[topic].split())) for topic in TOPICS])
        self.layers = [each for each in self.network.modules() if isinstance(each, torch.nn.Linear | Conv1D)]

    def log_probabilities(self, product: Product, texts: int = len(TOPICS)) -> torch.Tensor:
        def forward(layer: torch.nn.Module, x: torch.Tensor) -> torch.Tensor:
            weights = layer.weight if isinstance(layer, Conv1D) else layer.weight.T
            y = product(x.flatten(end_dim=-2).contiguous().numpy(), weights.contiguous().numpy())
            return torch.from_numpy(y).view(*x.shape[:-1], -1) + (0 if layer.bias is None else layer.bias)

        for layer in self.layers:
            layer.forward = partial(forward, layer)
        return self.network(self.ids[:texts]).logits.log_softmax(-1)


def quality(name: str) -> Iterator[dict[str, str]]:
    model = Model(name)
    exact = model.log_probabilities(in_floats)
    for label, product in {"float32": None, **PRODUCTS}.items():
        found = model.log_probabilities(product) if product else exact
        perplexity = found[:, :-1].gather(2, model.ids[:, 1:, None]).mean().neg().exp()
        divergence = torch.nn.functional.kl_div(found, exact, reduction="sum", log_target=True) / model.ids.numel()
        yield {name: label, "perplexity": f"{perplexity:.2f}", "KL divergence": f"{divergence:.4f}"}


def speed(name: str) -> Iterator[dict[str, str]]:
    """Estimates a whole pass from the head and the layers of a few evenly spaced blocks, each with warm caches."""
    model, calls = Model(name), []

    def record(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        calls.append((rows.copy(), weights))
        return in_floats(rows, weights)

    model.log_probabilities(record, texts=1)
    blocks = np.split(np.arange(len(calls) - 1), model.network.config.num_hidden_layers)
    chosen = [blocks[len(blocks) * (2 * at + 1) // (2 * TIMED_BLOCKS)] for at in range(TIMED_BLOCKS)]
    shares = dict.fromkeys(np.concatenate(chosen), len(blocks) / TIMED_BLOCKS) | {-1: 1}
    for count in TIMED_ROWS:
        totals = Counter()
        for index, share in shares.items():
            rows, weights = calls[index]
            out = np.empty((count, weights.shape[1]), np.float32)
            setups = {label: setup(rows[-count:], weights, out, 1) for label, setup in SETUPS.items()}
            rounds = [[best_time(each.call, TURN_SECONDS) for each in setups.values()] for _ in range(ROUNDS)]
            totals.update(dict(zip(setups, share * np.min(rounds, axis=0), strict=True)))
        columns, blocked, dynamic, nbits = totals.values()
        ratios = {"ratio, whole columns": times(dynamic / columns), "ratio, blocks": times(nbits / blocked)}
        yield {"model": name, "tokens": str(count)} | {label: duration(each) for label, each in totals.items()} | ratios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("quality", "speed"))
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    if arguments.only != "speed":
        for name in arguments.models:
            print(table(list(quality(name)), "github"), end="\n\n", flush=True)
    if arguments.only != "quality":
        print(table([row for name in arguments.models for row in speed(name)], "github"))


if __name__ == "__main__":
    main()
