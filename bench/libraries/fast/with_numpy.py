"""NumPy, whose plain products take complex numbers too."""

from ..with_numpy import layer, product

__all__ = ["layer", "product"]
