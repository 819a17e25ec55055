"""A user's own method in a comparison."""

import copy
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils.validation import has_fit_parameter

from uqcompare._support.errors import InputError
from uqcompare.data.copies import merged
from uqcompare.data.holdout import spare_for_calibration
from uqcompare.data.rows import Rows
from uqcompare.distributions import Distribution


@dataclass
class Foreign:
    """Anything with ``fit`` and ``predict_distribution``, with the comparison's calibrator."""

    model: Any
    calibrator: Any

    def fit(self, rows: Rows, seed: int) -> "Foreign":
        """Fit a copy, telling it whatever its ``fit`` can be told of the rows."""
        fitted, spared, weighted = (
            Foreign(copy.deepcopy(self.model), None),
            None,
            np.ptp(rows.weight),
        )
        if self.calibrator is not None:
            rows, spared = spare_for_calibration(merged(rows), seed)
        known = {
            "sample_weight": rows.weight if np.ptp(rows.weight) else None,
            "groups": rows.group,
            "time": rows.time,
        }
        told = {
            n: v for n, v in known.items() if v is not None and has_fit_parameter(self.model, n)
        }
        if weighted and not has_fit_parameter(self.model, "sample_weight"):
            warnings.warn("Its fit takes no sample_weight, so it trained without.", stacklevel=2)
        fitted.model.fit(copy.deepcopy(rows.x), rows.y.copy(), **told)
        if spared is not None:
            p = fitted.predict_distribution(spared.x)
            fitted.calibrator = copy.deepcopy(self.calibrator).fit(p, spared.y)
        return fitted

    def predict_distribution(self, X: Any) -> Any:
        p = self.model.predict_distribution(X)
        if not isinstance(p, Distribution):
            raise InputError(
                f"predict_distribution returned a {type(p).__name__}. Return a uq.Normal, "
                "uq.Mixture, uq.Quantiles or uq.Categorical."
            )
        return p if self.calibrator is None else self.calibrator.transform(p)
