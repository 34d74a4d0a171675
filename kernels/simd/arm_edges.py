"""Neon's loads and stores of a vector's first lanes, without a branch. It has no masks, and LLVM would test each lane.

Each binary digit of the length in bytes stands for a piece of 16, 8, 4, 2 or 1 bytes. Every piece is always moved: one
that is absent comes from a constant, or goes to the stack. The shorter pieces have fixed places in one register, and a
table lookup moves their bytes to or from the vector.
"""

from collections.abc import Iterator

from ..dtypes import U8, Element, integer
from . import memory
from .shuffles import concatenate, resized
from .value import LANE_INDEX, Value

_REGISTER, _NOWHERE = 16, 255


def _place(piece: int) -> int:
    """In the register of pieces, where the longest comes first."""
    return _REGISTER - 2 * piece


def _places(length: int) -> list[int]:
    """For each of a vector's first bytes, where it lies in the register of pieces."""
    return [_place(piece) + at for piece in (8, 4, 2, 1) if length & piece for at in range(piece)]


_PLACES = [_places(length) for length in range(_REGISTER + 1)]
_TO_VECTOR = b"".join(bytes(places).ljust(_REGISTER, bytes([_NOWHERE])) for places in _PLACES)
_TO_PIECES = bytes(places.index(at) if at in places else _NOWHERE for places in _PLACES for at in range(_REGISTER))


def _looked_up(source: Value, table: bytes, length: Value, otherwise: Value) -> Value:
    code = source.code
    indices = memory.load(code.data(table) + length * _REGISTER, U8, _REGISTER)
    found = code.intrinsic("llvm.aarch64.neon.tbx1.v16i8", source.ir.type, otherwise.ir, source.ir, indices.ir)
    return Value(code, found, U8)


def _registers(size: int, lanes: int, count: Value) -> Iterator[tuple[int, int, Value]]:
    """For each register of a vector: its offset, its length, and how much of it is moved, all in bytes."""
    each = _REGISTER // size
    for first in range(0, lanes, each):
        most = min(each, lanes - first)
        yield first * size, most * size, (count - first).at_most(most).at_least(0) * size


def _pieces(start: Value, size: int, most: int, length: Value, absent: Value) -> dict[int, Value]:
    """The address of each piece that elements of this `size` can need."""
    pieces = (piece for piece in (16, 8, 4, 2, 1) if size <= piece <= most)
    return {piece: (length & piece).differs(0).select(start + (length & -2 * piece), absent) for piece in pieces}


def load(address: Value, element: Element, lanes: int, count: Value) -> Value:
    """The first `count` lanes, followed by zeros."""
    code, parts = address.code, []
    for offset, most, length in _registers(element.size, lanes, count):
        places = _pieces(address + offset, element.size, most, length, code.data(bytes(_REGISTER)))
        pieces = zeros = code.constant(U8, 0, _REGISTER)
        whole = memory.load(places.pop(_REGISTER), U8, _REGISTER) if most == _REGISTER else zeros
        for piece, place in places.items():
            word = integer(piece)
            loaded, lane = memory.load(place, word).ir, LANE_INDEX(_place(piece) // piece)
            pieces = Value(code, code.builder.insert_element(pieces.view(word).ir, loaded, lane), word).view(U8)
        parts.append(resized(_looked_up(pieces, _TO_VECTOR, length, whole), most))
    return concatenate(parts).view(element)


def store(address: Value, value: Value, count: Value) -> None:
    """Only the first `count` lanes."""
    code, size, data = address.code, value.element.size, value.view(U8)
    discarded = code.stack(_REGISTER)
    for offset, most, length in _registers(size, value.lanes, count):
        whole = resized(data.shuffle(range(offset, offset + most)), _REGISTER)
        pieces = _looked_up(whole, _TO_PIECES, length, whole)
        for piece, place in _pieces(address + offset, size, most, length, discarded).items():
            memory.store(
                place, whole if piece == _REGISTER else pieces.view(integer(piece)).lane(_place(piece) // piece)
            )
