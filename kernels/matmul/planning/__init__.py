"""Decisions. Python makes them once for each kind of call; `plan` applies them to exact sizes."""
