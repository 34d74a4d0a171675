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

    @torch.inference_mode()
    def __call__(self, x):
        x = torch.from_numpy(x).permute(0, 3, 1, 2).contiguous(memory_format=self.layout)
        return self.model(x).permute(0, 2, 3, 1).numpy()


@torch.inference_mode()
def resnet18_logits(weights, x):
    weights = {name: torch.tensor(array) for name, array in weights.items()}

    def layer(x, name, norm, stride=1):
        filters = weights[f"{name}.weight"]
        statistics = (weights[f"{norm}.{part}"] for part in ("running_mean", "running_var", "weight", "bias"))
        return nn.functional.batch_norm(torch.conv2d(x, filters, None, stride, filters.shape[-1] // 2), *statistics)

    x = torch.max_pool2d(layer(torch.tensor(x).permute(0, 3, 1, 2), "conv1", "bn1", 2).relu(), 3, 2, 1)
    for stage, block in np.ndindex(4, 2):
        name, shrinks = f"layer{stage + 1}.{block}", stage > 0 and block == 0
        y = layer(layer(x, f"{name}.conv1", f"{name}.bn1", 1 + shrinks).relu(), f"{name}.conv2", f"{name}.bn2")
        x = (y + (layer(x, f"{name}.downsample.0", f"{name}.downsample.1", 2) if shrinks else x)).relu()
    return nn.functional.linear(x.mean((2, 3)), weights["fc.weight"], weights["fc.bias"]).numpy()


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
