"""An operation's own options that are not operands: whole numbers, pairs of them, flags and names."""

import operator
from typing import Any, NamedTuple

import numpy as np

from .call import NO_AXIS

_FORMS = ("a whole number", "a whole number or a pair of them", "a whole number, a pair of them, or a pair of pairs")


class Setting(NamedTuple):
    """Control code finds its `words` at `Call.settings[first:]`. Each lies from `least` to `most`.

    With `nesting` 1 it is a pair, and with 2 a pair of pairs. A number in a pair's place stands for all of that pair.
    A flag takes True or False, and is held as 1 or 0. One with `names` takes one of them, and is held as its place.
    The default, if there is one, is the declaration's.
    """

    first: int
    least: int = 0
    most: int = NO_AXIS - 1
    nesting: int = 0
    is_flag: bool = False
    names: tuple[str, ...] = ()

    @property
    def words(self) -> int:
        return 1 << self.nesting

    @property
    def form(self) -> str:
        """What it takes, in words."""
        if self.names:
            return f"one of {', '.join(map(repr, self.names))}"
        return "True or False" if self.is_flag else _FORMS[self.nesting]

    def bounds(self, name: str) -> str:
        """The message for a number that is out of range."""
        return f"{name} must be from {self.least} to {self.most}"

    def expanded(self, value: Any, name: str) -> Any:
        """A name, a bool, an int, or tuples of ints with every pair written out. Raises for what is refused."""
        if self.names:
            if not (isinstance(value, str) and value in self.names):
                raise (ValueError if isinstance(value, str) else TypeError)(
                    f"{name} must be {self.form}, not {value!r}"
                )
            return self.names[self.names.index(value)]

        def expand(part: Any, nesting: int) -> Any:
            if isinstance(part, np.ndarray):
                part = part.tolist()
            if nesting and isinstance(part, tuple | list) and len(part) == 2:
                return tuple(expand(half, nesting - 1) for half in part)
            if isinstance(part, bool | np.bool_) != self.is_flag or not (self.is_flag or hasattr(part, "__index__")):
                raise TypeError(f"{name} must be {self.form}, not {value!r}")
            if nesting:
                return (expand(part, nesting - 1),) * 2
            if self.is_flag:
                return bool(part)
            if not self.least <= operator.index(part) <= self.most:
                raise ValueError(f"{self.bounds(name)}, not {value!r}")
            return operator.index(part)

        return expand(value, self.nesting)

    def flattened(self, value: Any, name: str) -> list[int]:
        """The words that control code sees."""
        expanded = self.expanded(value, name)
        return [self.names.index(expanded)] if self.names else np.array(expanded, np.int64).ravel().tolist()

    def read(self, settings: list[int]) -> Any:
        """From `Call.settings`, as `expanded` gives it."""
        if self.names:
            return self.names[settings[self.first]]
        words = np.reshape(settings[self.first : self.first + self.words], (2,) * self.nesting)
        return self.expanded(words.astype(bool if self.is_flag else np.int64), "")
