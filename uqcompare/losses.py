"""Losses that align uncertainty with error, as plain torch functions for any training loop.

Add one to a main loss; never minimise it alone, since by itself it rewards being confidently
wrong. US patent applications 2021/0117760 and 2022/0343171 describe these two losses (their
status has not been checked).
"""

import torch
from torch import Tensor

from uqcompare._support.errors import InputError

_TINY = 1e-10


def avuc(logits: Tensor, labels: Tensor, threshold: float | Tensor) -> Tensor:
    """The accuracy-versus-uncertainty loss, ln(1 + (n_AU + n_IC) / (n_AC + n_IU)).

    With p the top probability and u the entropy, a row counts p if accurate and 1 - p if not,
    times 1 - tanh u if certain (u ≤ threshold) and tanh u if not.

    Args:
        logits: Shape ``(n, classes)``. Leading axes give one loss each.
        labels: Class numbers, shape ``(n,)``.
        threshold: The entropy up to which a row is certain; see :func:`avuc_threshold`.

    Examples:
        >>> probs = torch.tensor([[0.9, 0.1], [0.6, 0.4], [0.8, 0.2], [0.55, 0.45]])
        >>> round(avuc(probs.log(), torch.tensor([0, 0, 1, 1]), 0.6).item(), 4)
        0.418
    """
    top, entropy, accurate = _top_label(logits, labels)
    return _alignment(accurate, top, entropy <= threshold, entropy.tanh())


def avuc_threshold(logits: Tensor, labels: Tensor) -> Tensor:
    """The midpoint of the mean entropies of right and of wrong rows.

    Take it from training rows in the early epochs. If no row is wrong, or none right, it is the
    mean entropy of all.
    """
    _, entropy, accurate = _top_label(logits.detach(), labels)
    right, wrong = ((entropy * rows).sum(-1) / rows.sum(-1) for rows in (accurate, ~accurate))
    return torch.stack([right, wrong]).nanmean(dim=0)


def eauc(
    errors: Tensor,
    uncertainty: Tensor,
    error_threshold: float | Tensor,
    uncertainty_threshold: float | Tensor,
) -> Tensor:
    """The error-aligned uncertainty loss, -ln((n_LC + n_HU) / (n_LC + n_LU + n_HC + n_HU)).

    A row counts 1 - tanh e if its error e is low and tanh e if not, times 1 - tanh u if certain
    and tanh u if not. tanh saturates, so scale both to about 0 to 2 first.

    Args:
        errors: Non-negative errors, shape ``(n,)`` or ``(n, 1)``.
        uncertainty: Non-negative uncertainties of the same rows.
        error_threshold: The error up to which a row is accurate.
        uncertainty_threshold: The uncertainty up to which a row is certain.
    """
    e, u = (_single(t.squeeze(-1) if t.ndim > 1 else t) for t in (errors, uncertainty))
    if e.shape != u.shape or e.numel() == 0:
        raise InputError(
            f"errors has shape {tuple(errors.shape)} and uncertainty {tuple(uncertainty.shape)}. "
            "Pass one of each for every row."
        )
    return _alignment(e <= error_threshold, 1 - e.tanh(), u <= uncertainty_threshold, u.tanh())


def _alignment(accurate: Tensor, accuracy: Tensor, certain: Tensor, doubt: Tensor) -> Tensor:
    """-ln of the weighted share of rows that are certain exactly when they are accurate."""
    weights = accuracy.where(accurate, 1 - accuracy) * (1 - doubt).where(certain, doubt)
    aligned = (weights * (accurate == certain)).sum(-1)
    return (weights.sum(-1) + _TINY).log() - (aligned + _TINY).log()


def _top_label(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    if labels.ndim == logits.ndim:
        labels = labels.squeeze(-1)
    if labels.shape != logits.shape[:-1] or labels.numel() == 0:
        raise InputError(
            f"logits has shape {tuple(logits.shape)} and labels {tuple(labels.shape)}. "
            "Pass one class number for each row of logits."
        )
    if labels.min() < 0 or labels.max() >= logits.shape[-1]:
        raise InputError(f"labels must be class numbers from 0 to {logits.shape[-1] - 1}.")
    logs = _single(logits).log_softmax(dim=-1).clamp_min(-1e4)
    top, predicted = logs.max(dim=-1)
    return top.exp(), -(logs.exp() * logs).sum(dim=-1), predicted == labels


def _single(values: Tensor) -> Tensor:
    """Compute in at least float32: the weights underflow in 16 bits."""
    return values.to(torch.promote_types(values.dtype, torch.float32))
