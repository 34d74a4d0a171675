"""Rules out pairs by a matrix product, which bounds each pair's score from both sides.

A query's limit is the k-th least of its upper bounds so far. A point whose lower bound exceeds that is not a neighbour.
"""
