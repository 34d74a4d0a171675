"""SmolLM2-135M continues a text, in float32 or with 8- or 4-bit weights. The first run downloads 270 MB.

It also runs from a Q8_0 or Q4_0 GGUF file of the model. `--save` keeps the packed weights, for a quicker start.
"""

import argparse
import time
from functools import cache, partial

import numpy as np
from numba import njit, typed
from tokenizers import Tokenizer

from tilejit import kernels
from tilejit.kernels import subgroup

MODEL = "HuggingFaceTB/SmolLM2-135M"
LAYERS, HEADS, KEY_HEADS, DEPTH, ROPE_BASE, END_OF_TEXT, MOST_TOKENS = 30, 9, 3, 64, 1e5, 0, 8192
VOCABULARY = 49152
HALF, CHUNK = DEPTH // 2, 256  # a long prompt goes through in chunks, whose rows stay in the CPU's caches
# How each precision stores the layers' weights; those of the last layer and the head, whose errors weigh most; and the
# type of its KV cache.
PRECISIONS = {
    "float32": (kernels.pack, kernels.pack, np.float32),
    "int8": (partial(kernels.quantize, block=64), partial(kernels.quantize, block=64), np.float16),
    "int4": (partial(kernels.quantize, bits=4), kernels.quantize, np.float16),
}
# A layer's weights in the order of their use, with their names in GGUF.
PARTS = {"attention_norm": "attn_norm", "qkv": "attn_qkv", "mix": "attn_output", "mlp_norm": "ffn_norm"}
PARTS |= {part: f"ffn_{part}" for part in ("up", "gate", "down")}
HALF_HEAD, COLUMN = subgroup.Result(np.float32, 1, HALF), subgroup.Right(np.float32, 8, 1)


@cache
def compiled_layers(cache_type):
    """Numba has no float16, so such a cache comes as its bits."""
    as_floats = kernels.as_float16 if cache_type == np.float16 else np.asarray

    @njit(cache=True)
    def run(tokens, layers, norm, vocabulary, kv_cache, start, turns, wanted):
        x = np.empty((len(tokens), HEADS * DEPTH), np.float32)
        for row, token in enumerate(tokens):
            for at in range(0, x.shape[1], COLUMN.rows):  # the head's columns are the embeddings too
                subgroup.store(subgroup.load(COLUMN, vocabulary, at, token), x.T, at, row)
        end, mixed = start + len(x), np.empty((len(x), HEADS, DEPTH), np.float32)
        for number, (attention_norm, to_qkv, mix, mlp_norm, to_up, to_gate, down) in enumerate(layers):
            qkv, kv = kernels.gemm(kernels.rms_norm(x, attention_norm), to_qkv), kv_cache[number]
            for row in range(len(x)):
                place = start + row
                cos, sin = subgroup.load(HALF_HEAD, turns, place, 0), subgroup.load(HALF_HEAD, turns, place, HALF)
                for head in range(HEADS + 2 * KEY_HEADS):
                    a = subgroup.load(HALF_HEAD, qkv, row, head * DEPTH)
                    b = subgroup.load(HALF_HEAD, qkv, row, head * DEPTH + HALF)
                    if head < HEADS + KEY_HEADS:  # queries and keys are rotated by their place (RoPE)
                        a, b = a * cos - b * sin, b * cos + a * sin
                    if head < HEADS:
                        subgroup.store(a, qkv, row, head * DEPTH)
                        subgroup.store(b, qkv, row, head * DEPTH + HALF)
                    else:
                        subgroup.store(subgroup.cast(a, cache_type), kv[head - HEADS], place, 0)
                        subgroup.store(subgroup.cast(b, cache_type), kv[head - HEADS], place, HALF)
            if number == len(layers) - 1:  # the other rows have left their keys and values, and lead to nothing more
                x, qkv, mixed = x[-wanted:], qkv[-wanted:], mixed[-wanted:]
            q = qkv.reshape(len(x), -1, DEPTH)[:, :HEADS].transpose(1, 0, 2)
            k, v = as_floats(kv[:KEY_HEADS, :end]), as_floats(kv[KEY_HEADS:, :end])
            kernels.attention(q, k, v, causal=True, out=mixed.transpose(1, 0, 2))
            kernels.gemm(mixed.reshape(x.shape), mix, residual=x, out=x)
            normed = kernels.rms_norm(x, mlp_norm)
            up = kernels.gemm(normed, to_up)
            kernels.gemm(normed, to_gate, activation="silu", gate=up, out=up)
            kernels.gemm(up, down, residual=x, out=x)
        return kernels.gemm(kernels.rms_norm(x, norm), vocabulary)

    return run


@njit(cache=True)
def listed(*layers):
    """From Python, Numba would compile the list's methods in every process."""
    return typed.List(layers)


def download(name):
    from huggingface_hub import hf_hub_download  # a start from saved weights needs none of the readers' imports

    return hf_hub_download(MODEL, name)


def read_weights(precision):
    """Vectors and packed matrices by name. A layer's queries, keys and values come from one matrix."""
    import ml_dtypes  # noqa: F401  (safetensors needs it to read bfloat16)
    from safetensors.numpy import load_file

    stored, (pack_early, pack_last, _) = load_file(download("model.safetensors")), PRECISIONS[precision]

    def floats(*names):
        return np.concatenate([stored[f"model.{name}.weight"] for name in names], dtype=np.float32).T

    weights = {"head": pack_last(floats("embed_tokens")), "norm": floats("norm")}
    for number in range(LAYERS):
        layer, pack = f"layers.{number}", pack_last if number == LAYERS - 1 else pack_early
        weights |= {
            f"{number}.attention_norm": floats(f"{layer}.input_layernorm"),
            f"{number}.qkv": pack(floats(*(f"{layer}.self_attn.{part}_proj" for part in "qkv"))),
            f"{number}.mix": pack(floats(f"{layer}.self_attn.o_proj")),
            f"{number}.mlp_norm": floats(f"{layer}.post_attention_layernorm"),
            **{f"{number}.{part}": pack(floats(f"{layer}.mlp.{part}_proj")) for part in ("up", "gate", "down")},
        }
    return weights


