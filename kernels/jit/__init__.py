"""Compiling: control code through Numba, linking, the disk cache, and callbacks into Python. It knows no arrays."""
