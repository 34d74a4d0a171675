"""examples/smollm2.py against llama.cpp: KL divergence from PyTorch's float32, and the speed of prefill and decoding.

llama.cpp runs through llama-cpp-python, which compiles it for this CPU when pip installs it from source. It quantizes
the same weights itself, keeps its default float16 cache, and counts at its best with or without flash attention.
Prefill reads a context's tokens from nothing, and decoding reads its last few one at a time. The text is from Python's
own manual. Each library has a process of its own, and they take turns.

A step of decoding reads every weight and the whole cache. The last column gives those bytes a second, as a share of the
fastest plain read of as much memory, taken between the turns.
"""
# ruff: noqa: E402

import argparse
import ctypes
import json
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from itertools import product
from multiprocessing import get_context
from pathlib import Path
from pydoc_data.topics import topics
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np

from ..tables import percent, table, times
from ..timing.limits import PlainRead
from ..timing.threads import let_pools_rest
from ..timing.worker import ROOT

# The examples import each other as scripts do, and the checkout's `kernels` would hide the one that transformers needs.
sys.path[:] = [str(ROOT / "examples"), *(entry for entry in sys.path if entry not in ("", str(ROOT))), str(ROOT)]

import gguf
import smollm2
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

from tilejit import kernels

FORMATS = {"int8": "Q8_0", "int4": "Q4_0"}
TOPICS = "execmodel", "objects", "exceptions", "debugger"
CONTEXTS, SCORED_EVERY = (512, 2048), 2
DECODED, DECODING_TURNS = 12, 5  # steps in a turn, and turns for each one of prefill

Reader = Callable[[int, list[int]], object]  # forgets all but so many tokens, and then reads these
Side = tuple[ProcessPoolExecutor, Callable[[], list[Reader]]]


def write_gguf(path: Path) -> None:
    """In float32, with each head's rows of q and k in the order of llama.cpp's RoPE, which turns neighbouring pairs."""
    config, vocabulary = (
        json.loads(Path(hf_hub_download(smollm2.MODEL, name)).read_bytes())
        for name in ("config.json", "tokenizer.json")
    )
    writer, names = gguf.GGUFWriter(path, "llama"), gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, smollm2.LAYERS)
    writer.add_block_count(smollm2.LAYERS)
    writer.add_context_length(smollm2.MOST_TOKENS)
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(smollm2.HEADS)
    writer.add_head_count_kv(smollm2.KEY_HEADS)
    writer.add_rope_freq_base(smollm2.ROPE_BASE)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(vocabulary["model"]["vocab"], key=vocabulary["model"]["vocab"].get))
    writer.add_token_merges(vocabulary["model"]["merges"])
    writer.add_bos_token_id(smollm2.END_OF_TEXT)
    writer.add_eos_token_id(smollm2.END_OF_TEXT)
    for name, weights in load_file(hf_hub_download(smollm2.MODEL, "model.safetensors")).items():
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            weights = weights.reshape(-1, 2, smollm2.HALF, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), weights.astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def gguf_file(folder: Path, precision: str) -> Path:
    import llama_cpp

    whole, quantized = (folder / f"SmolLM2-135M-{kind}.gguf" for kind in ("F32", FORMATS[precision]))
    if not whole.exists():
        write_gguf(whole)
    if not quantized.exists():
        options = llama_cpp.llama_model_quantize_default_params()
        options.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{FORMATS[precision]}")
        if llama_cpp.llama_model_quantize(bytes(whole), bytes(quantized), ctypes.byref(options)):
            raise RuntimeError(f"llama.cpp could not write {quantized}")
    return quantized


def their_model(folder: Path, precision: str, **options: object) -> object:
    from llama_cpp import Llama

    return Llama(str(gguf_file(folder, precision)), n_ctx=max(CONTEXTS), verbose=False, **options)


our_weights = cache(smollm2.read_weights)


@cache
def our_model(precision: str) -> smollm2.SmolLM2:
    return smollm2.SmolLM2(our_weights(precision), smollm2.PRECISIONS[precision][-1])


@cache
def their_readers(folder: Path, precision: str, threads: int) -> list[Reader]:
    def read(model: object, kept: int, tokens: list[int]) -> None:
        model.n_tokens = kept
        model.eval(tokens)

    options = {"n_threads": threads, "n_threads_batch": threads}
    return [partial(read, their_model(folder, precision, flash_attn=flash, **options)) for flash in (True, False)]


def our_readers(precision: str, threads: int) -> list[Reader]:
    def read(kept: int, tokens: list[int]) -> np.ndarray:
        model.length = kept
        return model(tokens)

    kernels.set_num_threads(threads)
    model = our_model(precision)
    return [read]


