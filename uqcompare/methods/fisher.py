"""The analytic Fisher variance of Malmström, Skog, Axehill and Gustafsson (2020)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from uqcompare.arrays import to_numpy
from uqcompare.curvature.estimate import Request, estimate
from uqcompare.curvature.linearised import Linearised
from uqcompare.curvature.structures import STRUCTURES
from uqcompare.errors import InputError, check_choice, check_count, check_range
from uqcompare.methods.base import Method, Predictor, Setup, Trained, check_converged
from uqcompare.methods.propagated import Propagated
from uqcompare.networks.adam import train_adam
from uqcompare.networks.base import Network
from uqcompare.networks.levenberg import LevenbergMarquardt, State
from uqcompare.networks.likelihoods import Gaussian, Heteroscedastic, Likelihood
from uqcompare.networks.rows import Rows
from uqcompare.networks.slices import Problem, Slices
from uqcompare.networks.training import Training
from uqcompare.progress import track

WARM_UP_DECAY = 0.1  # weak, because the evidence raises a prior sooner than it lowers one
ADAM_DECAY = 1.0
# Budgets in multiplications, at some 3e10 a second on one core.
LM_STEP_WORK = 2.5e10
TRAINED_HERE_WORK = 1e11  # a comparison does this many times over
ATTACHED_WORK = 2e12


@dataclass
class Fisher(Method):
    """One network, with the covariance Σ of its parameters passed through its Jacobian j.

    The epistemic variance is j(x)ᵀ Σ j(x), with Σ = (JᵀJ/λ + A)⁻¹ summed over the training rows.
    For classes, the normal distribution that this gives the logits passes through the softmax.

    Args:
        prior_precision: A. ``"evidence"`` chooses it from the data; 0 gives the paper's
            pseudo-inverse, Σ = λ (JᵀJ)⁺. It refers to the parameters of ``model.network_``.
        noise_variance: λ, in the target's units: a number, or one for each output.
            ``"estimate"`` allows for the parameters spent, as in RSS/(N - γ); ``"residual"`` is the
            paper's RSS/N.
        covariance: ``"model"``, or ``"sandwich"`` for a wrong model or unequal noise.
        structure: ``"full"``, ``"kronecker"``, ``"last_layer"`` or ``"diagonal"``. ``"auto"`` takes
            the most exact one that fits the memory budget and a bound on the work.
        hessian: For the sandwich, ``"gauss_newton"`` or ``"exact"``.
        memory_budget: The most GB that the curvature may take.
        samples: For classes, how many draws of the logits the softmax is averaged over.
    """

    prior_precision: float | str = "evidence"
    noise_variance: float | Sequence[float] | str = "estimate"
    covariance: str = "model"
    structure: str = "auto"
    hessian: str = "gauss_newton"
    memory_budget: float = 2.0
    samples: int = 64
    name = "fisher"

    def check(self) -> None:
        if self.prior_precision != "evidence":
            check_range(
                "prior_precision, unless it is 'evidence',", self.prior_precision, closed=True
            )
        if isinstance(self.noise_variance, str):
            check_choice("noise_variance", self.noise_variance, ["estimate", "residual"])
        else:
            for variance in to_numpy(self.noise_variance).ravel().tolist():
                check_range("noise_variance", variance)
        check_choice("covariance", self.covariance, ["model", "sandwich"])
        check_choice("structure", self.structure, STRUCTURES)
        check_choice("hessian", self.hessian, ["gauss_newton", "exact"])
        check_range("memory_budget", self.memory_budget)
        check_count("samples", self.samples, 2)

    def default_likelihood(self) -> str:
        return "gaussian"

    def default_training(self, network: Network, likelihood: Likelihood, rows: int) -> Training:
        work = network.size**2 * (rows * likelihood.width + 3 * network.size)
        # For classes the evidence picks too weak a prior, and the probabilities come out timid.
        affordable = isinstance(likelihood, Gaussian) and work <= LM_STEP_WORK
        return Training(optimizer="lm" if affordable else "adam")

    def fit(self, problems: Sequence[Problem], setup: Setup) -> Sequence[Predictor]:
        return self.fit_members(problems, setup, 1)

    def attach(self, trained: Trained) -> Predictor:
        return self.attach_to(*trained.only(), trained)

    def attach_to(self, network: Network, theta: Tensor, trained: Trained) -> Predictor:
        """Compute the variance of one trained network."""
        likelihood = trained.likelihood
        model = Linearised.of(network, theta, likelihood.size, trained.rows.first)
        request = self._request(likelihood, 1.0, ATTACHED_WORK)
        fitted = estimate(model, likelihood, request, trained.rows, trained.validation)
        return Propagated.of(fitted, likelihood, self.samples, trained.rows)

    def fit_members(
        self, problems: Sequence[Problem], setup: Setup, members: int
    ) -> list[Predictor]:
        """Fit some networks for each problem.

        Adam with early stopping finds a smooth fit. A few Levenberg-Marquardt steps on all rows,
        with the prior and noise moved by the evidence, then sharpen it. Run from a random start to
        convergence, the evidence overfits noisy data. Where Adam trains alone, the validation rows
        choose the prior and noise.
        """
        network, likelihood, training = setup.network, setup.likelihood, setup.training
        lm = training.optimizer == "lm"
        requests = [self._request(likelihood, p.scale, TRAINED_HERE_WORK) for p in problems]
        given = requests[0].prior
        decay = (
            setup.weight_decay(WARM_UP_DECAY if lm else ADAM_DECAY)
            if given is None
            else float(given)
        )
        data = Slices.of(problems, members, training.validation_fraction)
        theta = train_adam(network, likelihood, data, training, decay)
        check_converged(theta)
        residual = setup.residual_noise(theta, data)

        fitted: list[Predictor] = []
        for i in track(range(len(data)), "Curvature", len(data)):
            problem, request, vector = problems[i // members], requests[i // members], theta[i]
            if lm:
                start = State(
                    theta[i, None], torch.full_like(theta[i, None], decay), residual[i, None]
                )
                vector, request = self._refine(start, problem, request, setup)
                rows, held = Rows.of(problem.x, problem.y), None
            else:
                rows = Rows.of(data.x[data.rows[i]], data.y[data.rows[i]])
                held = (
                    Rows.of(data.x[data.held[i]], data.y[data.held[i]])
                    if data.held.numel()
                    else None
                )
            floor = None
            if isinstance(likelihood, Heteroscedastic):
                floor = setup.noise(vector[None], data.take([i]))[0, 0]
            model = Linearised.of(network, vector, likelihood.size, problem.x)
            result = estimate(model, likelihood, request, rows, held, floor)
            fitted.append(Propagated.of(result, likelihood, self.samples, rows))
        return fitted

    def _refine(
        self, start: State, problem: Problem, request: Request, setup: Setup
    ) -> tuple[Tensor, Request]:
        if request.noise is not None:
            start.noise = request.noise.to(start.noise)[None, None]
        optimiser = LevenbergMarquardt(
            setup.network,
            setup.likelihood,
            setup.training.lm_steps,
            learn_prior=request.prior is None,
            learn_noise=request.noise is None and self.prior_precision != 0,
        )
        end = optimiser.run(start, problem.x[None], problem.y[None])
        if request.prior is None:
            theta, prior = end.theta[0, : setup.network.size], end.prior[0, : setup.network.size]
            # Only the full structure can hold one precision per array; others get their blend.
            blend = float((prior * theta.square()).sum() / theta.square().sum())
            request = replace(request, prior=prior if self.structure in ("auto", "full") else blend)
        return end.theta[0].to(start.theta), request

    def _request(self, likelihood: Likelihood, scale: Tensor | float, work: float) -> Request:
        noise = None
        if not isinstance(self.noise_variance, str):
            if type(likelihood) is not Gaussian:
                raise InputError(
                    f"noise_variance is one number for all rows, which the {likelihood.name} "
                    "likelihood does not have. Leave it out."
                )
            given = torch.tensor(to_numpy(self.noise_variance), dtype=torch.float64).flatten()
            if len(given) not in (1, likelihood.size):
                raise InputError(
                    f"noise_variance needs 1 or {likelihood.size} numbers, not {len(given)}."
                )
            noise = (given / scale**2).expand(likelihood.size)
        return Request(
            prior=None if isinstance(self.prior_precision, str) else float(self.prior_precision),
            noise=noise,
            count_parameters=noise is not None or self.noise_variance != "residual",
            sandwich=self.covariance == "sandwich",
            exact_hessian=self.hessian == "exact",
            structure=self.structure,
            memory=self.memory_budget,
            work=work,
        )
