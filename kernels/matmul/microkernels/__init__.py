"""The emitted routines: three forms of product with one epilogue, the packers, and the range scan."""
