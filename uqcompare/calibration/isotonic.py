"""Isotonic calibration, of class probabilities and of predicted CDFs."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import ndtr, ndtri

from uqcompare._support.arrays import Array, match_shape
from uqcompare._support.errors import InputError
from uqcompare.calibration.base import Calibrator
from uqcompare.distributions import Categorical, Continuous, Quantiles, Recalibrated

KEPT = 1e-4  # the share of the old prediction that stays, to break ties
FLOOR = 1e-5  # added to every probability, so that none is 0 or 1
LEAST_ROWS = 10


@dataclass
class Isotonic(Calibrator):
    """Fits an increasing map from predicted to observed frequencies.

    For two classes it maps the second one's probability. For more, all classes share one map and
    each row is normalised, which keeps the top class. For regression it maps the predicted CDF
    values (Kuleshov et al., 2018), through up to 25 knots so that the density stays smooth.

    Examples:
        >>> scores = [0.1, 0.2, 0.3, 0.4]
        >>> Isotonic().fit(scores, [0, 1, 0, 1]).transform(scores).probs[:, 1].round(3)
        array([0. , 0.5, 0.5, 1. ])
    """

    def _fit(self, p: Categorical | Continuous, y: Any) -> None:
        if isinstance(p, Categorical):
            hits = p.columns(y)[:, None] == np.arange(len(p.classes))
            self.knots_, self.values_ = _steps(_mapped(p.probs).ravel(), _mapped(hits).ravel())
            return
        if len(p) < LEAST_ROWS:
            raise InputError(f"Isotonic calibration needs {LEAST_ROWS} rows, and got {len(p)}.")
        # The isotonic fit to the CDF values is their empirical distribution.
        scores = p.to_score(match_shape(y, p.mean.shape, "y"))
        reach = -ndtri(2 / (len(p) + 1))
        self.knots_ = ndtr(np.linspace(-reach, reach, int(np.clip(len(p) ** 0.5 / 2, 3, 25))))
        quantiles = np.moveaxis(np.quantile(scores, self.knots_, axis=0, method="weibull"), 0, -1)
        self.values_ = quantiles + 0.01 * scores.std(axis=0)[..., None] * ndtri(self.knots_)

    def _transform(self, p: Categorical | Continuous) -> Categorical | Recalibrated:
        if not isinstance(p, Categorical):
            return Recalibrated(
                p, Quantiles(self.knots_, self.values_.reshape(1, *p.mean.shape[1:], -1))
            )
        probs = np.interp(_mapped(p.probs), self.knots_, self.values_)
        probs = np.column_stack([1 - probs, probs]) if probs.shape[1] == 1 else probs
        probs = probs + KEPT * p.probs + FLOOR
        return Categorical(probs / np.einsum("ij->i", probs)[:, None], p.classes)


def _mapped(columns: Array) -> Array:
    return columns[:, 1:] if columns.shape[1] == 2 else columns


def _steps(scores: Array, hits: Array) -> tuple[Array, Array]:
    """The two ends of each level stretch of the isotonic fit, with its value there."""
    # Two plain sorts, of all scores and of the hits', are far quicker than one that keeps order.
    distinct, rows = np.unique(scores, return_counts=True)
    found = np.bincount(np.searchsorted(distinct, np.sort(scores[hits])), minlength=len(rows))
    fit = isotonic_regression(found / rows, weights=rows)
    ends = np.union1d(fit.blocks[:-1], fit.blocks[1:] - 1)
    return distinct[ends], fit.x[ends]
