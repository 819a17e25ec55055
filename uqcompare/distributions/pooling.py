"""Mixing whole predictions of the same kind."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from uqcompare.distributions.categorical import Categorical
from uqcompare.distributions.continuous import Continuous
from uqcompare.distributions.mixture import Mixture

Distribution = Continuous | Categorical


def pool(parts: Sequence[Any]) -> Distribution:
    """The equal mixture of all the members of some predictions for the same rows."""
    if len(parts) == 1:
        return parts[0]
    if isinstance(parts[0], Categorical):
        return Categorical.from_logits(np.concatenate([p.member_logits for p in parts]))
    return Mixture._joined(parts)
