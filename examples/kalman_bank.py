"""Thousands of Kalman filters at once, one in each lane of a tile, with a Cholesky solve for each.

Arrays have the filters on their last axis. So a tile's rows are a vector's elements, and its columns are filters.
"""

import time

import numpy as np
from numba import njit

from tilejit.kernels import subgroup
from tilejit.kernels.subgroup import as_right, load, load_column, store

STATES, SENSORS, LANES = 6, 3, 32
STATE, READING = subgroup.Result(np.float32, STATES, LANES), subgroup.Result(np.float32, SENSORS, LANES)
MOTION, SENSING = subgroup.Left(np.float32, STATES, STATES), subgroup.Left(np.float32, SENSORS, STATES)


@njit(inline="always")
def transform(matrix, covariance, noise, half, out, kind):
    """For each filter, `half = matrix @ covariance` and `out = half @ matrix.T + noise`."""
    for i in range(STATES):
        store(matrix @ as_right(load(STATE, covariance[i], 0, 0)), half[:, i], 0, 0)
    for i in range(kind.rows):
        store(matrix @ as_right(load(STATE, half[i], 0, 0)) + load_column(kind, noise[i], 0), out[i], 0, 0)


@njit(cache=True)
def track(motion, drift, sensing, noise, readings):
    """Each filter's last state, from `readings[step, sensor, filter]`. It starts at zero, with unit covariance."""
    states = np.empty((STATES, readings.shape[2]), np.float32)
    covariance, half = np.empty((STATES, STATES, LANES), np.float32), np.empty((STATES, STATES, LANES), np.float32)
    spread = np.empty((SENSORS, SENSORS, LANES), np.float32)
    for first in range(0, readings.shape[2], LANES):
        state = subgroup.fill(STATE, 0)
        covariance[:] = np.eye(STATES).reshape(STATES, STATES, 1)
        for reading in readings:
            move, sense = load(MOTION, motion, 0, 0), load(SENSING, sensing, 0, 0)
            state = move @ as_right(state)
            transform(move, covariance, drift, half, covariance, STATE)
            transform(sense, covariance, noise, half, spread, READING)
            surprise = load(READING, reading, 0, first) - sense @ as_right(state)
            # Each turn finds a column of the Cholesky factor of `spread`, and takes one step of both solves with it.
            for k in range(SENSORS):
                column = load(READING, spread[k], 0, 0)
                scale = 1 / subgroup.sqrt(column[k])
                column, gain, step = column * scale, load(STATE, half[k], 0, 0) * scale, surprise[k] * scale
                state, surprise = state + gain * step, surprise - column * step
                for i in range(k + 1, SENSORS):
                    store(load(READING, spread[i], 0, 0) - column * column[i], spread[i], 0, 0)
                    store(load(STATE, half[i], 0, 0) - gain * column[i], half[i], 0, 0)
                for i in range(STATES):
                    store(load(STATE, covariance[i], 0, 0) - gain * gain[i], covariance[i], 0, 0)
        store(state, states, 0, first)
    return states


def with_numpy(motion, drift, sensing, noise, readings):
    state = np.zeros((readings.shape[2], STATES, 1), readings.dtype)
    covariance = np.tile(np.eye(STATES, dtype=readings.dtype), (len(state), 1, 1))
    for reading in readings:
        state, covariance = motion @ state, motion @ covariance @ motion.T + drift
        half = sensing @ covariance
        gain = np.linalg.solve(half @ sensing.T + noise, half).swapaxes(1, 2)
        state, covariance = state + gain @ (reading.T[..., None] - sensing @ state), covariance - gain @ half
    return state[..., 0].T


def moving_objects(filters, steps):
    """The arguments of `track`, for positions and velocities in three dimensions of which only positions are seen."""
    random = np.random.default_rng(0)
    readings = random.normal(np.arange(steps)[:, None, None] * 0.1 * random.normal(size=(SENSORS, filters)), 0.2)
    model = np.eye(STATES) + 0.1 * np.eye(STATES, k=3), 1e-3 * np.eye(STATES), np.eye(SENSORS, STATES)
    return [each.astype(np.float32) for each in (*model, 0.03 * np.eye(SENSORS) + 0.01, readings)]


def main(filters=10_000, steps=50):
    track(*moving_objects(1, 1))  # compiles
    arguments = moving_objects(filters, steps)
    for function in track, with_numpy:
        start = time.perf_counter()
        velocity = function(*arguments)[3:, 0]
        print(f"{function.__name__}: {time.perf_counter() - start:.4f} s, first velocity {velocity.round(2)}")


if __name__ == "__main__":
    main()
