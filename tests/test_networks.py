"""The hand-written passes and gradients, against autograd."""

import numpy as np
import pytest
import torch
from architectures import Recurrent, example
from torch.autograd.functional import hessian, jacobian

import uqcompare as uq
from uqcompare.networks import bayesian
from uqcompare.networks.adam import Adam, train_adam
from uqcompare.networks.base import Noise
from uqcompare.networks.bayesian_layers import BayesianLayers
from uqcompare.networks.likelihoods import Gaussian, Heteroscedastic, Logistic, Pinball, Softmax
from uqcompare.networks.mlp import ACTIVATIONS, StackedMLP
from uqcompare.networks.modules import ModuleNetwork
from uqcompare.networks.recipe import Recipe
from uqcompare.networks.slices import Problem, Slices


def streams(count=2):
    return [np.random.default_rng(i) for i in range(count)]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_stacked_passes_equal_an_ordinary_module(activation):
    network = StackedMLP([3, 4, 5, 2], activation)
    theta, x = torch.randn(2, network.size).double(), torch.randn(2, 7, 3).double()
    outputs, derivatives = network.jacobian(theta, x)
    module = network.module(theta[1])
    torch.testing.assert_close(outputs[1], module(x[1]))
    expected = jacobian(lambda t: network.forward(t[None], x[1:])[0], theta[1])
    torch.testing.assert_close(derivatives[1], expected)
    assert StackedMLP.equal_to(module) == network


@pytest.mark.parametrize("kind", ["dropout", "local", "sampled"])
def test_random_passes_have_the_gradient_of_their_own_outputs(kind):
    network = base = StackedMLP([3, 4, 4, 2], "tanh")
    if kind != "dropout":
        network = (
            bayesian.LocalReparameterisation if kind == "local" else bayesian.SampledWeights
        )(base, 1.0)
    theta = torch.randn_like(network.initial(streams())).double()
    x, weights, direction = (
        torch.randn(2, 7, 3).double(),
        torch.randn(2, 7, 2).double(),
        torch.randn_like(theta),
    )

    def run(at):
        return network.training_pass(at, Noise(streams(), [0.3 * (kind == "dropout")] * 2), 7)(x)

    slope = (
        (run(theta + 1e-6 * direction)[0] - run(theta - 1e-6 * direction)[0]) * weights
    ).sum() / 2e-6
    assert (run(theta)[1](weights) * direction).sum().item() == pytest.approx(
        slope.item(), rel=1e-6
    )


def test_local_reparameterisation_has_the_moments_of_weight_draws():
    field = bayesian.LocalReparameterisation(StackedMLP([2, 3, 1], "tanh"), 1.0)
    theta, x = torch.randn(1, 2 * field.size), torch.tensor([[0.5, -1.0]])
    local = field.training_pass(theta, Noise(streams(1), [0]), 20_000)(x.expand(1, 20_000, 2))[0]
    drawn = field.base.outputs(field.draw(theta[0], 20_000, streams(1)[0]), x)
    assert local.mean().item() == pytest.approx(drawn.mean().item(), abs=0.1)
    assert local.std().item() == pytest.approx(drawn.std().item(), rel=0.05)


@pytest.mark.parametrize(
    "likelihood", [Gaussian(2), Heteroscedastic(2), Softmax(4), Logistic(1), Pinball(2)], ids=repr
)
def test_gradient_and_curvature_belong_to_the_loss(likelihood):
    outputs = torch.randn(1, 1, likelihood.width).double()
    classes = isinstance(likelihood, Softmax)
    y = torch.ones(1, 1, 1).long() if classes else torch.randn(1, 1, 2).double()
    noise = torch.tensor([[[0.5, 2.0]]]).double()
    slope = jacobian(lambda o: likelihood.loss(o, y, noise).sum(), outputs)
    torch.testing.assert_close(likelihood.gradient(outputs, y, noise), slope)
    if isinstance(likelihood, Pinball):
        return
    outcomes = [y]
    if isinstance(
        likelihood, Heteroscedastic
    ):  # the Hessian is quadratic in y: two points average it
        outcomes = [likelihood.mean(outputs) + sign * likelihood.std(outputs) for sign in (1, -1)]
    curvatures = [
        hessian(lambda o, y=y: likelihood.loss(o.view(1, 1, -1), y, noise).sum(), outputs[0, 0])
        for y in outcomes
    ]
    root = likelihood.whiten(outputs, noise, torch.eye(likelihood.width).double()[None, None])[0, 0]
    torch.testing.assert_close(root.T @ root, sum(curvatures) / len(curvatures))


