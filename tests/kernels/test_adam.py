"""Adam's updates, on every backend, against torch's unfused Adam in float64."""

import copy
import random
import weakref
from pathlib import Path

import pytest
import torch

from catfast.optim import Adam, AdamW
from tests.kernels.helpers import FLOATS, assert_near, scattered, with_threads


def widened(tensor):
    wide = torch.complex128 if tensor.is_complex() else torch.float64
    return tensor.detach().to("cpu", wide, copy=True).contiguous()


class Twins:
    """catfast's optimizer and the reference, fed the same gradients."""

    def __init__(self, params, max_grad_norm=None, **options):
        options = {"lr": 0.05, **options}
        self.params, self.exact = params, [widened(param) for param in params]
        self.ours = Adam(params, max_grad_norm=max_grad_norm, **options)
        self.theirs = torch.optim.Adam(self.exact, foreach=False, **options)
        self.limit = max_grad_norm

    def step(self, draw=lambda param: torch.randn(param.shape, dtype=param.dtype)):
        for param, twin in zip(self.params, self.exact, strict=True):
            grad = draw(param)
            param.grad = None if grad is None else grad.to(param.device)
            twin.grad = None if grad is None else widened(grad)
        if self.limit:
            torch.nn.utils.clip_grad_norm_(self.exact, self.limit)
        self.ours.step()
        self.theirs.step()

    def check(self, steps=3, ulps=8):
        for _ in range(steps):
            self.step()
        for param, twin in zip(self.params, self.exact, strict=True):
            assert_near(param, twin, ulps, floor=1)


OPTIONS = [
    {},
    # Where decay cancels a gradient, a tiny eps would blow its rounding error up to a whole step.
    {"weight_decay": 0.1, "eps": 1e-2},
    {"weight_decay": 0.1, "decoupled_weight_decay": True},
    {"amsgrad": True, "betas": (0.5, 0.6)},
    {"maximize": True, "weight_decay": 0.1, "eps": 1e-2},
    {"betas": (0.0, 0.0), "eps": 1e-2},
    {"max_grad_norm": 0.5, "eps": 1e-2},
    {"max_grad_norm": 1e4, "eps": 1.0},
]


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("dtype", [*FLOATS, torch.complex64], ids=str)
def test_matches_torch_in_float64(device, dtype, options):
    shapes = [(), (7,), (33, 5), (20_011,)]
    Twins([torch.randn(shape, dtype=dtype).to(device) for shape in shapes], **options).check(5)


@pytest.mark.parametrize("seed", range(3))
def test_random_shapes_layouts_and_dtypes(device, seed):
    rng = random.Random(seed)
    for _ in range(8):
        shapes = [[rng.choice([1, 2, 5, 16]) for _ in range(rng.randrange(4))] for _ in range(5)]
        dtype = rng.choice(FLOATS)
        params = [scattered(torch.randn(shape).to(device, dtype), rng) for shape in shapes]
        twins = Twins(params, **rng.choice(OPTIONS))
        for _ in range(3):
            twins.step(lambda param: scattered(torch.randn_like(param), rng))
        twins.check(0)


def test_a_thousand_steps_follow_float64(device):
    twins = Twins([torch.randn(40, device=device)], lr=1e-3, weight_decay=0.01)
    # Each step rounds the weights once, and such errors add up as a random walk.
    twins.check(1000, ulps=1000**0.5)
    ours, theirs = twins.ours.state[twins.params[0]], twins.theirs.state[twins.exact[0]]
    assert ours["step"] == 1000
    torch.testing.assert_close(
        ours["exp_avg_sq"].cpu().double(), theirs["exp_avg_sq"], rtol=2e-5, atol=0
    )


def test_layouts(device):
    base = torch.randn(6, 8, device=device)
    untouched = base[:, 1::2].clone()
    channels_last = torch.randn(4, 3, 5, 5, device=device).to(memory_format=torch.channels_last)
    odd_stride = torch.randn(200, device=device).as_strided((2, 1, 100), (100, 7, 1))
    Twins([channels_last, base[:, ::2].requires_grad_(), odd_stride]).check()
    assert torch.equal(base[:, 1::2], untouched)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_every_size_and_offset_is_updated_exactly(device, dtype):
    rows = torch.randn(130, 137).to(device, dtype)
    before = rows.clone()
    inside = torch.zeros_like(rows, dtype=torch.bool)
    params = []
    for size in range(1, 131):
        window = size - 1, slice(size % 5, size % 5 + size)
        params.append(rows[window])
        inside[window] = True
    twins = Twins(params, lr=0.5)
    twins.step(lambda param: 1 + torch.rand_like(param))
    twins.check(0)
    assert torch.equal(rows != before, inside)


