"""Paired tests between methods, with Holm's correction over all pairs."""

from itertools import combinations

import numpy as np
import pandas as pd
from scipy import stats

from uqcompare._support.arrays import Array

RESAMPLES = 2000
MOST_CLUSTERS = 5000  # more independent rows than this are pooled, which changes no variance


def corrected_errors(scores: Array, test_to_train: float) -> tuple[Array, int]:
    """Nadeau and Bengio's covariance of mean scores (methods, splits), and degrees of freedom.

    Random splits share training rows, so their scores vary less than independent ones would.
    """
    count = scores.shape[1]
    return np.atleast_2d(np.cov(scores)) * (1 / count + test_to_train), count - 1


def bootstrap_errors(
    scores: Array, clusters: Array, weight: Array | None = None, seed: int = 0
) -> tuple[Array, int]:
    """The covariance of mean scores (methods, rows) when whole clusters of rows are resampled."""
    rng = np.random.default_rng(seed)
    clusters = (rng.permutation(clusters.max() + 1) % MOST_CLUSTERS)[clusters]
    sizes = np.bincount(clusters, weight)
    count = len(sizes)
    if count < 2:
        return np.full((len(scores),) * 2, np.inf), 1
    sums = np.stack(
        [np.bincount(clusters, row if weight is None else row * weight) for row in scores]
    )
    times = rng.multinomial(count, np.full(count, 1 / count), size=RESAMPLES).T
    means = (sums @ times) / (sizes @ times)
    # A few large groups among small ones carry less information than their number suggests.
    effective = max(sizes.sum() ** 2 / (sizes**2).sum(), 2)
    freedom = effective - 1
    # With few clusters the bootstrap runs low; this is the factor that the jackknife would give.
    return np.atleast_2d(np.cov(means)) * (effective / freedom) ** 2, int(freedom)


def holm(p_values: Array) -> Array:
    """Adjust p-values so that the chance of any false finding stays at the level."""
    order = np.argsort(p_values)
    stepped = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(stepped, 1)[np.argsort(order)]


def paired_differences(
    means: pd.Series, covariance: Array, freedom: int, level: float
) -> pd.DataFrame:
    """Test every pair of methods; ``means`` is in the order of the covariance."""
    rows = []
    for i, j in combinations(range(len(means)), 2):
        difference = means.iloc[j] - means.iloc[i]
        variance = np.inf
        if np.isfinite(covariance).all():
            variance = covariance[i, i] + covariance[j, j] - 2 * covariance[i, j]
        error = max(variance, 0) ** 0.5 + 1e-9 * (abs(means.iloc[i]) + abs(means.iloc[j])) + 1e-300
        half = stats.t.ppf(0.5 + level / 2, freedom) * error
        p_value = 2 * stats.t.sf(abs(difference) / error, freedom)
        rows.append(
            (
                means.index[j],
                means.index[i],
                difference,
                difference - half,
                difference + half,
                p_value,
            )
        )
    table = pd.DataFrame(
        rows, columns=["method", "against", "difference", "lower", "upper", "p_value"]
    )
    return table.assign(p_holm=holm(table["p_value"].to_numpy(float)))
