"""Matrix products and the jobs made of them, compiled for the CPU at hand. Start with `from tilejit import kernels`."""

# The repository has no folder for the top-level package, so this file is also installed as `tilejit/__init__.py`.
__version__ = "0.2.0.dev0"
