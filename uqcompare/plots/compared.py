"""Plots of a comparison, with one line for each method."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes

from uqcompare import metrics
from uqcompare._support.errors import check_choice
from uqcompare.metrics.catalogue import METRICS
from uqcompare.plots.style import GUIDE, axes, series

if TYPE_CHECKING:
    from uqcompare.comparison.result import Comparison


def compared_calibration(result: "Comparison", *, ax: Axes | None = None) -> Axes:
    """Each method's gap between what it promised and what happened, over all test rows."""
    regression = result.task == "regression"
    labels = ("Predicted quantile", "Share of targets below it, less the quantile")
    ax = axes(ax, *(labels if regression else ("Confidence", "Accuracy less confidence")))
    ax.axhline(0, color=GUIDE, linewidth=1)
    for method, style in series(result.predictions).items():
        pairs = list(zip(result.targets, result.predictions[method], strict=True))
        if regression:
            curves = [metrics.calibration_curve(y, p) for y, p in pairs]
            x, observed = np.average(curves, axis=0, weights=[len(y) for y, _ in pairs])
        else:
            correct, confidence = np.hstack(
                [(p.credit(y), np.minimum(p.confidence, 1)) for y, p in pairs]
            )
            curve = metrics.top_label_reliability(correct, confidence, 10, "mass")
            x, observed = curve.confidence, curve.accuracy
        ax.plot(x, observed - x, markevery=10 if regression else 1, **style)
    return _with_legend(ax)


def compared_retention(result: "Comparison", *, ax: Axes | None = None) -> Axes:
    """Each method's error-retention curve, over all test rows."""
    error = "Summed squared error" if result.task == "regression" else "Wrong predictions"
    ax = axes(ax, "Share of rows kept, most certain first", f"{error} ÷ all rows")
    errors = result.per_row(metrics.per_row.error)
    doubts = result.per_row(lambda _, p: metrics.per_row.uncertainty(p))
    shares = np.linspace(0, 1, 201)
    for method, style in series(result.predictions).items():
        curve = metrics.retention_curve(errors[method], doubts[method])
        ax.plot(shares, np.interp(shares, *curve), markevery=20, **style)
    return _with_legend(ax)


def cost(result: "Comparison", *, ax: Axes | None = None) -> Axes:
    """Each method's NLL, with its standard error, against the time of one lone fit."""
    ax = axes(ax, "One lone fit (seconds)", "NLL (nats)")
    summary = result.summary()
    for method, style in series(result.predictions).items():
        row = summary.loc[method]
        style.update(markersize=7, linestyle="")
        ax.errorbar(
            row["fit_seconds"],
            row["nll"],
            row.get("nll_se"),
            **style,
        )
    if summary["fit_seconds"].max() > 30 * summary["fit_seconds"].min():
        ax.set_xscale("log")
    else:
        ax.set_xlim(left=0)
    return _with_legend(ax)


def shift(result: "Comparison", metric: str = "nll", *, ax: Axes | None = None) -> Axes:
    """Each method's mean score as noise on the inputs grows."""
    check_choice("metric under shift", metric, result.shift["metric"].unique())
    ax = axes(ax, "Input noise (training standard deviations)", METRICS[metric].title)
    if metric == "coverage":
        ax.axhline(0.95, color=GUIDE, linewidth=1)
    means = (
        result.shift[result.shift["metric"] == metric].groupby(["method", "noise"])["value"].mean()
    )
    for method, style in series(result.predictions).items():
        ax.plot(means[method], **style)
    if metric == "nll" and means.min() > 0 and means.max() > 10 * means.min():
        ax.set_yscale("log")
    return _with_legend(ax)


def _with_legend(ax: Axes) -> Axes:
    ax.legend(
        loc="lower center",
        bbox_to_anchor=(0.5, 1),
        ncols=3,
        frameon=False,
        fontsize="small",
        columnspacing=1,
        handletextpad=0.4,
    )
    return ax