def bytes_a_step(precision: str, context: int) -> int:
    weights = sum(each.nbytes for each in our_weights(precision).values())
    return weights + our_model(precision).kv_cache[:, :, :context].nbytes


def take_turn(readers: Callable[[], list[Reader]], tokens: list[int], spans: list[tuple[int, int]]) -> float:
    """The fewest seconds in which any of these spans of the tokens was read."""

    def seconds(read: Reader, begin: int, end: int) -> float:
        start = perf_counter()
        read(begin, tokens[begin:end])
        return perf_counter() - start

    best = min(seconds(read, *span) for read in readers() for span in spans)
    let_pools_rest()
    return best


def contest(sides: list[Side], tokens: list[int], threads: int, size: int, rounds: int) -> dict[str, str]:
    def turn(spans: list[tuple[int, int]]) -> list[float]:
        return [worker.submit(take_turn, readers, tokens, spans).result() for worker, readers in sides]

    def steps(end: int) -> list[tuple[int, int]]:
        return [(at, at + 1) for at in range(end - DECODED, end)]

    def compared(count: int, own: float, other: float) -> str:
        return f"{count / own:.0f} against {count / other:.0f}, {times(other / own)}"

    turn([(0, 2 * DECODED), *steps(2 * DECODED)])  # loads and compiles
    prefill, decoding, plain_read, bandwidth = [], [], PlainRead(size), 0.0
    for _ in range(rounds):
        prefill.append(turn([(0, len(tokens))]))
        decoding += [turn(steps(len(tokens))) for _ in range(DECODING_TURNS)]
        bandwidth = max(bandwidth, plain_read.bytes_per_second(threads))
    own, other = np.min(decoding, axis=0)
    return {
        "prefill, tokens/s": compared(len(tokens), *np.min(prefill, axis=0)),
        "decoding, tokens/s": compared(1, own, other),
        "of a plain read": f"{percent(size / own / bandwidth)} of {bandwidth / 1e9:.0f} GB/s",
    }


def speed(options: argparse.Namespace, tokens: list[int]) -> Iterator[dict[str, str]]:
    spawn = get_context("spawn")
    with ProcessPoolExecutor(1, spawn) as ours, ProcessPoolExecutor(1, spawn) as theirs:
        for precision, threads, context in product(options.precisions, options.threads, options.contexts):
            sides = [
                (ours, partial(our_readers, precision, threads)),
                (theirs, partial(their_readers, options.folder, precision, threads)),
            ]
            size = ours.submit(bytes_a_step, precision, context).result()
            row = {"weights": precision, "threads": str(threads), "context": str(context)}
            yield row | contest(sides, tokens[:context], threads, size, options.rounds)


def quality(options: argparse.Namespace, tokens: list[int]) -> Iterator[dict[str, str]]:
    import torch
    from torch_references import next_token_logits

    def divergences(logits: np.ndarray) -> dict[str, str]:
        found = torch.from_numpy(logits[::SCORED_EVERY]).log_softmax(-1)
        each = torch.nn.functional.kl_div(found, exact, reduction="none", log_target=True).sum(-1, dtype=float)
        return {
            f"KL divergence, {size} tokens": f"{each[: size // SCORED_EVERY].mean():.4f}" for size in options.contexts
        }

    exact = torch.from_numpy(next_token_logits(tokens)[::SCORED_EVERY]).log_softmax(-1)
    for precision in options.precisions:
        yield {"weights": precision} | divergences(our_model(precision)(tokens, every=True))
        model = their_model(options.folder, precision, logits_all=True, flash_attn=True)
        model.eval(tokens)
        yield {"weights": f"llama.cpp's {FORMATS[precision]}"} | divergences(model.scores[: len(tokens)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("quality", "speed"))
    parser.add_argument("--precisions", nargs="+", choices=FORMATS, default=FORMATS)
    parser.add_argument("--contexts", type=int, nargs="+", choices=CONTEXTS, default=CONTEXTS)
    parser.add_argument("--threads", type=int, nargs="+", default=(1, 2))
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--folder", type=Path, help="keeps the GGUF files for later runs")
    options = parser.parse_args()
    text = " ".join(word for topic in TOPICS for word in topics[topic].split())
    tokens = smollm2.read_tokenizer().encode(text).ids[: max(options.contexts)]
    with TemporaryDirectory() as scratch:
        options.folder = options.folder or Path(scratch)
        for name, part in ("speed", speed), ("quality", quality):
            if options.only in (None, name):
                print(table(list(part(options, tokens))), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
