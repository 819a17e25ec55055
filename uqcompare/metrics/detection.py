"""How well uncertainty picks out errors, or unfamiliar inputs."""

from typing import Any

import numpy as np

from uqcompare._support.arrays import Array
from uqcompare._support.errors import InputError
from uqcompare.metrics.inputs import as_categorical, paired


def _roc(flagged: Any, uncertainty: Any) -> tuple[Array, Array]:
    """False and true positive rates as the threshold falls through each distinct uncertainty."""
    positive, scores = paired(flagged=flagged, uncertainty=uncertainty)
    if positive.min() < 0 or positive.max() > 1:
        raise InputError("flagged must be 1 for the rows to be found and 0 for the others.")
    if not positive.any() or not (1 - positive).any():
        raise InputError("Detection needs both kinds of row: some to be found, and some not.")
    _, group = np.unique(-scores, return_inverse=True)
    false, true = (np.r_[0, np.bincount(group, w).cumsum()] for w in (1 - positive, positive))
    return false / false[-1], true / true[-1]


def auroc(flagged: Any, uncertainty: Any) -> float:
    """The chance that a flagged row is more uncertain than another, with ties counting half.

    Args:
        flagged: 1 for the rows to be found (errors, or unfamiliar inputs), 0 for the others.
        uncertainty: Any score that should be higher on the flagged rows.

    Examples:
        >>> auroc([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8])
        0.75
    """
    false, true = _roc(flagged, uncertainty)
    return float(np.trapezoid(true, false))


def fpr_at_95(flagged: Any, uncertainty: Any) -> float:
    """The share of other rows above the highest threshold that finds 95% of the flagged ones."""
    false, true = _roc(flagged, uncertainty)
    return float(false[np.searchsorted(true, 0.95 - 1e-12)])


def error_auroc(y: Any, p: Any) -> float:
    """The :func:`auroc` of entropy for spotting a classifier's errors."""
    p = as_categorical(p)
    return auroc(1 - p.credit(y), p.entropy)
