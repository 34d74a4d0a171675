"""Packers, which copy a block of an operand into the order and type that a microkernel reads."""
