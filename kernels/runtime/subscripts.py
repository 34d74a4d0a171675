"""A parameter that names an operation's axes, as a text or as lists of numbers."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from .call import Call


class Subscripts(NamedTuple):
    """Control code finds it as `Call.subscripts`: some words, whose meaning is the operation's own.

    name     The parameter's.
    take     Native. `(call, value)` fills in the words from a Python object, or gives False to leave it to Python.
    accept   Checks a value, and gives it in a form that `take` takes.
    words    Gives the words of a string, an int, or tuples of ints. Inside `@njit` an int in a tuple is not known
             while compiling, so it must be passed on as it is.
    rank     `(words, ranks by slot)` gives the number of the result's axes.
    prepare  `(positional, keywords)` gives the positional arguments from Python in the declaration's form. It may
             add to the keywords.
    """

    name: str
    take: Callable[[Call, int], bool]
    accept: Callable[[Any], Any]
    words: Callable[[Any], Sequence[Any]]
    rank: Callable[[Sequence[Any], Mapping[int, int]], int]
    prepare: Callable[[tuple[Any, ...], dict[str, Any]], tuple[Any, ...]] = lambda positional, keywords: positional
