"""Targets that look like typos."""

import warnings
from dataclasses import replace

import numpy as np

from uqcompare._support.arrays import Array
from uqcompare._support.errors import UncertaintyWarning
from uqcompare.data.rows import Rows

MOST_STRAYS, STRAY_GAP, LEAST_ROWS = 3, 8.0, 20


def without_strays(rows: Rows) -> Rows:
    """Give no weight to targets that look like typos, and name them."""
    counted = np.flatnonzero(rows.weight)
    strays = counted[stray_rows(rows.y[counted])]
    if not len(strays):
        return rows
    named = [
        f"{rows.name(i)} ({rows.y[i]:g})" if rows.y.ndim == 1 else rows.name(i) for i in strays
    ]
    warnings.warn(
        f"Left out of training, for a target far from every other: {', '.join(named)}. Mend it if "
        "it is a typo; if it is real, keep it with likelihood='mixture'.",
        UncertaintyWarning,
        stacklevel=2,
    )
    return replace(rows, weight=rows.weight * ~np.isin(np.arange(len(rows)), strays))


def stray_rows(y: Array) -> Array:
    """The few rows whose target is many times further from the median than any other's.

    A heavy tail thins out by degrees; a slipped decimal point leaves a gap.
    """
    found: set[int] = set()
    for column in y.reshape(len(y), -1).T if len(y) >= LEAST_ROWS else ():
        distance = np.abs(column - np.median(column))
        top = np.argsort(-distance)[: MOST_STRAYS + 1]
        apart = (distance[top[:-1]] > STRAY_GAP * distance[top[1:]]) & (distance[top[1:]] > 0)
        found.update(top[: 1 + np.flatnonzero(apart)[-1]] if apart.any() else ())
    return np.array(sorted(found), int)