def read_gguf(path):
    """The same from llama.cpp's file, with its quantized weights as they are."""
    from gguf import GGUFReader

    tensors = {each.name.removesuffix(".weight"): each for each in GGUFReader(path).tensors}
    if "token_embd" not in tensors or list(tensors["token_embd"].shape) != [HEADS * DEPTH, VOCABULARY]:
        raise ValueError(f"{path} does not hold {MODEL}")

    def joined(q, k, v):
        """llama.cpp's RoPE turns neighbouring pairs, so it has interleaved the halves of each query and key."""
        if not q.tensor_type == k.tensor_type == v.tensor_type:
            raise ValueError(f"{path} mixes types within a layer's attention; use a Q8_0 or Q4_0 file")
        turned = np.concatenate([q.data, k.data]).reshape(-1, HALF, 2, v.data.shape[1]).swapaxes(1, 2)
        rows = np.concatenate([turned.reshape(-1, v.data.shape[1]), v.data])
        return q._replace(data=rows, shape=(q.shape[0], len(rows)))

    def read(tensor):
        return kernels.PackedMatrix.from_gguf(tensor) if len(tensor.shape) == 2 else np.array(tensor.data)

    weights = {"head": read(tensors["token_embd"]), "norm": read(tensors["output_norm"])}
    for number in range(LAYERS):
        tensors[f"blk.{number}.attn_qkv"] = joined(*(tensors[f"blk.{number}.attn_{part}"] for part in "qkv"))
        weights |= {f"{number}.{part}": read(tensors[f"blk.{number}.{name}"]) for part, name in PARTS.items()}
    return weights


class SmolLM2:
    """Its KV cache holds the `length` tokens that it has read so far, out of `room`. To forget some, lower `length`."""

    def __init__(self, weights, cache_type=np.float16, room=MOST_TOKENS):
        self.layers = listed(*(tuple(weights[f"{number}.{part}"] for part in PARTS) for number in range(LAYERS)))
        self.head, self.norm, self.run = weights["head"], weights["norm"], compiled_layers(cache_type)
        held = np.uint16 if cache_type == np.float16 else cache_type
        self.kv_cache, self.length, self.room = np.empty((LAYERS, 2 * KEY_HEADS, room, DEPTH), held), 0, room
        angles = np.outer(np.arange(room), ROPE_BASE ** -(np.arange(HALF) / HALF))
        self.turns = np.hstack([np.cos(angles), np.sin(angles)], dtype=np.float32)

    def __call__(self, tokens, every=False):
        """Read more tokens. Gives the logits of what follows the last of them, or `every` one."""
        if not 0 < len(tokens) <= self.room - self.length:
            raise ValueError(f"a text must have from 1 to {self.room} tokens")
        logits, weights = [], (self.layers, self.norm, self.head)
        for begin in range(0, len(tokens), CHUNK):
            chunk = np.array(tokens[begin : begin + CHUNK])
            logits.append(self.run(chunk, *weights, self.kv_cache, self.length, self.turns, len(chunk) if every else 1))
            self.length += len(chunk)
        return np.vstack(logits) if every else logits[-1][0]

    def generate(self, prompt, count):
        """Up to `count` tokens, each the likeliest."""
        tokens = prompt
        for _ in range(min(count, max(self.room - self.length - len(prompt), 1))):
            tokens = [int(self(tokens).argmax())]
            if tokens[0] == END_OF_TEXT:
                return
            yield tokens[0]


def read_tokenizer():
    return Tokenizer.from_file(download("tokenizer.json"))


def main(command_line=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The capital of France is")
    parser.add_argument("--precision", choices=PRECISIONS, default="int8")
    parser.add_argument("--tokens", type=int, default=50, help="the most to generate")
    parser.add_argument("--weights", help="a .gguf file, or one from --save, in place of --precision")
    parser.add_argument("--save", help="a file for the packed weights and the tokenizer")
    options = parser.parse_args(command_line)
    if options.weights and not options.weights.lower().endswith(".gguf"):
        weights = kernels.load(options.weights)
        weights |= {name: each.copy() for name, each in weights.items() if "norm" in name}  # or Numba compiles anew
        tokenizer = Tokenizer.from_buffer(weights["tokenizer"].tobytes())
    else:
        weights = read_gguf(options.weights) if options.weights else read_weights(options.precision)
        tokenizer = read_tokenizer()
    if options.save:
        kernels.save(options.save, weights | {"tokenizer": np.frombuffer(tokenizer.to_str().encode(), np.uint8)})
    prompt, tokens, times = tokenizer.encode(options.prompt).ids or [END_OF_TEXT], [], []
    room = min(len(prompt) + max(options.tokens, 0), MOST_TOKENS)
    model = SmolLM2(weights, np.float16 if weights["head"].bits else np.float32, room)
    for token in model.generate(prompt, options.tokens):
        tokens.append(token)
        times.append(time.perf_counter())
    print(options.prompt + tokenizer.decode(tokens))
    if len(times) > 1:
        print(f"\n{1 / np.median(np.diff(times)):.0f} tokens a second")


if __name__ == "__main__":
    main()
