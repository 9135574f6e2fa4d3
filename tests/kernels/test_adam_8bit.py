"""Adam with moments in 8 bits, on every backend, against torch's Adam in float64."""

import copy
import io
import random

import pytest
import torch
from torch import nn

from catfast.ops import adam_8bit
from catfast.ops.adam import adam_step_plain
from catfast.optim import Adam, AdamW, adam
from tests.kernels.helpers import assert_near, scattered, with_threads
from tests.kernels.test_adam import OPTIONS, VIEWS, Twins, widened

DTYPES = [torch.float32, torch.bfloat16, torch.float16]


class Coded(Twins):
    def __init__(self, params, **options):
        super().__init__(params, **options)
        self.ours.param_groups[0]["state_bits"] = 8
        self.starts = [widened(param) for param in params]

    def error(self, part=slice(None)):
        """How far the parameters are from the reference's, as a share of how far those moved."""
        ours, theirs, start = (
            torch.cat([widened(tensor).flatten() for tensor in tensors])[part]
            for tensors in (self.params, self.exact, self.starts)
        )
        return ((ours - theirs).norm() / (theirs - start).norm()).item()

    def restart(self):
        for start, param, twin in zip(self.starts, self.params, self.exact, strict=True):
            start.copy_(twin.copy_(param))


def moments(optimizer, param):
    """As a 32-bit optimizer loads them."""
    wide = Adam([param])
    wide.load_state_dict(optimizer.state_dict())
    return wide.state[param]["exp_avg"].cpu(), wide.state[param]["exp_avg_sq"].cpu()


def state_bytes(states):
    return sum(tensor.nbytes for state in states.values() for tensor in state.values())


