"""What every calibrator has."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from uqcompare._support.errors import InputError
from uqcompare.distributions.categorical import Categorical
from uqcompare.metrics.inputs import as_categorical, as_continuous, as_distribution


@dataclass
class Calibrator(ABC):
    """Settings as dataclass fields; what ``fit`` learns, in attributes that end in ``_``."""

    tasks: ClassVar[tuple[str, ...]] = ("regression", "classification")
    on_latent_scale: ClassVar[bool] = True
    """Whether it adjusts a warped prediction before the warp, which then keeps its bounds."""

    def check(self) -> None:  # noqa: B027
        """Refuse settings that make no sense."""

    def fit(self, p: Any, y: Any) -> Self:
        """Learn from a distribution or class probabilities ``p``, and the outcomes ``y``."""
        self.check()
        p = self._convert(p)
        self._fit(*(p.unwarped(y) if self.on_latent_scale and hasattr(p, "latent") else (p, y)))
        self.layout_ = _layout(p)
        return self

    def transform(self, p: Any) -> Any:
        """Calibrate new predictions, and return them as a distribution."""
        p = self._like_fitted(p)
        if self.on_latent_scale and hasattr(p, "latent"):
            return p.around(self._transform(p.latent))
        return self._transform(p)

    @abstractmethod
    def _fit(self, p: Any, y: Any) -> None: ...

    @abstractmethod
    def _transform(self, p: Any) -> Any: ...

    def _convert(self, p: Any) -> Any:
        if len(self.tasks) > 1:
            return as_distribution(p)
        return as_categorical(p) if "classification" in self.tasks else as_continuous(p)

    def _like_fitted(self, p: Any) -> Any:
        if not hasattr(self, "layout_"):
            raise InputError(f"This {type(self).__name__} is not fitted yet. Call fit(p, y) first.")
        p = self._convert(p)
        if _layout(p) != self.layout_:
            raise InputError(
                f"The calibrator was fitted on {self.layout_}, and got {_layout(p)}. "
                "Fit one on predictions of the same model."
            )
        return p


def _layout(p: Any) -> str:
    if isinstance(p, Categorical):
        return f"{len(p.classes)} classes"
    return f"{math.prod(p.shape[1:])} regression outputs"
