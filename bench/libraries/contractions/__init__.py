"""The set-ups for `einsum`. A peer may give its result in any order in memory, as a view if it likes."""
