"""The interface between an architecture and the code that trains or evaluates it."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from uqcompare.arrays import blocks

Pullback = Callable[[Tensor], Tensor]
Pass = Callable[[Tensor], tuple[Tensor, Pullback]]
NOISE_POOL = 1024
_GLOBAL_GENERATOR = threading.RLock()  # a cluster's worker may run several jobs as threads


@dataclass
class Noise:
    """The randomness of a stack in training: one stream and one dropout rate per slice."""

    streams: Sequence[np.random.Generator]
    dropout: Sequence[float]


class Network(ABC):
    """An architecture, evaluated at a stack of flat parameter vectors ``theta`` (S, d)."""

    sizes: list[int]
    """The size of each trainable array, in the order of ``parameters()``.

    A parameter vector lays these end to end. Running statistics, if any, follow them.
    """
    learning_rate: float
    """Adam's default step size for this architecture."""
    penalty_warm_up: float = 0
    """The share of the steps over which the penalty on the weights is brought in."""
    row_cost: int
    """About how many numbers one row of one slice keeps in memory."""

    @property
    def size(self) -> int:
        """How many parameters are trainable."""
        return sum(self.sizes)

    @abstractmethod
    def initial(self, streams: Sequence[np.random.Generator]) -> Tensor:
        """Draw starting parameters, one slice from each stream."""

    @abstractmethod
    def forward(self, theta: Tensor, x: Tensor) -> Tensor:
        """Map inputs (S, n, ...) to outputs (S, n, W), with no randomness."""

    @abstractmethod
    def training_pass(self, theta: Tensor, noise: Noise, batch: int) -> Pass:
        """Prepare for some steps on ``theta``, which the optimiser changes in place.

        The function that comes back maps a batch to its outputs, and to the pullback that turns
        the gradient of a loss for those outputs into its gradient for ``theta``.
        """

    def penalty_gradient(self, theta: Tensor, weight_decay: float) -> Tensor:
        """The gradient of the term that the objective adds to the summed loss of all rows."""
        gradient = theta * weight_decay
        gradient[:, self.size :] = 0
        return gradient

    def jacobian(self, theta: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        """The outputs (S, n, W) and their derivatives (S, n, W, d)."""
        raise NotImplementedError

    def module(self, theta: Tensor) -> nn.Module:
        """An ordinary module, in evaluation mode, that holds one parameter vector (d,)."""
        raise NotImplementedError

    def outputs(self, theta: Tensor, x: Tensor, rows: Tensor | None = None) -> Tensor:
        """Evaluate in bounded memory, on each slice's own ``rows`` (S, n) or on all of ``x``."""
        slices, count = len(theta), len(x) if rows is None else rows.shape[1]
        parts = []
        with torch.no_grad():
            for block in blocks(count, slices * self.row_cost):
                inputs = x[block] if rows is None else x[rows[:, block]]
                inputs = cast(inputs, theta.dtype)
                if rows is None:
                    inputs = inputs.expand(slices, *inputs.shape)
                parts.append(self.forward(theta, inputs))
        return torch.cat(parts, dim=1)


def cast(x: Tensor, dtype: torch.dtype) -> Tensor:
    """Change the type of floating inputs, and leave token numbers alone."""
    return x.to(dtype) if x.is_floating_point() else x


def windows(pool: Tensor, batch: int) -> Iterator[Tensor]:
    """Slide along a pool of noise (S, units, NOISE_POOL + batch), one window per step.

    Drawing fresh noise for every step would take longer than the step. Rows are shuffled and the
    pool is redrawn many times in a fit, so each row still meets ever new noise.
    """
    start = 0
    while True:
        yield pool[..., start : start + batch]
        start = (start + batch + 1) % NOISE_POOL


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch for a user's module, and give the caller's random state back afterwards."""
    cuda = [device] if device.type == "cuda" else []
    with _GLOBAL_GENERATOR, torch.random.fork_rng(devices=cuda):
        reseed(seed, device)
        yield


def reseed(seed: int, device: torch.device) -> None:
    """Seed the generators of the CPU and of one device, and no others."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)


def next_seed(stream: np.random.Generator) -> int:
    """Draw a seed for torch from a slice's stream."""
    return int(stream.integers(2**62))
