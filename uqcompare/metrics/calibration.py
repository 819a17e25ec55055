"""Calibration errors, and the curves that they summarise."""

from typing import Any, NamedTuple

import numpy as np

from uqcompare._support.arrays import Array, as_weights, match_shape
from uqcompare._support.errors import check_choice, check_count
from uqcompare._support.limits import BINS, check_limit
from uqcompare.metrics.inputs import as_categorical, as_continuous, top_label


class Reliability(NamedTuple):
    """The bins that hold any row."""

    lower: Array
    upper: Array
    rows: Array
    confidence: Array
    accuracy: Array

    @property
    def ece(self) -> float:
        return float(np.average(np.abs(self.accuracy - self.confidence), weights=self.rows))

    @property
    def mce(self) -> float:
        return float(np.abs(self.accuracy - self.confidence).max())


def assign_bins(
    values: Array, bins: int, binning: str, weight: Array | None = None
) -> tuple[Array, Array]:
    """Number each value's bin (a, b], and return the edges. Equal values always share a bin."""
    check_count("bins", bins)
    check_limit(bins, BINS, "bins", "Use fewer.")
    check_choice("binning", binning, ["width", "mass"])
    if binning == "mass":
        order = np.argsort(values)
        below = np.cumsum(np.ones(len(values)) if weight is None else weight[order])
        last = np.searchsorted(below * bins, np.arange(1, bins + 1) * below[-1])
        edges = np.r_[0, values[order[last]]]
        return np.searchsorted(edges[1:-1], values), edges
    edges = np.arange(bins + 1) / bins
    # Truncation is quicker than a search, and is off by at most one bin, at an edge.
    index = np.minimum((values * bins).astype(np.intp), bins - 1)
    index -= values <= np.r_[-1, edges[1:]][index]
    return index, edges


def _reliability(
    correct: Array, confidence: Array, bins: int, binning: str, sample_weight: Any = None
) -> Reliability:
    weight = None if sample_weight is None else as_weights(sample_weight, len(correct))
    index, edges = assign_bins(confidence, bins, binning, weight)
    rows = np.bincount(index, weight, bins)
    used = rows > 0
    weighted = (v if weight is None else v * weight for v in (confidence, correct))
    means = (np.bincount(index, v, bins)[used] / rows[used] for v in weighted)
    return Reliability(edges[:-1][used], edges[1:][used], rows[used], *means)


def reliability(
    y: Any, p: Any, bins: int = 15, binning: str = "width", *, sample_weight: Any = None
) -> Reliability:
    """The mean confidence and the accuracy of the top class, bin by bin."""
    p = as_categorical(p)
    return _reliability(p.credit(y), p.confidence, bins, binning, sample_weight)


def ece(
    y: Any, p: Any, bins: int = 15, binning: str = "width", *, sample_weight: Any = None
) -> float:
    """The expected calibration error of the top class: the mean gap of accuracy from confidence.

    Args:
        y: Labels.
        p: A ``Categorical``, or an array of probabilities. One column is P(class 1), and means the
            same as its two-column form.
        bins: How many bins (a, b]; the first is closed at 0.
        binning: ``"width"`` for equal widths, ``"mass"`` for equal numbers of rows.
        sample_weight: How many copies of each row to count.

    Examples:
        >>> round(ece([1, 1, 0], [0.92, 0.96, 1.0], bins=10), 6)
        0.293333
    """
    return reliability(y, p, bins, binning, sample_weight=sample_weight).ece


def mce(y: Any, p: Any, bins: int = 15, binning: str = "width") -> float:
    """The maximum calibration error: the largest gap in any of :func:`ece`'s bins."""
    return reliability(y, p, bins, binning).mce


def classwise_ece(y: Any, p: Any, bins: int = 15, binning: str = "width") -> float:
    """The ECE of each class's own probability against its frequency, averaged over classes."""
    p = as_categorical(p)
    columns = p.columns(y)
    curves = (_reliability(columns == k, probs, bins, binning) for k, probs in enumerate(p.probs.T))
    return float(np.mean([curve.ece for curve in curves]))


def top_label_reliability(
    correct: Any, confidence: Any, bins: int = 15, binning: str = "width"
) -> Reliability:
    """:func:`reliability` from only whether each top class was right, and its probability."""
    return _reliability(*top_label(correct, confidence), bins, binning)


def top_label_ece(correct: Any, confidence: Any, bins: int = 15, binning: str = "width") -> float:
    """:func:`ece` from only whether each top class was right, and its probability."""
    return top_label_reliability(correct, confidence, bins, binning).ece


def top_label_mce(correct: Any, confidence: Any, bins: int = 15, binning: str = "width") -> float:
    """:func:`mce` from only whether each top class was right, and its probability."""
    return top_label_reliability(correct, confidence, bins, binning).mce


def cdf_curve(cdf: Array) -> tuple[Array, Array]:
    """:func:`calibration_curve`, from the predicted CDF at each target."""
    levels = np.arange(1, 100) / 100
    return levels, np.searchsorted(np.sort(cdf, axis=None), levels, side="right") / cdf.size


def cdf_error(cdf: Array) -> float:
    """:func:`calibration_error`, from the predicted CDF at each target."""
    levels, observed = cdf_curve(cdf)
    return float(np.abs(observed - levels).mean())


def calibration_curve(y: Any, p: Any) -> tuple[Array, Array]:
    """The levels 0.01, ..., 0.99, and the share of targets at or below each predicted quantile."""
    return cdf_curve(as_continuous(p).cdf(y))


def calibration_error(y: Any, p: Any) -> float:
    """The mean absolute gap between the two arrays of :func:`calibration_curve`."""
    return cdf_error(as_continuous(p).cdf(y))


def ence(y: Any, p: Any, bins: int = 10) -> float:
    """The expected normalised calibration error.

    Rows are binned by predicted variance, with equal numbers in each. It is the mean over bins of
    ``|RMSE - RMV| / RMV``, where RMV is the root of the mean predicted variance. Several outputs
    are binned each by itself, and averaged.
    """
    p = as_continuous(p)
    squares = (match_shape(y, p.mean.shape, "y") - p.mean).reshape(len(p), -1) ** 2
    gaps = []
    for errors, variances in zip(squares.T, p.variance.reshape(len(p), -1).T, strict=True):
        index, _ = assign_bins(variances, bins, "mass")
        actual, predicted = np.bincount(index, errors), np.bincount(index, variances)
        gaps.append(np.abs(np.sqrt(actual[predicted > 0] / predicted[predicted > 0]) - 1).mean())
    return float(np.mean(gaps))
