import math

import pytest
import torch

from lehr.core import schedules


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        (schedules.Constant(3), {0: 3, 99: 3}),
        (schedules.Linear(2, 1, 10), {0: 2, 5: 1.5, 10: 1, 99: 1}),
        (schedules.WarmupLinear(4, 1, 4, 10), {0: 0, 1: 1, 4: 4, 6: 3, 10: 1, 99: 1}),
        (schedules.WarmupCosine(4, 0, 4, 10), {0: 0, 2: 2, 4: 4, 6: 3, 7: 2, 10: 0, 99: 0}),
        (schedules.Cyclical(1, 3, 4, 0.5), {0: 1, 2: 1 + 0.5**2, 4: 1 + 2 * 0.5**4, 8: 1, 10: 1 + 0.5**10}),
        (schedules.Sigmoid(1, 3, 90, 10), {90: 2, 100: 1 + 2 / (1 + math.exp(-1)), 10**9: 3}),
        (schedules.Sigmoid(1, 3, 10**6, 1), {0: 1}),
        (schedules.Exponential(1, 5, 0.5), {0: 1, 1: 3, 2: 4, 10**6: 5}),
        (schedules.CyclicalRamp(0, 2, 10, 0.4), {0: 0, 1: 0.5, 4: 2, 9: 2, 10: 0, 12: 1}),
    ],
)
def test_values_worked_by_hand(schedule, expected):
    assert {step: schedule(step) for step in expected} == pytest.approx(expected)


def test_cyclical_equals_torchs_exp_range_policy():
    optimizer = torch.optim.SGD([torch.nn.Parameter(torch.zeros(1))], lr=1)
    peer = torch.optim.lr_scheduler.CyclicLR(optimizer, 3e-4, 3e-3, 31, mode="exp_range", gamma=0.999)
    for step in range(200):
        assert schedules.Cyclical(3e-4, 3e-3, 31, 0.999)(step) == pytest.approx(peer.get_last_lr()[0])
        optimizer.step()
        peer.step()
