import json
import os
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.torch
import torch
from architectures import Residual, Tied, example

import uqcompare as uq
from uqcompare.methods import METHODS

SAVED = Path(__file__).parent / "saved"


def answer(model, X):
    p = model.predict_distribution(X)
    return np.column_stack(
        [p.probs, p.aleatoric_entropy] if hasattr(p, "probs") else [p.mean, p.std, *p.interval(0.8)]
    )


def penguins(estimator):
    X, species = uq.datasets.load("penguins")
    X, species = X[X["body_mass_g"].notna()], species[X["body_mass_g"].notna()]
    return (
        (X, species)
        if estimator is uq.Classifier
        else (X.drop(columns="body_mass_g"), X["body_mass_g"])
    )


def test_every_method_predicts_the_same_in_a_new_process(tmp_path, python):
    expected = {}
    for estimator, methods in (
        (uq.Regressor, METHODS),
        (uq.Classifier, set(METHODS) - {"quantile"}),
    ):
        X, y = penguins(estimator)
        for method in methods:
            training = uq.Training("lm" if "fisher" in method else "adam", epochs=3, lm_steps=2)
            model = estimator(method, network=uq.MLP((8,)), training=training).fit(X, y)
            model.save(tmp_path / f"{len(expected)}.uq")
            expected[len(expected)] = answer(model, X[:20]).tolist()
    found = python(
        f"import sys; sys.path[:0] = [{str(SAVED.parent)!r}]; from test_persistence import *\n"
        f"folder, count = Path({str(tmp_path)!r}), {len(expected)}\n"
        "models = [uq.load(folder / f'{i}.uq') for i in range(count)]\n"
        "torch.set_num_threads(1)\n"
        "print(json.dumps([answer(m, penguins(type(m))[0][:20]).tolist() for m in models]))"
    )
    assert json.loads(found) == list(expected.values())


@pytest.mark.parametrize(
    ("estimator", "calibrator"),
    [
        (uq.Regressor, c)
        for c in ("variance", "isotonic", "conformal", uq.calibration.Conformal("quantile"))
    ]
    + [(uq.Classifier, c) for c in ("temperature", "isotonic", "conformal", "histogram")],
)
def test_calibrators_and_settings_are_kept(
    estimator, calibrator, numbers, labelled, quick, tmp_path
):
    X, y = numbers if estimator is uq.Regressor else labelled
    model = estimator(
        uq.DeepEnsemble(2), training=quick, calibrator=calibrator, random_state=1
    ).fit(X, y)
    model.save(tmp_path / "m.uq")
    loaded = uq.load(tmp_path / "m.uq")
    assert (
        np.array_equal(answer(loaded, X), answer(model, X))
        and loaded.get_params() == model.get_params()
    )


@pytest.mark.parametrize("kind", ["dense", "convolutional", "recurrent"])
@pytest.mark.parametrize(
    "method",
    [uq.Fisher(1, 1, structure=s) for s in ("full", "kronecker", "last_layer")]
    + [uq.Fisher(1, 1, "sandwich")],
)
def test_a_trained_module_is_handed_to_load(kind, method, tmp_path):
    module, x = example(kind, 12)
    next(module.parameters()).requires_grad_(kind == "dense")
    model = uq.from_trained(module, x, x.flatten(1)[:, 0], method=method)
    model.save(tmp_path / "m.uq")
    blank = example(kind, 1)[0]
    torch.nn.init.zeros_(next(blank.parameters()))
    if kind != "dense":
        with pytest.raises(uq.InputError, match="network=module"):
            uq.load(tmp_path / "m.uq")
    assert np.array_equal(answer(uq.load(tmp_path / "m.uq", network=blank), x), answer(model, x))
    assert not next(blank.parameters()).any()


@pytest.mark.parametrize("method", ["dropout_ensemble", "quantile", "variational"])
def test_a_module_that_was_adapted_for_training_loads(method, numbers, tmp_path):
    model = uq.Regressor(method, network=Residual(), training=uq.Training(epochs=2)).fit(*numbers)
    model.save(tmp_path / "m.uq")
    assert np.array_equal(
        answer(uq.load(tmp_path / "m.uq", Residual()), numbers[0]), answer(model, numbers[0])
    )
    for other in (torch.nn.Linear(3, 1), Tied()):
        with pytest.raises(uq.InputError, match="does not match"):
            uq.load(tmp_path / "m.uq", other)


@pytest.mark.parametrize("name", json.loads((SAVED / "expected.json").read_text()))
def test_files_of_released_formats_still_open(name):
    expected = json.loads((SAVED / "expected.json").read_text())[name]
    model = uq.load(SAVED / name, network=Residual(10) if "module" in name else None)
    assert answer(model, penguins(type(model))[0][::120]) == pytest.approx(
        np.array(expected), rel=1e-4, abs=1e-6
    )


def test_bad_files_are_named(tmp_path):
    whole, path = (SAVED / "1-baseline.uq").read_bytes(), tmp_path / "m.uq"
    with safetensors.safe_open(SAVED / "1-baseline.uq", "pt") as file:
        metadata = file.metadata()
    for content, cause in [
        (whole[:-20], "truncated"),
        (whole[:-1] + bytes([whole[-1] ^ 1]), "checksum"),
        (b"a,b\n1,2\n", "not a uqcompare model"),
        (safetensors.torch.save({"w": torch.ones(1)}), "not a uqcompare model"),
        (safetensors.torch.save({}, metadata | {"version": "99"}), "Upgrade"),
    ]:
        path.write_bytes(content)
        with pytest.raises(uq.InputError, match=cause):
            uq.load(path)


def test_an_interrupted_save_leaves_the_old_file_whole(tmp_path, monkeypatch):
    path = tmp_path / "m.uq"
    path.write_bytes(b"old")

    def interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        uq.load(SAVED / "1-baseline.uq").save(path)
    assert path.read_bytes() == b"old" and list(tmp_path.iterdir()) == [path]