@pytest.mark.parametrize("position", [0, 50, 99])
def test_an_empty_parameter_among_many(device, position):
    params = [torch.randn(0 if i == position else 9, device=device) for i in range(100)]
    Twins(params, max_grad_norm=1.0, eps=1e-2).check(2)


def test_more_tensors_than_one_launch_holds(kernel_device):
    params = [torch.randn(1 + i % 7, device=kernel_device) for i in range(1100)]
    Twins(params, max_grad_norm=1.0, eps=1e-2).check(1)


def test_only_empty_parameters(device):
    Twins([torch.zeros(0, 3, device=device)], max_grad_norm=1.0).check()


@pytest.mark.huge
def test_the_last_of_over_two_billion_elements_moves(real_device):
    # With betas of 0 a gradient of ones is also both moments, so two tensors do for four.
    param, ones = (torch.ones(2**31 + 8, device=real_device) for _ in range(2))
    param.grad = ones
    optimizer = Adam([param], lr=0.25, betas=(0, 0))
    optimizer.state[param].update(exp_avg=ones, exp_avg_sq=ones)
    optimizer.step()
    assert param[[0, 2**31 - 1, -1]].tolist() == [0.75] * 3


def test_a_gradient_that_comes_and_goes(device):
    twins = Twins([torch.randn(3, device=device), torch.randn(4, device=device)])
    for step in range(10):
        twins.step(lambda p, odd=step % 2: None if odd and len(p) == 4 else torch.randn(len(p)))
    twins.check(0)
    assert [twins.ours.state[param]["step"] for param in twins.params] == [10, 5]


def test_mixed_dtypes_and_a_group_added_later(device):
    twins = Twins([torch.randn(5).to(device, dtype) for dtype in FLOATS])
    twins.check()
    twins.params.append(torch.randn(3, device=device))
    twins.exact.append(widened(twins.params[-1]))
    twins.ours.add_param_group({"params": twins.params[-1], "lr": 0.2, "amsgrad": True})
    twins.theirs.add_param_group({"params": twins.exact[-1], "lr": 0.2, "amsgrad": True})
    twins.check()


def test_clipping_spans_the_groups_and_leaves_the_gradients(device):
    params = [torch.zeros(1, device=device) for _ in range(2)]
    optimizer = Adam([{"params": param} for param in params], max_grad_norm=1.0)
    for param, grad in zip(params, (3.0, 4.0), strict=True):
        param.grad = torch.full_like(param, grad)
    optimizer.step()
    assert [optimizer.state[p]["exp_avg"].item() for p in params] == pytest.approx([0.06, 0.08])
    assert [param.grad.item() for param in params] == [3, 4]


def test_exploding_gradients_are_clipped_too(device):
    twins = Twins([torch.randn(50, device=device)], max_grad_norm=1.0, eps=1e-2)
    twins.step(lambda param: 1e25 * torch.randn(50))
    twins.check(0)


def test_a_saved_residual_keeps_its_meaning(device):
    param = torch.ones(1, dtype=torch.bfloat16, device=device)
    optimizer = Adam([param], lr=2**-10, betas=(0, 0), eps=0)
    state = {"step": torch.tensor(3.0), "exp_avg": torch.ones(1), "exp_avg_sq": torch.ones(1)}
    state["residual"] = torch.tensor([2**14], dtype=torch.int16)  # a quarter of 2**-7
    optimizer.load_state_dict(optimizer.state_dict() | {"state": {0: state}})
    param.grad = torch.ones_like(param)
    optimizer.step()
    assert (param.item(), optimizer.state[param]["residual"].item()) == (1, 2**13)


def test_parameters_whose_data_is_replaced(device):
    param = torch.randn(4, 5, device=device)
    twins = Twins([param])
    twins.check()
    old = param.data
    kept = old.clone()
    param.data = old.T.contiguous().T
    twins.check()
    param.grad, param.data = None, param.data.double()
    twins.step()
    assert_near(param.float(), twins.exact[0], floor=1)
    assert torch.equal(old, kept)


def test_a_parameter_listed_twice_steps_twice_as_in_torch(device):
    param = torch.ones(3, device=device)
    param.grad = torch.ones_like(param)
    with pytest.warns(UserWarning, match="duplicate"):
        optimizer = Adam([param, param], lr=0.1)
    optimizer.step()
    optimizer.step()
    assert param.tolist() == pytest.approx([0.6] * 3)


