"""How well being certain goes with being right: AvU for classes, EaU for regression."""

import math
from typing import Any, NamedTuple

import numpy as np

from uqcompare._support.arrays import Array
from uqcompare._support.errors import check_range
from uqcompare.metrics.inputs import as_categorical, paired, weighted_mean


class AvUCounts(NamedTuple):
    """The four groups of rows. A row whose top classes tie is shared between two of them."""

    accurate_certain: float
    accurate_uncertain: float
    inaccurate_certain: float
    inaccurate_uncertain: float


def avu_threshold(y: Any, p: Any) -> float:
    """The midpoint of the mean entropies of right and of wrong rows.

    Take it from training or validation rows. With no wrong row, or no right one, it is the mean
    entropy.
    """
    p = as_categorical(p)
    right = p.credit(y)
    return float(np.mean([np.average(p.entropy, weights=w) for w in (right, 1 - right) if w.any()]))


def avu_counts(y: Any, p: Any, threshold: float) -> AvUCounts:
    """Count the rows by whether they are right, and whether their entropy is ≤ the threshold."""
    check_range("threshold", threshold, closed=True)
    p = as_categorical(p)
    right, certain = p.credit(y), p.entropy <= threshold
    return AvUCounts(
        *(float(w[rows].sum()) for w in (right, 1 - right) for rows in (certain, ~certain))
    )


def avu(y: Any, p: Any, threshold: float, *, sample_weight: Any = None) -> float:
    """Accuracy versus uncertainty: the share of rows that are right and certain, or neither.

    Examples:
        >>> avu([0, 0, 1, 1], [0.1, 0.4, 0.2, 0.45], threshold=0.6)
        0.5
    """
    check_range("threshold", threshold, closed=True)
    p = as_categorical(p)
    right = p.credit(y)
    return weighted_mean(np.where(p.entropy <= threshold, right, 1 - right), sample_weight)


def avu_curve(y: Any, p: Any) -> tuple[Array, Array]:
    """21 thresholds from the least to the greatest entropy, and the AvU at each."""
    p = as_categorical(p)
    right, thresholds = p.credit(y), np.linspace(p.entropy.min(), p.entropy.max(), 21)
    # Equal rows stay together even if another order of their classes rounds differently.
    certain = (p.entropy <= threshold * (1 + 1e-12) for threshold in thresholds)
    return thresholds, np.array([np.where(rows, right, 1 - right).mean() for rows in certain])


def avu_auc(y: Any, p: Any) -> float:
    """The area under :func:`avu_curve`, by trapezoids on an axis from 0 to 1."""
    return float(np.trapezoid(avu_curve(y, p)[1], dx=1 / 20))


def eau(
    errors: Any, uncertainty: Any, error_threshold: float, uncertainty_threshold: float
) -> float:
    """Error-aligned uncertainty: the share of rows with low error and certainty, or neither."""
    check_range("error_threshold", error_threshold, -math.inf)
    check_range("uncertainty_threshold", uncertainty_threshold, -math.inf)
    e, u = paired(errors=errors, uncertainty=uncertainty)
    return float(np.mean((e <= error_threshold) == (u <= uncertainty_threshold)))
