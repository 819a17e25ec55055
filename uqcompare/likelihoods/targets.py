"""Putting a target on a network's scale, and answering in the user's own terms."""

from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np
import pandas as pd

from uqcompare._support import limits
from uqcompare._support.arrays import Array
from uqcompare._support.errors import InputError
from uqcompare.distributions import Categorical, Continuous


class Target(Protocol):
    """The map between a user's target and a network's scale."""

    @property
    def size(self) -> int:
        """How many outputs or classes there are."""

    def encode(self, y: Array) -> Array: ...

    def decode(self, p: Any) -> Any: ...

    def describe(self) -> list[str]:
        """What it takes the possible values to be."""
        return []


@dataclass
class Scaling(Target):
    """Standardises a regression target by its training rows."""

    shift: Array
    scale: Array

    @classmethod
    def fit(cls, y: Array, weight: Array | None = None) -> Self:
        constant = np.atleast_1d(y.min(axis=0) == y.max(axis=0))
        if constant.any():
            which = f" {constant.argmax()}" if y.ndim > 1 else ""
            raise InputError(
                f"The target{which} is constant in the training rows, so there is nothing to "
                "predict. Check that the right column is the target."
            )
        mean = np.average(y, axis=0, weights=weight)
        variance = np.average((y - mean) ** 2, axis=0, weights=weight)
        return cls(np.asarray(mean), np.asarray(np.sqrt(variance)))

    @property
    def size(self) -> int:
        return self.scale.size

    def encode(self, y: Array) -> Array:
        return ((y - self.shift) / self.scale).reshape(len(y), -1).astype(np.float32)

    def decode(self, p: Any) -> Continuous:
        return p.affine(self.scale, self.shift)


@dataclass
class Labels(Target):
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
