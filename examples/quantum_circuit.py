"""A random quantum circuit on 20 qubits, simulated with `einsum`, and timed beside NumPy.

The state has an axis of length two for each qubit, and a gate is a contraction over two of them.
"""

from collections.abc import Callable
from string import ascii_lowercase
from time import perf_counter

import numpy as np

from tilejit import kernels

Circuit = list[tuple[str, np.ndarray]]


def random_circuit(qubits: int, gates: int) -> Circuit:
    """Each gate's subscripts and its unitary matrix, with an axis for each qubit that it gives and that it takes."""
    rng, state, circuit = np.random.default_rng(0), ascii_lowercase[:qubits], []
    for _ in range(gates):
        one, other = rng.choice([*state], 2, replace=False)
        unitary, _ = np.linalg.qr(rng.normal(size=(4, 4)) + 1j * rng.normal(size=(4, 4)))
        subscripts = f"XY{one}{other},{state}->{state.replace(one, 'X').replace(other, 'Y')}"
        circuit.append((subscripts, unitary.astype(np.complex64).reshape(2, 2, 2, 2)))
    return circuit


def simulate(qubits: int, circuit: Circuit, einsum: Callable[..., np.ndarray]) -> np.ndarray:
    state = np.zeros((2,) * qubits, np.complex64)
    state.flat[0] = 1
    for subscripts, gate in circuit:
        state = einsum(subscripts, gate, state)
    return state


def main(qubits: int = 20, gates: int = 100) -> None:
    circuit, states = random_circuit(qubits, gates), []
    ways = {"tilejit": kernels.einsum, "NumPy": lambda *arguments: np.einsum(*arguments, optimize=True)}
    for name, einsum in ways.items():
        seconds = []
        for _ in range(3):  # the first runs also compile
            start = perf_counter()
            state = simulate(qubits, circuit, einsum)
            seconds.append(perf_counter() - start)
        states.append(state)
        print(f"{name:>7}: {min(seconds) / gates * 1e3:.2f} ms a gate")
    overlap = kernels.tensordot(kernels.conj(states[0]), states[1], qubits)
    print(f"The two states overlap by {abs(overlap):.5f}.")


if __name__ == "__main__":
    main()
