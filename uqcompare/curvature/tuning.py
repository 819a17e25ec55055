"""Ways to choose the ridge ρ = λA and the noise factor λ for a network that is already trained."""

import math
from collections.abc import Callable, Sequence

import torch
from scipy.optimize import brentq

from uqcompare.curvature.design import Design
from uqcompare.curvature.jacobian import Jacobian
from uqcompare.curvature.posterior import Posterior, Spectrum
from uqcompare.linalg import shared_draws
from uqcompare.networks.likelihoods import Gaussian
from uqcompare.networks.rows import Rows

DECADES = 12  # how far below G's largest eigenvalue a ridge may lie
WIDEST_JOINT = 100  # with more outputs than this, their correlations are left out


def ridge_range(spectrum: Spectrum) -> tuple[float, float]:
    top = max(float(spectrum.values.max()), 1e-200)
    return top * 10.0**-DECADES, top


def crossing(rising: Callable[[float], float], low: float, high: float) -> float:
    """Where a rising function of a positive number passes 0, or the nearer end of the range."""
    if rising(low) >= 0:
        return low
    if rising(high) <= 0:
        return high
    return math.exp(brentq(lambda t: rising(math.exp(t)), math.log(low), math.log(high)))


def noise_for_prior(spectrum: Spectrum, prior: float, rss: float, equations: int) -> float:
    """The λ with λ = RSS / (N - γ), where γ depends on λ through the ridge."""
    least = rss / equations
    return crossing(
        lambda scale: scale * (equations - spectrum.effective(scale * prior)) - rss,
        least,
        least * 1e40,
    )


def by_evidence(
    spectrum: Spectrum, design: Design, rss: float, scale: float | None
) -> tuple[float, float]:
    """MacKay's fixed point, A = γ / |θ|² and λ = RSS / (N - γ), with the weights held still."""
    length = max(float(design.model.vector().square().sum()), 1e-30)

    def balance(ridge: float) -> float:
        effective = spectrum.effective(ridge)
        if scale is not None:
            return ridge * length - effective * scale
        return ridge * length * (design.equations - effective) - effective * rss

    low, high = ridge_range(spectrum)
    ridge = crossing(balance, low, high * 1e6)
    return ridge, scale or rss / max(design.equations - spectrum.effective(ridge), 1e-9)


def by_residuals(
    spectrum: Spectrum, design: Design, rss: float, scale: float | None
) -> tuple[float, float]:
    """Find the ridge that training amounted to, then the noise that rows left out would show.

    The linearised network is a ridge regression on the targets ε + Jθ. The ridge is the one at
    which that regression leaves as much residual as the network does: for a network at the optimum
    of a weight decay, that weight decay; for one stopped early, its equivalent. The spectrum must
    be exact.
    """
    theta = design.model.vector()
    pulled, total = torch.zeros_like(theta), 0.0
    for part in design.parts():
        jacobian = design.whiten(part.outputs, part.jacobian)
        targets = design.residuals(part) + jacobian.times(theta)
        pulled += jacobian.pull(targets)
        total += float(targets.square().sum())
    as_row = Jacobian.of_columns(pulled[:, None, None], design.sample.shapes)
    signal, values = spectrum.basis.coordinates(as_row).columns().flatten(), spectrum.values

    def linear_rss(ridge: float) -> float:
        return total - float((signal.square() * (values + 2 * ridge) / (values + ridge) ** 2).sum())

    ridge = crossing(lambda ridge: linear_rss(ridge) - rss, *ridge_range(spectrum))
    if scale is not None:
        return ridge, scale
    effective = spectrum.effective(ridge)
    pooled = rss / max(design.equations - effective, 1e-9)
    if effective < 0.05 * design.equations:  # then leaving a row out changes next to nothing
        return ridge, pooled

    left_out, weights = 0.0, 1 / (values + ridge)
    for part in design.parts(len(values)):
        jacobian = design.whiten(part.outputs, part.jacobian)
        coordinates = spectrum.basis.coordinates(jacobian)
        misfit = (
            design.residuals(part) + jacobian.times(theta) - coordinates.times(signal * weights)
        )
        leverage = coordinates.quadratic([weights], joint=False).T
        left_out += float((misfit.square() / (1 - leverage).clamp_min(1e-12)).sum())
    # Both estimate λ. On nearly interpolating networks the first runs low and the second high.
    return ridge, math.sqrt(pooled * max(left_out / design.equations, rss / design.equations))


def ridge_grid(spectrum: Spectrum) -> list[float]:
    """Ridges to try on validation rows, four to a decade."""
    low, _ = ridge_range(spectrum)
    return [low * 10 ** (i / 4) for i in range(4 * (DECADES + 2) + 1)]


def by_validation(
    design: Design,
    rows: Rows,
    candidates: Sequence[Callable[[], Posterior]],
    scales: Sequence[float] | None,
    least: float = 1e-300,
    loss_per_row: float | None = None,
) -> tuple[int, float]:
    """Pick the posterior (each built with λ = 1, on one basis) and λ with the best held-out NLL.

    Args:
        design: The training problem.
        rows: Validation rows.
        candidates: Builders of the posteriors to compare, widest first.
        scales: The λ of each candidate, or None to fit it.
        least: The training rows' own λ, which a fitted one may not go below. With more parameters
            than rows, held-out rows alone cannot tell the noise from the prior's variance.
        loss_per_row: How much NLL a wider posterior may cost; by default 0.5 over all rows.
    """
    likelihood, basis = design.likelihood, candidates[0]().basis
    sums = torch.zeros(len(candidates), 2, dtype=torch.float64)  # squared scores; the other terms
    count = 0
    for part in design.parts(sum(w.numel() for w in candidates[0]().weights[:1]), rows):
        count += part.y.numel()
        regression = isinstance(likelihood, Gaussian)
        jacobian = design.whiten(part.outputs, part.jacobian) if regression else part.jacobian
        coordinates = basis.coordinates(jacobian)
        for total, candidate in zip(sums, candidates, strict=True):
            joint = not regression and design.model.width <= WIDEST_JOINT
            covariance = candidate().covariance(jacobian, joint, coordinates)
            if regression:
                total[0] += (design.residuals(part).T.square() / (1 + covariance)).sum().cpu()
                total[1] += covariance.log1p().sum().cpu()
            else:
                logits = shared_draws(part.outputs, covariance, 32)
                losses = likelihood.loss(logits, part.y.expand(len(logits), -1, -1), design.noise)
                total[1] -= 2 * (-losses).logsumexp(dim=0).sum().cpu()
    scale = (sums[:, 0] / count).clamp_min(least) if scales is None else sums.new_tensor(scales)
    deviance = sums[:, 0] / scale + count * scale.log() + sums[:, 1]
    # Familiar rows are often predicted best with no variance at all, which would leave none for
    # unfamiliar ones. So take the widest posterior that the rows cannot tell from the best.
    allowance = 1 if loss_per_row is None else 2 * count * loss_per_row
    best = int((deviance <= deviance.min() + allowance).nonzero()[0])
    # A λ fitted to few rows is itself uncertain; this widens it about as Student's t would.
    widening = count / max(count - 4, count / 2) if scales is None else 1
    return best, float(scale[best]) * widening
