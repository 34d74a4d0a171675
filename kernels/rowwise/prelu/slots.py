"""Where each operand of `prelu` lies in a `Call`."""

X, SLOPE = 1, 2