def assert_equal(found, wanted):
    torch.testing.assert_close(found, wanted, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("options", [each for each in OPTIONS if "amsgrad" not in each], ids=str)
def test_follows_torch(device, options):
    twins = Coded(
        [torch.randn(shape).to(device) for shape in [(), (7,), (33, 5), (4500,)]], **options
    )
    twins.check(1)  # a step uses its moments before they are rounded
    for _ in range(5):
        twins.step()
    assert twins.error() < 0.03


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_kernels_round_as_the_plain_form_does(kernel_device, dtype, monkeypatch):
    grads = (torch.randn(4, 9001) * torch.logspace(-3, 1, 9001)).to(kernel_device, dtype)

    def run():
        param = torch.linspace(-1, 1, 9001).pow(3).to(kernel_device, dtype)
        optimizer = AdamW([param], state_bits=8)
        for param.grad in grads:
            optimizer.step()
        return param.cpu(), *moments(optimizer, param)

    found = run()
    monkeypatch.setattr(adam, "adam_step", adam_step_plain)
    for ours, plain in zip(found, run(), strict=True):
        # The last bit of a sum decides a rounding now and then.
        assert torch.isclose(ours, plain, rtol=1e-5, atol=1e-12).float().mean() > 0.99


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("shapes", [[(300, 70), (70,), ()], [(90,)] * 5], ids=["layer", "small"])
def test_the_state_takes_little_more_than_two_bytes(dtype, shapes):
    params = [torch.ones(shape, dtype=dtype) for shape in shapes]
    for param in params:
        param.grad = torch.ones_like(param)
    optimizer = Adam(params, state_bits=8)
    optimizer.step()
    for states in (optimizer.state, optimizer.state_dict()["state"]):
        assert state_bytes(states) < 2.2 * sum(param.numel() for param in params)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_size_and_offset_is_updated_and_no_more(device, dtype):
    sizes = [0, *range(1, 70, 1 if dtype == torch.float32 else 9), 255, 256, 257, 513, 2048, 4097]
    rows = torch.zeros(len(sizes), 4104).to(device, dtype)
    wanted = rows.clone()
    params = [row[size % 5 : size % 5 + size] for row, size in zip(rows, sizes, strict=True)]
    for row, size, param in zip(wanted, sizes, params, strict=True):
        row[size % 5 : size % 5 + size] = -1
        param.grad = torch.full_like(param, 2.0)
    # Every moment is then a short binary fraction, which the codes hold exactly.
    optimizer = Adam(params, lr=0.5, betas=(0.5, 0.75), eps=0, state_bits=8)
    optimizer.step()
    optimizer.step()
    torch.testing.assert_close(rows, wanted, atol=0, rtol=1e-6)


def test_random_layouts(device):
    rng = random.Random(0)
    shapes = [[rng.choice([1, 2, 5, 16]) for _ in range(rng.randrange(5))] for _ in range(12)]
    twins = Coded([scattered(torch.randn(shape).to(device), rng) for shape in shapes])
    sizes = {param: 10 ** torch.randn(param.shape) for param in twins.params}
    for step in range(4):
        twins.step(lambda param: scattered(sizes[param] * torch.randn(param.shape), rng))
        for param in twins.params if step % 2 else ():
            param.data = scattered(param.data, rng)
    assert twins.error() < 0.03


@pytest.mark.parametrize("views", VIEWS)
def test_parameters_over_the_same_memory_take_turns(device, views):
    base = torch.randn(300, 7, device=device)
    twins = Coded(VIEWS[views](base))
    twins.exact = VIEWS[views](widened(base))
    twins.theirs = torch.optim.Adam(twins.exact, 0.05, foreach=False)
    twins.check(1)


def test_groups_of_both_kinds_share_a_step(device):
    params = [torch.zeros(300, device=device) for _ in range(3)]
    mixed = Adam([{"params": params[0]}, {"params": params[1], "state_bits": 32}], state_bits=8)
    alone = Adam(params[2:])
    for grad in torch.randn(3, 300, device=device):
        for param in params:
            param.grad = grad
        mixed.step()
        alone.step()
    assert [state["exp_avg"].dtype for state in mixed.state.values()] == [
        torch.uint8,
        torch.float32,
    ]
    assert_equal(params[1], params[2])
    assert 0 < (params[0] - params[2]).norm() < 0.03 * params[2].norm()
    assert mixed.grad_norm.item() == pytest.approx(2**0.5 * grad.norm().item())


def test_a_group_changes_its_bits_between_steps():
    twins = Coded([torch.zeros(500)])
    for bits, dtype in [(8, torch.uint8), (32, torch.float32), (8, torch.uint8)]:
        twins.ours.param_groups[0]["state_bits"] = bits
        twins.step()
        twins.step()
        assert twins.ours.state[twins.params[0]]["exp_avg_sq"].dtype == dtype
    assert twins.error() < 0.03


# Long runs take the fastest kernels only: the test above ties the others to the same roundings.


def test_a_second_moment_decays_by_less_than_a_code_each_step(real_device):
    param = torch.zeros(1024, device=real_device)
    param.grad = torch.logspace(-3, 0, 256, device=real_device).repeat(4) * (
        1 + torch.rand_like(param)
    )
    optimizer = Adam([param], state_bits=8)
    optimizer.step()
    _, before = moments(optimizer, param)
    param.grad.zero_()
    for _ in range(2000):
        optimizer.step()
    first, second = moments(optimizer, param)
    share = second / before / 0.999**2000
    # Without any decay the share would be 7.4.
    assert share.mean().item() == pytest.approx(1, abs=0.05)
    assert share.sqrt().std() < 0.2
    assert first.abs().max() < 1e-18


def test_rare_gradients(real_device):
    twins = Coded([torch.zeros(1024, device=real_device)], lr=1e-3)
    rate = torch.tensor([1, 0.003]).repeat(512)
    for _ in range(1500):
        twins.step(lambda _: (torch.randn(1024) + 0.5) * (torch.rand(1024) < rate))
    assert twins.error(slice(0, None, 2)) < 0.06
    assert twins.error(slice(1, None, 2)) < 0.1


@pytest.mark.parametrize("beta2", [0.95, 0.999])
def test_gradients_that_fall_a_thousandfold(real_device, beta2):
    twins = Coded([torch.zeros(512, device=real_device)], lr=1e-3, betas=(0.9, beta2))
    for size, steps in [(1, 200), (1e-3, 200), (1e-3, 400)]:
        twins.restart()
        for _ in range(steps):
            twins.step(lambda _, size=size: size * (torch.randn(512) + 0.5))
        assert twins.error() < 0.08


@pytest.mark.parametrize(("decades", "limit"), [(2, 0.05), (8, 0.1), (14, 0.2)])
def test_scales_far_apart_in_one_block(real_device, decades, limit):
    twins = Coded([torch.zeros(1024, device=real_device)], lr=1e-3)
    sizes = torch.tensor([1e-6, 1e-6 * 10**decades]).repeat(512)
    for _ in range(200):
        twins.step(lambda _: sizes * (torch.randn(1024) + 0.5))
    assert max(twins.error(slice(start, None, 2)) for start in (0, 1)) < limit


def test_elements_without_a_gradient_stay_and_then_start_afresh(device):
    twins = Coded([torch.randn(600, device=device)])
    idle = (torch.arange(600) % 3 == 0) | (torch.arange(600) > 500)
    for _ in range(3):
        twins.step(lambda _: torch.randn(600) * ~idle)
    assert_equal(twins.params[0].cpu()[idle].double(), twins.starts[0][idle])
    twins.step(lambda _: 1e-4 * torch.randn(600))
    assert_near(twins.params[0].cpu()[idle], twins.exact[0][idle], floor=1)


@pytest.mark.parametrize("dtype", DTYPES[:2], ids=str)
@pytest.mark.parametrize("bad", [torch.nan, torch.inf, -torch.inf, 1e30])
def test_an_overflow_stays_in_its_element(device, dtype, bad):
    grads = torch.randn(3, 300).to(device, dtype)

    def run(value, bits=8):
        param = torch.zeros(300).to(device, dtype)
        optimizer = Adam([param], state_bits=bits)
        grads[:, 7] = torch.tensor([0, value, 0])
        for param.grad in grads:
            optimizer.step()
        return param

    wanted = run(0)
    wanted[7] = run(bad, 32)[7]
    assert_equal(run(bad), wanted)


@pytest.mark.parametrize("dtype", DTYPES[1:], ids=str)
def test_every_16_bit_value_stays_without_a_gradient(device, dtype):
    values = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype).to(device)
    values = values[~(values.float().abs() < torch.finfo().tiny) | (values == 0)]
    param = values.clone()
    param.grad = torch.zeros_like(param)
    Adam([param], state_bits=8).step()
    assert_equal(param, values)


