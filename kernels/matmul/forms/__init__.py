"""The forms of product, each with its microkernel."""
