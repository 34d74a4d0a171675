"""Set-ups for the nearest neighbours. A peer may convert the points and find their norms beforehand."""
