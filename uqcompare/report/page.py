"""The report: one HTML page that holds everything it shows."""

import base64
import io
import platform
from collections.abc import Callable, Iterator
from functools import partial
from importlib import metadata
from typing import TYPE_CHECKING, Any, NamedTuple

import jinja2
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import uqcompare
from uqcompare import plots
from uqcompare.metrics.catalogue import METRICS

if TYPE_CHECKING:
    from uqcompare.comparison.result import Comparison

TESTS = {
    "splits": "Nadeau and Bengio's corrected t-test over the splits",
    "rows": "a paired bootstrap over the test rows",
    "groups": "a paired bootstrap over the test groups",
    "blocks": "a paired bootstrap over blocks of neighbouring test rows",
}
_pages = jinja2.Environment(
    loader=jinja2.PackageLoader("uqcompare.report", "."), autoescape=True, trim_blocks=True
)


class Picture(NamedTuple):
    title: str
    reading: str
    source: str


def render_summary(result: "Comparison") -> str:
    """The verdict and the table, for a notebook."""
    return _pages.get_template("summary.html").render(result=result, table=result.table())


def render(result: "Comparison") -> str:
    """The whole page."""
    differences = result.differences()
    best = result.standings().index[0]
    libraries = {
        name: metadata.version(name)
        for name in ("torch", "numpy", "scipy", "scikit-learn", "pandas")
    }
    return _pages.get_template("report.html").render(
        result=result,
        table=result.table(),
        best=best,
        differences=differences[differences["against"] == best],
        test=TESTS[result.protocol.unit],
        subgroups=None if result.by is None else result.coverage_by(),
        pictures=list(_pictures(result)),
        versions={
            "uqcompare": uqcompare.__version__,
            "Python": platform.python_version(),
            **libraries,
        },
    )


def _pictures(result: "Comparison") -> Iterator[Picture]:
    if result.task == "regression":
        reading = (
            "For each predicted quantile, how much more often than promised the target fell below "
            "it. Flat at 0 is calibrated. High on the left and low on the right is too narrow; the "
            "reverse is too wide."
        )
    else:
        reading = (
            "Accuracy less confidence, in ten bins of equally many test rows. Below 0, a method is "
            "surer than it is right."
        )
    yield _picture("Calibration", reading, partial(plots.compared_calibration, result))
    yield _picture(
        "Error retention",
        "The error that is left when only the most certain rows are kept. The lower the curve, the "
        "better a method is at both predicting and knowing when it is wrong.",
        partial(plots.compared_retention, result),
    )
    yield _picture(
        "Score against cost",
        "Low and to the left is better. Bars are one standard error over the splits; the paired "
        "differences above are the sharper test.",
        partial(plots.cost, result),
    )
    for metric in np.intersect1d(result.shift["metric"].to_numpy(str), ["nll", "coverage", "ece"]):
        yield _picture(
            f"{METRICS[metric].title} under input noise",
            "Noise is added to the test rows' numbers. A method whose uncertainty grows with it "
            + ("stays near 0.95." if metric == "coverage" else "rises more slowly."),
            partial(plots.shift, result, metric),
        )


def _picture(title: str, reading: str, draw: Callable[..., Any]) -> Picture:
    figure = Figure(figsize=(5, 4.4), layout="constrained")
    ax: Axes = figure.subplots()
    draw(ax=ax)
    image = io.BytesIO()
    figure.savefig(
        image, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"])
    )
    return Picture(
        title, reading, "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
    )
