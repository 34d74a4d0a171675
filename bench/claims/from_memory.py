"""Layers whose weights come from main memory, as when a language model decodes.

A pass calls `gemm` from Python on each dense layer of as many transformer blocks as fill `--megabytes`. Its speed is
the weights' `nbytes` over its time, as a share of the fastest plain read of as much memory, taken between the passes.
A shared host can double that speed for moments, so the share is given both as the median of the rounds' own shares, and
as the best pass over the best read. ONNX Runtime runs the same layers as one graph, with no Python between them.
"""

import argparse
from collections.abc import Callable, Iterator
from copy import copy
from functools import partial
from itertools import product
from timeit import timeit
from typing import NamedTuple

import numpy as np

from tilejit import kernels

from ..cases.case import BF16, F32
from ..cases.families import GPT2
from ..libraries.with_onnxruntime import Graph, Node, dynamic_quantize_node, nbits_node
from ..tables import duration, percent, table, times
from ..timing.limits import PlainRead
from ..timing.threads import let_pools_rest, spread_out

ROUNDS, PASSES = 5, 3


def llama_block(width: int, keys: int, hidden: int) -> list[tuple[int, int]]:
    """(inputs, outputs) of the query, key, value, output, gate, up and down projections."""
    return [(width, outputs) for outputs in (width, keys, keys, width, hidden, hidden)] + [(hidden, width)]


MODELS = {
    "SmolLM2-135M": llama_block(576, 192, 1536),
    "GPT-2": [layer[:2] for layer in GPT2],
    "Llama-3.2-1B": llama_block(2048, 512, 8192),
}


class Format(NamedTuple):
    pack: Callable[[np.ndarray], kernels.PackedMatrix]
    peer: Callable[[np.ndarray], Node] | None


FORMATS = {
    "float32": Format(kernels.pack, lambda weights: lambda graph, rows: graph.node("MatMul", rows, weights)),
    "bfloat16": Format(partial(kernels.pack, dtype=BF16), None),
    "q8": Format(kernels.quantize, dynamic_quantize_node),
    "q8/32": Format(partial(kernels.quantize, bits=8, block=32), partial(nbits_node, bits=8, block=32)),
    "q4/32": Format(partial(kernels.quantize, bits=4, block=32), partial(nbits_node, bits=4, block=32)),
}


def our_pass(layers: list[kernels.PackedMatrix], rows: dict[int, np.ndarray], threads: int) -> Callable[[], None]:
    outs = {shape: np.empty((len(rows[shape[0]]), shape[1]), F32) for shape in {each.shape for each in layers}}
    calls, gemm = [(rows[each.shape[0]], each, outs[each.shape]) for each in layers], kernels.gemm
    for x, weights, out in {each[1].shape: each for each in calls}.values():
        kernels.warmup("gemm", x, weights, out=out, threads=threads, progress=False)  # as the first few tokens would

    def run() -> None:
        for x, weights, out in calls:
            gemm(x, weights, out=out, threads=threads)

    return run


class DistinctGraph(Graph):
    """Rotates each constant differently. ONNX Runtime keeps one copy of equal weights, which would stay in cache."""

    def _constant(self, array: np.ndarray | np.generic) -> str:
        return super()._constant(np.roll(array, len(self.constants)))


def peers_pass(
    nodes: list[Node], shapes: list[tuple[int, int]], rows: dict[int, np.ndarray], threads: int
) -> Callable[[], None]:
    graph = DistinctGraph()
    inputs = {depth: graph.input(x) for depth, x in rows.items()}
    results = [node(graph, inputs[depth]) for node, (depth, _) in zip(nodes, shapes, strict=True)]
    out = np.empty((len(rows[shapes[0][0]]), sum(columns for _, columns in shapes)), F32)
    return graph.setup("", graph.node("Concat", *results, axis=1), out, threads).result


def take_rounds(passes: list[Callable[[], None]], read: PlainRead, threads: int) -> np.ndarray:
    """For each round, the plain read's bytes a second and then each pass's time."""

    def seconds(run: Callable[[], None]) -> float:
        run()
        with spread_out():
            best = min(timeit(run, number=1) for _ in range(PASSES))
        let_pools_rest()
        return best

    return np.array([[read.bytes_per_second(threads), *map(seconds, passes)] for _ in range(ROUNDS)])


def measure(model: str, read: PlainRead, arguments: argparse.Namespace) -> Iterator[dict[str, str]]:
    random, shapes = np.random.default_rng(arguments.seed), MODELS[model]
    matrices = {shape: random.standard_normal(shape, F32) for shape in dict.fromkeys(shapes)}
    for name in arguments.formats:
        pack, peer = FORMATS[name].pack, None if arguments.no_peer else FORMATS[name].peer
        packed = {shape: pack(matrix) for shape, matrix in matrices.items()}
        nodes = {shape: peer(matrix) for shape, matrix in matrices.items()} if peer else {}
        every = shapes * -(-read.memory.size // sum(packed[shape].nbytes for shape in shapes))
        layers = [copy(packed[shape]) for shape in every]  # each copy is packed anew, in memory of its own
        size = sum(each.nbytes for each in layers)
        for count, threads in product(arguments.rows, arguments.threads):
            rows = {depth: random.standard_normal((count, depth), F32) for depth, _ in shapes}
            passes = [our_pass(layers, rows, threads)]
            passes += [peers_pass([nodes[shape] for shape in every], every, rows, threads)] if peer else []
            rounds = take_rounds(passes, read, threads)
            speed, (ours, *theirs) = rounds[:, 0].max(), rounds[:, 1:].min(axis=0)
            yield {
                **{"model": model, "weights": name, "rows": str(count), "threads": str(threads)},
                **{"MB": f"{size / 1e6:.0f}", "time": duration(ours), "GB/s": f"{size / ours / 1e9:.1f}"},
                **{"plain read": f"{speed / 1e9:.1f}", "best over best": percent(size / ours / speed)},
                "median share": percent(np.median(size / rounds[:, 1] / rounds[:, 0])),
                "ONNX Runtime's time over ours": times(theirs[0] / ours if theirs else None),
            }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=FORMATS)
    parser.add_argument("--rows", nargs="+", type=int, default=(1, 4))
    parser.add_argument("--threads", nargs="+", type=int, default=(1, 2))
    parser.add_argument("--megabytes", type=int, default=300, help="many times the last-level cache")
    parser.add_argument("--no-peer", action="store_true", help="skip ONNX Runtime, whose set-up takes most of the time")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    read = PlainRead(arguments.megabytes * 10**6)
    print(table([row for model in arguments.models for row in measure(model, read, arguments)], "github"))


if __name__ == "__main__":
    main()
