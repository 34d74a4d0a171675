"""Every operation inside `@njit`.

While a user's function compiles, `signatures` finds a call's result type, and `lowering` emits code that describes
the operands in a `Call`. That code then runs the same native steps as a call from Python,
through the operation's `Description`.
"""

from . import overloads

__all__ = ["overloads"]
