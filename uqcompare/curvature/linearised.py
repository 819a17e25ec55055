"""The outputs and Jacobian of any differentiable module, in float64."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.func import functional_call, jacrev, vmap

from uqcompare._support.seeding import EXCLUSIVE
from uqcompare.curvature.jacobian import Block, Full, Jacobian, Outer
from uqcompare.networks.base import Network, cast
from uqcompare.networks.modules import quiet_vmap, without_cudnn, works
from uqcompare.networks.recipe import last_layer, module_dtype

PROBE_ROWS = 3


class _Call(NamedTuple):
    """One run of a dense layer. The gradient for ``zero`` is the gradient for its output."""

    inputs: Tensor
    zero: Tensor
    output: Tensor


@dataclass
class Linearised:
    """A network around its trained parameters.

    A dense layer's Jacobian is the outer product of its output gradient and its input, which one
    backward pass per output gives for a whole block of rows. Other parameters go row by row.
    """

    network: Network
    theta: Tensor
    width: int
    """How many leading outputs are differentiated."""
    names: list[str]
    """The parameters that count as uncertain."""
    factored: list[str]
    """The dense layers whose Jacobian is an outer product."""
    double: bool
    """Whether the module runs in float64. If not, its results are converted afterwards."""

    def __post_init__(self) -> None:
        self._vectorises: bool | None = None

    @classmethod
    def of(cls, network: Network, theta: Tensor, width: int, x: Tensor) -> Self:
        """Linearise in every trainable parameter; ``x`` is some rows to try the module on."""
        probe = x[torch.arange(PROBE_ROWS) % len(x)]
        module = network.module(theta).double()
        names = [name for name, p in module.named_parameters() if p.requires_grad]
        double = works(lambda: module(cast(probe, torch.float64)))
        linear = [name for name, part in module.named_modules() if type(part) is nn.Linear]
        draft = cls(network, theta, width, names, linear, double)
        return replace(draft, factored=draft._verified(probe))

    def last_layer(self, x: Tensor) -> Self:
        """Keep only the last layer uncertain. The layers before it then run in their own type."""
        module = self.network.module(self.theta)
        last = last_layer(module, x[:1])
        layer = next((name for name, part in module.named_modules() if part is last), "")
        names = [name for name in self.names if name.rpartition(".")[0] == layer]
        factored = [name for name in self.factored if name == layer]
        return replace(self, names=names, factored=factored, double=False)

    @cached_property
    def module(self) -> nn.Module:
        """A working copy. Its parameters need no gradient, so that frozen work is not recorded."""
        module = self.network.module(self.theta).requires_grad_(False)
        return module.double() if self.double else module

    @cached_property
    def parameters(self) -> dict[str, Tensor]:
        return {name: self.module.get_parameter(name) for name in self.names}

    @cached_property
    def _dtype(self) -> torch.dtype:
        return module_dtype(self.module)

    def vector(self) -> Tensor:
        """The uncertain parameters (d,)."""
        return torch.cat([p.flatten() for p in self.parameters.values()]).double()

    def outline(self, outputs: int) -> Jacobian:
        """One row's Jacobian with no data in it: every size, before anything is allocated."""
        empty = partial(torch.empty, device="meta")
        blocks: list[Block] = []
        with EXCLUSIVE:
            parameters = self.parameters
        for name, array in parameters.items():
            o, i = _as_matrix(array.shape)
            factored = name.rpartition(".")[0] in self.factored
            blocks.append(
                Outer(empty(o, outputs, 1), empty(i, 1))
                if factored
                else Full(empty(o, i, outputs, 1))
            )
        return Jacobian(blocks)

    def outputs(self, x: Tensor) -> Tensor:
        """All outputs (n, W)."""
        with EXCLUSIVE, torch.no_grad():
            return self.module(cast(x, self._dtype)).reshape(len(x), -1).double()

    def __call__(self, x: Tensor) -> tuple[Tensor, Jacobian]:
        """All outputs (n, W), and the Jacobian of the leading ones."""
        with EXCLUSIVE, without_cudnn(x):
            x = cast(x, self._dtype)
            outputs, blocks = self._outer_products(x)
            others = {name: p for name, p in self.parameters.items() if name not in blocks}
            if others:
                blocks |= self._row_by_row(others, x)
        return outputs.detach().double(), Jacobian([blocks[name] for name in self.names])

    @torch.enable_grad()
    def _trace(self, x: Tensor) -> tuple[Tensor, dict[str, list[_Call]]]:
        """Run the module; record each factored layer's input, and a zero added to its output."""
        calls: dict[str, list[_Call]] = {name: [] for name in self.factored}

        def record(name: str, layer: nn.Module, inputs: Any, output: Tensor) -> Tensor:
            zero = torch.zeros_like(output, requires_grad=True)
            calls[name].append(_Call(inputs[0].detach(), zero, output + zero))
            return calls[name][-1].output

        layers = {name: self.module.get_submodule(name) for name in self.factored}
        hooks = [layer.register_forward_hook(partial(record, n)) for n, layer in layers.items()]
        try:
            return self.module(x), calls
        finally:
            for hook in hooks:
                hook.remove()

    @torch.enable_grad()
    def _outer_products(self, x: Tensor) -> tuple[Tensor, dict[str, Block]]:
        result, calls = self._trace(x)
        outputs = result.reshape(len(x), -1)
        # A layer whose output is the network's, untouched, needs no backward pass.
        inner = {
            name: c.zero
            for name, (c,) in calls.items()
            if c.output is not result or result._version
        }
        widths = range(self.width if inner else 0)
        passes = [_gradients(outputs[:, k].sum(), [*inner.values()]) for k in widths]
        found = dict(zip(inner, zip(*passes, strict=True), strict=True))
        blocks: dict[str, Block] = {}
        for layer, (call,) in calls.items():
            inputs = call.inputs.T.double()
            if layer in found:
                gradients = torch.stack([g.T for g in found[layer]], dim=1).double()
            else:
                identity = torch.eye(
                    outputs.shape[1], self.width, dtype=inputs.dtype, device=x.device
                )
                gradients = identity[..., None].expand(-1, -1, len(x))
            blocks[_join(layer, "weight")] = Outer(gradients, inputs)
            blocks[_join(layer, "bias")] = Outer(gradients, inputs.new_ones(1, len(x)))
        return outputs, blocks

    def _row_by_row(self, parameters: dict[str, Tensor], x: Tensor) -> dict[str, Block]:
        def outputs(parameters: dict[str, Tensor], row: Tensor) -> Tensor:
            return functional_call(self.module, parameters, (row[None],)).flatten()[: self.width]

        def together(rows: Tensor) -> dict[str, Tensor]:
            return vmap(jacrev(outputs), in_dims=(None, 0))(parameters, rows)

        @torch.enable_grad()
        def in_turn(rows: Tensor) -> dict[str, Tensor]:
            leaves = {name: p.detach().requires_grad_() for name, p in parameters.items()}
            found = [
                _gradients(f, [*leaves.values()]) for row in rows for f in outputs(leaves, row)
            ]
            stacked = (
                torch.stack(part).unflatten(0, (len(rows), -1)) for part in zip(*found, strict=True)
            )
            return dict(zip(leaves, stacked, strict=True))

        with quiet_vmap():
            if self._vectorises is None:
                self._vectorises = works(lambda: together(x[:1]))
            derivatives = together(x) if self._vectorises else in_turn(x)
        return {
            name: Full(
                values.reshape(len(x), self.width, *_as_matrix(values.shape[2:]))
                .double()
                .permute(2, 3, 1, 0)
            )
            for name, values in derivatives.items()
        }

    @torch.enable_grad()
    def _verified(self, x: Tensor) -> list[str]:
        """The dense layers whose outer product equals autograd's gradient.

        It does not for a layer that runs twice or along a sequence, or whose weights are shared.
        """
        for parameter in self.parameters.values():
            parameter.requires_grad_()
        with without_cudnn(x):
            outputs, calls = self._trace(cast(x, self._dtype))
            total = (
                outputs.flatten() * torch.arange(1, outputs.numel() + 1).to(outputs).sin()
            ).sum()
            verified = []
            for name, call in calls.items():
                own = dict(self.module.get_submodule(name).named_parameters(name))
                if (
                    len(call) != 1
                    or call[0].inputs.shape[:-1] != (len(x),)
                    or set(own) - set(self.names)
                ):
                    continue
                inputs, zero, _ = call[0]
                g, *true = _gradients(total, [zero, *own.values()])
                pairs = zip([g.T @ inputs, g.sum(dim=0)], true, strict=False)
                if all((ours - exact).norm() <= 1e-5 * exact.norm() for ours, exact in pairs):
                    verified.append(name)
        return verified


def _gradients(value: Tensor, leaves: list[Tensor]) -> tuple[Tensor, ...]:
    return torch.autograd.grad(value, leaves, retain_graph=True, materialize_grads=True)


def _join(layer: str, array: str) -> str:
    return f"{layer}.{array}" if layer else array


def _as_matrix(shape: torch.Size) -> tuple[int, int]:
    return (shape[0], shape[1:].numel()) if shape else (1, 1)