@pytest.mark.parametrize("dtype", DTYPES[1:], ids=str)
@pytest.mark.parametrize("start", [1, -3e-6])
def test_updates_below_a_16_bit_parameters_spacing_add_up(real_device, dtype, start):
    param = torch.full((512,), start).to(real_device, dtype)
    param.grad, before = torch.ones_like(param), param.float()
    optimizer = Adam([param], lr=abs(start) * 2e-4, state_bits=8)
    for _ in range(1000):
        optimizer.step()
    share = (before - param) / (abs(start) * 0.2)
    assert share.mean().item() == pytest.approx(1, abs=0.03)
    assert share.std() < 0.15


def test_the_dither_outlasts_the_step_count(device):
    param = torch.zeros(3, device=device)
    param.grad = torch.ones_like(param)
    optimizer = Adam([param], state_bits=8)
    optimizer.step()
    optimizer.state[param]["step"].fill_(2**24)
    optimizer.step()
    optimizer.step()
    assert optimizer.state[param]["step"] == 2**23 + 1


def through_a_file(state):
    torch.save(state, file := io.BytesIO())
    file.seek(0)
    return torch.load(file, map_location="cpu", weights_only=True)


@pytest.mark.parametrize("dtype", DTYPES[:2], ids=str)
def test_a_saved_run_continues_bit_for_bit(device, dtype):
    grads = (torch.randn(6, 20, 30) * 10 ** torch.randn(20, 30)).to(device, dtype)

    def run(optimizer, steps):
        (param,) = optimizer.param_groups[0]["params"]
        for param.grad in steps:
            optimizer.step()
        return param, optimizer.state[param]

    optimizer = AdamW([torch.randn(30, 20).to(device, dtype).T], max_grad_norm=1.0, state_bits=8)
    param, _ = run(optimizer, grads[:3])
    direct, detour = (AdamW([param.clone()], state_bits=8) for _ in range(2))
    direct.load_state_dict(through_a_file(optimizer.state_dict()))
    # Coding again what was decoded loses nothing.
    wide = AdamW([param.contiguous()])
    wide.load_state_dict(optimizer.state_dict())
    detour.load_state_dict(wide.state_dict())
    cloned = copy.deepcopy(optimizer)
    wanted = run(optimizer, grads[3:])
    for each in (direct, detour, cloned):
        assert_equal(run(each, grads[3:]), wanted)


@pytest.mark.parametrize("source", [torch.optim.Adam, Adam])
@pytest.mark.parametrize("dtype", DTYPES[:2], ids=str)
def test_a_32_bit_state_loads(real_device, source, dtype):
    param = torch.zeros(20, 30).to(real_device, dtype)
    wide = source([param], lr=0.5)
    for param.grad in (torch.randn(30, 20, 30) * torch.logspace(-2, 0, 30)).to(real_device, dtype):
        wide.step()
    other_layout = param.T.contiguous().T
    optimizer = Adam([other_layout], state_bits=8)
    optimizer.load_state_dict(wide.state_dict())
    assert optimizer.param_groups[0]["lr"] == 0.5
    assert state_bytes(optimizer.state) < 2.1 * 600
    first, second = moments(optimizer, param)
    wanted = {name: value.float().cpu() for name, value in wide.state[param].items()}
    torch.testing.assert_close(second, wanted["exp_avg_sq"], rtol=2**-4, atol=0)
    assert ((first - wanted["exp_avg"]).abs() < 0.05 * wanted["exp_avg_sq"].sqrt() / 0.17).all()


