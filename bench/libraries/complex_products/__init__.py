"""Set-ups for complex products."""
