"""What the rules for the prior and the noise may ask about a trained network and its rows."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy.optimize import brentq
from torch import Tensor

from uqcompare._support.arrays import Array
from uqcompare._support.errors import InputError
from uqcompare.curvature.design import Design, Part, whiten
from uqcompare.curvature.jacobian import Jacobian
from uqcompare.curvature.posterior import Spectrum
from uqcompare.curvature.structures import EXACT, Plan
from uqcompare.data.batches import Batches

DECADES = 12  # how far below G's largest eigenvalue a ridge may lie
WIDEST_JOINT = 100  # with more outputs than this, their correlations are left out


@dataclass
class Tuning:
    """Everything here is computed when a rule first asks for it."""

    plan: Plan
    held: Batches | None
    unit: Tensor | None = None
    """A prior precision for each parameter, of which a ridge is then a multiple."""

    @property
    def design(self) -> Design:
        return self.plan.design

    @property
    def validation(self) -> Batches:
        if self.held is None:
            raise InputError(
                "prior_precision='validation' needs held-out rows. Pass validation=(X_val, y_val) "
                "or a validation_fraction above 0, or leave prior_precision out."
            )
        return self.held

    @cached_property
    def spectrum(self) -> Spectrum:
        return self.plan.spectrum(self.unit)

    @cached_property
    def rss(self) -> float:
        """The sum of the training rows' squared residuals, at λ = 1."""
        model = self.design.model
        blocks = self.design.batches.blocks(model.network.row_cost)
        squares = (self.design.residuals(rows, model.outputs(rows.x)).square() for rows in blocks)
        return max(sum(float(part.sum()) for part in squares), 1e-200)

    @cached_property
    def ridge_range(self) -> tuple[float, float]:
        top = max(float(self.spectrum.values.max()), 1e-200)
        return top * 10.0**-DECADES, top

    @cached_property
    def ridges(self) -> Array:
        """Ridges to try on rows, four to a decade, weakest first. The pseudo-inverse has only 0."""
        if self.plan.form == "pseudo_inverse":
            return np.zeros(1)
        return self.ridge_range[0] * 10 ** (np.arange(4 * (DECADES + 2) + 1) / 4)

    @cached_property
    def held_out_scales(self) -> tuple[Array, float]:
        """The λ that suits the held-out rows at each of the ridges, and their summed weight."""
        design, squares, weight = self.design, np.zeros(len(self.ridges)), 0.0
        for part in self._parts(self.validation):
            errors = design.residuals(part.rows, part.outputs).T.square()
            jacobian = whiten(design.likelihood, design.noise, part.outputs, part.jacobian)
            squares += [float((errors / (1 + v)).sum()) for v in self._covariances(jacobian, False)]
            weight += float(part.rows.weight.sum())
        return squares / (weight * design.likelihood.rank), weight

    def losses(self, batches: Batches, scales: list[float]) -> tuple[Array, float]:
        """Some rows' summed loss at each of the ridges with its λ, and their summed weight."""
        likelihood, total, weight = self.design.likelihood, np.zeros(len(self.ridges)), 0.0
        noises = [likelihood.rescale(self.design.noise, scale) for scale in scales]
        for rows, outputs, jacobian in self._parts(batches):
            covariances = self._covariances(jacobian, likelihood.size <= WIDEST_JOINT)
            for i, covariance in enumerate(covariances):
                each = likelihood.propagated_loss(
                    outputs, scales[i] * covariance, rows.y, noises[i]
                )
                total[i] += float((each * rows.weight).sum())
            weight += float(rows.weight.sum())
        return total, weight

    @property
    def regresses(self) -> bool:
        """Whether the linearised network can be refitted here, as a ridge regression."""
        return self.design.likelihood.noisy and self.plan.form in EXACT

    @cached_property
    def regression(self) -> tuple[Tensor, float]:
        """Jᵀt on the spectrum's axes, and tᵀt, for the linearised network's targets t = ε + Jθ."""
        design, theta = self.design, self.design.model.vector()
        pulled, total = torch.zeros_like(theta), 0.0
        for part in design.parts():
            jacobian, targets = self.linear_rows(part)
            pulled += jacobian.pull(targets)
            total += float(targets.square().sum())
        as_row = Jacobian.of_columns(pulled[:, None, None], design.sample.shapes)
        return self.spectrum.basis.coordinates(as_row).columns().flatten(), total

    def linear_rows(self, part: Part) -> tuple[Jacobian, Tensor]:
        """Some rows of that regression: J, and t."""
        jacobian = self.design.whiten(part)
        fit = jacobian.times(self.design.model.vector())
        return jacobian, self.design.residuals(part.rows, part.outputs) + fit

    def _parts(self, batches: Batches) -> Iterator[Part]:
        return self.design.parts(self.spectrum.eigenvalues[0].numel(), batches)

    def _covariances(self, jacobian: Jacobian, joint: bool) -> Iterator[Tensor]:
        coordinates = self.spectrum.basis.coordinates(jacobian)
        for ridge in self.ridges.tolist():
            yield self.spectrum.posterior(ridge, 1.0).covariance(jacobian, joint, coordinates)


def crossing(rising: Callable[[float], float], low: float, high: float) -> float:
    """Where a rising function of a positive number passes 0, or the nearer end of the range."""
    if rising(low) >= 0:
        return low
    if rising(high) <= 0:
        return high
    return math.exp(brentq(lambda t: rising(math.exp(t)), math.log(low), math.log(high)))
