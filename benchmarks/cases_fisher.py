"""The full Fisher variance in float64, against laplace-torch in float32."""

import copy
from collections.abc import Iterator
from functools import partial
from itertools import pairwise

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import uqcompare as uq
from benchmarks.common import Case, regression

METHOD = uq.Fisher(prior_precision=1.0, noise_variance=1.0)


def problem(hidden: tuple[int, ...], rows: int) -> tuple:
    torch.manual_seed(0)
    layers = [part for pair in pairwise((8, *hidden, 1)) for part in (nn.Linear(*pair), nn.Tanh())]
    x, y = map(torch.from_numpy, regression(2 * rows))
    return nn.Sequential(*layers[:-1]), x[:rows], y[:rows, None], x[rows:]


def fit_peer(net: nn.Module, x: torch.Tensor, y: torch.Tensor, backend: str | None, batch: int):
    from laplace import Laplace, curvature

    options = {"backend": getattr(curvature, backend)} if backend else {}
    peer = Laplace(
        copy.deepcopy(net),
        "regression",
        subset_of_weights="all",
        hessian_structure="full",
        **options,
    )
    # Whole batches are sliced at once, which is quicker than collating rows.
    loader = DataLoader(
        TensorDataset(x, y),
        batch_size=None,
        sampler=[slice(i, i + batch) for i in range(0, len(x), batch)],
    )
    peer.fit(loader)
    return peer


def predict_peer(peer, batches: list[torch.Tensor]) -> np.ndarray:
    return torch.cat([peer(batch)[1].flatten() for batch in batches]).numpy()


def run_peer(net, x, y, query, backend: str | None, batch: int) -> np.ndarray:
    return predict_peer(fit_peer(net, x, y, backend, batch), query.split(batch))


def run_ours(net, x, y, query) -> np.ndarray:
    return uq.from_trained(net, x, y, method=METHOD).predict_distribution(query).epistemic_variance


def fit_and_predict() -> Iterator[Case]:
    for hidden, rows in (((50,), 10_000), ((50, 50), 4000), ((20,), 500)):
        work = problem(hidden, rows)
        peers = {
            f"laplace-torch, {name}, batch {batch}": partial(run_peer, *work, backend, batch)
            for name, backend, batches in (
                ("default", None, [256]),
                ("BackPACK", "BackPackGGN", [256, 1024, 4096]),
            )
            for batch in batches
        }
        shape = "-".join(map(str, (8, *hidden, 1)))
        yield Case(
            f"fit and predict, {shape}, {rows:,} rows each", partial(run_ours, *work), peers, 0.02
        )


def prediction() -> Iterator[Case]:
    net, x, y, query = problem((50,), 1000)
    model, rows = uq.from_trained(net, x, y, method=METHOD), query.split(1)
    yield Case(
        "8-50-1, 1,000 calls of 1 row",
        lambda: np.concatenate(
            [model.predict_distribution(row).epistemic_variance for row in rows]
        ),
        {
            f"laplace-torch, {name}": partial(predict_peer, fit_peer(net, x, y, backend, 256), rows)
            for name, backend in (("default", None), ("BackPACK", "BackPackGGN"))
        },
        0.02,
    )
