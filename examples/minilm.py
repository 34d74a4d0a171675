"""Sentence embeddings from all-MiniLM-L6-v2, in float32, bfloat16 or int8. The first run downloads 90 MB."""

import argparse
from functools import partial
from timeit import repeat

import numpy as np
from huggingface_hub import hf_hub_download
from ml_dtypes import bfloat16
from numba import njit
from safetensors.numpy import load_file
from tokenizers import Tokenizer

from tilejit import kernels

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
LAYERS, HEADS, WIDTH, EPSILON, MOST_TOKENS = 6, 12, 384, 1e-12, 256
# How each precision stores weights, and the type of the rows that meet them.
PRECISIONS = {
    "float32": (kernels.pack, np.float32),
    "bfloat16": (partial(kernels.pack, dtype=bfloat16), bfloat16),
    "int8": (kernels.quantize, np.float32),
}
SENTENCES = ["A man is playing a guitar.", "Someone strums an instrument on stage.", "The invoice is due on Friday."]


@njit(cache=True)
def attend(qkv, bounds):
    """Self-attention within each sentence, whose tokens are the rows from one bound to the next."""
    out = np.empty((len(qkv), WIDTH), np.float32)
    for begin, end in zip(bounds[:-1], bounds[1:]):  # noqa: B905, RUF007 (Numba has neither strict nor pairwise)
        q, k, v = qkv[begin:end].reshape(end - begin, 3, HEADS, -1).transpose(1, 2, 0, 3)
        kernels.attention(q, k, v, out=out[begin:end].reshape(end - begin, HEADS, -1).transpose(1, 0, 2))
    return out


@njit(cache=True)
def unit_means(x, bounds):
    out = np.zeros((len(bounds) - 1, WIDTH), np.float32)
    for sentence, total in enumerate(out):
        for token in range(bounds[sentence], bounds[sentence + 1]):
            for j in range(WIDTH):
                total[j] += x[token, j]
        total /= np.sqrt(kernels.gemm(total, total))
    return out


def tokenize(sentences):
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(MOST_TOKENS)
    return [np.array(each.ids) for each in tokenizer.encode_batch(sentences)]


def read_weights():
    return load_file(hf_hub_download(MODEL, "model.safetensors"))


class MiniLM:
    """Maps one or more tokenized sentences to unit vectors. They run end to end as one matrix, with no padding."""

    def __init__(self, weights, precision="float32"):
        store, row_type = PRECISIONS[precision]

        def linear(*names, **options):
            packed = store(np.vstack([weights[f"{name}.weight"] for name in names]).T)
            bias = np.hstack([weights[f"{name}.bias"] for name in names])
            return lambda x, **more: kernels.gemm(x.astype(row_type, copy=False), packed, bias=bias, **options, **more)

        def norm(name):
            gain, shift = weights[f"{name}.LayerNorm.weight"], weights[f"{name}.LayerNorm.bias"]
            return lambda x: kernels.layer_norm(x, gain, shift, EPSILON, out=x)

        self.words, self.first_norm = weights["embeddings.word_embeddings.weight"], norm("embeddings")
        self.places = (
            weights["embeddings.position_embeddings.weight"] + weights["embeddings.token_type_embeddings.weight"][0]
        )
        self.layers = [
            (
                linear(*(f"{layer}.attention.self.{part}" for part in ("query", "key", "value"))),
                linear(f"{layer}.attention.output.dense"),
                norm(f"{layer}.attention.output"),
                linear(f"{layer}.intermediate.dense", activation="gelu", dtype=row_type),
                linear(f"{layer}.output.dense"),
                norm(f"{layer}.output"),
            )
            for layer in (f"encoder.layer.{number}" for number in range(LAYERS))
        ]

    def __call__(self, sentences):
        bounds = np.cumsum([0, *map(len, sentences)])
        places = np.concatenate([self.places[: len(tokens)] for tokens in sentences])
        x = self.first_norm(self.words[np.concatenate(sentences)] + places)
        for qkv, mix, attention_norm, up, down, output_norm in self.layers:
            x = attention_norm(mix(attend(qkv(x), bounds), residual=x))
            x = output_norm(down(up(x), residual=x))
        return unit_means(x, bounds)


def main(command_line=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", nargs="*", default=SENTENCES, help="each is compared with the first")
    sentences = parser.parse_args(command_line).sentences
    tokens, weights = tokenize(sentences), read_weights()
    for precision in PRECISIONS:
        embed = partial(MiniLM(weights, precision), tokens)
        embeddings = embed()
        print(f"{precision}: {min(repeat(embed, number=1, repeat=10)) * 1e3:.2f} ms")
        for sentence, likeness in zip(sentences, kernels.gemm(embeddings, embeddings[0]), strict=True):
            print(f"  {likeness:6.3f}  {sentence}")


if __name__ == "__main__":
    main()
