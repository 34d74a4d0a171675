"""The examples' models: MiniLM and ResNet-18 against ONNX Runtime and MTCNN against PyTorch, on one and two threads.

The sentences of a batch have equal lengths, so ONNX Runtime computes no padding. Tokenizing, resizing and the choice
of boxes are not timed. Each library has a process of its own, and they take turns.
"""
# ruff: noqa: E402

import argparse
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache, partial
from multiprocessing import get_context
from pydoc_data.topics import topics

import numpy as np

from ..tables import duration, table, times
from ..timing.stopwatch import best_time
from ..timing.threads import let_pools_rest, spread_out
from ..timing.worker import ROOT

# The examples import each other as scripts do, and the checkout's `kernels` would hide the one that transformers needs.
sys.path[:] = [str(ROOT / "examples"), *(entry for entry in sys.path if entry not in ("", str(ROOT))), str(ROOT)]

import face_networks
import find_faces
import minilm
import resnet18
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps
from skimage.data import astronaut, chelsea, coffee, rocket

from tilejit import kernels

ROUNDS, TURN_SECONDS, THREADS = 4, 0.03, (1, 2)
BATCHES = ((1, 16), (1, 128), (32, 16), (32, 64))  # sentences, and the tokens of each
LEAST_COSINE = {"float32": 0.9999, "bfloat16": 0.999, "int8": 0.99}

Setup = Callable[[int], list[Callable[[object], object]]]  # from a thread count to one library's ways of running


@cache
def our_minilm(precision: str, threads: int) -> list:
    kernels.set_num_threads(threads)
    return [minilm.MiniLM(minilm.read_weights(), precision)]


@cache
def onnx_minilm(threads: int) -> list:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), options)

    def embed(ids: np.ndarray) -> np.ndarray:
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        sums = session.run(None, inputs)[0].sum(axis=1)
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)

    return [embed]


@cache
def our_resnet(threads: int, fast: bool = False) -> list:
    kernels.set_num_threads(threads)
    return [resnet18.ResNet18(resnet18.read_weights(), fast)]


