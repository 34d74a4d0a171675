"""The right answer at a sample of a result's positions, and whether a library gave it."""

import math

import numpy as np

from .case import BF16, EPS, F16, F32, F64, I64
from .family import WrongResult
from .operands import INPUT_ZERO_POINT, Operands

# Of |result - reference| / (1 + |reference|). float32's tells the two GELUs apart, and any 16-bit shortcut.
TOLERANCE = {F64: 1e-12, F32: 1e-4, F16: 4e-3, BF16: 3e-2}
QUANTIZED_TOLERANCE = {8: 0.1, 4: 0.7}

ACTIVATIONS = {
    None: lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: np.clip(x, 0, 6),
    "gelu": lambda x: x / 2 * (1 + np.vectorize(math.erf)(x / math.sqrt(2))),
    "gelu_tanh": lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "tanh": np.tanh,
}


class Reference:
    """Computed in float64 or wrapping int64, without BLAS, whose threads would go on spinning."""

    def __init__(self, operands: Operands) -> None:
        self.case = operands.case
        compute = (
            sampled_product if self.case.is_product else _prelu if self.case.operation == "prelu" else _normalization
        )
        self.positions, self.expected = compute(operands)

    def error(self, result: np.ndarray) -> float:
        """The relative root-mean-square error of a result; raises WrongResult where any value is off."""
        case, expected = self.case, self.expected
        found = np.asarray(result).reshape(-1)[self.positions].astype(expected.dtype)
        difference = np.abs(found - expected).astype(F64)
        if case.is_integer:
            allowed = 1 if case.operation == "int8_layer" else 0  # libraries break ties differently
        elif case.operation == "softmax":  # whose results are near 1 / length, and not near 1
            allowed = TOLERANCE[case.types[2]] * (1 / case.a[case.axis] + expected)
        else:
            allowed = (QUANTIZED_TOLERANCE[case.bits] if case.bits else TOLERANCE[case.types[2]]) * (1 + abs(expected))
        return checked_error(difference, expected, allowed)


def checked_error(difference: np.ndarray, expected: np.ndarray, allowed: np.ndarray | float) -> float:
    """The relative root mean square of some absolute differences; raises WrongResult where one is over `allowed`."""
    if wrong := np.count_nonzero(~(difference <= allowed)):
        raise WrongResult(f"wrong at {wrong} of {expected.size} sampled positions")
    return math.sqrt(np.square(difference).sum() / (np.square(abs(expected).astype(F64)).sum() or 1))


def sample(size: int, count: int) -> np.ndarray:
    """Both ends, where edge handling goes wrong, and random places between."""
    if size <= count:
        return np.arange(size)
    return np.unique([0, size - 1, *np.random.default_rng(0).choice(size, count - 2, replace=False)])


def _prelu(operands: Operands) -> tuple[np.ndarray, np.ndarray]:
    x = operands.a
    positions = sample(x.size, 4096)
    values = x.reshape(-1)[positions].astype(F64)
    slopes = operands.b[np.unravel_index(positions, x.shape)[operands.case.axis]].astype(F64)
    return positions, np.where(values < 0, values * slopes, values)


def _normalization(operands: Operands) -> tuple[np.ndarray, np.ndarray]:
    case = operands.case
    length, inner = case.a[case.axis], math.prod(case.a[case.axis :][1:])
    outer, within = np.divmod(sample(operands.a.size // length, 64), inner)
    positions = (outer[:, None] * length + np.arange(length)) * inner + within[:, None]
    values = operands.a.reshape(-1)[positions].astype(F64)
    if case.operation == "softmax":
        values = np.exp(values - values.max(axis=1, keepdims=True))
        values /= values.sum(axis=1, keepdims=True)
    else:
        if case.operation == "layer_norm":
            values -= values.mean(axis=1, keepdims=True)
        values *= operands.b.astype(F64) / np.sqrt(np.square(values).mean(axis=1, keepdims=True) + EPS)
    if case.bias:
        values += operands.bias.astype(F64)
    columns = sample(length, 256)
    return positions[:, columns], values[:, columns]


def sampled_product(operands: Operands) -> tuple[np.ndarray, np.ndarray]:
    case = operands.case
    wide = I64 if case.is_integer else np.promote_types(F64, case.types[2])
    side = 8 if case.k > 10_000 else 16
    rows, columns = sample(case.m, side), sample(case.n, 512 if case.bits else 4 * side if case.k < 10_000 else side)
    matrices = sample(math.prod(case.stack), 8)
    a, b = (np.broadcast_to(x, case.stack + x.shape[-2:]) for x in operands.matrices)
    indices = [np.unravel_index(matrix, case.stack) for matrix in matrices]
    a = np.stack([a[index][rows] for index in indices]).astype(wide)
    b = np.stack([b[index][:, columns] for index in indices]).astype(wide)
    if case.operation == "int8_layer":
        a -= INPUT_ZERO_POINT
    values = np.einsum("sik,skj->sij", a, b)
    if case.bias:
        values += operands.bias[columns].astype(wide)
    if case.operation == "int8_layer":
        values = np.rint(ACTIVATIONS[case.activation](values * operands.scale[columns]))
        values = np.clip(values + operands.out_zero_point, 0, 255)
    elif case.activation == "prelu":
        values = np.where(values < 0, values * operands.slope[columns].astype(wide), values)
    else:
        values = ACTIVATIONS[case.activation](values)
    if case.is_integer:
        values = values.astype(case.types[2]).astype(wide)
    return (matrices[:, None, None] * case.m + rows[:, None]) * case.n + columns, values
