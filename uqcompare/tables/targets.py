"""Checking a target, putting it on a network's scale, and answering in the user's own terms."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from uqcompare import limits
from uqcompare.arrays import Array, check_finite, flatten_column, to_numpy
from uqcompare.distributions import Categorical, Continuous
from uqcompare.errors import InputError

MOST_GUESSED_CLASSES = 10


def _present(y: Any) -> Array:
    if y is None:
        raise InputError("Fitting requires y to be passed, but the target y is None.")
    values = to_numpy(y)
    if values.ndim == 0 or values.size == 0:
        raise InputError(f"y must hold one value for each row, but has shape {values.shape}.")
    if values.dtype.kind == "c":
        raise InputError("Complex data not supported: y must be real.")
    gaps = pd.isna(values).reshape(len(values), -1).any(axis=1)
    if gaps.any():
        raise InputError(
            f"The target y is missing (NaN) in {gaps.sum()} rows, first in row {gaps.argmax()} "
            "(counting from 0). Drop those rows."
        )
    return values


def regression_targets(y: Any) -> Array:
    """Check y, and give it shape (n,) for one output and (n, outputs) for several."""
    values = _present(y)
    try:
        numbers = values.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"Regression needs a numeric target: {error}. For labels, use classification."
        ) from error
    check_finite(numbers, "The target y")
    if numbers.ndim > 2:
        raise InputError(f"y has shape {numbers.shape}. Reshape it to (rows, outputs).")
    return numbers[:, 0] if numbers.shape[1:] == (1,) else numbers


def class_labels(y: Any) -> Array:
    """Check y, and give it shape (n,)."""
    labels = flatten_column(_present(y), "y")
    if labels.dtype.kind == "O":
        kinds = pd.api.types.infer_dtype(labels)
        if kinds.startswith("mixed") and kinds != "mixed-integer-float":
            raise InputError("y mixes labels of different types. Convert them with .astype(str).")
        labels = labels if kinds == "string" else np.array(labels.tolist())
    if labels.dtype.kind == "f":
        check_finite(labels, "The target y")
        if (labels % 1 != 0).any():
            raise InputError(
                "Unknown label type: y is continuous. Use regression, or turn the labels into text."
            )
    return labels


def guess_task(y: Any) -> str:
    """Text, flags and two whole numbers are classes; so are 0, 1, ... up to ten of them."""
    values = _present(y)
    if isinstance(getattr(y, "dtype", None), pd.CategoricalDtype):
        return "classification"
    if values.dtype.kind == "O":
        values = pd.Series(values.ravel()).infer_objects().to_numpy().reshape(values.shape)
    if values.dtype.kind not in "fiu":
        return "classification"
    distinct = np.unique(values)
    if values.size > len(values) or not np.isfinite(distinct).all() or (distinct % 1 != 0).any():
        return "regression"
    counted = distinct[0] in (0, 1) and (np.diff(distinct) == 1).all()
    classes = len(distinct) == 2 or (counted and 2 < len(distinct) <= MOST_GUESSED_CLASSES)
    return "classification" if classes else "regression"


@dataclass
class Scaling:
    """Standardises a regression target by its training rows."""

    shift: Array
    scale: Array

    @classmethod
    def fit(cls, y: Array) -> Self:
        constant = np.atleast_1d(y.min(axis=0) == y.max(axis=0))
        if constant.any():
            which = f" {constant.argmax()}" if y.ndim > 1 else ""
            raise InputError(
                f"The target{which} is constant in the training rows, so there is nothing to "
                "predict. Check that the right column is the target."
            )
        return cls(np.asarray(y.mean(axis=0)), np.asarray(y.std(axis=0)))

    @property
    def size(self) -> int:
        return self.scale.size

    def encode(self, y: Array) -> Array:
        return ((y - self.shift) / self.scale).reshape(len(y), -1).astype(np.float32)

    def decode(self, p: Any) -> Continuous:
        return p.affine(self.scale, self.shift)


@dataclass
class Labels:
    """Numbers the classes."""

    classes: Array

    @classmethod
    def fit(cls, y: Array) -> Self:
        classes = np.sort(pd.unique(y))
        if len(classes) < 2:
            raise InputError(
                f"The target is constant: it has only one class, {classes.tolist()[0]!r}. "
                "Check that the right column is the target."
            )
        limits.check_limit(len(classes), limits.CLASSES, "classes", "Merge the rare ones.")
        return cls(classes)

    @property
    def size(self) -> int:
        return len(self.classes)

    def encode(self, y: Array) -> Array:
        return pd.Index(self.classes).get_indexer(pd.Index(y)).astype(np.int64)[:, None]

    def decode(self, p: Any) -> Categorical:
        p.classes = self.classes
        return p
