"""The one way that rows are held out: for early stopping, for tuning and for calibration."""

from typing import Any, NamedTuple

import numpy as np

from uqcompare._support.arrays import Array
from uqcompare.data.rows import Rows

FOLDS = 5
LEAST_UNITS = 10
LEAST_CALIBRATION_UNITS = 20  # a 95% bound needs 19
CALIBRATION_SHARE = 0.2


class HoldOut(NamedTuple):
    """Row numbers."""

    kept: Array
    held: Array


def hold_out(
    rows: Rows, share: float, seed: Any, turn: int = 0, least: int | None = None
) -> HoldOut:
    """Hold out about a share of the rows, in whole units.

    A unit is a group if there are groups, else the rows of one time, else one row. Rows with a
    time give their latest units, and others random ones. Copies of a row have been merged before.

    Args:
        rows: The rows to cut.
        share: How much of them to hold out; 0 is none.
        seed: Seeds the order of the units.
        turn: Each turn holds out the next units in that order, or the latest again.
        least: So many units are held out even beyond the share, up to half of all. By default
            ten, or one fold if that is fewer.
    """
    unit, rng = units(rows), np.random.default_rng(seed)
    sizes = np.bincount(unit)
    order = rng.permutation(len(sizes))
    least = min(LEAST_UNITS, -(-len(sizes) // FOLDS)) if least is None else least
    count = max(round(share * len(sizes)), min(least, len(sizes) // 2)) if share else 0
    count = min(count, len(sizes) - 1)
    if rows.time is None:
        order = np.roll(order, -turn * count)
    else:
        latest = np.bincount(unit, rows.time) / sizes
        order = order[np.argsort(-latest[order], kind="stable")]
    ordered = np.argsort(np.argsort(order)[unit], kind="stable")
    # A few large groups must not take most of the rows with them.
    ends = np.r_[0, np.cumsum(sizes[order[:count]])]
    end = ends[ends <= max(share, 0.5) * len(rows) + 1][-1]
    if count and not end:
        return HoldOut(ordered[: ends[1]], ordered[ends[1] :])
    return HoldOut(ordered[end:], ordered[:end])


def spare_for_calibration(rows: Rows, seed: int) -> tuple[Rows, Rows]:
    """The rows for a model, and those for its calibrator, drawn in proportion to their weights."""
    kept, held = hold_out(rows, CALIBRATION_SHARE, [seed, 0, 2], least=LEAST_CALIBRATION_UNITS)
    weight = np.cumsum(rows.weight[held])
    count = round(weight[-1] ** 2 / np.square(rows.weight[held]).sum())
    drawn = np.searchsorted(weight, (np.arange(count) + 0.5) * weight[-1] / count)
    return rows[kept], rows[held[drawn]]


def units(rows: Rows) -> Array:
    """Number the units from 0. One group, or one time, cannot be held out, and so is no unit."""
    for key in (rows.group, rows.time):
        if key is not None and key.min() < key.max():
            return np.unique(key, return_inverse=True)[1]
    return np.arange(len(rows))
