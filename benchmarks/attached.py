"""Error bars for networks that an ordinary Adam loop trained: python -m benchmarks.attached FOLDER

Each of five splits has 70% of the rows to train on, 15% for validation and 15% to test on. The
reference is one constant variance, fitted on the validation rows.
"""

import copy
import sys
import warnings
from collections.abc import Iterator
from itertools import pairwise, product
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import nn

import uqcompare as uq
from benchmarks.common import record

NETWORKS = {"50 tanh": ((50,), nn.Tanh), "50-50 ReLU": ((50, 50), nn.ReLU)}


def train(network: str, rows: tuple, validation: tuple) -> dict[str, nn.Module]:
    hidden, activation = NETWORKS[network]
    widths = pairwise((rows[0].shape[1], *hidden, 1))
    net = nn.Sequential(
        *[part for pair in widths for part in (nn.Linear(*pair), activation())][:-1]
    )
    optimiser, best = torch.optim.Adam(net.parameters(), 0.005, fused=True), (np.inf, 0, net)
    for step in range(5000):
        optimiser.zero_grad()
        nn.functional.mse_loss(net(rows[0]), rows[1]).backward()
        optimiser.step()
        if step - best[1] < 50 and step % 10 == 0:
            loss = nn.functional.mse_loss(net(validation[0]), validation[1]).item()
            best = (loss, step, copy.deepcopy(net)) if loss < best[0] else best
    return {"stopped early": best[2], "5,000 steps": net}


def scores(folder: str) -> Iterator[dict]:
    for name, network, seed in product(("yacht", "concrete", "energy"), NETWORKS, range(5)):
        table = (
            pd.read_csv(Path(folder) / f"{name}.csv").sample(frac=1, random_state=seed).to_numpy()
        )
        parts = np.split(table, [int(0.7 * len(table)), int(0.85 * len(table))])
        scaled = (
            torch.tensor((p - parts[0].mean(axis=0)) / parts[0].std(axis=0)).float() for p in parts
        )
        rows, validation, (x, y) = ((part[:, :-1], part[:, -1:]) for part in scaled)
        torch.manual_seed(seed)
        for training, net in train(network, rows, validation).items():
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", uq.UncertaintyWarning)
                alone = uq.from_trained(net, *rows).predict_distribution(x)
            helped, constant = (
                uq.from_trained(
                    net, *rows, method=method, validation=validation
                ).predict_distribution(x)
                for method in ("fisher", "baseline")
            )
            yield {
                "set": name, "network": network, "training": training, "split": seed,
                "coverage": uq.metrics.coverage(y, alone),
                "warned": bool(caught),
                "coverage_with_validation": uq.metrics.coverage(y, helped),
                "nll_less_constant": uq.metrics.nll(y, helped) - uq.metrics.nll(y, constant),
            }  # fmt: skip


if __name__ == "__main__":
    found = record("attached", scores(sys.argv[1])).drop(columns="split")
    groups = found.groupby(["set", "network", "training"])
    print(groups.mean().assign(se=groups["nll_less_constant"].sem()).round(3).to_string())