@cache
def onnx_resnet(batch: int, threads: int) -> list:
    """With static shapes and bound buffers. Its input is copied to channels first beforehand."""
    from ..libraries.with_onnxruntime import Graph

    graph, weights = Graph(), resnet18.read_weights()

    def layer(x: str, name: str, norm: str, stride: int = 1) -> str:
        filters = weights[f"{name}.weight"]
        x = graph.node("Conv", x, filters, strides=[stride] * 2, pads=[filters.shape[-1] // 2] * 4)
        parts = "weight", "bias", "running_mean", "running_var"
        return graph.node("BatchNormalization", x, *(weights[f"{norm}.{part}"] for part in parts))

    x = graph.node("Relu", layer(graph.input(images(batch).transpose(0, 3, 1, 2).copy()), "conv1", "bn1", 2))
    x = graph.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage, block in np.ndindex(4, 2):
        name, shrinks = f"layer{stage + 1}.{block}", stage > 0 and block == 0
        y = layer(
            graph.node("Relu", layer(x, f"{name}.conv1", f"{name}.bn1", 1 + shrinks)), f"{name}.conv2", f"{name}.bn2"
        )
        shortcut = layer(x, f"{name}.downsample.0", f"{name}.downsample.1", 2) if shrinks else x
        x = graph.node("Relu", graph.node("Add", y, shortcut))
    x = graph.node("Flatten", graph.node("GlobalAveragePool", x))
    x = graph.node("Gemm", x, weights["fc.weight"], weights["fc.bias"], transB=1)
    setup = graph.setup("ResNet-18", x, np.empty((batch, 1000), np.float32), threads)
    return [lambda _: setup.result()]


def replay(networks: dict, calls: list[tuple[str, np.ndarray]]) -> list:
    return [networks[name](x) for name, x in calls]


@cache
def our_mtcnn(threads: int, fast: bool = False) -> list:
    kernels.set_num_threads(threads)
    return [partial(replay, {name: face_networks.Network(name, fast) for name in face_networks.POOLS})]


@cache
def torch_mtcnn(threads: int) -> list:
    import torch
    from torch_references import TorchNetwork

    torch.set_num_threads(threads)
    layouts = torch.channels_last, torch.contiguous_format
    return [partial(replay, {name: TorchNetwork(name, each) for name in face_networks.POOLS}) for each in layouts]


def take_turn(setup: Setup, threads: int, inputs: object) -> tuple[float, object]:
    calls = [partial(way, inputs) for way in setup(threads)]
    result = [call() for call in calls][-1]
    seconds = [best_time(call, TURN_SECONDS) for call in calls]
    with spread_out():
        seconds += [best_time(call, TURN_SECONDS) for call in calls]
    let_pools_rest()
    return min(seconds), result


def contest(setups: dict[str, Setup], cases: dict[str, object], threads: int) -> Iterator[tuple[str, dict, dict]]:
    """For each case: its name, and each set-up's best time and result."""
    with ExitStack() as stack:
        workers = {name: stack.enter_context(ProcessPoolExecutor(1, get_context("spawn"))) for name in setups}
        for case, inputs in cases.items():
            best, results = dict.fromkeys(setups, np.inf), {}
            for name in [*setups] * ROUNDS:
                seconds, results[name] = workers[name].submit(take_turn, setups[name], threads, inputs).result()
                best[name] = min(best[name], seconds)
            yield case, best, results


def real_sentences(count: int, least_words: int) -> list[str]:
    """Paragraphs of Python's own manual."""
    paragraphs = (" ".join(each.split()) for text in topics.values() for each in text.split("\n\n"))
    return [each for each in dict.fromkeys(paragraphs) if len(each.split()) >= least_words][:count]


def cosines() -> list[dict[str, str]]:
    from torch_references import embed

    sentences, rows = minilm.SENTENCES + real_sentences(61, 3), []
    expected, tokens = embed(sentences), minilm.tokenize(sentences)
    for precision, target in LEAST_COSINE.items():
        found = (our_minilm(precision, 1)[0](tokens) * expected).sum(axis=1, dtype=float)
        rows.append({"MiniLM": precision, "least cosine with PyTorch": f"{found.min():.6f}", "target": str(target)})
    return rows


def minilm_times(threads: int) -> Iterator[dict[str, str]]:
    cases = {}
    for count, length in BATCHES:
        sentences = minilm.tokenize(real_sentences(count, length))
        cases[f"{count} x {length} tokens"] = np.array([[*ids[: length - 1], ids[-1]] for ids in sentences])
    setups = {"ONNX Runtime": onnx_minilm} | {name: partial(our_minilm, name) for name in LEAST_COSINE}
    for case, best, results in contest(setups, cases, threads):
        row = {"MiniLM": case, "threads": str(threads), "ONNX Runtime float32": duration(best["ONNX Runtime"])}
        for name, least in LEAST_COSINE.items():
            np.testing.assert_array_less(least, (results[name] * results["ONNX Runtime"]).sum(axis=1))
            row[name] = f"{duration(best[name])}, {times(best['ONNX Runtime'] / best[name])}"
        yield row


def images(count: int) -> np.ndarray:
    sources = [astronaut, chelsea, coffee, rocket] * count
    return np.stack([resnet18.prepared(Image.fromarray(source())) for source in sources[:count]])


def resnet_times(threads: int) -> Iterator[dict[str, str]]:
    for batch in 1, 8:
        setups = {
            "ONNX Runtime": partial(onnx_resnet, batch),
            "ours": our_resnet,
            "fast": partial(our_resnet, fast=True),
        }
        for case, best, results in contest(setups, {f"batch {batch}": images(batch)}, threads):
            for logits in results.values():
                np.testing.assert_allclose(logits, results["ONNX Runtime"], atol=1e-4)
                np.testing.assert_equal(np.argsort(-logits)[:, :5], np.argsort(-results["ONNX Runtime"])[:, :5])
            row = {"ResNet-18": case, "threads": str(threads)} | {name: duration(best[name]) for name in best}
            ratios = {"ratio": best["ours"], "ratio, fast": best["fast"]}
            yield row | {name: times(best["ONNX Runtime"] / seconds) for name, seconds in ratios.items()}


def photos() -> dict[str, Image.Image]:
    single, group = Image.fromarray(astronaut()), Image.new("RGB", (1024, 768))
    for number, (row, column) in enumerate(np.ndindex(3, 4)):
        copy = single.resize((256 - 10 * number,) * 2)
        group.paste(ImageOps.mirror(copy) if number % 2 else copy, (256 * column, 256 * row))
    return {"astronaut, 512x512": single, "twelve of her, 1024x768": group}


def network_calls(photo: Image.Image) -> list[tuple[str, np.ndarray]]:
    """What the detector asks of its networks, once its faces are known to be those of the PyTorch version."""
    from torch_references import TorchNetwork

    calls = []

    def recording(name: str, network: Callable, x: np.ndarray) -> np.ndarray:
        calls.append((name, x))
        return network(x)

    names = face_networks.POOLS
    faces = find_faces.find_faces(photo, *(partial(recording, name, face_networks.Network(name)) for name in names))
    for ours, theirs in zip(faces, find_faces.find_faces(photo, *map(TorchNetwork, names)), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-2)
    print(f"Both versions find the same {len(faces[0])} at {photo.width}x{photo.height}.")
    return calls


def mtcnn_times(cases: dict[str, object], threads: int) -> Iterator[dict[str, str]]:
    setups = {"PyTorch": torch_mtcnn, "ours": our_mtcnn, "fast": partial(our_mtcnn, fast=True)}
    for case, best, results in contest(setups, cases, threads):
        for *ours, theirs in zip(results["ours"], results["fast"], results["PyTorch"], strict=True):
            np.testing.assert_allclose(ours, [theirs] * 2, atol=1e-3)
        row = {"MTCNN's networks": case, "threads": str(threads)} | {name: duration(best[name]) for name in best}
        yield row | {
            "ratio": times(best["PyTorch"] / best["ours"]),
            "ratio, fast": times(best["PyTorch"] / best["fast"]),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("cosines", "minilm", "resnet", "mtcnn"))
    parser.add_argument("--threads", type=int, nargs="+", default=THREADS)
    arguments = parser.parse_args()
    if arguments.only in (None, "cosines"):
        print(table(cosines()), end="\n\n")
    if arguments.only in (None, "minilm"):
        print(table([row for threads in arguments.threads for row in minilm_times(threads)]), end="\n\n")
    if arguments.only in (None, "resnet"):
        print(table([row for threads in arguments.threads for row in resnet_times(threads)]), end="\n\n")
    if arguments.only in (None, "mtcnn"):
        cases = {name: network_calls(photo) for name, photo in photos().items()}
        print(table([row for threads in arguments.threads for row in mtcnn_times(cases, threads)]))


if __name__ == "__main__":
    main()
