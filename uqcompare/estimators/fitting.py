"""Fitting many training sets together: the one path that lone fits and comparisons share."""

import copy
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from uqcompare._support import limits
from uqcompare._support.errors import InputError
from uqcompare.data.copies import merged
from uqcompare.data.features import Encoder
from uqcompare.data.holdout import spare_for_calibration
from uqcompare.data.rows import Rows
from uqcompare.estimators.inputs import to_inputs
from uqcompare.estimators.options import Options
from uqcompare.likelihoods import Likelihood
from uqcompare.likelihoods.targets import Labels
from uqcompare.methods.fitted import Fitted
from uqcompare.training.slices import Problem

STACKED_SIZES = (
    1.2  # a stack's largest training set has at most this many times its smallest's rows
)


@dataclass
class TrainingSet:
    """Checked rows to fit one model on."""

    rows: Rows
    seed: int
    labels: Labels | None = None
    """The classes, where they are known beyond these rows."""


@dataclass
class _Prepared:
    encoder: Encoder | None
    likelihood: Likelihood
    problem: Problem
    spared: Rows | None


@torch.inference_mode(False)
def fit_together(options: Options, sets: Sequence[TrainingSet]) -> list[Fitted]:
    """Fit one model for each training set. Sets that are alike train as one stack."""
    prepared = [_prepare(options, training_set) for training_set in sets]
    fitted: dict[int, Fitted] = {}
    for members in _stacks(prepared):
        problems = [prepared[i].problem for i in members]
        setup = options.setup(problems[0].rows, prepared[members[0]].likelihood)
        names = setup.likelihood.name, str(setup.training.optimizer)
        for i, predictor in zip(members, options.method.fit(problems, setup), strict=True):
            one, row_shape = prepared[i], list(sets[i].rows.x.shape[1:])
            model = fitted[i] = Fitted(
                one.encoder, row_shape, one.problem.target, predictor, *names
            )
            if one.spared is not None:
                p = model.predict(to_inputs(one.encoder, one.spared.x, options.device).float())
                model.calibrator = copy.deepcopy(options.calibrator).fit(p, one.spared.y)
    return [fitted[i] for i in range(len(sets))]


def _prepare(options: Options, training_set: TrainingSet) -> _Prepared:
    rows, spared = merged(training_set.rows), None
    classes = options.task == "classification" and len(rows) > 1
    labels = training_set.labels or (Labels.fit(rows.y) if classes else None)
    if len(rows) < limits.LEAST_ROWS:
        fewer = len(rows) < len(training_set.rows)
        raise InputError(
            f"Too few rows: n_samples={len(rows)}"
            + " once copies and weights of zero are left out" * fewer
            + f", and fitting needs at least {limits.LEAST_ROWS}."
        )
    if options.calibrator is not None:
        rows, spared = spare_for_calibration(rows, training_set.seed)
    encoder = Encoder.fit(rows.x) if rows.x.ndim == 2 else None
    rows = replace(rows, x=to_inputs(encoder, rows.x, options.device).float())
    family = options.family(rows)
    target = labels or family.target(rows.y, rows.weight)
    y, weight = (
        torch.tensor(a, device=options.device) for a in (target.encode(rows.y), rows.weight)
    )
    problem = Problem(replace(rows, y=y, weight=weight.float()), target, training_set.seed)
    return _Prepared(encoder, family(target.size), problem, spared)


def _stacks(prepared: list[_Prepared]) -> Iterator[list[int]]:
    """Gather the sets that need the same network, likelihood and kind of training."""
    alike: dict[Any, list[list[int]]] = defaultdict(list)
    sizes = [len(one.problem.rows) for one in prepared]
    for i in sorted(range(len(prepared)), key=sizes.__getitem__):
        problem, likelihood = prepared[i].problem, repr(prepared[i].likelihood)
        stacks = alike[problem.rows.x.shape[1:], likelihood, problem.rows.independent, problem.few]
        if not stacks or sizes[i] > STACKED_SIZES * sizes[stacks[-1][0]]:
            stacks.append([])
        stacks[-1].append(i)
    return (stack for stacks in alike.values() for stack in stacks)
