"""Products whose rows, columns and depth each span several axes of an array, as in TBLIS's block-scatter layout.

An operand that two strides cannot describe is `scattered`: a table gives the offset of each of its lines, and another
that of each depth. Its packer, the microkernel's loads or the epilogue's store follow the tables; the arithmetic is
the usual.
"""
