"""Reads `einsum`'s subscripts, once for each text, into the words that control code works from.

The words are the number of operands and of letters; then for each operand, and for the result, its number of letters,
the place of its ellipsis or -1, and its labels; and lastly the letters' code points, by label.
"""

import operator
import re
from collections.abc import Mapping, Sequence
from string import ascii_lowercase, ascii_uppercase
from typing import Any, NamedTuple

import numpy as np

from ..jit import c_api
from ..jit.native import native, shared
from ..jit.primitives import address_of, copy_bytes, view
from ..jit.records import Record, immortal, record
from ..runtime.call import SLOTS, SUBSCRIPT_WORDS, Call

MOST_OPERANDS, LABELS = SLOTS - 1, 64
LETTERS = ascii_uppercase + ascii_lowercase  # in the order of the numbers in sublists
_ELLIPSIS = "."  # within a parsed term
_MOST_TEXTS = 4096
_BYTES_START = bytes.__basicsize__ - 1

_words_of_texts: dict[str, bytes] = immortal({})


@record
class _Known(Record):
    words_of_texts: int
    text_type: int


_known = shared("subscripts", immortal(_Known(id(_words_of_texts), id(str))))


class Parsed(NamedTuple):
    """`terms` are the operands' and then the result's. A letter's label is its place in `letters`."""

    terms: tuple[str, ...]
    letters: str

    @classmethod
    def of(cls, words: Sequence[int]) -> "Parsed":
        spans, at = [], 2
        for _ in range(words[0] + 1):
            spans.append((words[at + 1], words[at + 2 : at + 2 + words[at]]))
            at += 2 + words[at]
        letters, terms = "".join(map(chr, words[at : at + words[1]])), []
        for place, labels in spans:
            term = "".join(letters[label] for label in labels)
            terms.append(term if place < 0 else term[:place] + _ELLIPSIS + term[place:])
        return cls(tuple(terms), letters)

    def text(self, index: int) -> str:
        return self.terms[index].replace(_ELLIPSIS, "...")

    @property
    def words(self) -> list[int]:
        words = [len(self.terms) - 1, len(self.letters)]
        for term in self.terms:
            labels = [self.letters.index(letter) for letter in term if letter != _ELLIPSIS]
            words += [len(labels), term.find(_ELLIPSIS), *labels]
        return [*words, *map(ord, self.letters)]

    @property
    def fits_a_call(self) -> bool:
        return len(self.terms) <= MOST_OPERANDS + 1 and len(self.words) <= SUBSCRIPT_WORDS


def _term(text: str, owner: str) -> str:
    term = text.replace("...", "\0", 1).replace(" ", "")
    if stray := re.search("[^a-zA-Z\0]", term) or re.search("\0", text):
        rule = "a dot belongs in '...', at most once" if stray[0] == "." else "subscripts are the letters a-z and A-Z"
        raise ValueError(f"einsum: {owner} has the subscripts {text!r}, with a stray {stray[0]!r}; {rule}")
    if len(term.replace("\0", "")) > LABELS:
        raise ValueError(f"einsum: {owner} has {len(term)} subscripts, but no array has more than {LABELS} axes")
    return term.replace("\0", _ELLIPSIS)


def parse(text: Any) -> Parsed:
    """Without "->", the result has the ellipsis and then the letters that occur once, in the order of `LETTERS`."""
    if not isinstance(text, str):
        raise TypeError(f"einsum: subscripts must be a string such as 'ij,jk->ik', not {type(text).__name__}")
    inputs, arrow, output = text.partition("->")
    terms = [_term(part, f"operand {index}") for index, part in enumerate(inputs.split(","))]
    used = "".join(terms).replace(_ELLIPSIS, "")
    once = "".join(sorted(letter for letter in set(used) if used.count(letter) == 1))
    result = _term(output, "the result") if arrow else _ELLIPSIS + once
    for letter in result.replace(_ELLIPSIS, ""):
        if letter not in used or result.count(letter) > 1:
            fault = "more than once" if letter in used else "which no operand has"
            raise ValueError(f"einsum: the result of {text!r} has the subscript {letter!r}, {fault}")
    return Parsed((*terms, result), "".join(dict.fromkeys(used)))


def words_of(text: Any) -> list[int]:
    parsed = parse(text)
    if not parsed.fits_a_call:
        raise ValueError(
            f"einsum: {text!r} is too long for one compiled call, which takes up to {MOST_OPERANDS} operands"
        )
    return parsed.words


def accept(text: Any) -> str:
    """Let compiled code take this text from now on."""
    text = str(text) if isinstance(text, str) else text
    if type(text) is not str or text not in _words_of_texts:
        words = np.array(words_of(text), np.int64).tobytes()
        if len(_words_of_texts) >= _MOST_TEXTS:
            _words_of_texts.clear()
        _words_of_texts[text] = words
    return str(text)


@native
def take(call: Call, value: int) -> bool:
    is_text = view(c_api.Object, value).type == _known().text_type
    words = c_api.dictionary_item(_known().words_of_texts, value) if is_text else 0
    if words:
        copy_bytes(address_of(call.subscripts), words + _BYTES_START, view(c_api.Object, words).first)
    return words != 0


def is_known(text: Any) -> bool:
    return type(text) is str and text in _words_of_texts


def result_rank(words: Sequence[int], ranks: Mapping[int, int]) -> int:
    """Any rank will do for a call that is refused when it runs."""
    *terms, result = Parsed.of(words).terms
    unnamed = (ranks.get(slot, 0) - len(term) + 1 for slot, term in enumerate(terms, 1) if _ELLIPSIS in term)
    return len(result) + (max([0, *unnamed]) - 1 if _ELLIPSIS in result else 0)


def _sublist_text(sublist: Any) -> str:
    try:
        items = [item if item is Ellipsis else operator.index(item) for item in sublist]
    except TypeError:
        raise TypeError(
            "einsum: the first argument must be a string such as 'ij,jk->ik', or else each operand must be followed "
            f"by a list of whole numbers and ..., which {sublist!r:.60} is not"
        ) from None
    if not all(item is Ellipsis or 0 <= item < len(LETTERS) for item in items):
        raise ValueError(f"einsum: the numbers in a sublist run from 0 to {len(LETTERS) - 1}, unlike {items}")
    return "".join("..." if item is Ellipsis else LETTERS[item] for item in items)


def from_sublists(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """`(a, [0, 1], b, [1, 2], [0, 2])` as `("AB,BC->AC", a, b)`."""
    if len(arguments) < 2:
        raise ValueError("einsum: pass subscripts and at least one operand, as in einsum('ii', a)")
    text = ",".join(map(_sublist_text, arguments[1::2]))
    return text + (f"->{_sublist_text(arguments[-1])}" if len(arguments) % 2 else ""), *arguments[:-1:2]
