"""Fitting many training sets together: the one path that lone fits and comparisons share."""

import copy
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import Dataset

from uqcompare import calibration, limits, methods
from uqcompare.arrays import Array, check_finite, check_lengths
from uqcompare.errors import InputError, check_choice
from uqcompare.methods.base import Distribution, Method, Predictor, Setup
from uqcompare.networks.base import Network, seeded
from uqcompare.networks.likelihoods import Gaussian, Heteroscedastic, Likelihood, Pinball, Softmax
from uqcompare.networks.mlp import MLP, StackedMLP
from uqcompare.networks.modules import ModuleNetwork
from uqcompare.networks.recipe import Recipe, check_module
from uqcompare.networks.slices import Problem
from uqcompare.networks.training import Training
from uqcompare.tables.features import Encoder, take_rows
from uqcompare.tables.targets import Labels, Scaling

CALIBRATION_FRACTION = 0.2
REGRESSION_LIKELIHOODS = {"gaussian": Gaussian, "heteroscedastic": Heteroscedastic}


@dataclass
class Fitted:
    """Everything that prediction needs: encode, predict, return to the user's terms, calibrate."""

    encoder: Encoder | None
    """None where the network takes X as it is: images, sequences, or a trained module's inputs."""
    row_shape: list[int]
    target: Scaling | Labels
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


@dataclass
class Options:
    """An estimator's settings, checked."""

    method: Method
    network: Any
    likelihood: str
    training: Training | None
    calibrator: Any
    device: torch.device
    classification: bool

    @classmethod
    def of(cls, estimator: Any, classification: bool) -> "Options":
        method = methods.resolve(estimator.method)
        allowed = ["categorical"] if classification else REGRESSION_LIKELIHOODS
        check_choice("likelihood", estimator.likelihood, ["auto", *allowed])
        if classification and isinstance(method, methods.Quantile):
            raise InputError("The 'quantile' method is for regression only. Choose another.")
        if estimator.training is not None:
            if not isinstance(estimator.training, Training):
                raise InputError(f"training must be a uq.Training, not {estimator.training!r}.")
            estimator.training.check()
        return cls(
            method,
            MLP() if estimator.network is None else estimator.network,
            estimator.likelihood,
            estimator.training,
            calibration.resolve(estimator.calibrator, classification),
            resolve_device(estimator.device),
            classification,
        )

    def setup(self, x: Tensor, targets: int) -> Setup:
        """Size the network and the likelihood for these training inputs."""
        example = torch.zeros_like(x[:1])
        likelihood = self._likelihood(example, targets)
        network = self._network(example, likelihood.width)
        training = self.training or self.method.default_training(network, likelihood, len(x))
        return Setup(network, likelihood, training)

    def _likelihood(self, example: Tensor, targets: int) -> Likelihood:
        if self.classification:
            return Softmax(targets)
        if isinstance(self.method, methods.Quantile):
            return Pinball(targets, sorted(map(float, self.method.levels)))
        name = self.method.default_likelihood() if self.likelihood == "auto" else self.likelihood
        if self.likelihood == "auto" and not isinstance(self.network, MLP):
            # A module that cannot be sized to order says by its width whether it has variances.
            recipe = Recipe(example, REGRESSION_LIKELIHOODS[name](targets).width)
            with seeded(0, example.device):
                width = recipe.width(recipe.instantiate(self.network))
            if width not in (targets, 2 * targets):
                raise InputError(
                    f"The network gives {width} outputs for {targets} targets. Give it {targets}, "
                    f"or {2 * targets} for means and then standard deviations."
                )
            name = "gaussian" if width == targets else "heteroscedastic"
        return REGRESSION_LIKELIHOODS[name](targets)

    def _network(self, example: Tensor, outputs: int) -> Network:
        if not isinstance(self.network, MLP):
            network = ModuleNetwork(
                self.network, Recipe(example, outputs, self.method.needs_dropout)
            )
            check_module(network.template, example, self.classification)
            plain = isinstance(self.network, nn.Module) and example.ndim == 2
            return (plain and StackedMLP.equal_to(network.template)) or network
        if example.ndim > 2:
            raise InputError(
                f"X has rows of shape {tuple(example.shape[1:])}, and the built-in network takes "
                "a table. Flatten the rows, or pass your own module as network=."
            )
        return self.network.build(example.shape[1], outputs)


