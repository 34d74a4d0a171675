"""The same models in PyTorch, which the tests and benchmarks hold the examples against."""

from functools import cache

import numpy as np
import smollm2
import torch
from face_networks import POOLS, read_weights
from minilm import MODEL, MOST_TOKENS
from torch import nn


def convolution(filters, bias):
    layer = nn.Conv2d(*filters.shape[2:], len(filters))
    layer.load_state_dict({"weight": torch.tensor(filters).permute(3, 2, 0, 1), "bias": torch.tensor(bias)})
    return layer


class TorchNetwork:
    """Stands in for `face_networks.Network`. `layout` is the order in memory that PyTorch works in."""

    def __init__(self, name, layout=torch.channels_last):
        (layers, (weights, head_bias)), modules = read_weights(name), []
        for (filters, bias, slope), pool in zip(layers, POOLS[name], strict=True):
            modules += [convolution(filters, bias), nn.PReLU(len(slope))]
            modules[-1].load_state_dict({"weight": torch.tensor(slope)})
            if pool:
                size, padded = pool
                modules.append(nn.MaxPool2d(size, 2, ceil_mode=padded))
        self.model = nn.Sequential(*modules, convolution(weights[None, None], head_bias)).to(memory_format=layout)
        self.layout = layout

    def __call__(self, batches):
        return [self.forward(x) for x in batches]

    @torch.inference_mode()
    def forward(self, x):
        x = torch.from_numpy(x).permute(0, 3, 1, 2).contiguous(memory_format=self.layout)
        return self.model(x).permute(0, 2, 3, 1).numpy()


@torch.inference_mode()
def embed(sentences):
    """With `transformers`, which needs its own `kernels`: the checkout's top folder must not be on `sys.path`."""
    from transformers import AutoModel, AutoTokenizer

    tokenizer, model = AutoTokenizer.from_pretrained(MODEL), AutoModel.from_pretrained(MODEL)
    batch = tokenizer(sentences, padding=True, truncation=True, max_length=MOST_TOKENS, return_tensors="pt")
    sums = (model(**batch).last_hidden_state * batch["attention_mask"][..., None]).sum(dim=1).numpy()
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


@cache
def language_model():
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(smollm2.MODEL, dtype=torch.float32)


@torch.inference_mode()
def next_token_logits(tokens):
    """SmolLM2's, after each of the tokens."""
    return language_model()(torch.tensor([tokens])).logits[0].numpy()
