"""The operands' slots, after `out`."""

X, WEIGHT, BIAS, EPS = range(1, 5)
