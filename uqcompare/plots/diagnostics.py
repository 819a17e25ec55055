"""Plots of how well one set of predictions is calibrated, and how useful its uncertainty is."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy.stats import binom

from uqcompare import metrics
from uqcompare.metrics.calibration import cdf_curve
from uqcompare.metrics.inputs import as_categorical, as_continuous
from uqcompare.plots.style import COLOURS, GUIDE, MAIN, axes, literal


def reliability(
    y: Any, p: Any, bins: int = 15, binning: str = "width", *, ax: Axes | None = None
) -> Axes:
    """The accuracy of the top class against its confidence.

    The bands show where a calibrated model's accuracy would fall 95% of the time with that many
    rows. The counts along the bottom are the rows in each bin.
    """
    p = as_categorical(p)
    return top_label_reliability(p.credit(y), np.minimum(p.confidence, 1), bins, binning, ax=ax)


def top_label_reliability(
    correct: Any, confidence: Any, bins: int = 15, binning: str = "width", *, ax: Axes | None = None
) -> Axes:
    """:func:`reliability` from only whether each top class was right, and its probability."""
    curve = metrics.top_label_reliability(correct, confidence, bins, binning)
    ax = axes(ax, "Confidence", "Accuracy")
    low, high = (binom.ppf(q, curve.rows, curve.confidence) / curve.rows for q in (0.025, 0.975))
    widths = curve.upper - curve.lower
    ax.bar(
        curve.lower,
        high - low,
        widths,
        low,
        align="edge",
        color=GUIDE,
        alpha=0.3,
        label="95% band if calibrated",
    )
    ax.plot([0, 1], [0, 1], color=GUIDE, linewidth=1)
    ax.plot(
        curve.confidence,
        curve.accuracy,
        "o-",
        color=MAIN,
        markersize=4,
        label=f"observed: ECE {curve.ece:.3f}",
    )
    ax.bar(
        curve.lower,
        0.1 * curve.rows / curve.rows.max(),
        widths,
        -0.2,
        align="edge",
        color=MAIN,
        alpha=0.3,
        label="rows in each bin",
    )
    for middle, rows, width in zip(curve.lower + widths / 2, curve.rows, widths, strict=True):
        if width > 0.03:
            ax.text(middle, -0.19, f"{rows:,}", rotation=90, ha="center", va="bottom", fontsize=7)
    ax.set(xlim=(0, 1), ylim=(-0.2, 1.02), yticks=np.linspace(0, 1, 6))
    ax.legend(loc="upper left", frameon=False, fontsize="small")
    return ax


def regression_calibration(
    y: Any, p: Any, *, label: str | None = None, ax: Axes | None = None
) -> Axes:
    """The share of targets below each predicted quantile, with a calibrated model's 95% band."""
    return cdf_calibration(as_continuous(p).cdf(y), label=label, ax=ax)


def cdf_calibration(cdf: Any, *, label: str | None = None, ax: Axes | None = None) -> Axes:
    """:func:`regression_calibration`, from the predicted CDF at each target."""
    levels, observed = cdf_curve(cdf)
    ax = axes(ax, "Predicted quantile", "Share of targets below it")
    if not ax.lines:
        low, high = (binom.ppf(q, len(cdf), levels) / len(cdf) for q in (0.025, 0.975))
        ax.fill_between(
            levels, low, high, color=GUIDE, alpha=0.3, linewidth=0, label="95% band if calibrated"
        )
        ax.plot([0, 1], [0, 1], color=GUIDE, linewidth=1)
    return _curve(ax, levels, observed, label or "observed")


def retention(
    errors: Any, uncertainty: Any, *, label: str | None = None, ax: Axes | None = None
) -> Axes:
    """The error-retention curve. The first on an axes comes with the best and a random order."""
    ax = axes(ax, "Share of rows kept, most certain first", "Summed error ÷ all rows")
    share, kept = metrics.retention_curve(errors, uncertainty)
    if not ax.lines:
        ax.plot([0, 1], [0, kept[-1]], ":", color=GUIDE, label="random order")
        ax.plot(*metrics.retention_curve(errors, errors), "--", color=GUIDE, label="best order")
    return _curve(ax, share, kept, label or "by uncertainty")


def avu(y: Any, p: Any, *, label: str | None = None, ax: Axes | None = None) -> Axes:
    """Accuracy versus uncertainty, as the threshold on the entropy moves."""
    ax = axes(ax, "Entropy threshold (nats)", "AvU")
    return _curve(ax, *metrics.avu_curve(y, p), label or f"area {metrics.avu_auc(y, p):.3f}")


def _curve(ax: Axes, x: Any, y: Any, label: str) -> Axes:
    ax.plot(x, y, color=COLOURS.get(label), label=literal(label))
    ax.legend(frameon=False, fontsize="small")
    return ax
