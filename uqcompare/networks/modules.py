"""A user's own ``nn.Module`` behind the stack's interface."""

import copy
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap
from torch.nn.modules.batchnorm import _NormBase
from torch.nn.modules.dropout import _DropoutNd

from uqcompare._support.errors import InputError
from uqcompare._support.seeding import EXCLUSIVE, next_seed, seeded
from uqcompare.networks.base import Factors, Network, Pass, Pullback, Randomness, cast
from uqcompare.networks.mlp import StackedMLP
from uqcompare.networks.recipe import Recipe, Source, module_dtype


class ModuleNetwork(Network):
    """Any module, run over the slices by ``vmap`` where it allows that, and in turn where not."""

    learning_rate = 0.01

    def __init__(self, source: Source, recipe: Recipe) -> None:
        self.recipe = recipe
        self._factory = None if isinstance(source, nn.Module) else source
        with seeded(0, recipe.example.device):
            self.template = recipe.build(source)
        trainable = {n: p for n, p in self.template.named_parameters() if p.requires_grad}
        if not trainable:
            raise InputError("The network has no trainable parameter. Unfreeze at least one.")
        statistics = {n: b for n, b in self.template.named_buffers() if "running_" in n}
        self.shapes = {name: array.shape for name, array in (trainable | statistics).items()}
        self.sizes = [array.numel() for array in trainable.values()]
        self.row_cost = 64 * recipe.example.numel()
        self._statistics = list(statistics)

    def vector(self, module: nn.Module | None = None) -> Tensor:
        """The parameter vector (d,) of the template, or of a module like it."""
        module = self.template if module is None else module
        arrays = dict(module.named_parameters()) | dict(module.named_buffers())
        return torch.cat([arrays[name].detach().flatten() for name in self.shapes])

    def named(self, theta: Tensor) -> dict[str, Tensor]:
        """View one parameter vector (d,) as the module's named arrays."""
        parts = theta.split([shape.numel() for shape in self.shapes.values()])
        return {n: p.view(s) for (n, s), p in zip(self.shapes.items(), parts, strict=True)}

    def initial(self, streams: Sequence[np.random.Generator]) -> Tensor:
        vectors = []
        for stream in streams:
            with seeded(next_seed(stream), self.recipe.example.device):
                fresh = self.recipe.build(self._factory) if self._factory else _reset(self.template)
            vectors.append(self.vector(fresh))
        return torch.stack(vectors)

    def forward(self, theta: Tensor, x: Tensor) -> Tensor:
        with EXCLUSIVE:
            module = self._working(theta)
            if len(theta) > 1 and self._vectorises:
                return vmap(self._call, in_dims=(None, 0, 0))(module, theta, x)
            return torch.stack([self._call(module, *pair) for pair in zip(theta, x, strict=True)])

    def training_pass(self, theta: Tensor, randomness: Randomness, batch: int) -> Pass:
        module = copy.deepcopy(self.template).train()

        def run(x: Tensor) -> tuple[Tensor, Pullback]:
            leaf = theta.clone().requires_grad_()
            with torch.enable_grad():
                if len(theta) > 1 and self._vectorises:
                    outputs = vmap(self._call, in_dims=(None, 0, 0))(module, leaf, x)
                else:
                    arrays = [self.named(vector) for vector in leaf]
                    outputs = self.train_in_turn(module, arrays, x, randomness, theta)
            return outputs.detach(), lambda g: torch.autograd.grad(outputs, leaf, g)[0]

        return run

    def train_in_turn(
        self,
        module: nn.Module,
        arrays: list[dict[str, Tensor]],
        x: Tensor,
        randomness: Randomness,
        theta: Tensor,
        prefix: str = "",
    ) -> Tensor:
        """Run each slice with its own seed and dropout rate; its statistics in ``theta`` move."""
        outputs = []
        for i, (stream, rate) in enumerate(
            zip(randomness.streams, randomness.dropout, strict=True)
        ):
            stored = self.named(theta[i])
            statistics = {prefix + name: stored[name].clone() for name in self._statistics}
            _set_dropout(module, rate)
            with seeded(next_seed(stream), x.device):
                outputs.append(functional_call(module, arrays[i] | statistics, (x[i],)))
            for name, moved in statistics.items():
                stored[name.removeprefix(prefix)].copy_(moved)
        return torch.stack(outputs).reshape(*x.shape[:2], -1)

    def dropped(self, theta: Tensor, x: Tensor, rate: float, seeds: Sequence[int]) -> Tensor:
        """Outputs (samples, n, W) of one vector with dropout on, and one mask for all rows."""
        module = self.module(theta).train()
        _set_dropout(module, rate)
        for part in module.modules():
            if isinstance(part, _NormBase):
                part.eval()
        x = cast(x, theta.dtype)

        def together(seed: int, rows: Tensor) -> Tensor:
            with seeded(seed, x.device):
                return vmap(lambda row: module(row[None]).flatten(), randomness="same")(rows)

        def in_turn(seed: int, rows: Tensor) -> Tensor:
            outputs = []
            for row in rows:
                with seeded(seed, x.device):
                    outputs.append(module(row[None]).flatten())
            return torch.stack(outputs)

        with torch.no_grad(), quiet_vmap():
            run = together if works(lambda: together(0, x[:1])) else in_turn
            parts = x.split(max(1, 2**22 // self.row_cost))
            return torch.stack([torch.cat([run(seed, rows) for rows in parts]) for seed in seeds])

    def derivatives(self, theta: Tensor, x: Tensor) -> tuple[Tensor, list[Factors]]:
        module = self._working(theta)

        def derivative(vector: Tensor, row: Tensor) -> Tensor:
            def outputs(trainable: Tensor) -> Tensor:
                statistics = {name: self.named(vector)[name] for name in self._statistics}
                arrays = self.named(torch.cat([trainable, vector[self.size :]])) | statistics
                return functional_call(module, arrays, (row[None],)).flatten()

            return torch.func.jacrev(outputs)(vector[: self.size])

        with EXCLUSIVE, without_cudnn(x):
            if self._vectorises:
                dense = vmap(vmap(derivative, in_dims=(None, 0)))(theta, x)
            else:
                slices = zip(theta, x, strict=True)
                dense = torch.stack(
                    [torch.stack([derivative(v, r) for r in xs]) for v, xs in slices]
                )
        ones = theta.new_ones(len(x), 1, x.shape[1])
        return self.forward(theta, x), [(dense.permute(0, 3, 2, 1), ones)]

    def module(self, theta: Tensor) -> nn.Module:
        with EXCLUSIVE:
            module = copy.deepcopy(self.template).to(theta)
        module.load_state_dict(self.named(theta), strict=False)
        return module

    def _call(self, module: nn.Module, theta: Tensor, x: Tensor) -> Tensor:
        return functional_call(module, self.named(theta), (x,)).reshape(len(x), -1)

    def _working(self, theta: Tensor) -> nn.Module:
        same = theta.dtype == module_dtype(self.template)
        return self.template if same else self._double

    @cached_property
    def _double(self) -> nn.Module:
        return copy.deepcopy(self.template).double()

    @cached_property
    def _vectorises(self) -> bool:
        """Randomness and running statistics need each slice run by itself, as recurrence does."""
        module, theta = copy.deepcopy(self.template).train(), self.vector()[None]
        rows = cast(torch.cat([self.recipe.example] * 2), theta.dtype)[None]
        with warnings.catch_warnings():
            warnings.simplefilter("error")  # vmap warns where it would only loop
            batched = vmap(self._call, in_dims=(None, 0, 0))
            return not self._statistics and works(lambda: batched(module, theta, rows))


def wrap(module: nn.Module, example: Tensor) -> tuple[Network, Tensor]:
    """Take a trained module as it is: its architecture, and a copy of its parameter vector."""
    network = ModuleNetwork(module, Recipe(torch.zeros_like(example[:1])))
    network.recipe.outputs = network.recipe.width(network.template)
    mlp = StackedMLP.equal_to(module) if example.ndim == 2 else None
    return mlp or network, network.vector()


def works(attempt: Callable[[], Any]) -> bool:
    """Try a module in some mode. Torch has no way to ask whether one supports it."""
    try:
        attempt()
    except (RuntimeError, ValueError, UserWarning):
        return False
    return True


@contextmanager
def quiet_vmap() -> Iterator[None]:
    """Silence vmap's notice that it loops over an operation: the result is the same."""
    with EXCLUSIVE, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "There is a performance drop")
        yield


def without_cudnn(x: Tensor) -> AbstractContextManager[Any]:
    """cuDNN refuses to differentiate a recurrent layer in evaluation mode."""
    return torch.backends.cudnn.flags(enabled=False) if x.is_cuda else nullcontext()


def _reset(module: nn.Module) -> nn.Module:
    """Copy a module with fresh starting weights. Frozen layers and bare parameters stay."""
    fresh = copy.deepcopy(module)
    for part in fresh.modules():
        reset = getattr(part, "reset_parameters", getattr(part, "_reset_parameters", None))
        if reset and all(p.requires_grad for p in part.parameters()):
            reset()
    return fresh


def _set_dropout(module: nn.Module, rate: float) -> None:
    """Set the rate of every dropout layer; 0 leaves the module's own rates."""
    if rate:
        for part in module.modules():
            if isinstance(part, _DropoutNd):
                part.p = rate
