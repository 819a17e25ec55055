"""Each likelihood against autograd, simulation and SciPy."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import integrate, stats
from torch.autograd.functional import jacobian

import uqcompare as uq
from uqcompare.distributions import Quantiles
from uqcompare.likelihoods import LIKELIHOODS, Likelihood, Student
from uqcompare.likelihoods.base import as_array, row_mean
from uqcompare.methods import METHODS


def example(name, rows=1):
    """A likelihood with some outputs, and the noise that it trains with."""
    torch.manual_seed(0)
    likelihood = LIKELIHOODS[name]({"logistic": 1, "categorical": 4}.get(name, 2))
    outputs = torch.randn(1, rows, likelihood.width).double()
    return likelihood, outputs, likelihood.start_noise(outputs)


def settled(noise):
    """The same noise, as predictions need it: with no floor."""
    return {"floor": torch.zeros(1, 1, 1).double(), "factor": torch.ones(1, 1, 1).double()} | noise


@pytest.mark.parametrize("name", LIKELIHOODS)
def test_the_gradient_is_the_losss(name):
    likelihood, outputs, noise = example(name, 5)
    y = torch.randn(1, 5, 2).double() if likelihood.noisy else torch.ones(1, 5, 1).long()
    slope = jacobian(lambda o: likelihood.loss(o, y, noise).sum(), outputs)
    torch.testing.assert_close(likelihood.gradient(outputs, y, noise), slope)


@pytest.mark.parametrize("name", [name for name, kind in LIKELIHOODS.items() if kind.smooth])
def test_the_curvature_is_the_variance_of_the_gradient_under_the_prediction(name):
    likelihood, outputs, noise = example(name)
    outputs = outputs.expand(1, 200_000, -1)
    p = likelihood.distribution(outputs, settled(noise))
    y = torch.from_numpy(p.sample(1, 0)).reshape(1, len(p), -1)
    slopes = likelihood.gradient(outputs, y, noise)[0]
    identity = torch.eye(likelihood.width).double()[None, None]
    root = likelihood.whiten(outputs[:, :1], noise, identity)[0, 0]
    root, slopes = root / root.norm(dim=0), slopes / root.norm(dim=0)
    excess = torch.linalg.eigvalsh(root.T @ root - slopes.T @ slopes / len(p))
    assert excess.min() > -0.03 and (excess.max() < 0.03 or name == "mixture")  # an upper bound
    if likelihood.noisy:
        squares = likelihood.residuals(outputs, y, noise).square().mean()
        assert squares.item() == pytest.approx(1, abs=0.02)


def student(freedom, members=1, epistemic=None):
    """Predictions of location 1 and scale 2, for five rows."""
    outputs = torch.tensor([1, np.log(np.expm1(2 - 1e-4))]).double().expand(members, 5, 2)
    noise = {"freedom": torch.full((members, 1, 1), float(freedom)).double()}
    if epistemic is None:
        return Student(1).distribution(outputs, noise)
    return Student(1).propagate(outputs[0], torch.full((5, 1, 1), epistemic).double(), noise, 0)


@pytest.mark.parametrize("members", [1, 10])
@pytest.mark.parametrize("freedom", [2.25, 4, 10, 72])
def test_students_predictions_are_scipys(freedom, members):
    p, peer = student(freedom, members), stats.t(freedom, 1, 2)
    y = peer.ppf([1e-4, 0.05, 0.4, 0.8, 0.999])
    assert p.log_prob(y) == pytest.approx(peer.logpdf(y), abs=0.01)
    assert p.cdf(y) == pytest.approx(peer.cdf(y), rel=0.01)
    assert np.ravel(p.interval(0.95))[[0, -1]] == pytest.approx(peer.interval(0.95), rel=0.003)
    below = integrate.quad(lambda t: peer.cdf(t) ** 2, -np.inf, 2)[0]
    above = integrate.quad(lambda t: peer.sf(t) ** 2, 2, np.inf)[0]
    assert uq.metrics.crps(np.full(5, 2), p) == pytest.approx(below + above, rel=0.002)
    assert freedom < 4 or p.variance == pytest.approx(peer.var(), rel=0.01)
    assert (p.epistemic_variance is None) == (members == 1)


def test_a_models_variance_is_convolved_with_students_noise():
    p, peer = student(4, epistemic=9.0), stats.t(4, 1, 2)
    density = integrate.quad(
        lambda shift: peer.pdf(6 - shift) * stats.norm.pdf(shift, 0, 3), -40, 40
    )
    assert np.exp(p.log_prob(np.full(5, 6))) == pytest.approx(density[0], rel=0.003)
    assert p.epistemic_variance == pytest.approx(9)


@pytest.mark.parametrize("method", ["fisher", "deep_ensemble"])
def test_student_finds_heavy_tails_and_shrugs_off_a_typo(method):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2400, 3))
    truth = 2 * np.sin(X[:, 0]) + X[:, 1]
    y = truth + 0.5 * rng.standard_t(2, 2400)
    y[0] = 1e4
    model = uq.Regressor(method, likelihood="student", random_state=0).fit(X[:400], y[:400])
    p = model.predict_distribution(X[400:])
    best = -stats.t(2, truth, 0.5).logpdf(y)[400:].mean()
    assert uq.metrics.nll(y[400:], p) < best + 0.2 and model.likelihood_ == "student"


@pytest.mark.parametrize("method", ["deep_ensemble", "fisher_ensemble", "quantile"])
def test_a_variance_head_follows_the_noise(method):
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, size=(800, 1))
    y = X[:, 0] + np.where(X[:, 0] < 0, 0.2, 1) * rng.normal(size=800)
    model = uq.Regressor(method, training=uq.Training(epochs=60), random_state=0).fit(X, y)
    assert model.predict_distribution([[-0.5], [0.5]]).std == pytest.approx([0.2, 1], rel=0.3)


class Laplace(Likelihood):
    """All that CONTRIBUTING.md asks of a new likelihood."""

    name = "laplace"
    levels = np.arange(1, 40) / 40

    def loss(self, outputs, y, noise):
        return ((y - outputs).abs() / noise["scale"] + noise["scale"].log()).sum(dim=-1)

    def fit_noise(self, outputs, y, weight):
        return {"scale": row_mean((y - outputs).abs(), weight)}

    def rescale(self, noise, factor):
        return {"scale": noise["scale"] * factor**0.5}

    def whiten(self, outputs, noise, derivatives):
        return derivatives / noise["scale"][..., None]

    def distribution(self, outputs, noise):
        centre, scale = (as_array(part.expand_as(outputs)) for part in (outputs, noise["scale"]))
        draws = centre[..., None] + scale[..., None] * stats.laplace.ppf(self.levels)
        values = np.quantile(draws, self.levels, axis=(0, -1))
        return Quantiles(self.levels, np.moveaxis(values, 0, -1))


@pytest.mark.parametrize("method", ["fisher", "deep_ensemble", "variational", "baseline"])
def test_a_new_likelihood_takes_one_class_and_one_line(method, monkeypatch, numbers, tmp_path):
    monkeypatch.setitem(LIKELIHOODS, "laplace", Laplace)
    (X, y), training = numbers, uq.Training(epochs=100)
    model = uq.Regressor(method, likelihood="laplace", training=training, random_state=0)
    model.fit(X[:90], y[:90]).save(tmp_path / "m.uq")
    p = uq.load(tmp_path / "m.uq").predict_distribution(X[90:])
    assert uq.metrics.coverage(y[90:], p) > 0.8 and uq.metrics.rmse(y[90:], p) < 0.5 * y.std()


def test_a_new_method_takes_one_class_and_one_line(monkeypatch, numbers, quick, tmp_path):
    class Pair(uq.Baseline):
        name = "pair"

        def fit(self, problems, setup):
            return uq.DeepEnsemble(2).fit(problems, setup)

    monkeypatch.setitem(METHODS, "pair", Pair)
    uq.Regressor(Pair(), training=quick).fit(*numbers).save(tmp_path / "m.uq")
    assert len(uq.load(tmp_path / "m.uq").networks_) == 2
    assert "pair" in uq.compare(*numbers, ["pair"], splits=2, training=quick).to_html()


def test_no_code_outside_asks_which_likelihood_it_has():
    kinds = "|".join({base.__name__ for kind in LIKELIHOODS.values() for base in kind.__mro__[:-2]})
    asks = re.compile(
        rf"(isinstance|issubclass)\(.*\b({kinds})\b|type\(\S*likelihood\)|d\.name [=!i]"
    )
    package = Path(uq.__file__).parent
    sources = [path for path in package.rglob("*.py") if path.parent.name != "likelihoods"]
    assert asks.search("isinstance(self.likelihood, Gaussian)") and len(sources) > 50
    assert [path.name for path in sources if asks.search(path.read_text())] == []
