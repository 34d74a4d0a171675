"""A complex array's conjugate, as a mark on the array. Kernels negate the imaginary parts as they load them."""

from typing import Any

import numpy as np


class Conjugate:
    """What `conj` gives: an operand that stands for the conjugate of `array`, over the same memory.

    `np.asarray` turns it into a new array of the values.

    >>> from tilejit import kernels
    >>> kernels.conj([[1 + 2j, 3 - 4j]]).T.shape
    (2, 1)
    """

    __slots__ = ("_array",)  # compiled code reads it just after the object's header

    def __init__(self, array: np.ndarray) -> None:
        if type(array) is not np.ndarray or array.dtype.kind != "c":
            raise TypeError("a Conjugate holds a plain complex array; make one with kernels.conj")
        self._array = array

    @property
    def array(self) -> np.ndarray:
        return self._array

    @property
    def T(self) -> "Conjugate":
        """With all axes reversed."""
        return Conjugate(self._array.T)

    @property
    def mT(self) -> "Conjugate":
        """With each matrix of a stack transposed."""
        if self._array.ndim < 2:
            raise ValueError(f"mT needs at least two axes, but the array has shape {self.shape}")
        return Conjugate(self._array.swapaxes(-1, -2))

    @property
    def shape(self) -> tuple[int, ...]:
        return self._array.shape

    @property
    def ndim(self) -> int:
        return self._array.ndim

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._array.dtype

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("a conjugate's values are not in memory, so an array of them is a copy")
        return np.asarray(np.conjugate(self._array), dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return Conjugate, (self._array,)

    def __repr__(self) -> str:
        return f"conj({self._array!r})"


# The name in pickles, which must outlast any move of this file.
Conjugate.__module__ = __name__.partition(".runtime.")[0]
