"""Adam among the rest of torch: state dicts, hooks, schedulers, refusals and fall-back."""

import copy
import inspect

import pytest
import torch

import catfast.optim
from catfast.ops import library
from catfast.optim import Adam, AdamW


def fresh(*shapes, device="cpu", dtype=torch.float32):
    params = [torch.ones(shape, device=device, dtype=dtype, requires_grad=True) for shape in shapes]
    for param in params:
        param.grad = torch.linspace(-1, 2, param.numel()).view(param.shape).to(param)
    return params


@pytest.mark.parametrize("name", ["Adam", "AdamW"])
def test_takes_torchs_arguments_and_defaults(name):
    def described(kind):
        return {p.name: (p.kind, p.default) for p in inspect.signature(kind).parameters.values()}

    assert issubclass(getattr(catfast.optim, name), getattr(torch.optim, name))
    ours = described(getattr(catfast.optim, name))
    del ours["max_grad_norm"], ours["state_bits"]
    assert list(ours.items()) == list(described(getattr(torch.optim, name)).items())


@pytest.mark.parametrize("option", ["foreach", "fused", "capturable"])
def test_choices_of_implementation_change_nothing(option):
    chosen, plain = fresh(3), fresh(3)
    Adam(chosen, **{option: True}).step()
    Adam(plain).step()
    assert torch.equal(chosen[0], plain[0])


@pytest.mark.parametrize(
    "options",
    [{"differentiable": True}, {"max_grad_norm": 0}, {"lr": -1}, {"betas": (1, 0.5)}],
    ids=str,
)
def test_refused_at_construction(options):
    with pytest.raises(ValueError, match=r"differentiable|max_grad_norm|Invalid"):
        Adam(fresh(3), **options)


@pytest.mark.parametrize("name", ["Adam", "AdamW"])
@pytest.mark.parametrize(
    "options", [{}, {"amsgrad": True, "weight_decay": 0.1}, {"fused": True}], ids=str
)
def test_state_dicts_load_both_ways(real_device, name, options):
    ours, theirs = getattr(catfast.optim, name), getattr(torch.optim, name)
    params, wanted = fresh(3, (2, 2), device=real_device), fresh(3, (2, 2), device=real_device)
    unbroken = theirs(wanted, lr=0.1, **options)
    optimizer = theirs(params, lr=0.1, **options)
    for successor in (ours, theirs, ours, ours):
        for each in (optimizer, unbroken):
            each.step()
            each.param_groups[0]["params"][0].grad.mul_(-0.5)
        saved, optimizer = optimizer.state_dict(), successor(params)
        optimizer.load_state_dict(saved)
    torch.testing.assert_close(params, wanted)


def test_a_residual_that_went_through_torch_is_dropped():
    params = fresh(3, dtype=torch.bfloat16)
    ours, theirs = Adam(params), torch.optim.Adam(params)
    ours.step()
    assert ours.state[params[0]]["residual"].any()
    theirs.load_state_dict(ours.state_dict())
    theirs.step()
    ours.load_state_dict(theirs.state_dict())
    assert not ours.state[params[0]]["residual"].any()
    assert ours.state[params[0]]["exp_avg_sq"].dtype == torch.float32


def test_a_state_dict_of_other_shapes_is_refused_whole():
    other, optimizer = Adam(fresh(4), lr=0.5), Adam(fresh(3))
    other.step()
    with pytest.raises(ValueError, match=r"\(4,\).*\(3,\)"):
        optimizer.load_state_dict(other.state_dict())
    assert not optimizer.state
    assert optimizer.param_groups[0]["lr"] == 1e-3


def test_state_that_the_user_resets_is_followed():
    params = fresh(3)
    optimizer = Adam(params)
    optimizer.step()
    optimizer.state[params[0]]["step"] = 5
    optimizer.step()
    assert optimizer.state[params[0]]["step"] == 6
    optimizer.state.clear()
    optimizer.step()
    assert optimizer.state[params[0]]["step"] == 1


@pytest.mark.parametrize("tensor_lr", [False, True])
def test_schedulers_and_closures(real_device, tensor_lr):
    def run(kind):
        (param,) = fresh(4, device=real_device)
        optimizer = kind([param], lr=torch.tensor(0.1, device=real_device) if tensor_lr else 0.1)
        scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=8)

        def closure():
            optimizer.zero_grad(set_to_none=tensor_lr)
            loss = (param**3).sum()
            loss.backward()
            return loss

        for _ in range(7):
            with torch.no_grad():
                loss = optimizer.step(closure)
            scheduler.step()
        return param, loss

    torch.testing.assert_close(run(AdamW), run(torch.optim.AdamW))


class Overriding(Adam):
    def step(self, closure=None):
        return super().step(closure)


@pytest.mark.parametrize("kind", [Adam, Overriding])
def test_hooks_run_once_around_the_step(kind):
    params, seen = fresh(1), []
    optimizer = kind(params, lr=0.5)
    optimizer.register_step_pre_hook(lambda *_: seen.append(params[0].item()))
    optimizer.register_step_post_hook(lambda *_: seen.append(params[0].item()))
    optimizer.step()
    assert seen == pytest.approx([1, 1.5])


def test_hooks_see_the_arguments_as_torchs_do():
    def seen_by_hook(kind):
        optimizer, seen = kind(fresh(1)), []
        optimizer.register_step_pre_hook(lambda _, args, kwargs: seen.append((args[1:], kwargs)))
        optimizer.step()
        optimizer.step(int)
        optimizer.step(closure=int)
        optimizer.step(closure=None)
        return seen, list(inspect.signature(optimizer.step).parameters)

    assert seen_by_hook(Adam) == seen_by_hook(torch.optim.Adam)


