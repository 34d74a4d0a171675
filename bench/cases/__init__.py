"""What is timed: the cases, their operands and their right answers."""
