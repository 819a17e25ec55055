"""The rules for the noise. Each gives λ, the factor on its variance, at a ridge."""

import math
from collections.abc import Callable

import numpy as np

from uqcompare.curvature.tuning import Tuning

NoiseRule = Callable[[Tuning, float], float]


def widening(count: float) -> float:
    """A factor on a variance that was fitted to so many values, much as Student's t would give."""
    return count / max(count - 4, count / 2)


def known(tuning: Tuning, ridge: float) -> float:
    """The noise is given, or there is none."""
    return 1.0


def residual(tuning: Tuning, ridge: float) -> float:
    """The paper's RSS/N."""
    return tuning.rss / tuning.design.observations


def unbiased(tuning: Tuning, ridge: float) -> float:
    """RSS/(N - γ), which allows for the parameters spent."""
    return tuning.rss / max(tuning.design.observations - tuning.spectrum.effective(ridge), 1e-9)


def validation(tuning: Tuning, ridge: float) -> float:
    """What suits the held-out rows, widened for their number.

    It is never below RSS/N: with more parameters than rows, held-out rows alone cannot tell the
    noise from the prior's variance.
    """
    scales, weight = tuning.held_out_scales
    best = float(np.interp(ridge, tuning.ridges, scales))
    return max(best, residual(tuning, ridge)) * widening(weight * tuning.design.likelihood.rank)


def left_out(tuning: Tuning, ridge: float) -> float:
    """The geometric mean of :func:`unbiased` and what leaving each row out would show.

    On nearly interpolating networks the first runs low and the second high.
    """
    design, spectrum, pooled = tuning.design, tuning.spectrum, unbiased(tuning, ridge)
    if spectrum.effective(ridge) < 0.05 * design.observations:  # one row changes next to nothing
        return pooled
    total, inverse = 0.0, 1 / (spectrum.values + ridge)
    solution = tuning.regression[0] * inverse
    for part in design.parts(len(inverse)):
        jacobian, targets = tuning.linear_rows(part)
        coordinates = spectrum.basis.coordinates(jacobian)
        leverage = coordinates.quadratic([inverse], joint=False).T
        misfit = targets - coordinates.times(solution)
        total += float((misfit.square() / (1 - leverage).clamp_min(1e-12)).sum())
    return math.sqrt(pooled * max(total, tuning.rss) / design.observations)
