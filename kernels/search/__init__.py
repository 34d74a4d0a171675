"""`nearest`: exact nearest neighbours.

A pair's score is always computed directly, by `scoring.py`, and a heap keeps each query's best. So a result depends on
nothing else. With several queries, `filtering/` first rules out nearly all pairs by a product with a known error.
"""