VIEWS = {
    "transposed": lambda base: [base, base.T],
    "overlapping": lambda base: [base[:200], base[3:], base[100:101]],
    "interleaved": lambda base: [base[:, ::2], base[:, 1::2], base[::3]],
}


@pytest.mark.parametrize("views", VIEWS)
def test_parameters_over_the_same_memory_take_turns(device, views):
    base = torch.randn(300, 70, device=device)
    wide, options = widened(base), {"lr": 0.05, "weight_decay": 0.5, "decoupled_weight_decay": True}
    twins = Twins(VIEWS[views](base), **options)
    twins.exact = VIEWS[views](wide)
    twins.theirs = torch.optim.Adam(twins.exact, foreach=False, **options)
    twins.check()


def test_state_of_the_first_format_continues():
    saved = torch.load(Path(__file__).with_name("adam-state-1.pt"))
    params = saved["params"]
    optimizer = AdamW([{"params": param} for param in params])
    optimizer.load_state_dict(saved["optimizer"])
    for index, param in enumerate(params):
        wanted = saved["optimizer"]["state"][index]
        torch.testing.assert_close(optimizer.state[param], wanted, rtol=0, atol=0)
        param.grad = torch.linspace(-1, 2, len(param)).to(param)
    assert [group.get("max_grad_norm") for group in optimizer.param_groups] == [None, 0.5]
    optimizer.step()
    torch.testing.assert_close(params, saved["next"])


def test_held_state_that_is_replaced_or_dropped_is_followed(device):
    twins = Twins([torch.randn(3, device=device) for _ in range(12)])
    twins.check()
    for optimizer, params in ((twins.ours, twins.params), (twins.theirs, twins.exact)):
        optimizer.state[params[5]]["exp_avg"] = torch.ones_like(params[5])
        optimizer.state[params[6]]["exp_avg_sq"].data = torch.ones_like(params[6])
    twins.check()
    twins.step(lambda param: None if param is twins.params[3] else torch.ones(3))
    moment = weakref.ref(twins.ours.state[twins.params[0]]["exp_avg"])
    twins.ours.state.clear()
    twins.theirs.state.clear()
    twins.check()
    assert moment() is None


def one_step(kind, weight, grad, device, dtype=torch.float32, steps=1, **options):
    param = torch.tensor(weight, dtype=dtype, device=device)
    param.grad = torch.full_like(param, grad)
    optimizer = kind([param], **options)
    for _ in range(steps):
        optimizer.step()
    return param.item(), optimizer.state[param]


def test_known_values(device):
    assert one_step(Adam, 1, 1, device)[1]["exp_avg_sq"].item() == pytest.approx(1e-3, rel=1e-6)
    assert one_step(Adam, 1, 0, device, lr=0.1, weight_decay=0.1)[0] == pytest.approx(0.9)
    assert one_step(AdamW, 1, 0, device, lr=0.1, weight_decay=0.1)[0] == pytest.approx(0.99)
    assert one_step(Adam, 0.5, 0, device, torch.float16)[0] == 0.5
    assert one_step(Adam, -torch.inf, 0, device)[0] == -torch.inf
    assert one_step(Adam, 1, 1, device, torch.bfloat16, steps=100)[0] == pytest.approx(
        0.9, abs=2e-3
    )


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_every_16_bit_value_stays_without_a_gradient(device, dtype):
    values = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype).to(device)
    # The CPU kernels flush what float32 calls subnormal.
    values = values[(values.float().abs() >= torch.finfo().tiny) | (values == 0)]
    param = values.clone()
    param.grad = torch.zeros_like(param)
    optimizer = Adam([param])
    optimizer.step()
    optimizer.step()
    assert torch.equal(param, values)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_16_bit_parameters_follow_a_float32_run(device, dtype):
    narrow = (torch.randn(64) * torch.logspace(-6, 0, 64)).to(device, dtype)
    wide = narrow.float()
    optimizer = AdamW([narrow, wide], lr=1e-5, weight_decay=0.1)
    for grad in (1e-3 * (torch.randn(2000, 64) + 0.5)).to(device, dtype):
        narrow.grad, wide.grad = grad, grad.float()
        optimizer.step()
    assert_near(narrow, wide, floor=1e-3)
    state, wide_state = optimizer.state[narrow], optimizer.state[wide]
    torch.testing.assert_close(state["exp_avg_sq"], wide_state["exp_avg_sq"], rtol=1e-5, atol=0)
    master_weights_and_moments = 3 * wide.nbytes
    assert sum(tensor.nbytes for tensor in state.values()) < master_weights_and_moments


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_a_saved_run_continues_bit_for_bit(device, dtype, tmp_path):
    grads = torch.randn(6, 50).to(device, dtype)

    def run(param, optimizer, steps):
        for param.grad in steps:
            optimizer.step()

    whole = torch.randn(50).to(device, dtype)
    optimizer = AdamW([whole], amsgrad=True, max_grad_norm=1.0)
    run(whole, optimizer, grads[:3])
    torch.save(optimizer.state_dict(), tmp_path / "state.pt")
    resumed = whole.clone()
    successor = AdamW([resumed])
    successor.load_state_dict(torch.load(tmp_path / "state.pt", map_location="cpu"))
    torch.testing.assert_close(successor.state[resumed], optimizer.state[whole], rtol=0, atol=0)
    cloned = copy.deepcopy(optimizer)
    for each in (optimizer, successor, cloned):
        run(each.param_groups[0]["params"][0], each, grads[3:])
    assert torch.equal(resumed, whole)
    assert torch.equal(cloned.param_groups[0]["params"][0], whole)


