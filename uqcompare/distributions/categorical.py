"""Class probabilities, alone or as the mean over the members of an ensemble."""

from functools import cached_property
from typing import Any, Self

import numpy as np

from uqcompare._support.arrays import (
    Array,
    Seed,
    as_floats,
    blocks,
    check_finite,
    check_lengths,
    flatten_column,
    to_numpy,
)
from uqcompare._support.errors import InputError, check_count, check_range

CACHE_BLOCK = 2**17
SUM_TOLERANCE = 1e-4
HALF_PRECISION_TOLERANCE = 1e-2


def log_softmax(logits: Array) -> Array:
    """Normalise logits along the last axis, in float64."""
    shifted = np.subtract(logits, logits.max(axis=-1, keepdims=True), dtype=np.float64)
    shifted -= np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
    return shifted


def entropy(probs: Array) -> Array:
    """The entropy along the last axis, with 0 log 0 = 0."""
    return 0.0 - np.sum(probs * np.log(np.where(probs > 0, probs, 1)), axis=-1)


class Categorical:
    """Predicted class probabilities.

    Args:
        probs: Shape ``(n, classes)``, each row summing to 1. Shape ``(n,)`` is the probability of
            the second of two classes. Logits are never guessed at: use :meth:`from_logits`.
        classes: The label of each column; 0, 1, ... by default.

    Examples:
        >>> p = Categorical([[0.25, 0.75, 0.0]], classes=["a", "b", "c"])
        >>> p.mode, p.entropy.round(4)
        (array(['b'], dtype='<U1'), array([0.5623]))
    """

    confidence: Array
    """The top probability of each row."""
    member_logits: Array | None = None
    """The logits ``(members, n, classes)`` that the probabilities were made from, if any."""

    def __init__(self, probs: Any, classes: Any = None) -> None:
        raw = to_numpy(probs)
        if raw.dtype.kind != "f" or raw.size == 0:
            raw = as_floats(raw, "probs")
        if raw.ndim == 1 or raw.shape[1:] == (1,):
            second = raw.reshape(-1).astype(np.float64)
            raw = np.column_stack([1 - second, second])
        if raw.ndim != 2:
            raise InputError(f"probs has shape {raw.shape}. Reshape it to (rows, classes).")
        self._raw = raw  # in its own type: most metrics need no float64 copy of it all
        self.confidence, self._ties = _checked_top(raw)
        self.classes = np.arange(raw.shape[1]) if classes is None else to_numpy(classes)
        if self.classes.shape != raw.shape[1:] or len(set(self.classes.tolist())) < raw.shape[1]:
            raise InputError(f"classes must name each of the {raw.shape[1]} columns once.")

    @classmethod
    def from_logits(cls, logits: Any, classes: Any = None) -> Self:
        """Build from logits.

        Args:
            logits: Shape ``(n, classes)``; ``(n,)`` for the log odds of the second of two
                classes; or ``(members, n, classes)`` for an ensemble, whose probabilities are
                averaged. Minus infinity rules a class out.
            classes: The label of each column.
        """
        z = to_numpy(logits)
        if z.dtype.kind != "f" or z.size == 0:
            z = as_floats(z, "logits")
        if z.ndim == 1 or z.shape[1:] == (1,):
            z = np.column_stack([np.zeros(len(z)), z])
        if z.ndim not in (2, 3) or z.shape[-1] < 2:
            raise InputError(f"logits has shape {z.shape}. Reshape it to (rows, classes).")
        z = z.reshape(-1, *z.shape[-2:])
        check_finite(z.max(axis=-1).T, "logits")
        parts = blocks(z.shape[1], len(z) * z.shape[2], CACHE_BLOCK)
        probs = np.concatenate([np.exp(log_softmax(z[:, rows])).mean(axis=0) for rows in parts])
        categorical = cls(probs, classes)
        categorical.member_logits = z
        return categorical

    def __len__(self) -> int:
        return len(self._raw)

    def __repr__(self) -> str:
        return f"Categorical(rows={len(self)}, classes={len(self.classes)})"

    def __getitem__(self, rows: Any) -> Self:
        rows = np.atleast_1d(np.arange(len(self))[rows])
        part = type(self)(self._raw[rows], self.classes)
        if self.member_logits is not None:
            part.member_logits = self.member_logits[:, rows]
        return part

    @cached_property
    def probs(self) -> Array:
        """The probabilities ``(n, classes)``, in float64."""
        return self._raw.astype(np.float64, copy=False)

    @property
    def mode(self) -> Array:
        """The most probable label of each row; the first of them if some tie."""
        return self.classes[self._raw.argmax(axis=1)]

    @cached_property
    def entropy(self) -> Array:
        """The entropy of each row, which is all of its uncertainty, in nats."""
        return entropy(self.probs)

    @cached_property
    def aleatoric_entropy(self) -> Array:
        """The mean of the members' entropies, which is the part that more data would not remove."""
        if self.member_logits is None or len(self.member_logits) == 1:
            return self.entropy
        total = sum(entropy(np.exp(log_softmax(z))) for z in self.member_logits)
        return np.asarray(total) / len(self.member_logits)

    @property
    def mutual_information(self) -> Array | None:
        """How much the members disagree, which is the epistemic part. None for a single network."""
        if self.member_logits is None or len(self.member_logits) == 1:
            return None
        return np.maximum(self.entropy - self.aleatoric_entropy, 0)

    def columns(self, y: Any) -> Array:
        """Find the column of each row's label."""
        labels = flatten_column(to_numpy(y), "y")
        check_lengths(y=labels, predictions=self)
        count = len(self.classes)
        numbered = self.classes.tolist() == list(range(count))
        if numbered and labels.dtype.kind in "iub" and 0 <= labels.min() <= labels.max() < count:
            return labels.astype(np.intp, copy=False)
        column = {label: i for i, label in enumerate(self.classes.tolist())}
        try:
            return np.array([column[label] for label in labels.tolist()])
        except KeyError as error:
            raise InputError(
                f"y holds the label {error.args[0]!r}, which is not among the {count} classes "
                f"{list(column)[:10]}. Name the columns with Categorical(probs, classes=...)."
            ) from None

    def credit(self, y: Any) -> Array:
        """1 where the top class is right, 0 where it is wrong; tied top classes share the 1."""
        return (self._pick(self.columns(y)) == self.confidence) / self._ties

    def log_prob(self, y: Any) -> Array:
        """The log probability of each row's label."""
        columns = self.columns(y)
        with np.errstate(divide="ignore"):
            logs = np.log(self._pick(columns), dtype=np.float64)
        lost = np.flatnonzero(logs < -700)  # underflowed, though the logits still know it
        if self.member_logits is not None and len(lost):
            members = log_softmax(self.member_logits[:, lost])[:, range(len(lost)), columns[lost]]
            logs[lost] = np.logaddexp.reduce(members, axis=0) - np.log(len(members))
        return logs

    def label_sets(self, level: float = 0.95) -> Array:
        """The fewest classes whose probabilities sum to ``level``, as booleans ``(n, classes)``.

        They are as right as the probabilities are. ``Conformal`` gives sets with a guarantee.
        """
        check_range("level", level, 0, 1)
        falling = -np.sort(-self.probs, axis=1)
        last = np.minimum(
            (falling.cumsum(axis=1) < level - 1e-12).sum(axis=1), len(self.classes) - 1
        )
        return self.probs >= falling[np.arange(len(self)), last, None]

    def sample(self, count: int = 1, random_state: Seed = None) -> Array:
        """Draw labels, stacked along a new first axis."""
        check_count("count", count)
        edges = self.probs.cumsum(axis=1)
        draws = np.random.default_rng(random_state).random((count, len(self), 1)) * edges[:, -1:]
        return self.classes[[(draw >= edges[:, :-1]).sum(axis=1) for draw in draws]]

    def _pick(self, columns: Array) -> Array:
        return self._raw[np.arange(len(self)), columns]


