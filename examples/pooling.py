"""Max pooling at a stride of 2, as a kernel of your own on register tiles and tilejit's threads."""

import numpy as np
from numba import njit

from tilejit import kernels
from tilejit.kernels import subgroup

PARTS = 8  # for the threads to share


@njit(cache=True)
def pool_part(part, x, kind, before, out):
    """A tile of `kind` holds one column of a window: its rows by all channels. Rows past the edge get the fill."""
    (images, height, width, channels), rows = x.shape, out.shape[1]
    source = x.reshape(images, height, width * channels)
    for line in range(images * rows * part // PARTS, images * rows * (part + 1) // PARTS):
        image, i = divmod(line, rows)
        pixels, target = source[image], out[image, i]
        for j in range(len(target)):
            best = subgroup.fill(kind, -np.inf)
            for k in range(kind.rows):
                if 0 <= 2 * j + k - before < width:
                    tile = subgroup.load(kind, pixels, 2 * i - before, (2 * j + k - before) * channels, fill=-np.inf)
                    best = subgroup.where(tile > best, tile, best)
            subgroup.store(subgroup.column_max(best), target, j, 0)


@njit(cache=True)
def pool(x, kind, before, after):
    (images, height, width, channels), spare = x.shape, before + after - kind.rows
    out = np.empty((images, (height + spare) // 2 + 1, (width + spare) // 2 + 1, channels), np.float32)
    kernels.parallel_for(pool_part, PARTS, x, kind, before, out)
    return out


def max_pool(size, channels, before=0, after=0):
    """A function of row-major float32 (image, row, column, channel) arrays, padded by so much on both axes."""
    kind = subgroup.Result(np.float32, size, channels)
    return lambda x: pool(x, kind, before, after)
