import pytest
import torch

from lehr.core.adahessian import AdaHessian
from lehr.core.hessian import Hessian


@pytest.mark.slow
@pytest.mark.parametrize("sign", [1, -1])
def test_trace_and_top_eigenvalue_against_the_exact_hessian(sign):
    inputs, targets = torch.randn(30, 3), torch.randn(30, 2)

    def loss(flat):
        first, second = flat.split([12, 8])
        return sign * ((inputs @ first.view(3, 4)).tanh() @ second.view(4, 2) - targets).square().mean()

    flat = torch.randn(20)
    exact = torch.autograd.functional.hessian(loss, flat)
    weights = [part.clone().requires_grad_() for part in flat.split([12, 8])]
    hessian, generator = Hessian(loss(torch.cat(weights)), weights), torch.Generator().manual_seed(0)
    traces, error, probes = hessian.trace(tolerance=0.02, most_probes=5000, generator=generator)
    assert sign * exact.trace() > 0 and 8 < probes < 5000 and error <= 0.02 * abs(traces.sum())
    assert traces.tolist() == pytest.approx([float(part.sum()) for part in exact.diag().split([12, 8])], abs=3 * error)
    assert error == pytest.approx(float(2 * (exact - exact.diag().diag()).square().sum() / probes) ** 0.5, rel=0.2)
    assert hessian.top_eigenvalue(30, generator) == pytest.approx(float(torch.linalg.eigvalsh(exact)[-1]), rel=1e-3)
    assert all(weight.grad is None for weight in weights)


def test_a_linear_loss_has_no_curvature():
    weight = torch.ones(3, requires_grad=True)
    hessian = Hessian(weight.sum(), [weight])
    assert hessian.trace(0.1, 20, torch.Generator())[0].sum() == 0 == hessian.top_eigenvalue(5, torch.Generator())


def minimise(loss, start, steps, **settings):
    weight = torch.nn.Parameter(torch.tensor(start, dtype=torch.float64))
    optimizer = AdaHessian(**settings).build([weight])
    for _ in range(steps):
        optimizer.zero_grad()
        optimizer.observe(value := loss(weight))
        value.backward()
        optimizer.step()
    return weight.detach()


def test_adahessians_update_worked_by_hand():
    # For θ⁴/4, the gradient is θ³ and the diagonal 3θ².
    first = 2 - 0.3 * (8 / (12 + 0.01) + 0.1 * 2)
    mean = (0.5 * 0.5 * 8 + 0.5 * first**3) / (1 - 0.5**2)
    square = (0.9 * 0.1 * 12**2 + 0.1 * (3 * first**2) ** 2) / (1 - 0.9**2)
    second = first - 0.3 * (mean / (square**0.5 + 0.01) + 0.1 * first)
    found = minimise(lambda x: x**4 / 4, 2.0, 2, lr=0.3, betas=(0.5, 0.9), eps=0.01, weight_decay=0.1)
    assert found == pytest.approx(second)


def test_adahessian_solves_an_ill_conditioned_quadratic_in_one_step():
    found = minimise(lambda x: (torch.tensor([1e-3, 1, 1e4]) * x**2).sum(), [5.0, -3, 2], 1, lr=1, eps=1e-12)
    assert found.abs().max() < 1e-6
