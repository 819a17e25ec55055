"""Seeds, and lending torch's global state to one thread at a time."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from uqcompare._support.errors import InputError

EXCLUSIVE = threading.RLock()
"""Held while a module is hooked, has its parameters swapped, or draws from torch's generator."""


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch for a user's module, and give the caller's random state back afterwards."""
    cuda = [device] if device.type == "cuda" else []
    with EXCLUSIVE, torch.random.fork_rng(devices=cuda):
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


def resolve_seed(random_state: Any) -> int:
    """Turn a scikit-learn ``random_state`` into a seed, without touching any global state."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    try:
        return int(np.random.default_rng(random_state).integers(2**31))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"random_state must be None, a generator or an integer from 0, not {random_state!r}."
        ) from error
