"""Plots of predictions over one or two inputs."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from uqcompare._support.arrays import as_column, as_floats, check_lengths
from uqcompare._support.errors import InputError, check_choice
from uqcompare.metrics.inputs import as_continuous
from uqcompare.plots.style import MAIN, SECOND, axes

QUANTITIES = {
    "total": ("entropy", "variance"),
    "aleatoric": ("aleatoric_entropy", "aleatoric_variance"),
    "epistemic": ("mutual_information", "epistemic_variance"),
}


def bands(x: Any, p: Any, level: float = 0.95, *, ax: Axes | None = None) -> Axes:
    """The mean and the interval along one input: the noise inside, the model's doubt around it.

    The inner band is the interval shrunk towards the mean to the aleatoric standard deviation.
    """
    p, xlabel, x = as_continuous(p), getattr(x, "name", None) or "Input", as_column(x, "x")
    check_lengths(x=x, predictions=p)
    if p.mean.ndim > 1:
        raise InputError("bands draws one output. Pass uq.Normal(p.mean[:, k], p.std[:, k]).")
    order = np.argsort(x)
    x, p = x[order], p[order]
    ax = axes(ax, str(xlabel), "Prediction")
    ends, shrink = p.interval(level), np.sqrt(p.aleatoric_variance / p.variance)
    inner = [p.mean + shrink * (end - p.mean) for end in ends]
    if p.epistemic_variance is not None:
        for end, edge, label in zip(ends, inner, (f"epistemic, to {level:.0%}", None), strict=True):
            ax.fill_between(x, end, edge, color=SECOND, alpha=0.45, linewidth=0, label=label)
    ax.fill_between(x, inner[0], inner[1], color=MAIN, alpha=0.25, linewidth=0, label="aleatoric")
    ax.plot(x, p.mean, color=MAIN, label="mean")
    ax.legend(frameon=False, fontsize="small")
    return ax


def uncertainty_map(
    model: Any,
    X: Any,
    y: Any = None,
    part: str = "total",
    *,
    margin: float = 0.5,
    ax: Axes | None = None,
) -> Axes:
    """A fitted model's uncertainty over the plane of its two inputs, with the data on top.

    Args:
        model: Anything with ``predict_distribution``.
        X: The rows to show, with two columns.
        y: Their classes, to give each its own marker.
        part: ``"total"``, ``"aleatoric"`` or ``"epistemic"``.
        margin: How far to look beyond the data, as a share of its range.
        ax: The axes to draw on.
    """
    check_choice("part", part, QUANTITIES)
    points = as_floats(X, "X")
    if points.shape[1:] != (2,):
        raise InputError(f"A map needs two input columns, and X has shape {points.shape}.")
    low, high = points.min(axis=0), points.max(axis=0)
    u, v = np.meshgrid(
        *np.linspace(low - margin * (high - low), high + margin * (high - low), 100).T
    )
    grid: Any = np.column_stack([u.ravel(), v.ravel()])
    named = isinstance(X, pd.DataFrame)
    p = model.predict_distribution(pd.DataFrame(grid, columns=X.columns) if named else grid)
    classes = hasattr(p, "probs")
    values = getattr(p, QUANTITIES[part][not classes])
    if values is None:
        raise InputError("This method has no epistemic uncertainty. Use part='total'.")
    values = values if classes else np.sqrt(values.reshape(len(grid), -1).mean(axis=1))
    ax = axes(ax, *(map(str, X.columns) if named else ("First input", "Second input")))
    filled = ax.contourf(u, v, values.reshape(u.shape), levels=12, cmap="Blues")
    ax.figure.colorbar(
        filled, ax=ax, label=f"{part.capitalize()} {'entropy (nats)' if classes else 'std'}"
    )
    codes = (
        pd.factorize(np.asarray(y))[0] if classes and y is not None else np.zeros(len(points), int)
    )
    for code in np.unique(codes):
        colour, marker = (SECOND, "white", "black")[code % 3], "osD^v"[code % 5]
        ax.scatter(
            points[codes == code, 0],
            points[codes == code, 1],
            s=12,
            color=colour,
            marker=marker,
            edgecolors="black",
            linewidths=0.3,
        )
    return ax
