"""An equal mixture of members: the answer of ensembles and sampling methods."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import logsumexp

from uqcompare._support.arrays import Array, blocks
from uqcompare._support.errors import InputError
from uqcompare.distributions.components import Components
from uqcompare.distributions.continuous import Continuous, with_diagonal
from uqcompare.distributions.normal import Normal

BLOCK = 2**18


class Shape(NamedTuple):
    """Noise that is not normal, as a weighted sum of normals with mean 0 and variance 1 in all.

    ``weights`` is (members, components, rows), and the others have a last axis of outputs as well.
    An axis of rows or outputs may have length 1.
    """

    weights: Array
    means: Array
    variances: Array

    def take(self, members: slice, rows: Any) -> Self:
        return type(self)(*(p[members][:, :, rows if p.shape[2] > 1 else np.s_[:]] for p in self))


class Mixture(Continuous):
    """An equal mixture of normal predictions for the same rows.

    The aleatoric variance is the mean of the members' own. The epistemic variance is the variance
    of their means plus the mean of their own epistemic variances. Densities, quantiles and scores
    use the mixture itself, never a normal with the same moments. Under a likelihood that is not
    normal, a model's members have that likelihood's noise.

    Examples:
        >>> p = Mixture([Normal([0.0], 2.0), Normal([2.0], 4.0)])
        >>> p.aleatoric_variance, p.epistemic_variance
        (array([10.]), array([1.]))
    """

    def __init__(self, members: Sequence[Normal]) -> None:
        members = list(members)
        if not members or not all(isinstance(member, Normal) for member in members):
            raise InputError("A Mixture takes a list of one or more Normal predictions.")
        shapes = {member.mean.shape for member in members}
        if len(shapes) > 1:
            raise InputError(f"The members' shapes differ: {sorted(shapes)}. Pass the same rows.")
        self._hold(_end_to_end([member._take(None) for member in members]), None)

    @classmethod
    def _of(cls, stack: Normal, shape: Shape | None = None) -> Self:
        """Build from the members' moments, as one normal with a leading axis, and their shape."""
        mixture = cls.__new__(cls)
        mixture._hold(stack, shape)
        return mixture

    @classmethod
    def _joined(cls, parts: Sequence[Any]) -> Self:
        """Gather the members of normals, or of mixtures that are alike."""
        if isinstance(parts[0], Normal):
            return cls(parts)
        shape = parts[0]._shape and Shape(
            *map(np.concatenate, zip(*(part._shape for part in parts), strict=True))
        )
        return cls._of(_end_to_end([part._stack for part in parts]), shape)

    def _hold(self, stack: Normal, shape: Shape | None) -> None:
        self._stack, self._shape, self._count = stack, shape, len(stack.mean)
        self.mean = stack.mean.sum(axis=0) / self._count

    @property
    def members(self) -> list[Any]:
        """Each member's own prediction."""
        if self._shape is None:
            return [self._stack._take(i) for i in range(self._count)]
        return [self._part(slice(i, i + 1), slice(None)) for i in range(self._count)]

    @cached_property
    def variance(self) -> Array:
        epistemic = self.epistemic_variance
        return self.aleatoric_variance if epistemic is None else self.aleatoric_variance + epistemic

    @property
    def aleatoric_variance(self) -> Array:
        return self._stack.aleatoric_variance.sum(axis=0) / self._count

    @property
    def epistemic_variance(self) -> Array | None:
        spread, own = (self._stack.mean - self.mean) ** 2, self._stack.epistemic_variance
        if own is None and self._count == 1 and self._shape is not None:
            return None
        return (spread if own is None else spread + own).sum(axis=0) / self._count

    @property
    def covariance(self) -> Array:
        def of_block(block: Self) -> Array:
            weights, normals = block._normals()
            spread = (normals.mean - block.mean).reshape(*weights.shape, -1)
            within = (normals._take(j).covariance * w[:, None, None] for j, w in enumerate(weights))
            return sum(within, np.einsum("mn,mni,mnj->nij", weights, spread, spread))

        return np.concatenate([of_block(block) for _, block in self._blocks()])

    def to_score(self, y: Array) -> Array:
        return self._each(Components.to_score, y)

    def from_score(self, z: Array | float) -> Array:
        return self._each(Components.from_score, z)

    def marginal_log_prob(self, y: Array) -> Array:
        return self._each(Components.log_prob, y)

    def absolute_error(self, y: Array) -> Array:
        return self._each(Components.absolute_error, y)

    def mean_difference(self) -> Array:
        return self._each(Components.mean_difference)

    def affine(self, scale: Array | float, shift: Array | float) -> Self:
        return self._of(self._stack.affine(scale, shift), self._shape)

    def __getitem__(self, rows: Any) -> Self:
        return self._part(slice(None), self._rows(rows))

    def _widened(self, variance: Array) -> Self:
        return self._of(
            self._stack._widened(variance, self.epistemic_variance is not None), self._shape
        )

    def _model_covariance(self) -> Array:
        return self._of(self._stack).covariance - with_diagonal(
            np.zeros(()), self.aleatoric_variance.reshape(len(self), -1)
        )

    def _nodes(self) -> Array:
        return self._components().nodes().reshape(-1, *self.mean.shape)

    def _cdf_at(self, nodes: Array) -> Array:
        components, flat = self._components(), nodes.reshape(len(nodes), -1)
        parts = blocks(len(flat), components.means.size, BLOCK // 4)
        return np.concatenate([components.cdf(flat[part]) for part in parts]).reshape(nodes.shape)

    def _joint_log_prob(self, y: Array) -> Array:
        if self.mean.ndim == 1:
            return self.marginal_log_prob(y)
        found = np.empty(len(self))
        for rows, block in self._blocks():
            weights, normals = block._normals()
            logs = [normals._take(j)._joint_log_prob(y[rows]) for j in range(len(weights))]
            found[rows] = logsumexp(logs, 0, weights)
        return found

    def _sample(self, count: int, rng: np.random.Generator) -> Array:
        draws = np.empty((count, *self.mean.shape))
        for rows, block in self._blocks():
            weights, normals = block._normals()
            edges, index = weights.cumsum(axis=0)[:-1], np.arange(len(block))
            for draw in draws:
                chosen = (rng.random(len(block)) > edges).sum(axis=0)
                draw[rows] = normals._take((chosen, index))._sample(1, rng)[0]
        return draws

    def _part(self, members: slice, rows: Any) -> Self:
        shape = self._shape and self._shape.take(members, rows)
        return self._of(self._stack._take((members, rows)), shape)

    def _blocks(self) -> Iterator[tuple[slice, Self]]:
        components = self._count * (self._shape.weights.shape[1] if self._shape else 1)
        for rows in blocks(len(self), components * self.mean[0].size, BLOCK):
            yield rows, self._part(slice(None), rows)

    def _normals(self) -> tuple[Array, Normal]:
        """The weights (J, n) of every member's every component, and those as one stack."""
        stack = self._stack
        if self._shape is None:
            return np.broadcast_to(1 / self._count, (self._count, len(self))), stack
        weights, means, variances = self._shape
        each, flat = weights.shape[1], (-1, *self.mean.shape)
        centre, noise = (
            a.reshape(self._count, 1, len(self), -1) for a in (stack.mean, stack.aleatoric_variance)
        )
        normals = Normal._unchecked(
            (centre + np.sqrt(noise) * means).reshape(flat),
            (noise * variances).reshape(flat),
            None if stack.epistemic is None else stack.epistemic.repeat(each, axis=0),
        )
        weights = np.broadcast_to(weights / self._count, (self._count, each, len(self)))
        return weights.reshape(-1, len(self)), normals

    def _components(self) -> Components:
        weights, normals = self._normals()
        means, stds = (a.reshape(len(weights), -1) for a in (normals.mean, normals.std))
        return Components(weights.repeat(self.mean[0].size, axis=1), means, stds)

    def _each(self, compute: Callable[..., Array], *values: Array | float) -> Array:
        """Compute something of each output by itself, in bounded memory."""
        found = np.empty(self.mean.shape)
        for rows, block in self._blocks():
            flat = (np.broadcast_to(v, self.mean.shape)[rows].ravel() for v in values)
            found[rows] = compute(block._components(), *flat).reshape(block.mean.shape)
        return found


def _end_to_end(stacks: list[Normal]) -> Normal:
    """Join stacks of members, with the most general form of epistemic part that any has."""
    means = np.concatenate([stack.mean for stack in stacks])
    noise = np.concatenate([stack.aleatoric_variance for stack in stacks])
    if all(stack.epistemic is None for stack in stacks):
        return Normal._unchecked(means, noise, None)
    parts = [np.zeros(s.mean.shape) if s.epistemic is None else s.epistemic for s in stacks]
    if any(part.ndim == 4 for part in parts):
        parts = [part if part.ndim == 4 else with_diagonal(np.zeros(()), part) for part in parts]
    return Normal._unchecked(means, noise, np.concatenate(parts))
