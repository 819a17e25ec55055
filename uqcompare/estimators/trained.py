"""``from_trained``: uncertainty for a network that its owner has already trained."""

import copy
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn
from torch.utils.data import DataLoader

from uqcompare import likelihoods, methods
from uqcompare._support.arrays import check_lengths
from uqcompare._support.errors import InputError, check_choice
from uqcompare._support.seeding import resolve_seed
from uqcompare.data.batches import Batches, loader_batches
from uqcompare.data.features import by_name
from uqcompare.data.rows import Rows
from uqcompare.data.targets import class_labels, regression_targets
from uqcompare.estimators.estimator import Classifier, Regressor
from uqcompare.estimators.inputs import resolve_device, to_inputs
from uqcompare.estimators.options import checked_training
from uqcompare.methods.base import Trained
from uqcompare.methods.fitted import Fitted
from uqcompare.networks.modules import works, wrap
from uqcompare.networks.recipe import Recipe, check_module
from uqcompare.training.settings import Training


@torch.inference_mode(False)
def from_trained(
    network: nn.Module | list[nn.Module],
    X: Any,
    y: Any = None,
    *,
    task: str = "regression",
    method: Any = "fisher",
    validation: Any = None,
    training: Training | None = None,
    device: Any = None,
    random_state: Any = 0,
) -> Any:
    """Give error bars to a trained module, which is neither retrained, rescaled nor changed.

    Args:
        network: Any differentiable module that returns one row of means or logits for each input
            row; for the ensemble methods, a list of them. Frozen parameters count as certain.
        X: Its training inputs, exactly as it takes them, or a DataLoader of (inputs, targets).
        y: Its training targets, or class numbers from 0. Leave it out with a DataLoader.
        task: ``"regression"`` or ``"classification"``.
        method: Any method but ``"quantile"``, by name or as a settings object.
        validation: Rows that it was not trained on, as ``(X, y)`` or a DataLoader. They choose the
            prior and the noise, and make the result much more reliable.
        training: For ``"variational"`` only, how its Bayesian copy is trained: by default for
            20 epochs, with no rows held out.
        device: Where to compute; by default where the module is.
        random_state: Seeds dropout masks and weight draws.

    Returns:
        A fitted ``Regressor`` or ``Classifier``.

    Examples:
        >>> import torch, uqcompare as uq
        >>> net = torch.nn.Linear(1, 1, bias=False)
        >>> X, y = torch.tensor([[1.0], [2.0], [3.0]]), torch.tensor([1.0, 2.0, 3.0])
        >>> fisher = uq.Fisher(prior_precision=1, noise_variance=0.01)
        >>> model = uq.from_trained(net, X, y, method=fisher)
        >>> model.predict_distribution([[2.0]]).variance.round(7)
        array([0.0128551])
    """
    check_choice("task", task, ["regression", "classification"])
    settings, classification = methods.resolve(method), task == "classification"
    modules = list(network) if isinstance(network, list | tuple | nn.ModuleList) else [network]
    if not modules or not all(isinstance(module, nn.Module) for module in modules):
        raise InputError("The trained network must be an nn.Module, or a list of them.")
    if not settings.needs_gradients:
        modules = [copy.deepcopy(module).requires_grad_() for module in modules]
    place = resolve_device(device or next((p.device for p in modules[0].parameters()), "cpu"))
    training = checked_training(training)

    names = list(map(str, X.columns)) if isinstance(X, pd.DataFrame) else None
    read = partial(_batches, classification=classification, device=place)
    whole = read(X, y, tokens=True).first[:2]
    tokens = not whole.is_floating_point() and works(
        lambda: copy.deepcopy(modules[0]).to(place).eval()(whole)
    )
    read = partial(read, tokens=tokens)
    first = read(X, y).first
    networks = [wrap(module, first) for module in modules]
    widths = {
        check_module(stack.module(theta), first[:2], classification) for stack, theta in networks
    }
    if len(widths) > 1:
        raise InputError(f"The networks give different numbers of outputs: {sorted(widths)}.")
    width = widths.pop()
    likelihood = likelihoods.of_trained(task, width)

    pair = (validation, None) if isinstance(validation, DataLoader) else validation
    if pair is not None and not (isinstance(pair, tuple | list) and len(pair) == 2):
        raise InputError("validation must be a pair (X_val, y_val), or a DataLoader.")
    held = None if pair is None else read(by_name(pair[0], names), pair[1], width=width)
    if held is not None:
        Recipe(held.first[:1]).width(networks[0][0].module(networks[0][1]))  # it must take them
    seen = read(X, y, width=width)
    trained = Trained(networks, likelihood, seen, held, training, resolve_seed(random_state))
    fitted = Fitted(
        None,
        list(first.shape[1:]),
        likelihood.unscaled_target(),
        settings.attach(trained),
        likelihood.name,
        "",
        tokens=tokens,
        names=names,
    )
    estimator = Classifier if classification else Regressor
    return estimator(method, device=str(place), random_state=random_state).adopt(fitted)


def _batches(
    X: Any,
    y: Any,
    classification: bool,
    device: torch.device,
    tokens: bool,
    width: int | None = None,
) -> Batches:
    """Check tensors now, and a DataLoader's batches as they come."""

    def checked(inputs: Any, targets: Any) -> Rows:
        x = to_inputs(None, inputs, device, tokens)
        values = class_labels(targets) if classification else regression_targets(targets)
        check_lengths(X=x, y=values)
        values = values.reshape(len(values), -1)
        if classification:
            classes = max(width or 2**62, 2)
            if values.dtype.kind not in "fiub" or values.min() < 0 or values.max() >= classes:
                raise InputError("y must hold class numbers, from 0 to one less than the logits.")
            values = values.astype(np.int64)
        elif width not in (None, values.shape[1]):
            raise InputError(
                f"The network gives {width} outputs for each row, and y has {values.shape[1]}. "
                "If those are logits, pass task='classification'."
            )
        return Rows(x, torch.from_numpy(values).to(device), torch.ones(len(x), device=device))

    if not isinstance(X, DataLoader):
        return Batches.of(checked(X, y))

    def batches() -> Iterator[Rows]:
        for batch in loader_batches(X):
            if len(batch) != 2 or y is not None:
                raise InputError("A DataLoader must yield (inputs, targets), and y be left out.")
            yield checked(*batch)

    return Batches(batches)
