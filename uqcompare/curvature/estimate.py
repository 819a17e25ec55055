"""From a trained network and its rows to a parameter covariance, in the form asked for."""

import warnings
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from uqcompare.curvature import tuning
from uqcompare.curvature.design import Design
from uqcompare.curvature.linearised import Linearised
from uqcompare.curvature.posterior import Cholesky, Dense, Posterior, Spectrum
from uqcompare.curvature.pseudo_inverse import pseudo_inverse
from uqcompare.curvature.sandwich import sandwich
from uqcompare.curvature.structures import EXACT, Plan, choose
from uqcompare.errors import DivergenceError, InputError, UncertaintyWarning
from uqcompare.networks.likelihoods import Gaussian, Likelihood
from uqcompare.networks.rows import Rows

SAMPLE_ROWS = 512


@dataclass
class Request:
    """What is given, and what is left to choose."""

    prior: float | Tensor | None
    """A precision, one for each parameter, or None to choose one."""
    noise: Tensor | None
    """The known noise variances (K,), or None to estimate them."""
    count_parameters: bool
    """Whether the estimated noise is RSS/(N - γ), or the paper's RSS/N."""
    sandwich: bool
    exact_hessian: bool
    structure: str
    memory: float
    work: float


@dataclass
class Estimate:
    """A fitted Fisher variance. A row's noise is ``scale`` times the likelihood's at ``noise``."""

    model: Linearised
    posterior: Posterior
    noise: Tensor
    scale: float
    prior: Tensor
    structure: str
    effective: float | None
    informed: Tensor | None = None
    """For the pseudo-inverse, a basis of the directions that the rows informed, if not all."""


def estimate(
    model: Linearised,
    likelihood: Likelihood,
    request: Request,
    rows: Rows,
    validation: Rows | None = None,
    floor: Tensor | None = None,
) -> Estimate:
    """Compute the covariance. ``floor`` is the least noise that a variance head may give."""
    count, errors = _squared_errors(model, likelihood, rows, floor)
    if floor is not None:
        noise = floor
    elif request.noise is not None:
        noise = request.noise
    else:  # only the outputs' ratios matter here; λ sets the level
        spread = _squared_errors(model, likelihood, validation, None)[1] if validation else errors
        noise = spread / spread.mean() if (spread > 0).all() else torch.ones_like(spread)
    design = Design(model, likelihood, noise.to(errors), rows, count)
    rss = max(float((errors if floor is not None else errors / design.noise).sum()), 1e-200)

    scale: float | None = None
    if request.noise is not None or not isinstance(likelihood, Gaussian):
        scale = 1.0
    elif not request.count_parameters:
        scale = rss / design.equations

    plain = not isinstance(request.prior, Tensor) and request.prior == 0
    dense = request.sandwich or isinstance(request.prior, Tensor)
    forms = ["pseudo_inverse"] if plain else ["parameter_space"] if dense else EXACT
    plan = choose(design, request.structure, forms, request.memory, request.work)
    fit = _plain if plain else _regularised
    result = fit(plan, request, rss, scale, validation)
    if request.sandwich:
        basis, (weights,) = result.posterior.basis, result.posterior.weights
        assert isinstance(basis, Dense)
        root = basis.matrix * weights.sqrt()
        root = sandwich(plan.design, root, result.prior, result.scale, request.exact_hessian)
        result.posterior = Posterior(Dense(root), [root.new_ones(root.shape[1])])
    return result


def _plain(
    plan: Plan, request: Request, rss: float, scale: float | None, validation: Rows | None
) -> Estimate:
    design = plan.design
    root, informed = pseudo_inverse(design)
    rank, ones = root.shape[1], root.new_ones(root.shape[1])
    if scale is None and validation:
        _, scale = tuning.by_validation(
            design, validation, [lambda: Posterior(Dense(root), [ones])], None
        )
    elif scale is None:
        _check_spare_rows(design, rank)
        scale = rss / (design.equations - rank)
    posterior = Posterior(Dense(root), [scale * ones])
    prior = root.new_zeros(())
    return Estimate(design.model, posterior, design.noise, scale, prior, str(plan), rank, informed)