@dataclass
class TrainingSet:
    """Checked rows to fit one model on."""

    X: Any
    y: Array
    seed: int
    labels: Labels | None = None
    """The classes, where they are known beyond these rows."""


@dataclass
class _Prepared:
    encoder: Encoder | None
    target: Scaling | Labels
    problem: Problem
    spared: tuple[Tensor, Array] | None


@torch.inference_mode(False)
def fit_together(options: Options, sets: Sequence[TrainingSet]) -> list[Fitted]:
    """Fit one model for each training set. Sets of equal shape train as one stack."""
    prepared = [_prepare(options, training_set) for training_set in sets]
    stacks: dict[tuple[int, ...], list[int]] = defaultdict(list)
    for i, one in enumerate(prepared):
        stacks[(*one.problem.x.shape, one.target.size)].append(i)
    fitted: dict[int, Fitted] = {}
    for shape, members in stacks.items():
        problems = [prepared[i].problem for i in members]
        setup = options.setup(problems[0].x, shape[-1])
        for i, predictor in zip(members, options.method.fit(problems, setup), strict=True):
            one, names = prepared[i], (setup.likelihood.name, setup.training.optimizer)
            fitted[i] = Fitted(
                one.encoder, list(sets[i].X.shape[1:]), one.target, predictor, *names
            )
            if one.spared is not None:
                x, y = one.spared
                fitted[i].calibrator = copy.deepcopy(options.calibrator).fit(
                    fitted[i].predict(x), y
                )
    return [fitted[i] for i in range(len(sets))]


def _prepare(options: Options, training_set: TrainingSet) -> _Prepared:
    X, y = training_set.X, training_set.y
    check_lengths(X=X, y=y)
    if len(y) < limits.LEAST_ROWS:
        raise InputError(
            f"Too few rows: n_samples={len(y)}, and fitting needs at least {limits.LEAST_ROWS}."
        )
    labels = training_set.labels or (Labels.fit(y) if options.classification else None)
    spare = None
    if options.calibrator is not None:
        spare, kept = spare_rows(training_set)
        X, y = take_rows(X, kept), y[kept]
    encoder = Encoder.fit(X) if X.ndim == 2 else None
    target = labels or Scaling.fit(y)

    def inputs(table: Any) -> Tensor:
        return to_inputs(encoder, table, options.device).float()

    scale = torch.from_numpy(target.scale) if isinstance(target, Scaling) else 1.0
    encoded = torch.from_numpy(target.encode(y)).to(options.device)
    problem = Problem(inputs(X), encoded, training_set.seed, scale)
    spared = (
        None if spare is None else (inputs(take_rows(training_set.X, spare)), training_set.y[spare])
    )
    return _Prepared(encoder, target, problem, spared)


def spare_rows(training_set: TrainingSet) -> list[Array]:
    """Split off the rows for a calibrator from those for the model."""
    order = np.random.default_rng([training_set.seed, 0, 2]).permutation(len(training_set.y))
    return np.split(order, [round(CALIBRATION_FRACTION * len(order))])


def to_inputs(
    encoder: Encoder | None, X: Any, device: torch.device, tokens: bool = False
) -> Tensor:
    """Encode rows, or with no encoder check them and pass them on as they are."""
    if encoder is not None:
        return torch.from_numpy(encoder.transform(X)).to(device)
    if isinstance(X, Dataset):
        raise InputError("X is a torch Dataset. Wrap it in a DataLoader.")
    if not isinstance(X, Tensor):
        array = np.asarray(X)
        if array.dtype.kind not in "fiub":
            raise InputError("This network takes X as it is, so X must hold only numbers.")
        X = torch.from_numpy(np.require(array, requirements=["C", "W"]))
    if X.ndim == 0 or len(X) == 0:
        raise InputError(f"X has shape {tuple(X.shape)}. Pass at least one row.")
    if not X.sum().isfinite():
        check_finite(X.detach().double().cpu().numpy(), "X")
    dtype = X.dtype if tokens or X.is_floating_point() else torch.float64
    return X.detach().to(device, dtype, copy=X.is_inference())


@cache
def resolve_device(name: Any) -> torch.device:
    """Check that a device exists here."""
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, TypeError) as error:
        raise InputError(
            f"The device {name!r} cannot be used here ({str(error).splitlines()[0]}). "
            "Use device='cpu', or install a build of torch that supports it."
        ) from error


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