@pytest.mark.parametrize("source", [torch.optim.AdamW, AdamW])
@pytest.mark.parametrize("saved_limit", [{}, {"max_grad_norm": None}], ids=str)
def test_a_state_saved_without_clipping_leaves_it_on(source, saved_limit):
    saved = source(fresh(1)).state_dict()
    assert "max_grad_norm" not in saved["param_groups"][0]
    saved["param_groups"][0].update(saved_limit)
    params = fresh(1)
    optimizer = AdamW(params, max_grad_norm=0.5)
    optimizer.load_state_dict(saved)
    optimizer.step()
    assert optimizer.state[params[0]]["exp_avg"].item() == pytest.approx(-0.05, rel=1e-5)


def test_a_step_that_fails_after_writing_is_not_taken_again(monkeypatch):
    params = fresh(1)
    optimizer = Adam(params)
    optimizer.step()

    def failing(*arguments):
        torch.ops.catfast.adam_step(*arguments)
        raise RuntimeError("words that nobody foresaw")

    monkeypatch.setattr(catfast.optim.adam, "adam_step", failing)
    with pytest.raises(RuntimeError, match="foresaw"):
        optimizer.step()
    assert optimizer.state[params[0]]["step"] == 2


def test_an_unknown_key_for_held_state_is_refused():
    with pytest.raises(RuntimeError, match="key 7"):
        torch.ops.catfast.adam_step(*arguments(), 7)


def test_a_step_before_the_backward_pass_is_noticed(device):
    params = fresh(3, device=device)
    optimizer = Adam(params)
    for _ in range(2):
        loss = (params[0] ** 2).sum()
        optimizer.step()
        with pytest.raises(RuntimeError, match="inplace"):
            loss.backward()


@pytest.mark.parametrize("warm", [False, True])
def test_a_sparse_gradient_changes_nothing(device, warm):
    params = fresh(3, 3, device=device)
    optimizer = Adam([{"params": param} for param in params])
    if warm:
        optimizer.step()
    before = copy.deepcopy(([p.data for p in params], list(optimizer.state.values())))
    params[1].grad = params[1].grad.to_sparse()
    with pytest.raises(RuntimeError, match="sparse"):
        optimizer.step()
    after = [p.data for p in params], list(optimizer.state.values())
    torch.testing.assert_close(after, before, rtol=0, atol=0)


def arguments():
    params = [torch.ones(3), torch.ones(3)]
    state = [torch.zeros(shape) for shape in [(), 3, 3] * 2]
    row = [2, 0.1, 0.9, 0.999, 1e-8, 0, torch.inf, 0, 0, 0]
    return [params, [torch.ones(3), torch.ones(3)], state, row, [torch.tensor(2.0)], [-1]]


@pytest.mark.parametrize(
    ("where", "value", "message"),
    [
        ((0, 1), torch.ones(3, dtype=torch.int32), "got int32"),
        ((0, 1), torch.ones(1).expand(3), "expanded"),
        ((1, 1), torch.ones(4), r"\(4,\).*\(3,\)"),
        ((1, 1), torch.ones(3, dtype=torch.float64), "got float64"),
        ((1, 1), torch.ones(3, device="meta"), "one device"),
        ((2, 3), torch.zeros(2), "one element"),
        ((2, 5), torch.zeros(2), r"exp_avg_sq.*\(2,\)"),
        ((3, 0), 3, "3.* parameters"),
        ((3, 9), 1, "max_exp_avg_sq"),
        ((5, 0), 40, "slot"),
    ],
)
def test_the_operator_checks_everything_before_it_writes(where, value, message):
    call = arguments()
    call[where[0]][where[1]] = value
    with pytest.raises(RuntimeError, match=message):
        torch.ops.catfast.adam_step(*call)
    assert call[0][0].tolist() == [1, 1, 1]
    assert call[2][0] == 0


def test_opcheck():
    torch.library.opcheck(torch.ops.catfast.adam_step.default, tuple(arguments()))
    torch.library.opcheck(torch.ops.catfast.square_sum.default, (arguments()[0],))


def test_a_compiled_step():
    params, wanted = fresh(3, 2), fresh(3, 2)
    ours, theirs = Adam(params), torch.optim.Adam(wanted)
    step = torch.compile(ours.step, backend="aot_eager")
    for _ in range(3):
        step()
        theirs.step()
    torch.testing.assert_close(params, wanted)


def test_parameters_on_two_devices():
    params = fresh(3) + fresh(3, device="meta")
    optimizer = Adam(params, lr=0.1)
    optimizer.step()
    optimizer.step()
    assert params[0].tolist() == pytest.approx([1.2, 0.8, 0.8])
    assert optimizer.state[params[1]]["exp_avg"].is_meta


def test_a_device_without_kernels_is_mentioned_once(monkeypatch, recwarn):
    library._give_notice.cache_clear()
    monkeypatch.setattr(library.cuda, "cuda_problem", lambda: "the driver is old")
    monkeypatch.delenv("CATFAST_REQUIRE_CUDA", raising=False)
    for device_type in ("mps", "mps", "cuda"):
        library._give_notice(device_type)
    assert [str(each.message).split(": ")[1] for each in recwarn] == [
        "it has none for mps",
        "the driver is old",
    ]
    library._give_notice.cache_clear()
    monkeypatch.setenv("CATFAST_REQUIRE_CUDA", "1")
    with pytest.raises(RuntimeError, match="the driver is old"):
        library._give_notice("cuda")
