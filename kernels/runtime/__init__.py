"""What every operation needs at run time: compiling, the disk cache, the way in from Python, and threads."""
