"""tilejit without `fast=True`."""

from ..with_tilejit import layer, product

__all__ = ["layer", "product"]
