"""ncnn's convolution layer in float32, on its own packed layout, with each of its sizes of minimal filtering."""

from pathlib import Path
from tempfile import TemporaryDirectory

import ncnn
import numpy as np

from ...cases.convolution import Layer
from ..setups import Setup, Setups

_MAGIC = "7767517"
_SIZES = ("23", "43", "63")
_SEPARATE = {"silu": "Swish", "prelu": "PReLU"}


def _network(layer: Layer, threads: int, sizes: tuple[str, ...]) -> ncnn.Net:
    case, network = layer.case, ncnn.Net()
    options = network.opt
    options.num_threads, options.use_vulkan_compute = threads, False
    options.use_bf16_storage = options.use_fp16_storage = options.use_fp16_packed = options.use_fp16_arithmetic = False
    for size in _SIZES:
        setattr(options, f"use_winograd{size}_convolution", size in sizes)
    last, fused = _SEPARATE.get(case.activation), int(case.activation == "relu")
    shape = f"0={case.filters} 1={case.size} 4={case.padding} 5=1 6={layer.w.size} 9={fused}"
    layers = ["Input x 0 1 x", f"Convolution c 1 1 x {'c' if last else 'y'} {shape}"]
    layers += [f"{last} y 1 1 c y 0={case.filters}"] if last else []
    with TemporaryDirectory() as folder:
        text, weights = Path(folder, "model.param"), Path(folder, "model.bin")
        text.write_text("\n".join([_MAGIC, f"{len(layers)} {len(layers)}", *layers]))
        weights.write_bytes(bytes(4) + b"".join(each.tobytes() for each in (layer.w, layer.bias, layer.slope)))
        if network.load_param(str(text)) or network.load_model(str(weights)):
            raise RuntimeError("ncnn refused the model")
    return network


def _setup(layer: Layer, threads: int, sizes: tuple[str, ...], lanes: int) -> Setup:
    """It has no batches, so each image is a call. Its inputs and outputs stay in its own layout."""
    network, planes = _network(layer, threads, sizes), np.ascontiguousarray(layer.x.transpose(0, 3, 1, 2))
    images = [ncnn.convert_packing(ncnn.Mat(image).clone(), lanes) for image in planes]

    def call() -> list[ncnn.Mat]:
        results = []
        for image in images:
            extractor = network.create_extractor()
            extractor.input("x", image)
            results.append(extractor.extract("y", type=1)[1])
        return results

    def result() -> np.ndarray:
        return np.stack([np.array(ncnn.convert_packing(each, 1)) for each in call()]).transpose(0, 2, 3, 1)

    return Setup(f"Winograd {', '.join(sizes)}", call, result)


def conv2d(layer: Layer, threads: int) -> Setups:
    lanes = _setup(layer, threads, _SIZES, 1).call()[0].elempack
    for sizes in _SIZES, *((size,) for size in _SIZES):
        yield _setup(layer, threads, sizes, lanes)
