"""Where a column's values usually lie, told so that a typo cannot move it."""

import numpy as np

from uqcompare._support.arrays import Array, blocks

MARGIN = 2.0  # a value this many usual ranges beyond that range does not extend it
FAR = 0.5  # a row this many ranges beyond the usual range is far outside it


def usual_range(values: Array) -> tuple[float, float]:
    """The least and the greatest of some values without gaps, but for any that are far from all."""
    if not len(values):
        return 0.0, 0.0
    low, high = (
        np.quantile(values, 0.01, method="higher"),
        np.quantile(values, 0.99, method="lower"),
    )
    reach = MARGIN * (high - low) if high > low else np.inf
    near = values[(low - reach <= values) & (values <= high + reach)]
    return float(near.min()), float(near.max())


def distance_beyond(numbers: Array, usual: Array) -> Array:
    """How far each row's furthest number lies outside its range (2, numbers), in units of it."""
    low, high = usual
    span = np.where(high > low, high - low, np.inf)
    parts = (numbers[rows] for rows in blocks(len(numbers), len(span)))
    excess = (np.fmax(low - part, part - high) / span for part in parts)
    return np.concatenate([np.fmax.reduce(part, axis=1, initial=0) for part in excess])
