"""Right operands that are packed or quantized ahead of time."""
