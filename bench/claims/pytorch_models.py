"""`transformers`' models after `accelerate`, against the same in eager PyTorch, with no other setting changed.

The versions of a model take turns in one process, and each one's best time counts. The error is the norm of the
difference from eager PyTorch's output in float32, over that output's norm. Tiny calls are timed against `F.linear`.
"""
# ruff: noqa: E402

import argparse
import sys
from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import partial
from pydoc_data.topics import topics
from statistics import geometric_mean
from timeit import repeat, timeit
from typing import Any

from ..tables import duration, table, times
from ..timing.worker import ROOT

# The checkout's `kernels` would hide the one that transformers needs.
sys.path[:] = [*(entry for entry in sys.path if entry not in ("", str(ROOT))), str(ROOT)]

import torch
from skimage import data
from transformers import AutoModel, AutoModelForCausalLM, AutoModelForImageClassification, AutoTokenizer

from tilejit import kernels
from tilejit.kernels.pytorch import accelerate

Workload = Callable[[Any], torch.Tensor]
DECODED = 4


def tokens_of(name: str, rows: int, length: int) -> torch.Tensor:
    return torch.tensor(AutoTokenizer.from_pretrained(name)(topics["objects"] * 2, verbose=False).input_ids)[
        : rows * length
    ].view(rows, -1)


def embedding_workloads(name: str) -> dict[str, Workload]:
    def embed(tokens: torch.Tensor, model: Any) -> torch.Tensor:
        return model(tokens).last_hidden_state

    return {
        f"{rows} x {length} tokens": partial(embed, tokens_of(name, rows, length))
        for rows, length in ((1, 16), (8, 64))
    }


def generation_workloads(name: str) -> dict[str, Workload]:
    tokens, caches = tokens_of(name, 1, 128), {}

    def decode(model: Any) -> torch.Tensor:
        if model not in caches:
            caches[model] = model(tokens[:, :64]).cache
        logits = [model(tokens[:, [64 + at]], cache=caches[model]).logits for at in range(DECODED)]
        caches[model].crop(-DECODED)
        return logits[-1]

    return {"128-token prompt": lambda model: model(tokens).logits, f"{DECODED} next tokens": decode}


def image_workloads(name: str) -> dict[str, Workload]:
    def classify(images: torch.Tensor, model: Any) -> torch.Tensor:
        return model(images.to(model.dtype)).logits

    image = torch.tensor(data.chelsea()[38:262, 113:337]).permute(2, 0, 1) / 64 - 2
    return {f"batch of {count}": partial(classify, image.repeat(count, 1, 1, 1).contiguous()) for count in (1, 4)}


MODELS = {
    "MiniLM": ("sentence-transformers/all-MiniLM-L6-v2", AutoModel, embedding_workloads),
    "GPT-2": ("openai-community/gpt2", AutoModelForCausalLM, generation_workloads),
    "SmolLM2": ("HuggingFaceTB/SmolLM2-135M", AutoModelForCausalLM, generation_workloads),
    "ResNet-18": ("microsoft/resnet-18", AutoModelForImageClassification, image_workloads),
}
# Each version's type and bits. It is compared with the eager model of the same type.
VERSIONS = {"float32": (torch.float32, None), "8 bits": (torch.float32, 8), "bfloat16": (torch.bfloat16, None)}


def measure(model: str, versions: list[str], rounds: int) -> Iterator[tuple[str, float, dict[str, str]]]:
    name, kind, make_workloads = MODELS[model]
    workloads, original = make_workloads(name), kind.from_pretrained(name, dtype=torch.float32)
    exact = {title: workload(original) for title, workload in workloads.items()}
    for version in versions:
        dtype, bits = VERSIONS[version]
        if bits and make_workloads is image_workloads:
            continue
        eager = deepcopy(original).to(dtype)
        runs = eager, accelerate(deepcopy(eager), bits)
        for title, workload in workloads.items():
            errors = [float((workload(each) - exact[title]).norm() / exact[title].norm()) for each in runs]
            turns = [[timeit(partial(workload, each), number=1) for each in runs] for _ in range(rounds)]
            theirs, ours = map(min, zip(*turns, strict=True))
            row = {"model": model, "work": title, "version": version, "eager": duration(theirs)}
            row |= {"accelerated": duration(ours), "speed": times(theirs / ours)}
            yield version, theirs / ours, row | {"error": f"{errors[1]:.1e}", "eager's error": f"{errors[0]:.1e}"}


def tiny_calls() -> list[dict[str, str]]:
    layer, x, out = torch.nn.Linear(8, 8), torch.ones(4, 8), torch.empty(4, 8)
    names = {"F": torch.nn.functional, "gemm": kernels.gemm, "x": x, "out": out, "w": layer.weight, "bias": layer.bias}
    names |= {"packed": kernels.pack(layer.weight.T), "layer": layer, "accelerated": accelerate(deepcopy(layer))}
    calls = (
        "F.linear(x, w, bias)",
        "layer(x)",
        "accelerated(x)",
        "gemm(x, packed, bias=bias)",
        "gemm(x, packed, bias=bias, out=out)",
    )
    best = [min(repeat(call, globals=names, number=1000, repeat=50)) / 1000 for call in calls]
    return [
        {"call": call, "time": duration(time), "over F.linear's": times(time / best[0])}
        for call, time in zip(calls, best, strict=True)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="*", choices=MODELS, default=list(MODELS))
    parser.add_argument("--versions", nargs="+", choices=VERSIONS, default=list(VERSIONS))
    parser.add_argument("--rounds", type=int, default=6)
    arguments = parser.parse_args()
    with torch.no_grad():
        print(table(tiny_calls(), "github"), end="\n\n")
        results = [each for model in arguments.models for each in measure(model, arguments.versions, arguments.rounds)]
    print(table([row for *_, row in results], "github"), end="\n\n")
    for version in dict.fromkeys(version for version, *_ in results):
        print(f"{version}: {times(geometric_mean(ratio for each, ratio, _ in results if each == version))} as a mean")


if __name__ == "__main__":
    main()
