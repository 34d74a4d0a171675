"""tilejit with `fast=True`."""

from functools import partial

from ..convolution import with_tilejit

conv2d = partial(with_tilejit.conv2d, fast=True)
