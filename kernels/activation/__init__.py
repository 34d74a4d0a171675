"""Activations, each written once, for GEMM's epilogue and for `prelu`."""
