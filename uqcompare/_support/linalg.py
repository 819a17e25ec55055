"""Linear algebra that torch lacks."""

from functools import cache
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

PANEL = 128


def add_lower_gram(gram: Tensor, rows: Tensor) -> None:
    """Add ``rowsᵀ rows`` to the lower triangle of ``gram``, skipping most of the other half."""
    size = rows.shape[-1]
    panels = max(1, min(size // PANEL, 16))
    for start, end in pairwise(size * i // panels for i in range(panels + 1)):
        gram[..., start:end, :end] += rows[..., start:end].mT @ rows[..., :end]


def panel_inverses(lower: Tensor) -> list[Tensor]:
    """The inverses of a lower triangular matrix's diagonal blocks, for :func:`solve_lower`."""
    parts = [lower[i : i + PANEL, i : i + PANEL] for i in range(0, len(lower), PANEL)]
    return [torch.linalg.solve_triangular(p, torch.eye(len(p)).to(p), upper=False) for p in parts]


def solve_lower(lower: Tensor, inverses: list[Tensor], columns: Tensor) -> None:
    """Solve in place by halves, all in matrix products, which outrun BLAS's triangular solve."""
    if len(inverses) == 1:
        columns.copy_(inverses[0] @ columns)
        return
    half = len(inverses) // 2
    top = half * PANEL
    solve_lower(lower[:top, :top], inverses[:half], columns[:top])
    columns[top:].addmm_(lower[top:, :top], columns[:top], alpha=-1)
    solve_lower(lower[top:, top:], inverses[half:], columns[top:])


def mirrored(lower: Tensor) -> Tensor:
    """The symmetric matrix with this lower triangle."""
    return lower.tril() + lower.tril(-1).mT


def cholesky_or_huge(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """Cholesky factors, and which failed. Those get a huge diagonal, which solves to nearly 0."""
    factors, failed = torch.linalg.cholesky_ex(matrices)
    if failed.any():
        factors[failed > 0] = 1e100 * torch.eye(factors.shape[1]).to(factors)
    return factors, failed > 0


def psd_root(matrix: Tensor) -> Tensor:
    """A matrix R with R Rᵀ equal to a positive semidefinite one."""
    values, vectors = torch.linalg.eigh(matrix)
    return vectors * values.clamp_min(0).sqrt()


def shared_draws(mean: Tensor, covariance: Tensor, count: int) -> Tensor:
    """Draw (count, n, K) from each row's normal, given covariances (n, K, K) or variances (n, K).

    All rows use the same stratified, mirrored scores, so that none depends on its batch.
    """
    scores = _scores(mean.shape[1], count).to(mean)
    if covariance.ndim == 2:
        return mean + covariance.sqrt() * scores[:, None]
    jitter = 1e-9 * covariance.diagonal(dim1=1, dim2=2).amax(dim=1, keepdim=True) + 1e-30
    root, failed = torch.linalg.cholesky_ex(covariance + jitter.expand_as(mean).diag_embed())
    if failed.any():
        root[failed > 0] = psd_root(covariance[failed > 0])
    return mean + (root @ scores.T).permute(2, 0, 1)


@cache
def _scores(width: int, count: int) -> Tensor:
    half = (count + 1) // 2
    # NumPy keeps this legacy stream the same in every release, so saved models keep their answers.
    rng = np.random.RandomState(0)
    strata = np.stack([rng.permutation(half) for _ in range(width)], axis=1)
    scores = torch.special.ndtri(torch.from_numpy(0.5 + (strata + 0.5) / (2 * half)))
    scores *= torch.from_numpy(rng.choice([-1.0, 1.0], size=(half, width)))
    if half > width:  # enough points to have exactly the identity as their covariance
        left, _, right = torch.linalg.svd(scores, full_matrices=False)
        scores = left @ right
    scores /= scores.square().mean(dim=0).sqrt()
    return torch.cat([scores, -scores])
