"""`attention`, after FlashAttention (Dao et al., 2022): GEMM's microkernels on either side of a running softmax.

A row is one query of one head. The rows that share a head of keys are cut into strips, and a strip meets its keys a
block at a time, so only one block's scores ever exist.
"""
