"""A padded 2-D convolution with bias and PReLU. Indirect sampler loads gather the pixels, so nothing is copied."""

import numpy as np
from numba import njit

from tilejit import ckw, kernels
from tilejit.kernels import subgroup

PADDED = ckw.TensorSampler("Dim0_Dim1xDim2_1", address_mode_y="SkipLessThanZero")


@njit(cache=True)
def convolve(kinds, x, sources, weights, bias, slope, out):
    channels, index_kind = x.shape[3], subgroup.Result(np.int32, kinds.result.rows, 1)
    for image in range(len(x)):
        for f in range(0, out.shape[2], kinds.result.columns):
            for pixel in range(0, out.shape[1], kinds.result.rows):
                sums = subgroup.load_row(kinds.result, bias, f)
                for tap in range(len(sources)):
                    indices = subgroup.load_column(index_kind, sources[tap], pixel, fill=-1)
                    for channel in range(0, channels, kinds.left.columns):
                        left = subgroup.load_indirect(kinds.left, PADDED, x, channel, indices, batch=image)
                        right = subgroup.load(kinds.right, weights, tap * channels + channel, f)
                        sums = subgroup.multiply_accumulate(left, right, sums)
                sums = subgroup.where(sums < 0, sums * subgroup.load_row(kinds.result, slope, f), sums)
                subgroup.store(sums, out[image], pixel, f)


def layer(size, filters, bias, slope, padding=1, stride=1):
    """A function of float32 (image, *size, channel) arrays. `filters` is (height, width, channel, filter)."""
    numbers = np.pad(np.arange(size[0] * size[1], dtype=np.int32).reshape(size), padding, constant_values=-1)
    windows = np.lib.stride_tricks.sliding_window_view(numbers, filters.shape[:2])[::stride, ::stride]
    sources = windows.reshape(
        -1, filters.shape[0] * filters.shape[1]
    ).T.copy()  # each tap's pixel, or -1 in the padding
    weights = kernels.pack(filters.reshape(-1, filters.shape[3]))
    depth = max(d for d in range(1, 33) if filters.shape[2] % d == 0)  # the sampler leaves x unchecked
    kinds = subgroup.fastest(np.float32, depth=depth, columns=filters.shape[3])

    def apply(x):
        if x.shape[1:] != (*size, filters.shape[2]):
            raise ValueError(f"expected images of shape {(*size, filters.shape[2])}, not {x.shape[1:]}")
        out = np.empty((len(x), sources.shape[1], filters.shape[3]), np.float32)
        convolve(kinds, x, sources, weights, bias, slope, out)
        return out.reshape(len(x), *windows.shape[:2], filters.shape[3])

    return apply


if __name__ == "__main__":
    bias, slope = np.zeros(8, np.float32), np.full(8, 0.25, np.float32)
    box_filter = layer((4, 4), np.full((3, 3, 2, 8), -1, np.float32), bias, slope)
    print(box_filter(np.ones((1, 4, 4, 2), np.float32))[0, :, :, 0])
