"""tilejit timed beside the fastest libraries and against the limits of the hardware; see README.md."""
