"""Random convolutions, and their reference: the product of each group's windows and filters."""

import numpy as np

from tilejit import kernels

from . import reference


def random_geometry(rng, largest=12):
    """The image's height and width, the filters', and options that fit them. Padding may exceed the filters' reach."""
    taps = rng.choice([1, 2, 3, 3, 3, 4, 5, 7], 2)
    stride, dilation = rng.choice([1, 1, 1, 2, 2, 3], 2), rng.choice([1, 1, 1, 1, 2, 3], 2)
    reach = (taps - 1) * dilation + 1
    padding = rng.integers(0, reach + 2, (2, 2)).T if rng.random() < 0.5 else np.tile(reach // 2, (2, 1)).T
    size = np.maximum(rng.integers(0, largest + 1, 2), reach - padding.sum(axis=1))
    options = {"stride": stride, "dilation": dilation, "padding": padding}
    return size.tolist(), taps.tolist(), {name: value.tolist() for name, value in options.items()}


def windows(x, taps, stride=1, dilation=1, padding=0):
    """(image, row, column, channel, tap)."""
    (down, across), gaps = np.broadcast_to(stride, 2), np.broadcast_to(dilation, 2)
    sides = np.broadcast_to(np.reshape(padding, (2, -1)) if np.ndim(padding) else padding, (2, 2))
    padded = np.zeros((len(x), *(x.shape[1:3] + sides.sum(axis=1)), x.shape[3]), reference.native(x.dtype))
    padded[:, sides[0, 0] :, sides[1, 0] :][:, : x.shape[1], : x.shape[2]] = x
    height, width = padded.shape[1:3] - (np.array(taps) - 1) * gaps
    corners = np.array(list(np.ndindex(*taps))) * gaps
    return np.stack([padded[:, i : i + height : down, j : j + width : across] for i, j in corners], axis=-1)


def check(result, x, w, groups=1, *, bias=None, residual=None, activation=None, **geometry):
    """`w` must be finite, since the reference multiplies it by the padding."""
    patches = windows(x, w.shape[2:], **geometry)
    assert result.shape == (*patches.shape[:3], len(w))
    pixels, columns, depth = (
        int(np.prod(result.shape[:3])),
        len(w) // groups,
        w[:1].size or patches[:1, :1, :1].size // groups,
    )

    def by_group(array, width=columns):
        return np.reshape(array, (pixels, groups, width)).swapaxes(0, 1)

    def term(operand):
        return None if operand is None else by_group(np.broadcast_to(operand, result.shape))

    if isinstance(activation, kernels.PReLU):
        activation = kernels.PReLU(term(activation.slope))
    terms = {"bias": term(bias), "residual": term(residual), "activation": activation}
    reference.check_gemm(
        by_group(result), by_group(patches, depth), w.reshape(groups, columns, depth).swapaxes(1, 2), **terms
    )
