"""How it is timed: a process for each library, taking turns, and the limits of the hardware."""
