"""Pictures. Each function returns a matplotlib figure, which a notebook shows and `.savefig(path)` stores.

>>> from tilejit import ckw, kernels
>>> figure = kernels.plots.sampler(ckw.TensorSampler("Dim0_Dim1xDim2_1"))
>>> bool(figure.axes)
True
"""

from .rooflines import roofline
from .sampler_reads import sampler
from .speeds import speed
from .tile_map import tiles

__all__ = ["roofline", "sampler", "speed", "tiles"]