def _checked_top(probs: Array) -> tuple[Array, Array]:
    """Check the probabilities, and find each row's top one and how many classes have it.

    Each block is read from memory once and then stays in the cache.
    """
    rows, classes = probs.shape
    top, ties = np.empty(rows), np.empty(rows, np.int32)
    work = np.dtype(np.float32 if probs.itemsize <= 4 else np.float64)
    ones = np.ones(classes, work)
    for part in blocks(rows, classes, CACHE_BLOCK):
        # NumPy reduces quickly only along a long axis, so few classes are laid out by column.
        block = np.asarray(probs[part], work, order="F" if classes < 100 else "C")
        # Read as unsigned integers, negative numbers and NaN come out above every probability.
        highest = block.view(f"u{work.itemsize}").max(axis=1).view(work)
        off = np.abs(block @ ones - 1).max()
        if not (off <= SUM_TOLERANCE and not np.signbit(highest).any()):
            _check_rounded(probs, part)
            highest = block.max(axis=1)
        top[part] = highest
        at_top = block == highest[:, None]
        ties[part] = 1 if np.count_nonzero(at_top) == len(block) else at_top.sum(axis=1)
    return top, ties


def _check_rounded(probs: Array, part: slice) -> None:
    """Refuse rows that are not probabilities, unless rounding to 16 bits explains their sums."""
    block = probs[part].astype(np.float64)
    if not np.isfinite(block).all():
        check_finite(probs, "probs")
    mantissas = np.frexp(block)[0] * 2**11
    tolerance = HALF_PRECISION_TOLERANCE if (mantissas % 1 == 0).all() else SUM_TOLERANCE
    sums = block.sum(axis=1)
    wrong = (block.min(axis=1) < 0) | (np.abs(sums - 1) > 1.01 * tolerance)
    if wrong.any():
        row = wrong.argmax()
        raise InputError(
            f"Row {part.start + row} does not hold probabilities: its values run from "
            f"{block[row].min():g} to {block[row].max():g} and sum to {sums[row]:g}. If these are "
            "logits, pass Categorical.from_logits(logits); if rounded, divide each row by its sum."
        )
