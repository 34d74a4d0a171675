"""MTCNN's three networks (Zhang, Zhang, Li and Qiao, 2016), with the trained weights in the `mtcnn` wheel."""

import hashlib
import io
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import distribution

import joblib
import numpy as np
from numba import njit
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from tilejit import kernels
from tilejit.kernels import subgroup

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
WINDOW, STRIDE = 12, 2  # what one output of P-Net sees
STRIP_ROWS, PIECE_PIXELS = 160, 1 << 16  # how much of a photograph, or of a batch of crops, a thread takes at once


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


@njit(cache=True, nogil=True)
def patches(x, window_rows):
    """Each square window of (image, row, column, channel), flattened as (column, channel, row).

    Only a window's rows are interleaved. Its neighbours overlap it in memory, which `gemm` reads in place.
    `window_rows` is a tuple, such as (0, 1, 2), so that its length is compiled in.
    """
    (images, height, width, channels), size = x.shape, len(window_rows)
    woven = np.empty((images, height - size + 1, width * channels * size), np.float32)
    for image in range(images):
        for i, target in enumerate(woven[image]):
            source = x[image, i : i + size].reshape(size, width * channels)
            for j in range(width * channels):
                for row in range(size):
                    target[j * size + row] = source[row, j]
    image_step, row_step, step = woven.strides
    shape = images, height - size + 1, width - size + 1, size * channels * size
    return as_strided(woven, shape, (image_step, row_step, channels * size * step, step))


@njit(cache=True, nogil=True)
def max_pool(x, kind, padded):
    """A tile of `kind` holds one column of a window: its rows by all channels."""
    (images, height, width, channels), reach = x.shape, 1 if padded else kind.rows
    out = np.empty((images, (height - reach) // 2 + 1, (width - reach) // 2 + 1, channels), np.float32)
    for image in range(images):
        source = x[image].reshape(height, -1)
        for i, target in enumerate(out[image]):
            for j in range(len(target)):
                best = subgroup.load(kind, source, 2 * i, 2 * j * channels, fill=-np.inf)
                for k in range(1, kind.rows):
                    tile = subgroup.load(kind, source, 2 * i, (2 * j + k) * channels, fill=-np.inf)
                    best = subgroup.where(tile > best, tile, best)
                subgroup.store(subgroup.column_max(best), target, j, 0)
    return out


class Network:
    """Maps a list of float32 (image, row, column, RGB) batches to a list of (image, row, column, output).

    The outputs are four offsets of a box's sides, ten landmark coordinates (O-Net only), and two logits: no face, face.
    Each layer is a call of `gemm` and one of `prelu`, on the library's threads.
    """

    def __init__(self, name):
        layers, (weights, self.head_bias) = read_weights(name)
        self.name, self.heads, self.layers = name, kernels.pack(weights), []
        for (filters, bias, slope), pool in zip(layers, POOLS[name], strict=True):
            weights = kernels.pack(np.moveaxis(filters, 0, 2).reshape(-1, len(bias)))
            pooling = pool and (subgroup.Result(np.float32, pool[0], len(bias)), pool[1])
            self.layers.append((tuple(range(len(filters))), weights, bias, kernels.PReLU(slope), pooling))

    def __call__(self, batches):
        return [self.forward(x) for x in batches]

    def forward(self, x, threads=None):
        x = np.ascontiguousarray(x)
        for window_rows, weights, bias, activation, pooling in self.layers:
            x = self.layer(patches(x, window_rows), weights, bias, activation)
            if pooling:
                x = max_pool(x, *pooling)
        return kernels.gemm(x, self.heads, bias=self.head_bias, threads=threads)

    def layer(self, x, weights, bias, activation):
        x = kernels.gemm(x, weights, bias=bias)
        return kernels.prelu(x, activation.slope, out=x)


class FusedNetwork(Network):
    """Faster: PReLU happens inside `gemm`, and each thread takes its own pieces through every layer and pool."""

    def __init__(self, name):
        super().__init__(name)
        self.threads = kernels.get_num_threads()
        self.helpers = ThreadPoolExecutor(self.threads)

    def __call__(self, batches):
        pieces = [self.cut(x) for x in batches]
        waiting = iter([(each, index) for each in pieces for index in range(len(each))])

        def work():
            for each, index in waiting:
                each[index] = self.forward(each[index], threads=1)

        jobs = [self.helpers.submit(work) for _ in range(self.threads - 1)]
        work()
        for job in jobs:
            job.result()
        return [np.concatenate(each, axis=1 if self.name == "pnet" else 0) for each in pieces]

    def cut(self, x):
        """Overlapping strips of a photograph, or a few crops at a time."""
        if self.name == "pnet":
            overlap = WINDOW - STRIDE
            return [x[:, top : top + STRIP_ROWS + overlap] for top in range(0, x.shape[1] - overlap, STRIP_ROWS)]
        return np.array_split(x, (x[..., 0].size // (PIECE_PIXELS * self.threads) + 1) * self.threads)

    def layer(self, x, weights, bias, activation):
        return kernels.gemm(x, weights, bias=bias, activation=activation, threads=1)


class NumpyNetwork:
    """The same in plain NumPy, to check against."""

    def __init__(self, name):
        (self.layers, self.heads), self.pools = read_weights(name), POOLS[name]

    def __call__(self, batches):
        return [self.forward(x) for x in batches]

    def forward(self, x):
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
