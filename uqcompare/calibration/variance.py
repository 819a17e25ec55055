"""Variance scaling."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar

from uqcompare._support.arrays import Array, match_shape
from uqcompare._support.errors import InputError
from uqcompare.calibration.base import Calibrator
from uqcompare.distributions import Continuous, Normal


@dataclass
class VarianceScaling(Calibrator):
    """Stretches each prediction around its mean, by the factor that minimises the NLL.

    Attributes:
        scale_: The factor on the standard deviation; one for each output.

    Examples:
        >>> VarianceScaling().fit(Normal([0.0, 0.0], 1.0), [2.0, -2.0]).scale_
        2.0
    """

    tasks = ("regression",)

    def _fit(self, p: Continuous, y: Any) -> None:
        errors = match_shape(y, p.mean.shape, "y") - p.mean
        scale = np.sqrt(np.mean(errors**2 / p.variance, axis=0))  # the answer for a normal
        if not np.all(scale > 0):
            raise InputError("Every target equals its prediction. Calibrate on held-out rows.")
        if not isinstance(p, Normal):
            best = [_refined(p, errors, k, start) for k, start in enumerate(np.ravel(scale))]
            scale = np.reshape(best, scale.shape)
        self.scale_ = scale if scale.ndim else float(scale)

    def _transform(self, p: Continuous) -> Continuous:
        return p.affine(self.scale_, (1 - self.scale_) * p.mean)


def _refined(p: Continuous, errors: Array, output: int, start: float) -> float:
    def loss(log_scale: float) -> float:
        logs = p.marginal_log_prob(p.mean + errors / math.exp(log_scale))
        return log_scale - float(logs.reshape(len(p), -1)[:, output].mean())

    bounds = (math.log(start) - 3, math.log(start) + 3)
    return math.exp(
        minimize_scalar(loss, bounds=bounds, method="bounded", options={"xatol": 1e-8}).x
    )
