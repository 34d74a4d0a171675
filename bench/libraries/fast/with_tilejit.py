"""tilejit with `fast=True`."""

from functools import partial

from .. import with_tilejit

product, layer = partial(with_tilejit.product, fast=True), partial(with_tilejit.layer, fast=True)
