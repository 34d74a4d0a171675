"""Where each operand of `attention` lies in a `Call`, and its one setting."""

QUERIES, KEYS, VALUES, MASK, SCALE = range(1, 6)
CAUSAL = 0
