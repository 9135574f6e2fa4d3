"""`grad_norm`, on every backend."""

import copy

import pytest
import torch

from catfast.optim import Adam, adam
from tests.kernels.helpers import FLOATS, with_threads


def norm_of(grads):
    return sum(grad.cpu().to(torch.complex128).abs().square().sum() for grad in grads).item() ** 0.5


@pytest.mark.parametrize("options", [{}, {"max_grad_norm": 0.1}, {"state_bits": 8}], ids=str)
def test_is_the_last_steps_even_after_the_gradients_are_gone(device, options):
    dtypes = FLOATS[1:] if "state_bits" in options else [*FLOATS, torch.complex64]
    params = [torch.zeros(size, dtype=t, device=device) for t in dtypes for size in (0, 7, 9000)]
    optimizer = Adam(params, weight_decay=0.1, maximize=True, **options)
    assert optimizer.grad_norm is None
    found, wanted = [], []
    for chosen in (params, params, params[1:2], []):
        for param in chosen:
            param.grad = torch.randn_like(param)
        wanted.append(norm_of([torch.zeros(1), *(param.grad for param in chosen)]))
        optimizer.step()
        optimizer.zero_grad()
        found.append(optimizer.grad_norm)
    assert {(norm.shape, norm.device.type) for norm in found} == {((), device)}
    assert [norm.item() for norm in found] == pytest.approx(wanted, rel=1e-6)


@pytest.mark.parametrize("bits", [8, 32])
@pytest.mark.parametrize("size", [1e25, torch.inf, torch.nan])
def test_of_exploding_gradients(device, bits, size):
    param = torch.zeros(400, device=device)
    param.grad = torch.full_like(param, size)
    optimizer = Adam([param], state_bits=bits)
    optimizer.step()
    assert optimizer.grad_norm.dtype == torch.float32
    assert optimizer.grad_norm.item() == pytest.approx(20 * size, nan_ok=True)


@pytest.mark.parametrize("limit", [None, 0.5])
@pytest.mark.parametrize("fused", [None, True])
def test_is_unscaled(device, limit, fused):
    param = torch.zeros(2, device=device, requires_grad=True)
    optimizer = Adam([param], max_grad_norm=limit, fused=fused)
    scaler = torch.amp.GradScaler(device, init_scale=1024.0, growth_interval=1)
    # Only a fused step is called at all after an overflow.
    for slope, wanted in [(4, 5), (4, 5), (torch.inf, torch.inf if fused else 5), (0, 3)]:
        optimizer.zero_grad()
        scaler.scale(3 * param[0] + slope * param[1]).backward()
        scaler.step(optimizer)
        scaler.update()
        assert optimizer.grad_norm.item() == pytest.approx(wanted)


def test_takes_no_second_pass(monkeypatch):
    monkeypatch.setattr(adam, "square_sum", None)
    base = torch.zeros(2, 2)
    params = [base, base.T]  # these take turns
    for param in params:
        param.grad = torch.ones(2, 2)
    optimizer = Adam(params)
    optimizer.step()
    assert optimizer.grad_norm.item() == pytest.approx(8**0.5)
    assert copy.deepcopy(optimizer).grad_norm is None


def test_does_not_depend_on_the_threads(cpu_kernels):
    def run():
        params = [torch.zeros(size, dtype=torch.float64) for size in (70_001, 13, 50_000)]
        for param in params:
            param.grad = torch.arange(len(param)).double().cos()
        optimizer = Adam(params)
        optimizer.step()
        return optimizer.grad_norm

    assert with_threads(5, run) == with_threads(2, run) == with_threads(1, run)
