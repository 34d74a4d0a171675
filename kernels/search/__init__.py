"""`nearest`: exact nearest neighbours.

A pair's score is always computed directly, by `scoring.py`, and a heap keeps each query's best. So a result depends on
nothing else. Most pairs are first ruled out within a known error: by `screening.py` for few queries, and by
`filtering/` for more.
"""
