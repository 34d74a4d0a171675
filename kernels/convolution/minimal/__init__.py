"""Winograd's minimal filtering for 3x3 filters, behind `fast=True`. See Lavin and Gray, "Fast Algorithms for
Convolutional Neural Networks" (2016).

The result is cut into square tiles. The pixels under a tile and the filters are each transformed into a few values, at
`positions`. For each position, one of GEMM's products sums over the channels; a last transform gives the tile's pixels.
"""
