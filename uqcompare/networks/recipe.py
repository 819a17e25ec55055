"""Making a copy of a user's module or factory, adapted to what a method needs."""

import copy
import inspect
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.modules.dropout import _DropoutNd

from uqcompare._support.errors import InputError
from uqcompare._support.seeding import seeded
from uqcompare.networks.base import cast

Source = nn.Module | Callable[..., nn.Module]


@dataclass
class Recipe:
    """How a user's module or factory is fitted to a job. A saved model keeps this, not the code."""

    example: Tensor
    """One row of zeros, shaped as the input."""
    outputs: int | None = None
    """The width to give the last dense layer; None leaves it alone."""
    dropout: bool = False
    """Whether to put a dropout layer before the last dense one, if the module has none."""

    def instantiate(self, source: Source) -> nn.Module:
        """Make a copy of our own from a user's module or factory."""
        module = source if isinstance(source, nn.Module) else self._call(source)
        try:
            return copy.deepcopy(module).to(self.example.device).eval()
        except RuntimeError as error:
            raise InputError(
                "The network cannot be copied, because it keeps a computed tensor as an attribute. "
                "For weight normalisation, use torch.nn.utils.parametrizations.weight_norm."
            ) from error

    def build(self, source: Source) -> nn.Module:
        """Make a copy, and adapt it."""
        module = self.instantiate(source)
        if self.outputs is not None and self.width(module) != self.outputs:
            old, outputs = self._head(module), self.outputs
            new = nn.Linear(old.in_features, outputs, bias=old.bias is not None).to(old.weight)
            module = _replace(module, old, new)
            if self.width(module) != outputs:
                raise self._unsuitable()
        if self.dropout and not any(isinstance(part, _DropoutNd) for part in module.modules()):
            head = self._head(module)
            module = _replace(module, head, nn.Sequential(nn.Dropout(), head))
        return module.eval()

    def width(self, module: nn.Module) -> int:
        """How many outputs a module gives for each row."""
        rows = cast(torch.cat([self.example] * 2), module_dtype(module))
        try:
            with torch.no_grad():
                outputs = module(rows)
        except RuntimeError as error:
            raise InputError(
                f"The network cannot take rows of shape {tuple(rows.shape[1:])}: {error}. Mend X, "
                "or pass a factory, network=lambda inputs, outputs: ..., that fits any width."
            ) from error
        if not isinstance(outputs, Tensor) or outputs.shape[:1] != (2,):
            raise InputError(
                "The network must return one tensor with a row for each input row. "
                "Wrap it in a module that picks the prediction out of what it returns."
            )
        return outputs[0].numel()

    def _call(self, factory: Callable[..., nn.Module]) -> nn.Module:
        if not callable(factory):
            raise InputError(
                f"network must be a uq.MLP, an nn.Module or a factory for one, not {factory!r}."
            )
        parameters = inspect.signature(factory).parameters.values()
        needed = [p for p in parameters if p.default is p.empty and p.kind < p.VAR_POSITIONAL]
        module = factory(*(self.example.shape[-1], self.outputs)[: len(needed)])
        if not isinstance(module, nn.Module):
            raise InputError(f"The network factory must return an nn.Module, not {module!r}.")
        return module

    def _head(self, module: nn.Module) -> nn.Linear:
        head = last_layer(module, self.example)
        if not isinstance(head, nn.Linear):
            raise self._unsuitable()
        return head

    def _unsuitable(self) -> InputError:
        needs = f"{self.outputs} outputs" + (" and a dropout layer" if self.dropout else "")
        return InputError(
            f"This method needs {needs}, and the network does not end in an nn.Linear that could "
            "be adapted. Build it that way, or choose another method."
        )


def check_module(module: nn.Module, x: Tensor, classification: bool) -> int:
    """Count a module's outputs. Refuse a random one, and probabilities where logits are needed."""
    with torch.enable_grad(), seeded(0, x.device):
        outputs, again = (module(cast(x, module_dtype(module))) for _ in range(2))
    if not torch.allclose(outputs, again, equal_nan=True):
        raise InputError(
            "The network is random even in evaluation mode. Use nn.Dropout, or pass "
            "training=self.training to F.dropout."
        )
    step = outputs.grad_fn
    while step is not None and step.name().startswith(("View", "Squeeze", "Select", "Unsafe")):
        step = step.next_functions[0][0]
    if classification and step is not None and step.name().startswith(("Softmax", "Sigmoid")):
        raise InputError(
            "The network returns probabilities, and logits are needed. Pass it without its final "
            "softmax or sigmoid."
        )
    return int(outputs.numel()) // len(x)


def module_dtype(module: nn.Module) -> torch.dtype:
    """The floating type that a module computes in."""
    return next((p.dtype for p in module.parameters()), torch.float32)


def last_layer(module: nn.Module, example: Tensor) -> nn.Module | None:
    """The last part to run among those with trainable parameters of their own."""
    ran: list[nn.Module] = []
    hooks = [
        part.register_forward_pre_hook(lambda part, _: ran.append(part))
        for part in module.modules()
        if any(p.requires_grad for p in part.parameters(recurse=False))
    ]
    with torch.no_grad():
        module(cast(torch.cat([example] * 2), module_dtype(module)))
    for hook in hooks:
        hook.remove()
    return ran[-1] if ran else None


def _replace(module: nn.Module, old: nn.Module, new: nn.Module) -> nn.Module:
    name = next(name for name, part in module.named_modules() if part is old)
    if not name:
        return new
    module.set_submodule(name, new)
    return module
