"""The main metrics of one set of predictions, each with a bootstrap interval."""

from collections.abc import Callable
from functools import partial
from inspect import signature
from typing import Any

import numpy as np

from uqcompare._support.arrays import Array
from uqcompare.metrics import per_row
from uqcompare.metrics.calibration import cdf_error, top_label_ece, top_label_mce
from uqcompare.metrics.catalogue import names
from uqcompare.metrics.detection import auroc
from uqcompare.metrics.inference import Interval, bootstrap
from uqcompare.metrics.inputs import is_continuous


def row_values(y: Any, p: Any, level: float, top_label: bool = False) -> dict[str, Array]:
    """Reduce predictions to a few numbers per row, from which every metric here follows."""
    if top_label:
        return {
            "accuracy": np.asarray(y, float),
            "confidence": p.probs[:, 1],
            "doubt": -p.probs[:, 1],
        }
    if not is_continuous(p):
        scores = {name: getattr(per_row, name)(y, p) for name in names("classification", "score")}
        return scores | {"confidence": np.minimum(p.confidence, 1), "doubt": p.entropy}
    found = {}
    for name in names("regression", "score"):
        score = getattr(per_row, "squared_error" if name == "rmse" else name)
        found[name] = score(y, p, level) if "level" in signature(score).parameters else score(y, p)
    return found | {"cdf": p.cdf(y)}


def with_intervals(
    rows: dict[str, Array], bins: int, resamples: int, seed: int
) -> dict[str, Interval]:
    """Each metric with its 95% interval."""
    interval = partial(bootstrap, resamples=resamples, random_state=seed)
    means: dict[str, Callable[[Array], float]] = {"rmse": lambda squares: squares.mean() ** 0.5}
    found = {
        name: interval(means.get(name, np.mean), values)
        for name, values in rows.items()
        if name not in ("confidence", "doubt", "cdf")
    }
    if "cdf" in rows:
        return found | {"calibration_error": interval(cdf_error, rows["cdf"])}
    for name, metric in (("ece", top_label_ece), ("mce", top_label_mce)):
        found[name] = interval(partial(metric, bins=bins), rows["accuracy"], rows["confidence"])
    wrong = 1 - rows["accuracy"]
    if min(wrong.sum(), rows["accuracy"].sum()) >= 20:  # so that every resample has both kinds
        found["error_auroc"] = interval(auroc, wrong, rows["doubt"])
    return found
