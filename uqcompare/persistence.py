"""Saving a fitted estimator to one file, and loading it without running code from the file."""

import itertools
import numbers
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from uqcompare.calibration import Calibrator
from uqcompare.curvature.estimate import Estimate
from uqcompare.curvature.jacobian import Full, Jacobian, Outer
from uqcompare.curvature.linearised import Linearised
from uqcompare.curvature.posterior import Cholesky, Dense, Kronecker, Posterior, RowSpace
from uqcompare.errors import InputError
from uqcompare.estimators import Classifier, Estimator, Regressor
from uqcompare.files import FilePath
from uqcompare.fitting import Fitted, resolve_device
from uqcompare.methods import METHODS
from uqcompare.methods.propagated import Propagated
from uqcompare.methods.sampled import Dropped, Pooled, Sampled
from uqcompare.networks.base import seeded
from uqcompare.networks.likelihoods import Gaussian, Heteroscedastic, Logistic, Pinball, Softmax
from uqcompare.networks.mlp import MLP, StackedMLP
from uqcompare.networks.modules import ModuleNetwork
from uqcompare.networks.recipe import Recipe, Source, module_dtype
from uqcompare.networks.training import Training
from uqcompare.storage import codec
from uqcompare.storage.predictions import PREDICTIONS
from uqcompare.tables.features import Encoder
from uqcompare.tables.targets import Labels, Scaling

# The names and fields of these classes are the file format: changing one needs a new format
# version and a migration. tests/saved holds files that every release must open.
_DATACLASSES = (
    *METHODS.values(), MLP, Training,
    Fitted, Encoder, Scaling, Labels,
    StackedMLP, Recipe, Gaussian, Heteroscedastic, Softmax, Logistic, Pinball,
    Sampled, Dropped, Pooled, Propagated,
    Estimate, Linearised, Posterior, Dense, Cholesky, RowSpace, Kronecker, Jacobian, Full, Outer,
)  # fmt: skip


def save(model: Estimator, path: FilePath) -> None:
    """Write a fitted estimator atomically."""
    settings = model.get_params(deep=False)
    del settings["device"]
    if not isinstance(settings["network"], MLP):
        settings["network"] = None
    if not isinstance(settings["random_state"], numbers.Integral):
        settings["random_state"] = None
    if isinstance(settings["calibrator"], Calibrator):
        settings["calibrator"] = replace(settings["calibrator"])
    codec.write(path, "model", {"settings": settings, "fitted": model._fitted}, _kinds(iter(())))


def load(path: FilePath, network: Any = None, device: Any = "cpu") -> Any:
    """Read a model that ``model.save`` wrote. No code in the file is run.

    Args:
        path: The file.
        network: Needed if the model was built on a module of your own other than a plain
            ``nn.Sequential`` of dense layers: a module of that architecture or its factory (a list,
            if an ensemble's members differ). The saved weights go into a copy of it.
        device: Where the model will run.

    Returns:
        A fitted ``Regressor`` or ``Classifier``.
    """
    place = resolve_device(device)
    several = isinstance(network, list | tuple)
    stored = codec.read(
        path, "model", _kinds(itertools.cycle(network if several else [network])), place
    )
    fitted, settings = stored["fitted"], stored["settings"]
    if network is not None and not several:
        settings["network"] = network
    estimator = Classifier if isinstance(fitted.target, Labels) else Regressor
    return estimator(**settings, device=str(place)).adopt(fitted)


@torch.no_grad()
def _probe(module: nn.Module, recipe: Recipe) -> Tensor:
    """The outputs for two fixed rows, which tell architectures of the same shapes apart."""
    x = torch.cat([recipe.example] * 2)
    if x.is_floating_point():
        x = (1 + torch.arange(x.numel(), device=x.device).sin()).view_as(x).to(module_dtype(module))
    return module(x).double()


def _kinds(sources: Iterator[Source | None]) -> dict[type, codec.Kind]:
    def rebuild(
        recipe: Recipe, state: dict[str, Tensor], trainable: list[str], probe: Tensor
    ) -> ModuleNetwork:
        source = next(sources, None)
        if source is None:
            raise InputError(
                "This model was built on your own module, and a saved file holds no code. "
                "Pass a module of the same architecture: uq.load(path, network=module)."
            )
        with seeded(0, recipe.example.device):
            module = recipe.build(source).to(
                next((t.dtype for t in state.values() if t.is_floating_point()), None)
            )
        try:
            module.load_state_dict(state)
        except RuntimeError as error:
            raise InputError(f"That module does not match the saved one. {error}") from error
        if (_probe(module, recipe) - probe).norm() > 1e-3 * probe.norm():
            raise InputError(
                "That module does not match the saved one: it computes something else."
            )
        for name, parameter in module.named_parameters():
            parameter.requires_grad_(name in trainable)
        return ModuleNetwork(module, recipe)

    def parts(network: ModuleNetwork) -> dict[str, Any]:
        trainable = list(network.shapes)[: len(network.sizes)]
        return {
            "recipe": network.recipe,
            "state": dict(network.template.state_dict()),
            "trainable": trainable,
            "probe": _probe(network.template, network.recipe),
        }

    own = {cls: codec.by_fields(cls) for cls in _DATACLASSES}
    return {**PREDICTIONS, **own, ModuleNetwork: codec.Kind(parts, rebuild)}
