"""`prelu`: `select` picks a kernel, and `driver` walks the operands."""
