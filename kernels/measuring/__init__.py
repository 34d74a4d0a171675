"""Times calls: for `tune`, for `compare` against NumPy, and for the pictures."""
