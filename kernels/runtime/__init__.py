"""A call of any operation: its arguments, their broadcasting and overlap, and the way in from Python."""