def test_kl_is_summed_over_weights_and_its_gradient_is_the_penalty():
    assert bayesian.kl_divergence(torch.ones(6), torch.ones(6), 0, 1).item() == pytest.approx(3.0)
    assert bayesian.kl_divergence(torch.zeros(1), torch.ones(1), 0, 4).item() == pytest.approx(
        0.318147
    )
    field = bayesian.SampledWeights(StackedMLP([2, 1], "tanh"), 2.0, (torch.randn(3), 0.1))
    theta = torch.randn(1, 6)
    slope = jacobian(
        lambda t: bayesian.kl_divergence(t[:, :3], t[:, 3:].exp(), field.prior_mean, 4).sum(), theta
    )
    torch.testing.assert_close(field.penalty_gradient(theta, 0), slope)


def test_moped_starts_at_a_copied_prior():
    trained = torch.tensor([2.0, 0.0])
    field = bayesian.SampledWeights(StackedMLP([1, 1], "tanh"), 1.0, (trained, 0.5))
    theta = field.initial(streams(1))
    kl = bayesian.kl_divergence(theta[0, :1], field.std(theta)[0, :1] ** 2, field.prior_mean[:1], 1)
    assert kl.item() == 0 and field.std(theta)[0, 1] > 0
    theta += 1
    assert field.prior_mean.tolist() == trained.tolist() == [2, 0]


@pytest.mark.parametrize("layers", ["auto", "reparameterization", "flipout"])
def test_variational_finds_the_exact_posterior_of_one_weight(layers):
    x = torch.randn(40, 1)
    y = 0.8 * x + torch.randn(40, 1)
    net = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.constant_(net.weight, 0.3)
    method = uq.Variational(prior_std=0.2, samples=4000, layers=layers, moped_delta=1)
    training = uq.Training(epochs=1200, batch_size=40, learning_rate=0.02, validation_fraction=0)
    p = uq.from_trained(
        net, x, y, method=method, training=training, validation=(x, y)
    ).predict_distribution([[1.0]])
    noise = ((y - p.mean[0] * x) ** 2).mean().item() + p.epistemic_variance[0] * (
        x**2
    ).mean().item()
    precision = (x**2).sum().item() / noise + 25
    assert p.mean[0] == pytest.approx(
        ((x * y).sum().item() / noise + 25 * 0.3) / precision, abs=0.03
    )
    assert p.epistemic_variance[0] == pytest.approx(1 / precision, rel=0.2)


@pytest.mark.parametrize("layers", ["reparameterization", "flipout"])
@pytest.mark.parametrize("kind", ["convolutional", "recurrent"])
def test_bayesian_layers_compute_the_module_and_their_own_gradient(kind, layers):
    module, x = example(kind, 6)
    module = Recurrent(num_layers=2, bidirectional=True) if kind == "recurrent" else module
    base = ModuleNetwork(module.double(), Recipe(x[:1].double()))
    field, x = BayesianLayers(base, 1.0, None, layers), x[None].double()
    theta = field.initial(streams(1))

    def run(at):
        return field.training_pass(at.clone(), Noise(streams(1), [1e-12]), 6)(x)

    theta[:, -field.size :] = -60
    plain = base.training_pass(field.parts(theta)[0].clone(), Noise(streams(1), [1e-12]), 6)(x)[0]
    torch.testing.assert_close(run(theta)[0], plain)
    theta[:, -field.size :] = -3
    direction = torch.randn_like(theta)
    slope = (run(theta + 1e-6 * direction)[0] - run(theta - 1e-6 * direction)[0]).sum() / 2e-6
    assert (run(theta)[1](torch.ones_like(plain)) * direction).sum().item() == pytest.approx(
        slope.item(), rel=1e-5
    )


def test_adam_takes_the_steps_of_torchs_own():
    ours, theirs = torch.zeros(5), torch.zeros(5, requires_grad=True)
    optimiser, reference = Adam(ours, 0.1, 20), torch.optim.Adam([theirs], betas=(0.9, 0.99))
    for step, gradient in enumerate(torch.randn(20, 5)):
        reference.param_groups[0]["lr"] = 0.05 * (1 + np.cos(np.pi * step / 20))
        theirs.grad = gradient.clone()
        reference.step()
        optimiser.step(gradient)
    torch.testing.assert_close(ours, theirs.detach())


def test_a_slice_trains_alike_alone_and_in_a_stack():
    problems = [Problem(torch.randn(50, 3), torch.randn(50, 1), seed) for seed in range(3)]

    def train(some):
        data = Slices.of(some, held_fraction=0.2)
        return train_adam(
            uq.MLP((8,)).build(3, 1),
            Gaussian(1),
            data,
            uq.Training(epochs=30),
            1.0,
            [0.1] * len(some),
        )

    torch.testing.assert_close(train(problems)[2], train(problems[2:])[0], atol=1e-4, rtol=0)


def test_members_hold_out_different_rows_that_they_never_train_on():
    data = Slices.of([Problem(torch.zeros(50, 1), torch.zeros(50, 1), 0)], 5, 0.1)
    assert len(data.held.unique()) == 25
    assert all(
        sorted([*a.tolist(), *b.tolist()]) == list(range(50))
        for a, b in zip(data.rows, data.held, strict=True)
    )
