"""Calibrators by name, and using one where no rows can be spared."""

import copy
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from uqcompare._support.arrays import Array, Seed, check_lengths, to_numpy
from uqcompare._support.errors import InputError, check_count, unknown
from uqcompare.calibration.base import Calibrator
from uqcompare.calibration.conformal import Conformal
from uqcompare.calibration.isotonic import Isotonic
from uqcompare.calibration.netcal import KINDS, Netcal
from uqcompare.calibration.temperature import TemperatureScaling
from uqcompare.calibration.variance import VarianceScaling
from uqcompare.metrics.inputs import as_distribution

CALIBRATORS: dict[str, Callable[[], Calibrator]] = {
    "temperature": TemperatureScaling,
    "isotonic": Isotonic,
    "variance": VarianceScaling,
    "conformal": Conformal,
    **{kind: partial(Netcal, kind) for kind in KINDS},
}


def resolve(calibrator: Any, classification: bool) -> Any:
    """Turn a name into its calibrator, and check that it suits the task. None stays None."""
    if isinstance(calibrator, str) and calibrator in CALIBRATORS:
        calibrator = CALIBRATORS[calibrator]()
    if isinstance(calibrator, Calibrator):
        task = "classification" if classification else "regression"
        if task not in calibrator.tasks:
            suited = [name for name, make in CALIBRATORS.items() if task in make().tasks]
            raise InputError(f"{calibrator} is not for {task}. Choose from: {', '.join(suited)}.")
        calibrator.check()
    elif calibrator is not None and not (
        hasattr(calibrator, "fit") and hasattr(calibrator, "transform")
    ):
        raise unknown("calibrator", calibrator, CALIBRATORS)
    return calibrator


def cross_fit(
    calibrator: Any, p: Any, y: Any, folds: int = 5, random_state: Seed = 0
) -> Iterator[tuple[Array, Any]]:
    """Yield each fold's row numbers and predictions, calibrated on the other folds alone."""
    p, y = as_distribution(p), to_numpy(y)
    check_lengths(y=y, predictions=p)
    check_count("folds", folds, 2)
    if len(p) < 2 * folds:
        raise InputError(f"Cross-fitting needs at least {2 * folds} rows, and got {len(p)}.")
    fold = np.random.default_rng(random_state).permutation(len(p)) % folds
    for k in range(folds):
        fitted = copy.deepcopy(calibrator).fit(p[fold != k], y[fold != k])
        yield np.flatnonzero(fold == k), fitted.transform(p[fold == k])
