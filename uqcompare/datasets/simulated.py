"""Simulators whose truth is known."""

from typing import Any

import numpy as np

from uqcompare._support.arrays import Array, Seed
from uqcompare._support.errors import check_count, check_range

SEEN, PREDICTED, STEP_SECONDS = 10, 30, 0.1


def tyre_friction(slip: Any) -> Array:
    """Pacejka's magic formula for normalised friction, with B = 14, C = 1.6, D = 0.6, E = -0.2."""
    b, c, d, e = 14.0, 1.6, 0.6, -0.2
    x = np.asarray(slip, dtype=np.float64)
    return d * np.sin(c * np.arctan(b * (1 - e) * x + e * np.arctan(b * x)))


def tyre(
    rows: int = 200, noise_variance: float = 0.01, random_state: Seed = 0
) -> tuple[Array, Array]:
    """Evenly spaced wheel slips ``(rows, 1)`` from -0.6 to 0.6, and their noisy friction."""
    check_count("rows", rows)
    check_range("noise_variance", noise_variance, closed=True)
    slip = np.linspace(-0.6, 0.6, rows)
    noise = np.random.default_rng(random_state).normal(0, noise_variance**0.5, rows)
    return slip[:, None], tyre_friction(slip) + noise


def wave_mean(x: Any) -> Array:
    """The true function of :func:`wave`."""
    return np.sin(1.5 * np.asarray(x)) + 0.2 * np.asarray(x)


def wave_std(x: Any) -> Array:
    """The true noise standard deviation of :func:`wave`, which grows from left to right."""
    return 0.05 + 0.3 / (1 + np.exp(-1.5 * np.asarray(x)))


def wave(rows: int = 200, gap: float = 1.0, random_state: Seed = 0) -> tuple[Array, Array]:
    """A noisy wave, with inputs ``(rows, 1)`` from -4 to 4 but none within ``gap`` of 0."""
    check_count("rows", rows)
    check_range("gap", gap, 0, 4, closed=True)
    rng = np.random.default_rng(random_state)
    x = rng.uniform(gap, 4, rows) * rng.choice([-1, 1], rows)
    return x[:, None], rng.normal(wave_mean(x), wave_std(x))


def trajectories(rows: int = 1000, random_state: Seed = 0) -> tuple[Array, Array]:
    """Vehicles near a junction: 10 seen positions ``(rows, 10, 2)`` and the next 30, in metres.

    Steps are 0.1 s. The last seen position is the origin, and the vehicle heads along the first
    axis. The slower it goes, the likelier it is to turn, and only in half of the turns does a
    slight drift give the side away.
    """
    check_count("rows", rows)
    rng = np.random.default_rng(random_state)
    time = np.arange(1 - SEEN, PREDICTED + 1) * STEP_SECONDS
    start_speed, acceleration = rng.uniform(4, 14, (rows, 1)), rng.normal(0, 0.4, (rows, 1))
    turns = rng.random((rows, 1)) < 1 / (1 + np.exp(start_speed - 8))
    side = turns * rng.choice([-1, 1], (rows, 1))
    begins, hinted = rng.uniform(0.1, 1.0, (rows, 1)), rng.random((rows, 1)) < 0.5
    yaw_rate = side * (0.6 * (time > begins) + 0.15 * hinted) + rng.normal(
        0, 0.02, (rows, len(time))
    )
    heading = np.cumsum(yaw_rate, axis=1) * STEP_SECONDS
    heading = np.clip(heading - heading[:, SEEN - 1, None], -np.pi / 2, np.pi / 2)
    speed = (
        start_speed + acceleration * time + np.cumsum(rng.normal(0, 0.05, heading.shape), axis=1)
    )
    steps = speed[..., None] * np.stack([np.cos(heading), np.sin(heading)], axis=-1) * STEP_SECONDS
    path = np.cumsum(steps, axis=1) + rng.normal(0, 0.02, steps.shape)
    path -= path[:, SEEN - 1, None]
    return path[:, :SEEN], path[:, SEEN:]
