"""From a trained network and its rows to a parameter covariance, in the form asked for."""

import warnings
from dataclasses import dataclass

import torch
from torch import Tensor

from uqcompare._support.errors import DivergenceError, InputError, UncertaintyWarning
from uqcompare.curvature import noise as noise_rules
from uqcompare.curvature import priors
from uqcompare.curvature.design import Design
from uqcompare.curvature.linearised import Linearised
from uqcompare.curvature.noise import NoiseRule
from uqcompare.curvature.posterior import Cholesky, Dense, Posterior
from uqcompare.curvature.priors import Given, PriorRule
from uqcompare.curvature.sandwich import sandwich
from uqcompare.curvature.structures import EXACT, Plan, choose
from uqcompare.curvature.tuning import Tuning
from uqcompare.data.batches import Batches
from uqcompare.likelihoods.base import Likelihood, Noise


@dataclass
class Request:
    """The rules to use (None is the one that suits the rows), and the form of the answer."""

    prior: PriorRule | None
    noise: NoiseRule | None
    sandwich: bool
    exact_hessian: bool
    structure: str
    memory: float
    work: float


@dataclass
class Estimate:
    """A fitted Fisher variance."""

    model: Linearised
    posterior: Posterior
    noise: Noise
    prior: Tensor
    structure: str
    informed: Tensor | None = None
    """For the pseudo-inverse, a basis of the directions that the rows informed, if not all."""


def estimate(
    model: Linearised,
    likelihood: Likelihood,
    noise: Noise,
    request: Request,
    batches: Batches,
    held: Batches | None = None,
) -> Estimate:
    """Compute the covariance. The rules set the level of ``noise``, unless that is known."""
    noise = {name: part.to(model.theta.device, torch.float64) for name, part in noise.items()}
    if not all(part.isfinite().all() for part in (model.theta, *noise.values())):
        raise DivergenceError(
            "The network's weights or outputs are not finite. Train it again, with a lower "
            "learning rate or scaled inputs."
        )
    weights = torch.cat([rows.weight for rows in batches.each()])
    design = Design(model, likelihood, noise, batches, len(weights), float(weights.sum()))
    given = request.prior if isinstance(request.prior, Given) else None
    plan = _plan(design, request, given)
    tuning = Tuning(plan, held, given.each if given and plan.whole_matrix else None)
    prior_rule = request.prior or _usual_prior(tuning)
    noise_rule = request.noise or _usual_noise(tuning, prior_rule)
    noise_rule = noise_rule if likelihood.noisy else noise_rules.known

    ridge = prior_rule(tuning, noise_rule)
    scale = noise_rule(tuning, ridge)
    prior = design.zeros() + ridge / scale if tuning.unit is None else tuning.unit
    if given and not request.sandwich and (factor := _cholesky(tuning, prior, scale)) is not None:
        posterior, informed = Posterior(Cholesky(factor), [factor.new_ones(1)]), None
    else:
        _check_spent(tuning, ridge, given, noise_rule)
        posterior, informed = tuning.spectrum.posterior(ridge, scale), tuning.spectrum.informed
    if request.sandwich:
        assert isinstance(posterior.basis, Dense)
        root = posterior.basis.matrix * posterior.weights[0].sqrt()
        root = sandwich(plan.design, root, prior, scale, request.exact_hessian)
        posterior = Posterior(Dense(root), [root.new_ones(root.shape[1])])
    noise = likelihood.rescale(noise, scale)
    return Estimate(plan.design.model, posterior, noise, prior, str(plan), informed)


def _plan(design: Design, request: Request, given: Given | None) -> Plan:
    flat = given is not None and given.precision == 0
    forms = ["pseudo_inverse"] if flat else ["parameter_space"] if request.sandwich else EXACT
    if given and given.each is not None and request.structure in ("auto", "full"):
        whole = Plan(design, "parameter_space")
        if whole.cost()[0] <= request.memory:
            return whole
    return choose(design, request.structure, forms, request.memory, request.work)


def _usual_prior(tuning: Tuning) -> PriorRule:
    if tuning.held:
        return priors.validation
    if tuning.design.likelihood.noisy and not tuning.regresses:
        return priors.evidence
    return priors.training


def _usual_noise(tuning: Tuning, prior: PriorRule) -> NoiseRule:
    if tuning.held:
        return noise_rules.validation
    if prior is priors.training and tuning.regresses:
        return noise_rules.left_out
    return noise_rules.unbiased


def _cholesky(tuning: Tuning, prior: Tensor, scale: float) -> Tensor | None:
    """Where no rule has needed eigenvectors, a Cholesky factor does at a tenth of their cost."""
    if tuning.plan.form != "parameter_space" or "spectrum" in vars(tuning):
        return None
    precision = tuning.design.gram().div_(scale)
    precision.diagonal().add_(prior)
    factor, failed = torch.linalg.cholesky_ex(precision.T, upper=True)  # LAPACK's own layout
    return None if failed else factor.T


def _check_spent(tuning: Tuning, ridge: float, given: Given | None, noise: NoiseRule) -> None:
    """Refuse, or warn of, a noise or a prior that rests on too few spare training values."""
    plan, values = tuning.plan, tuning.design.observations
    effective = tuning.spectrum.effective(ridge)
    if given and given.each is None and noise is noise_rules.unbiased and values - effective < 1:
        raise InputError(
            f"The network spends {effective:.1f} parameters on {values:.0f} training values, "
            "which leaves none to estimate the noise from. Give Fisher(noise_variance=...), "
            "validation rows, or a larger prior_precision."
        )
    unchecked = tuning.design.likelihood.noisy and not (given or tuning.held)
    if unchecked and (not plan.exact or effective > values / 2):
        cause = (
            f"it spends {effective / values:.0%} as many parameters as there are training values"
            if plan.exact
            else f"the {plan} structure cannot tell how closely it follows its training rows"
        )
        warnings.warn(
            f"These intervals may be too narrow, because the network may have overfitted: {cause}. "
            "Give it held-out rows: validation=(X_val, y_val), or a validation_fraction above 0.",
            UncertaintyWarning,
            stacklevel=2,
        )
