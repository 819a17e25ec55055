"""A fitted model: all that lies between a user's rows and their predictions."""

from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from uqcompare.data.features import Encoder
from uqcompare.distributions import Distribution
from uqcompare.likelihoods.targets import Target
from uqcompare.methods.base import Predictor


@dataclass
class Fitted:
    """Encode, predict, return to the user's terms, calibrate."""

    encoder: Encoder | None
    """None where the network takes X as it is: images, sequences, or a trained module's inputs."""
    row_shape: list[int]
    target: Target
    predictor: Predictor
    likelihood: str
    optimizer: str
    calibrator: Any = None
    names: list[str] | None = None
    """With no encoder, the columns that a DataFrame is put in the order of."""
    tokens: bool = False
    """Whether whole numbers reach the network as they are, and not as floats."""
    reading: dict[str, Any] = field(default_factory=dict)
    """What the command line was told about the training file, for the files that follow it."""

    def predict(self, x: Tensor) -> Distribution:
        p = self.target.decode(self.predictor.predict(x))
        return p if self.calibrator is None else self.calibrator.transform(p)
