"""Each peer gets its images in the layout that it likes, copied outside the timing."""

import numpy as np

from ...cases.operands import aligned
from ..setups import Setup

CHANNELS_FIRST, CHANNELS_LAST = (0, 3, 1, 2), (0, 2, 3, 1)


def channels_first(x: np.ndarray, block: int = 1) -> np.ndarray:
    """A copy. With a `block`, that many channels stay innermost, and the last block is filled with zeros."""
    images, height, width, channels = x.shape
    padded = np.pad(x, [(0, 0)] * 3 + [(0, -channels % block)])
    copy = aligned(padded.transpose(CHANNELS_FIRST).shape, x.dtype)
    copy.reshape(images, -1, height, width, block)[...] = np.moveaxis(padded.reshape(*x.shape[:3], -1, block), 3, 1)
    return copy


def with_channels_last(setup: Setup, block: int = 1) -> Setup:
    """The same set-up, whose result is checked in the family's layout."""

    def result() -> np.ndarray:
        planes = setup.result()
        images, _, height, width = planes.shape
        return np.moveaxis(planes.reshape(images, -1, height, width, block), 1, 3).reshape(images, height, width, -1)

    return setup._replace(result=result)