def _regularised(
    plan: Plan, request: Request, rss: float, scale: float | None, validation: Rows | None
) -> Estimate:
    design, given = plan.design, request.prior
    each = given if isinstance(given, Tensor) else None
    if (
        given is not None
        and scale is not None
        and plan.form == "parameter_space"
        and not request.sandwich
    ):
        # Nothing to choose, so a Cholesky factor will do, at a tenth of the cost of eigenvectors.
        precision = design.gram().div_(scale)
        precision.diagonal().add_(given)
        factor, failed = torch.linalg.cholesky_ex(precision.T, upper=True)  # LAPACK's own layout
        if not failed:
            posterior = Posterior(Cholesky(factor.T), [factor.new_ones(1)])
            prior = torch.as_tensor(given, dtype=factor.dtype, device=factor.device)
            return Estimate(design.model, posterior, design.noise, scale, prior, str(plan), None)

    spectrum = plan.spectrum(each)
    level = 1.0 if isinstance(given, Tensor) else given
    if validation and (level is None or scale is None):
        ridge, scale = _on_validation(
            spectrum, design, validation, level, scale, least=rss / design.equations
        )
    elif level is None:
        ridge, scale = _on_training(spectrum, plan, rss, scale)
    else:
        if scale is None:
            scale = tuning.noise_for_prior(spectrum, level, rss, design.equations)
            if each is None:
                _check_spare_rows(design, spectrum.effective(level * scale))
        ridge = level * scale
    prior = spectrum.values.new_tensor(ridge / scale) if each is None else each
    posterior, effective = spectrum.posterior(ridge, scale), spectrum.effective(ridge)
    return Estimate(design.model, posterior, design.noise, scale, prior, str(plan), effective)


def _on_validation(
    spectrum: Spectrum,
    design: Design,
    rows: Rows,
    prior: float | None,
    scale: float | None,
    **limits: float,
) -> tuple[float, float]:
    ridges = tuning.ridge_grid(spectrum)
    scales = None if scale is None else [scale] * len(ridges)
    if prior is not None:  # then the ridge and the noise move together, around the held-out error
        count, errors = _squared_errors(design.model, design.likelihood, rows, design.noise)
        scales = [float(errors.mean()) / count * 10 ** (i / 20) for i in range(4, -81, -1)]
        ridges = [prior * each for each in scales]
    candidates = [partial(spectrum.posterior, ridge, 1.0) for ridge in ridges]
    best, scale = tuning.by_validation(design, rows, candidates, scales, **limits)
    return ridges[best], scale


def _on_training(
    spectrum: Spectrum, plan: Plan, rss: float, scale: float | None
) -> tuple[float, float]:
    design = plan.design
    if not isinstance(design.likelihood, Gaussian):
        # The evidence makes a well-trained classifier timid. Its training rows cannot show the
        # best prior, but they do show one too weak: one that costs them more than sampling noise.
        rows, cost = design.rows.spaced(SAMPLE_ROWS), design.count**-0.5
        ridge, _ = _on_validation(spectrum, design, rows, None, 1.0, loss_per_row=cost)
        return max(ridge, tuning.by_evidence(spectrum, design, rss, scale)[0]), 1.0
    tune = tuning.by_residuals if plan.form in EXACT else tuning.by_evidence
    ridge, scale = tune(spectrum, design, rss, scale)
    share = spectrum.effective(ridge) / design.equations
    if not plan.exact or share > 0.5:
        cause = (
            f"it spends {share:.0%} as many parameters as there are training values"
            if plan.exact
            else f"the {plan} structure cannot tell how closely it follows its training rows"
        )
        warnings.warn(
            f"These intervals may be too narrow, because the network may have overfitted: {cause}. "
            "Give it held-out rows: validation=(X_val, y_val), or a validation_fraction above 0.",
            UncertaintyWarning,
            stacklevel=2,
        )
    return ridge, scale


def _squared_errors(
    model: Linearised, likelihood: Likelihood, rows: Rows, noise: Tensor | None
) -> tuple[int, Tensor]:
    """Count the rows, and sum each target's squared residuals, whitened if there is a noise."""
    count, total = 0, torch.zeros(1, dtype=torch.float64, device=model.theta.device)
    for x, y in rows.blocks(model.network.row_cost):
        count += len(x)
        if isinstance(likelihood, Gaussian):
            outputs = model.outputs(x)
            squares = (y - likelihood.mean(outputs)).square()
            variance = 1 if noise is None else likelihood.variance(outputs, noise)
            total = total + (squares / variance).sum(dim=0)
    if not (total.isfinite().all() and model.theta.isfinite().all()):
        raise DivergenceError(
            "The network's weights or outputs are not finite. Train it again, with a lower "
            "learning rate or scaled inputs."
        )
    return count, total


def _check_spare_rows(design: Design, effective: float) -> None:
    if design.equations - effective < 1:
        raise InputError(
            f"The network spends {effective:.1f} parameters on {design.equations} training values, "
            "which leaves none to estimate the noise from. Give Fisher(noise_variance=...), "
            "validation rows, or a larger prior_precision."
        )
