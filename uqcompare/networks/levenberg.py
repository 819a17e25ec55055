"""Levenberg-Marquardt over a stack, in float64, with the prior and noise chosen by evidence."""

from dataclasses import dataclass, fields
from typing import Self

import torch
from torch import Tensor

from uqcompare.arrays import blocks
from uqcompare.linalg import add_lower_gram, mirrored
from uqcompare.networks.base import Network, cast
from uqcompare.networks.likelihoods import Gaussian, Likelihood
from uqcompare.progress import track

JACOBIAN_BLOCK = 2**20  # numbers in one block of Jacobian rows
RETRIES = 8  # dampings to try on one curvature
TOLERANCE = 1e-4  # a slice has converged when a step gains less log posterior than this
PRIOR_RANGE = (1e-4, 1e6)


@dataclass
class State:
    """What Levenberg-Marquardt moves, for each slice."""

    theta: Tensor
    """Parameters (S, d)."""
    prior: Tensor
    """The prior precision of each parameter (S, d)."""
    noise: Tensor
    """Noise variances (S, 1, K)."""

    def take(self, slices: Tensor | slice) -> Self:
        """Copy some slices, in float64."""
        return type(self)(*(getattr(self, f.name)[slices].double().clone() for f in fields(self)))


@dataclass
class LevenbergMarquardt:
    """Damped Gauss-Newton steps on the summed loss plus the prior's penalty.

    The curvature of each step also gives the effective number of parameters γ, and so MacKay's
    updates: γ/|w|² for the prior precision of each weight or bias array, and RSS/(N - γ) for the
    noise.
    """

    network: Network
    likelihood: Likelihood
    steps: int
    learn_prior: bool = False
    learn_noise: bool = False

    @torch.no_grad()
    def run(self, start: State, x: Tensor, y: Tensor) -> State:
        """Refine every slice on its own rows ``x`` (S, n, ...) and ``y`` (S, n, K)."""
        slices, size = start.theta.shape
        per_slice = max(x.shape[1] * self.likelihood.width, size) * size
        groups = blocks(slices, per_slice, JACOBIAN_BLOCK)
        done = [
            self._run(start.take(part), cast(x[part], torch.float64), cast(y[part], torch.float64))
            for part in track(groups, "Refining", len(groups))
        ]
        return State(*(torch.cat([getattr(s, f.name) for s in done]) for f in fields(State)))

    def _run(self, state: State, x: Tensor, y: Tensor) -> State:
        damping = state.theta.new_ones(len(x))
        active = torch.arange(len(x), device=x.device)
        for step in range(self.steps):
            now, rows, targets = state.take(active), x[active], y[active]
            curvature, gradient, outputs = self._linearise(now, rows, targets)
            adapting = (self.learn_prior or self.learn_noise) and step < self.steps - 1
            if adapting:
                rescale = self._update_by_evidence(now, curvature, outputs, targets)
                curvature, gradient = (
                    curvature * rescale[:, None, None],
                    gradient * rescale[:, None],
                )
            curvature.diagonal(dim1=1, dim2=2).add_(now.prior)
            gradient += now.prior * now.theta
            gain, damping[active] = self._step(
                now, rows, targets, outputs, curvature, gradient, damping[active]
            )
            for field in fields(State):
                getattr(state, field.name)[active] = getattr(now, field.name)
            if not self.learn_prior:
                active = active[gain > TOLERANCE]
            if not len(active):
                break
        return state

    def _linearise(self, state: State, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The Gauss-Newton matrix, the gradient and the outputs, from streamed Jacobian rows."""
        slices, size = state.theta.shape
        curvature = state.theta.new_zeros(slices, size, size)
        gradient, parts = torch.zeros_like(state.theta), []
        for rows in blocks(x.shape[1], slices * self.likelihood.width * size, JACOBIAN_BLOCK):
            outputs, jacobian = self.network.jacobian(state.theta, x[:, rows])
            slope = self.likelihood.gradient(outputs, y[:, rows], state.noise)
            gradient += (_flat(slope[..., None]).mT @ _flat(jacobian))[:, 0]
            add_lower_gram(curvature, _flat(self.likelihood.whiten(outputs, state.noise, jacobian)))
            parts.append(outputs)
        return mirrored(curvature), gradient, torch.cat(parts, dim=1)

    def _update_by_evidence(
        self, state: State, curvature: Tensor, outputs: Tensor, y: Tensor
    ) -> Tensor:
        """Update the prior and noise in place; return the factor that this puts on the loss."""
        jitter = 1e-12 * curvature.diagonal(dim1=1, dim2=2) + 1e-12
        factor, failed = torch.linalg.cholesky_ex(curvature + (state.prior + jitter).diag_embed())
        variances = torch.cholesky_inverse(_usable(factor, failed)).diagonal(dim1=1, dim2=2)
        informed = (1 - (state.prior + jitter) * variances).clamp(0, 1)
        informed[failed > 0] = torch.nan
        if self.learn_prior:
            sizes = [*self.network.sizes, state.theta.shape[1] - self.network.size]
            for prior, weights, share in zip(
                *(t.split(sizes, dim=1) for t in (state.prior, state.theta, informed)), strict=True
            ):
                best = share.sum(1, keepdim=True) / weights.square().sum(1, keepdim=True)
                prior.copy_(best.clamp(*PRIOR_RANGE).where(best.isfinite(), prior))
        if not (self.learn_noise and type(self.likelihood) is Gaussian):
            return state.theta.new_ones(len(outputs))
        # Each target's noise moves by one common factor, so the curvature only needs scaling.
        rows = y.shape[1] * y.shape[2]
        relative = (self.likelihood.squared_error(outputs, y) / state.noise).mean(dim=(1, 2))
        change = (relative * rows / (rows - informed.sum(1)).clamp_min(1)).nan_to_num(1)
        state.noise *= change[:, None, None]
        return 1 / change

    def _step(
        self,
        state: State,
        x: Tensor,
        y: Tensor,
        outputs: Tensor,
        curvature: Tensor,
        gradient: Tensor,
        damping: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """Raise each slice's damping until its step helps; return the gains and new dampings."""
        before = self._objective(state, outputs, y)
        gain = torch.zeros_like(before)
        trying = torch.arange(len(x), device=x.device)
        for _ in range(RETRIES):
            trial, mu, slope = state.take(trying), damping[trying], gradient[trying]
            damped = curvature[trying]
            damped.diagonal(dim1=1, dim2=2).add_(mu[:, None])
            factor, failed = torch.linalg.cholesky_ex(damped)
            move = -torch.cholesky_solve(slope[..., None], _usable(factor, failed))[..., 0]
            trial.theta += move
            moved = self.network.forward(trial.theta, x[trying])
            gained = before[trying] - self._objective(trial, moved, y[trying])
            # Nielsen's rule: trust the quadratic model more when it foretold the gain.
            foretold = (move * (mu[:, None] * move - slope)).sum(1) / 2
            relief = (1 - (2 * gained / foretold - 1) ** 3).clamp(1 / 3, 2)
            better = gained > 0
            damping[trying] = mu * relief.where(better, 8)
            state.theta[trying[better]], gain[trying[better]] = trial.theta[better], gained[better]
            trying = trying[~better]
            if not len(trying):
                break
        return gain, damping

    def _objective(self, state: State, outputs: Tensor, y: Tensor) -> Tensor:
        penalty = (state.prior * state.theta.square()).sum(1) / 2
        return self.likelihood.loss(outputs, y, state.noise).sum(1) + penalty


def _flat(derivatives: Tensor) -> Tensor:
    """(S, n, W, d) to (S, W·n, d), which copies nothing in the built-in network's layout."""
    return derivatives.transpose(1, 2).flatten(1, 2)


def _usable(factor: Tensor, failed: Tensor) -> Tensor:
    """Give failed Cholesky factors a huge diagonal, so that their step is next to nothing."""
    if failed.any():
        factor[failed > 0] = 1e100 * torch.eye(factor.shape[1]).to(factor)
    return factor
