"""Training and prediction, against plain torch and bayesian-torch."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from torch import nn

import uqcompare as uq
from benchmarks.common import Case, regression, standard_splits

EPOCHS, BATCH, RATE = 40, 32, 0.01
TRAINING = uq.Training(epochs=EPOCHS, batch_size=BATCH, learning_rate=RATE, validation_fraction=0)
MATCHED = {"training": TRAINING, "likelihood": "heteroscedastic", "network": uq.MLP()}
X, Y = regression(1030)


def network() -> nn.Module:
    return nn.Sequential(nn.Linear(8, 50), nn.GELU(), nn.Linear(50, 2))


def loop(net: nn.Module, rows: np.ndarray, penalty=lambda: 0) -> nn.Module:
    """An ordinary loop at its quickest: fused Adam, and no DataLoader."""
    x, y = torch.from_numpy(X[rows]), torch.from_numpy(Y[rows])
    optimiser = torch.optim.Adam(net.parameters(), RATE, fused=True)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(x)).split(BATCH):
            mean, raw = net(x[batch]).unbind(dim=1)
            std = nn.functional.softplus(raw) + 1e-4
            loss = (((mean - y[batch]) / std).square() / 2 + std.log()).mean() + penalty()
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
    return net


@torch.no_grad()
def rmse(nets: list[nn.Module], rows: np.ndarray) -> float:
    mean = torch.stack([net(torch.from_numpy(X[rows]))[:, 0] for net in nets]).mean(dim=0)
    return float(np.sqrt(np.mean((mean.numpy() - Y[rows]) ** 2)))


def ours(method: str, splits: list) -> float:
    if len(splits) > 1:
        result = uq.compare(X, Y, [method], splits=splits, shift=(), **MATCHED)
        return result.summary()["rmse"].item()
    ((train, test),) = splits
    model = uq.Regressor(method, random_state=0, **MATCHED).fit(X[train], Y[train])
    return uq.metrics.rmse(Y[test], model.predict_distribution(X[test]))


def plain_ensembles(splits: list) -> float:
    return np.mean(
        [rmse([loop(network(), train) for _ in range(5)], test) for train, test in splits]
    )


def bayesian_networks(splits: list) -> float:
    from bayesian_torch.layers import LinearReparameterization

    scores = []
    for train, test in splits:
        first, second = LinearReparameterization(8, 50), LinearReparameterization(50, 2)
        first.dnn_to_bnn_flag = second.dnn_to_bnn_flag = True

        def kl(first=first, second=second, rows=train):  # it averages over weights; scale that back
            return (first.kl_loss() * 400 + second.kl_loss() * 100) / len(rows)

        scores.append(rmse([loop(nn.Sequential(first, nn.GELU(), second), train, kl)] * 50, test))
    return np.mean(scores)


def fits(
    title: str, method: str, peer: str, run_peer: Callable, tolerance: float
) -> Iterator[Case]:
    for count in (1, 20):
        splits = standard_splits(len(X), count)
        work, peers = f"{title}, {count} split(s), 927 rows", {peer: partial(run_peer, splits)}
        yield Case(work, partial(ours, method, splits), peers, tolerance)


training = partial(fits, "5 members", "deep_ensemble", "torch loop", plain_ensembles, 0.15)
variational = partial(fits, "1 network", "variational", "bayesian-torch", bayesian_networks, 0.25)


def prediction() -> Iterator[Case]:
    model = uq.Regressor("deep_ensemble", random_state=0, **MATCHED).fit(X, Y)
    nets, centre, scale = model.networks_, X.mean(axis=0), X.std(axis=0)

    @torch.no_grad()
    def plain(rows: np.ndarray) -> np.ndarray:
        x = torch.from_numpy((rows - centre) / scale)
        mean, raw = torch.stack([net(x) for net in nets]).unbind(dim=2)
        variance = nn.functional.softplus(raw).square().mean(dim=0) + mean.var(dim=0, correction=0)
        return variance.sqrt().numpy() * Y.std()

    for rows, calls in ((1, 1000), (200_000, 1)):
        batches = np.split(regression(rows * calls, seed=1)[0], calls)
        yield Case(
            f"5 members, {calls:,} call(s) of {rows:,} row(s)",
            lambda batches=batches: np.mean(
                [model.predict(b, return_std=True)[1] for b in batches]
            ),
            {"torch loop": lambda batches=batches: np.mean([plain(b) for b in batches])},
            0.05,
        )
