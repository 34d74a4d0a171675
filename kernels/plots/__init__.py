"""Pictures. Each function returns a matplotlib figure, which a notebook shows and `.savefig(path)` stores."""

from .rooflines import roofline
from .speeds import speed
from .tile_map import tiles

__all__ = ["roofline", "speed", "tiles"]
