"""A user's module is saved as its weights alone, and rebuilt from code that the user passes."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from uqcompare._support.errors import InputError
from uqcompare._support.seeding import seeded
from uqcompare.networks.modules import ModuleNetwork
from uqcompare.networks.recipe import Recipe, Source, module_dtype


def module_parts(network: ModuleNetwork) -> dict[str, Any]:
    trainable = list(network.shapes)[: len(network.sizes)]
    return {
        "recipe": network.recipe,
        "state": dict(network.template.state_dict()),
        "trainable": trainable,
        "probe": _probe(network.template, network.recipe),
    }


def rebuild_module(
    sources: Iterator[Source | None],
    recipe: Recipe,
    state: dict[str, Tensor],
    trainable: list[str],
    probe: Tensor,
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
        raise InputError("That module does not match the saved one: it computes something else.")
    for name, parameter in module.named_parameters():
        parameter.requires_grad_(name in trainable)
    return ModuleNetwork(module, recipe)


@torch.no_grad()
def _probe(module: nn.Module, recipe: Recipe) -> Tensor:
    """The outputs for two fixed rows, which tell architectures of the same shapes apart."""
    x = torch.cat([recipe.example] * 2)
    if x.is_floating_point():
        x = (1 + torch.arange(x.numel(), device=x.device).sin()).view_as(x).to(module_dtype(module))
    return module(x).double()
