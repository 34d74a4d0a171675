"""Products whose rows, columns and depth each span several axes of an array, as in TBLIS's block-scatter layout.

An operand that two strides cannot describe is `scattered`: a table gives the offset of each of its lines, and another
that of each depth. Only its packer, or the epilogue's store, reads the tables; the microkernels are the usual ones.
"""
