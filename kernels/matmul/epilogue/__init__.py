"""What happens to a tile of sums on its way to `out`."""
