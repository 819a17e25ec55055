"""Inputs from which a network easily learns steps and waves, and which no value can blow up."""

import numpy as np

from uqcompare._support import limits
from uqcompare._support.arrays import Array

CLIP = 3.0
MOST_RAMPS, ALL_RAMPS = 16, 320  # for one number, and for all together


def softly_clipped(scores: Array) -> Array:
    """Nearly the same for usual standardised values, and within ±3 for all."""
    return scores / np.sqrt(1 + (scores / CLIP) ** 2)


def ramp_count(rows: int, numbers: int, other_inputs: int) -> int:
    """How many each number gets: fewer in a short, wide or huge table."""
    room = (limits.CELLS // 4 // rows - other_inputs) // max(numbers, 1) - 1
    return int(min(MOST_RAMPS, ALL_RAMPS // max(numbers, 1), rows // 6, room))


def ramps_of(values: Array, count: int) -> Array:
    """The starts, ends and means (3, ramps) of ramps between the values' quantiles."""
    if count < 2 or not len(values):
        return np.empty((3, 0))
    edges = np.unique(np.quantile(values, np.linspace(0, 1, count + 1), method="nearest"))
    edges = edges if ((edges[0] < values) & (values < edges[-1])).any() else edges[:1]
    ramps = np.stack([edges[:-1], edges[1:], np.zeros(len(edges) - 1)])
    ramps[2] = on_ramps(values[:, None], ramps).mean(axis=0)
    return ramps


def padded(ramps: list[Array]) -> list[Array]:
    """Round the number of ramps up with flat ones, so that like tables can share a stack."""
    flat = np.repeat([[0], [np.inf], [0]], -sum(own.shape[1] for own in ramps) % MOST_RAMPS, axis=1)
    return [*ramps[:-1], *(np.hstack([last, flat]) for last in ramps[-1:])]


def on_ramps(values: Array, ramps: Array) -> Array:
    """How far up each ramp its value (n, ramps) is, from 0 to 1, less the mean. A gap gives 0."""
    start, end, mean = ramps
    return np.nan_to_num(((values - start) / (end - start)).clip(0, 1) - mean)
