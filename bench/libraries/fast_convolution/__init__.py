"""Set-ups for convolutions with `fast=True`. ncnn has minimal filtering too, and the other peers convolve directly."""
