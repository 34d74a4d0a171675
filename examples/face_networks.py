"""MTCNN's three networks (Zhang, Zhang, Li and Qiao, 2016), with the trained weights in the `mtcnn` wheel."""

import hashlib
import io
from importlib.metadata import distribution

import joblib
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pooling import max_pool

from tilejit import kernels

SHA256 = {
    "pnet": "ea6b0c3e685ebee3165326ad6484acc95f2ef78f1c94fbf40a55704fa989f7b5",
    "rnet": "cb00e6460f3c98b0bfafaba3c0a0ded4bdf6e62cee7174d969e8670d7e757fee",
    "onet": "94f6ea2f4cf985275ee958cdd762d17b6009348a4fb9d8c6be39ba73ffd22ca3",
}
# After each PReLU layer: the max pool's window and whether it is padded at the far edges, or None. Strides are 2.
POOLS = {
    "pnet": [(2, True), None, None],
    "rnet": [(3, True), (3, False), None, None],
    "onet": [(3, True), (3, False), (2, True), None, None],
}
PART_PIXELS = 25_000  # of a batch, which go through all the layers while they are in cache


def read_weights(name):
    """The (filters, bias, slope) of each layer, and the (weights, bias) of all heads side by side."""
    data = distribution("mtcnn").locate_file(f"mtcnn/assets/weights/{name}.lz4").read_bytes()
    if hashlib.sha256(data).hexdigest() != SHA256[name]:  # it is a pickle, so load no other
        raise ValueError(f"{name}.lz4 is not the file from mtcnn 1.0.0; install that version")
    arrays, layers = joblib.load(io.BytesIO(data)), []
    for _ in POOLS[name]:
        filters, bias, slope, *arrays = arrays
        if filters.ndim == 2:  # a dense layer is a 3x3 convolution; it was trained on columns first
            filters = filters.reshape(3, 3, -1, len(bias)).swapaxes(0, 1)
        layers.append((filters, bias, slope.ravel()))
    return layers, (np.hstack([head.reshape(head.shape[-2:]) for head in arrays[::2]]), np.hstack(arrays[1::2]))


class Network:
    """Maps a float32 (image, row, column, RGB) batch to (image, row, column, output).

    The outputs are four offsets of a box's sides, ten landmark coordinates (O-Net only), and two logits: no face, face.
    With `fast`, the wider 3x3 layers multiply less.
    """

    def __init__(self, name, fast=False):
        layers, (weights, self.head_bias) = read_weights(name)
        self.heads, self.layers = kernels.pack_filters(weights.T[:, :, None, None]), []
        for (filters, bias, slope), pool in zip(layers, POOLS[name], strict=True):
            pooling = pool and max_pool(pool[0], len(bias), after=int(pool[1]))
            packed = kernels.pack_filters(filters.transpose(3, 2, 0, 1), fast=fast)
            self.layers.append((packed, bias, kernels.PReLU(slope), pooling))

    def __call__(self, x):
        parts = min(x[..., 0].size // PART_PIXELS + 1, len(x))
        return (
            np.concatenate([self.forward(part) for part in np.array_split(x, parts)]) if parts > 1 else self.forward(x)
        )

    def forward(self, x):
        for filters, bias, activation, pooling in self.layers:
            x = kernels.conv2d(x, filters, bias=bias, activation=activation)
            x = pooling(x) if pooling else x
        return kernels.conv2d(x, self.heads, bias=self.head_bias)


class NumpyNetwork:
    """The same in plain NumPy, to check against."""

    def __init__(self, name):
        (self.layers, self.heads), self.pools = read_weights(name), POOLS[name]

    def __call__(self, x):
        for (filters, bias, slope), pool in zip(self.layers, self.pools, strict=True):
            windows = sliding_window_view(x, filters.shape[:2], axis=(1, 2))
            x = np.tensordot(windows, filters, axes=((4, 5, 3), (0, 1, 2))) + bias
            x = np.where(x < 0, x * slope, x)
            if pool:
                size, padded = pool
                edge = (0, (size - 1) * padded)
                x = np.pad(x, ((0, 0), edge, edge, (0, 0)), constant_values=-np.inf)
                windows = sliding_window_view(x, (size, size), axis=(1, 2))[:, ::2, ::2]
                x = np.max([windows[..., i, j] for i, j in np.ndindex(size, size)], axis=0)
        return x @ self.heads[0] + self.heads[1]
