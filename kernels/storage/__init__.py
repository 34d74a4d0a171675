"""`save` and `load`: packed weights in files."""