def test_moments_are_reset_by_zeroing_them():
    param = torch.zeros(30, 20).T
    param.grad = torch.randn(20, 30)
    optimizer = Adam([param], state_bits=8)
    optimizer.step()
    wanted = copy.deepcopy(moments(optimizer, param))
    for tensor in optimizer.state[param].values():
        tensor.zero_()
    optimizer.step()
    assert_equal(moments(optimizer, param), wanted)


def test_codes_of_another_parameter_are_refused_whole():
    param = torch.ones(4, 3)
    param.grad = torch.ones_like(param)
    saved = Adam([param], state_bits=8)
    saved.step()
    for bits in (8, 32):
        optimizer = Adam([torch.ones(4, 5)], state_bits=bits)
        with pytest.raises(ValueError, match="exp_avg in 8 bits has shape"):
            optimizer.load_state_dict(saved.state_dict())
        assert not optimizer.state


@pytest.mark.parametrize(
    ("dtype", "options", "message"),
    [
        (torch.float32, {"state_bits": 16}, "8 or 32, got 16"),
        (torch.float32, {"state_bits": 8, "amsgrad": True}, "amsgrad"),
        (torch.float64, {"state_bits": 8}, "got torch.float64"),
    ],
)
def test_refusals(dtype, options, message):
    with pytest.raises(ValueError, match=message):
        Adam([torch.ones(3, dtype=dtype, requires_grad=True)], **options)


def test_the_operator_checks_the_codes():
    param = torch.ones(300)
    size = adam_8bit.byte_count(param)

    def arguments(second):
        state = [torch.zeros(()), torch.zeros(size, dtype=torch.uint8), second]
        return (
            [param],
            [param.clone()],
            state,
            [1, 0.1, 0.9, 0.9, 1e-8, 0, torch.inf, 0, 0, 2],
            [],
            [],
        )

    spare = torch.zeros(2 * size, dtype=torch.uint8)
    for second in (spare[: size - 1], spare[::2], torch.zeros(size)):
        with pytest.raises(RuntimeError, match="exp_avg_sq must be"):
            torch.ops.catfast.adam_step(*arguments(second))
    assert (param == 1).all()
    torch.ops.catfast.adam_step(*arguments(spare[1 : size + 1]))  # at an odd address
    assert spare[9:309].all()
    torch.library.opcheck(torch.ops.catfast.adam_step.default, arguments(spare[:size].clone()))


@pytest.mark.parametrize("fused", [None, True])
def test_grad_scaler(device, fused):
    params = [torch.zeros(300, device=device, requires_grad=True) for _ in range(2)]
    scaled, plain = (
        Adam([p], eps=1.0, fused=fused, max_grad_norm=2.0, state_bits=8) for p in params
    )
    scaler = torch.amp.GradScaler(device, init_scale=1024.0)
    for index, slope in enumerate(torch.randn(4, 300, device=device)):
        scaled.zero_grad()
        scaler.scale((params[0] * slope).sum() * (torch.inf if index == 2 else 1)).backward()
        scaler.step(scaled)
        scaler.update()
        if index != 2:
            params[1].grad = slope
            plain.step()
    assert_equal((params[0], scaled.state[params[0]]), (params[1], plain.state[params[1]]))


def test_results_do_not_depend_on_the_threads(kernel_device):
    def run():
        params = [torch.arange(size, device=kernel_device).cos() for size in (30_001, 13, 50_000)]
        params[0] = params[0].bfloat16()
        optimizer = Adam(params, state_bits=8)
        for param in params:
            param.grad = param.sin()
        optimizer.step()
        return params, list(optimizer.state.values()), optimizer.grad_norm

    assert_equal(with_threads(5, run), with_threads(1, run))


def test_a_network_learns_as_well():
    def loss_after_training(seed, bits):
        torch.manual_seed(seed)
        inputs = torch.randn(512, 16) * torch.logspace(-1, 1, 16)
        targets = (inputs / inputs.std(0) @ torch.randn(16, 1) / 3).sin()
        model = nn.Sequential(nn.Linear(16, 48), nn.ReLU(), nn.Linear(48, 1))
        optimizer = AdamW(model.parameters(), 0.01, state_bits=bits)
        for step, rows in enumerate(torch.randint(512, (300, 32))):
            optimizer.param_groups[0]["lr"] = 0.01 * (1 - step / 300)
            optimizer.zero_grad()
            nn.functional.mse_loss(model(inputs[rows]), targets[rows]).backward()
            optimizer.step()
        return nn.functional.mse_loss(model(inputs), targets).item() / targets.var().item()

    coded, wide = (
        sum(loss_after_training(seed, bits) for seed in range(3)) / 3 for bits in (8, 32)
    )
    assert wide < 0.6
    assert coded == pytest.approx(wide, rel=0.05)
