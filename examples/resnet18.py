"""ResNet-18 (He, Zhang, Ren and Sun, 2015) names what is in a photograph. The first run downloads 47 MB."""

import argparse
import json
from functools import partial
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps
from pooling import max_pool
from safetensors.numpy import load_file
from skimage.data import chelsea

from tilejit import kernels

MODEL = "timm/resnet18.a1_in1k"
NAMES = "microsoft/resnet-50"  # whose configuration lists ImageNet's classes, as this model's does not
SIDE, CROP, EPSILON = 224, 0.95, 1e-5
MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def read_weights():
    return load_file(hf_hub_download(MODEL, "model.safetensors"))


def prepared(photo):
    """The middle of an RGB image, as the model saw its own."""
    photo = ImageOps.fit(photo, (int(SIDE / CROP),) * 2, Image.Resampling.BICUBIC)
    margin = (photo.width - SIDE) // 2
    return (np.asarray(photo, np.float32)[margin : margin + SIDE, margin : margin + SIDE] / 255 - MEAN) / DEVIATION


def convolution(weights, name, norm, stride=1, activation="relu", *, fast):
    """A layer, with the batch norm that follows it folded into its filters and bias."""
    w, scale = weights[f"{name}.weight"], weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + EPSILON)
    filters = kernels.pack_filters(w * scale[:, None, None, None], fast=fast)
    bias = weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * scale
    options = {"bias": bias, "activation": activation, "stride": stride, "padding": w.shape[-1] // 2}
    return lambda x, residual=None: kernels.conv2d(x, filters, residual=residual, out=residual, **options)


class ResNet18:
    """Maps float32 (image, row, column, RGB) to the logits of 1,000 classes."""

    def __init__(self, weights, fast=False):
        layer = partial(convolution, weights, fast=fast)
        self.stem, self.pool, self.blocks = layer("conv1", "bn1", 2), max_pool(3, 64, 1, 1), []
        for name in (f"layer{stage}.{block}" for stage in range(1, 5) for block in range(2)):
            shrinks, shortcut = f"{name}.downsample.0.weight" in weights, None
            if shrinks:
                shortcut = layer(f"{name}.downsample.0", f"{name}.downsample.1", 2, None)
            first = layer(f"{name}.conv1", f"{name}.bn1", 1 + shrinks)
            self.blocks.append((first, layer(f"{name}.conv2", f"{name}.bn2"), shortcut))
        self.classes, self.bias = kernels.pack(weights["fc.weight"].T), weights["fc.bias"]

    def __call__(self, x):
        x = self.pool(self.stem(x))
        for first, second, shortcut in self.blocks:
            x = second(first(x), residual=shortcut(x) if shortcut else x)
        pixels = x.shape[1] * x.shape[2]
        means = kernels.gemm(np.full(pixels, 1 / pixels, np.float32), x.reshape(len(x), pixels, -1))
        return kernels.gemm(means, self.classes, bias=self.bias)


def main(command_line=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", nargs="?", help="an image file (default: scikit-image's cat)")
    parser.add_argument("--fast", action="store_true", help="multiply less in the 3x3 layers")
    arguments = parser.parse_args(command_line)
    path = arguments.photo
    photo = ImageOps.exif_transpose(Image.open(path) if path else Image.fromarray(chelsea())).convert("RGB")
    names = json.loads(Path(hf_hub_download(NAMES, "config.json")).read_bytes())["id2label"]
    (chances,) = kernels.softmax(ResNet18(read_weights(), arguments.fast)(prepared(photo)[None]))
    for number in np.argsort(-chances)[:5]:
        print(f"{chances[number]:6.1%}  {names[str(number)]}")


if __name__ == "__main__":
    main()