@pytest.mark.parametrize("unscale_first", [False, True])
@pytest.mark.parametrize("limit", [None, 0.5])
@pytest.mark.parametrize("fused", [None, True])
def test_grad_scaler(device, unscale_first, limit, fused):
    param = torch.randn(20, device=device, requires_grad=True)
    twins = Twins([param], max_grad_norm=limit, eps=1.0)  # a large eps makes the scale matter
    twins.ours = Adam([param], 0.05, eps=1.0, max_grad_norm=limit, fused=fused)
    scaler = torch.amp.GradScaler(device, init_scale=1024.0)

    def scaled_step(slope):
        twins.ours.zero_grad()
        scaler.scale((param * slope.to(device)).sum()).backward()
        if unscale_first:
            scaler.unscale_(twins.ours)
        scaler.step(twins.ours)
        scaler.update()
        return param.grad.cpu()

    for slope in torch.randn(3, 20):
        assert torch.equal(scaled_step(slope), slope * (1024 if fused and not unscale_first else 1))
        twins.exact[0].grad = slope.double()
        torch.nn.utils.clip_grad_norm_(twins.exact, limit or torch.inf)
        twins.theirs.step()
    twins.check(0)
    before = copy.deepcopy((param.data, twins.ours.state[param]))
    scaled_step(torch.full((20,), torch.inf))
    torch.testing.assert_close((param.data, twins.ours.state[param]), before, rtol=0, atol=0)
    assert scaler.get_scale() == 512


def test_hyperparameters_in_tensors_are_read_by_the_operator(device):
    from catfast.optim import adam

    param = torch.randn(9, device=device)
    twins = Twins([param], lr=0.3, betas=(0.5, 0.75))
    param.grad = torch.randn_like(param)
    twins.exact[0].grad = widened(param.grad)
    state = [torch.zeros((), device=device), torch.zeros_like(param), torch.zeros_like(param)]
    scalars = list(torch.tensor([0.3, 0.5, 0.75], dtype=torch.float64, device=device))
    for _ in range(2):
        row = [1, 0, 0, 0, 1e-8, 0, torch.inf, 0, 0, 0]
        adam.adam_step([param], [param.grad], state, row, scalars, [1, 2, 3])
        twins.theirs.step()
    twins.check(0)


def test_results_do_not_depend_on_the_threads(kernel_device):
    start = [torch.randn(size, device=kernel_device) for size in (70_001, 13, 150_000)]

    def run():
        params = [value.clone() for value in start]
        for param in params:
            param.grad = param.cos()
        Adam(params, max_grad_norm=1.0).step()
        return params

    for threads in (2, 5):
        torch.testing.assert_close(with_threads(threads, run), with_threads(1, run), rtol=0, atol=0)


def test_subnormal_moments_are_flushed_for_the_step_only():
    param = torch.ones(100_000)
    param.grad = torch.zeros_like(param)
    optimizer = Adam([param])
    optimizer.step()
    moments = [optimizer.state[param][name].fill_(1e-40) for name in ("exp_avg", "exp_avg_sq")]
    optimizer.step()
    assert not any(moment.any() for moment in moments)  # so later steps take the usual time
    assert (param == 1).all()
    assert (torch.full((1_000_000,), 1e-40) * 0.5 != 0).all()  # on every thread
