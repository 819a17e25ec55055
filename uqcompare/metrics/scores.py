"""Scores averaged over the rows."""

from typing import Any

from uqcompare.metrics import per_row


def nll(y: Any, p: Any) -> float:
    """The mean negative log-likelihood, in nats. A label given probability 0 makes it infinite.

    Examples:
        >>> round(nll([1, 0], [0.8, 0.3]), 4)
        0.2899
    """
    return float(per_row.nll(y, p).mean())


def accuracy(y: Any, p: Any) -> float:
    """The share of rows whose top class is right. Tied top classes share the credit."""
    return float(per_row.accuracy(y, p).mean())


def brier(y: Any, p: Any) -> float:
    """The Brier score, summed over classes, from 0 to 2.

    Examples:
        >>> round(brier([1, 0], [0.8, 0.3]), 4)
        0.13
    """
    return float(per_row.brier(y, p).mean())


def entropy(p: Any) -> float:
    """The mean entropy of the class probabilities, in nats."""
    return float(per_row.entropy(p).mean())


def mutual_information(p: Any) -> float:
    """The mean disagreement between an ensemble's members, in nats."""
    return float(per_row.mutual_information(p).mean())


def rmse(y: Any, p: Any) -> float:
    """The root mean squared error of the predictive mean."""
    return float(per_row.squared_error(y, p).mean() ** 0.5)


def mae(y: Any, p: Any) -> float:
    """The mean absolute error of the predictive mean."""
    return float(per_row.absolute_error(y, p).mean())


def crps(y: Any, p: Any) -> float:
    """The mean continuous ranked probability score, in the target's units."""
    return float(per_row.crps(y, p).mean())


def pinball(y: Any, p: Any, level: float = 0.5) -> float:
    """The mean pinball loss of the predicted quantile at this level."""
    return float(per_row.pinball(y, p, level).mean())


def coverage(y: Any, p: Any, level: float = 0.95) -> float:
    """The share of targets that lie in their central interval."""
    return float(per_row.coverage(y, p, level).mean())


def width(y: Any, p: Any, level: float = 0.95) -> float:
    """The mean width of the central interval."""
    return float(per_row.width(y, p, level).mean())


def interval_score(y: Any, p: Any, level: float = 0.95) -> float:
    """The mean interval score: the width, plus 2/(1 - level) times any miss."""
    return float(per_row.interval_score(y, p, level).mean())
