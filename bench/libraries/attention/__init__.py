"""The set-ups for attention."""
