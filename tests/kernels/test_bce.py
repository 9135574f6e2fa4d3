"""The loss's values and gradients, on every backend."""

import math
import random

import mpmath
import pytest
import torch
from torch.nn import functional

from catfast.nn.functional import binary_cross_entropy_with_logits as bce
from tests.kernels.helpers import (
    FLOATS,
    REDUCTIONS,
    assert_near,
    exact,
    reference_loss,
    scattered,
    with_threads,
)

INF, NAN = math.inf, math.nan


def losses_and_grads(logits, targets, device, dtype=torch.float32, **options):
    input = torch.as_tensor(logits, dtype=dtype, device=device).requires_grad_()
    losses = bce(input, torch.as_tensor(targets).to(input), reduction="none", **options)
    return losses.detach().cpu(), torch.autograd.grad(losses.sum(), input)[0].cpu()


def check(input, target, upstream=None, **options):
    input = input.detach().requires_grad_()
    variables = [input, target] if target.requires_grad else [input]
    wide = [exact(input), exact(target)]
    found = bce(input, target, **options)
    wanted = reference_loss(*wide, **{name: exact(value) for name, value in options.items()})
    assert_near(found, wanted)
    upstream = torch.ones_like(found) if upstream is None else upstream.to(found)
    grads = torch.autograd.grad(found, variables, upstream)
    wanted_grads = torch.autograd.grad(wanted, wide[: len(variables)], exact(upstream))
    for grad, wanted_grad, variable in zip(grads, wanted_grads, variables, strict=True):
        assert grad.dtype == variable.dtype
        # A soft target is subtracted from a probability: the error follows those, not the rest.
        terms = upstream.abs().sum().item() / max(upstream.numel(), 1)
        is_mean = options.get("reduction", "mean") == "mean"
        assert_near(grad, wanted_grad, floor=terms / max(input.numel(), 1) if is_mean else terms)


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_matches_torch_in_float64(device, dtype, reduction):
    input = (4 * torch.randn(523, 37)).to(device, dtype).requires_grad_()
    target = torch.rand_like(input)
    weights = {"weight": torch.rand(523, 1), "pos_weight": 3 * torch.rand(37)}
    for options in ({}, {name: value.to(input) for name, value in weights.items()}):
        wide = exact(input)
        wanted = functional.binary_cross_entropy_with_logits(
            wide, exact(target), reduction=reduction, **{k: exact(v) for k, v in options.items()}
        )
        found = bce(input, target, reduction=reduction, **options)
        assert found.dtype == dtype
        assert_near(found, wanted)
        grads = [torch.autograd.grad(y.sum(), x)[0] for y, x in ((found, input), (wanted, wide))]
        # Each is a difference of terms of about this size, which the reference rounds too.
        assert_near(*grads, floor=1 / input.numel() if reduction == "mean" else 1)


@pytest.mark.parametrize("seed", range(4))
def test_random_shapes_layouts_dtypes_and_options(device, seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    for _ in range(25):
        shape = [rng.choice([1, 2, 3, 5, 8, 17]) for _ in range(rng.randrange(4))]
        if shape and rng.random() < 0.3:
            shape[rng.randrange(len(shape))] = rng.choice([0, 255, 1031])
        dtype = rng.choice(FLOATS)
        input = scattered((3 * torch.randn(shape)).to(device, dtype), rng)
        target = torch.rand(shape, device=device)
        target_dtype = rng.choice(
            [dtype, dtype, torch.float32, torch.bool, torch.int64, torch.int8]
        )
        target = (target if target_dtype.is_floating_point else target < 0.4).to(target_dtype)

        def factor(shape=shape, dtype=dtype):
            sizes = [rng.choice([size, 1]) for size in shape[rng.randint(0, len(shape)) :]]
            return scattered((torch.rand(sizes) + 0.5).to(device, dtype), rng)

        choices = {
            "weight": factor(),
            "pos_weight": rng.choice([factor(), 2.5]),
            "label_smoothing": 0.125,
            "focal_gamma": rng.choice([0.5, 2.0]),
            "ignore_index": -100,
        }
        options = {name: value for name, value in choices.items() if rng.random() < 0.35}
        if "ignore_index" in options and target_dtype != torch.bool:
            target[torch.rand(shape, device=device) < 0.3] = -100
        target = scattered(target, rng)
        target.requires_grad_(target.is_floating_point() and rng.random() < 0.3)
        reduction = rng.choice(REDUCTIONS[:2] if dtype == torch.float16 else REDUCTIONS)
        upstream = rng.choice([None, torch.randn(shape if reduction == "none" else [])])
        check(input, target, upstream, reduction=reduction, **options)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_every_tail_length(kernel_device, dtype):
    for size in (*range(1, 19), 1023, 1025, 4097, 8193):
        input = torch.randn(size, device=kernel_device).to(dtype)
        check(input, torch.rand_like(input))


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_layouts(device, reduction):
    base = torch.randn(4, 6, 5, 7, device=device)
    many_axes = torch.randn([2] * 9, device=device).permute(8, 6, 4, 2, 0, 7, 5, 3, 1)
    for input in (
        base.transpose(1, 3),
        base[:, ::2, 1:],
        base[:1, :, :1].expand(4, 6, 5, 7),
        base.contiguous(memory_format=torch.channels_last),
        base[0, 0, 0, 0],
        base[:0],
        many_axes,
    ):
        check(input, torch.rand(input.shape, device=device), reduction=reduction)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("sizes", [(3, 1, 1), (101,), (1,), (5, 1, 23, 101), (23, 1)], ids=str)
def test_layouts_of_weights(kernel_device, dtype, sizes):
    input = torch.randn(5, 3, 23, 101, device=kernel_device).to(dtype)
    factor = (torch.rand(sizes) + 0.5).to(input)
    for name in ("pos_weight", "weight"):
        check(input, torch.rand_like(input) < 0.4, **{name: factor})


def test_elements_more_than_two_billion_apart(kernel_device):
    # Only the pages that are written to are ever mapped.
    target = torch.empty(2**32 + 1, dtype=torch.uint8, device=kernel_device)[:: 2**31]
    check(torch.randn(3, device=kernel_device), target.copy_(torch.tensor([0, 1, 1])))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(
    "options", [{}, {"focal_gamma": 2.0}, {"pos_weight": 1.0, "ignore_index": 7}]
)
def test_infinite_logits(device, dtype, options):
    losses, grads = losses_and_grads([-INF, INF, INF, -INF], [0, 1, 0, 1], device, dtype, **options)
    assert losses.tolist() == [0, 0, INF, INF]
    assert grads.tolist() == [0, 0, 1, -1]


@pytest.mark.parametrize(
    ("dtype", "logit", "loss"),
    [(torch.float64, 40, 4.248354e-18), (torch.float32, 20, 2.0611537e-9)],
)
def test_the_two_tails_mirror_each_other(device, dtype, logit, loss):
    losses, grads = losses_and_grads([logit, -logit], [1, 0], device, dtype)
    assert losses[0] == losses[1] == pytest.approx(loss, rel=1e-6, abs=0)
    assert -grads[0] == grads[1] == pytest.approx(loss, rel=1e-6, abs=0)


@pytest.mark.parametrize("gamma", [0, 0.3, 2])
@pytest.mark.parametrize(("dtype", "reach"), [(torch.float32, 110), (torch.float64, 750)])
def test_within_a_few_units_in_the_last_place(kernel_device, dtype, reach, gamma):
    logits = torch.cat([(torch.rand(300, dtype=dtype) * 2 - 1) * scale for scale in (1, 8, reach)])
    wanted = []
    with mpmath.workdps(40):
        for logit in logits.tolist():
            loss, miss = mpmath.log1p(mpmath.exp(logit)), 1 / (1 + mpmath.exp(-logit))
            slope = miss + gamma * loss / (1 + mpmath.exp(logit))
            wanted.append([float(miss**gamma * loss), float(miss**gamma * slope)])
    wanted_losses, wanted_grads = torch.tensor(wanted, dtype=torch.float64).T
    ulps = 3 + 2 * math.ceil(gamma)  # a power multiplies its base's error
    for sign, target in ((1, 0), (-1, 1)):
        losses, grads = losses_and_grads(
            sign * logits, [target] * len(logits), kernel_device, dtype, focal_gamma=gamma
        )
        assert_near(losses, wanted_losses, ulps, floor=0)
        assert_near(grads, sign * wanted_grads, ulps, floor=0)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_every_16_bit_logit(kernel_device, dtype):
    logits = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype)
    found = losses_and_grads(logits, torch.zeros(2**16), kernel_device, dtype)
    wanted = losses_and_grads(logits.detach().float(), torch.zeros(2**16), kernel_device)
    for narrow, wide in zip(found, wanted, strict=True):
        torch.testing.assert_close(narrow, wide.to(dtype), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("options", [{}, {"focal_gamma": 2.0}, {"ignore_index": -100}])
def test_nan_comes_out(device, options):
    logits, targets = [NAN, NAN, 1, -1, INF, 0], [0, 1, NAN, NAN, NAN, NAN]
    losses, grads = losses_and_grads(logits, targets, device, **options)
    assert losses.isnan().all()
    assert grads.isnan().all()


def test_a_far_wrong_logit_with_pos_weight(device):
    ones = torch.ones(1, device=device)
    assert losses_and_grads([-120], [1], device, pos_weight=ones)[0].item() == 120


@pytest.mark.parametrize("gamma", [0, 0.5, 2])
def test_focal_gradient_of_a_sure_answer_is_finite(device, gamma):
    _, grads = losses_and_grads([18, 200, -200], [1, 1, 0], device, focal_gamma=gamma)
    assert grads.abs().max() < 1e-7


@pytest.mark.parametrize(("alpha", "gamma"), [(0.25, 2), (0.9, 0), (0, 0.5), (1, 1), (None, 2)])
def test_the_focal_loss_is_torchvisions(device, alpha, gamma):
    sigmoid_focal_loss = pytest.importorskip("torchvision.ops").sigmoid_focal_loss
    input = (3 * torch.randn(300, device=device)).requires_grad_()
    target = (3 * torch.rand_like(input) - 1).clamp(0, 1).requires_grad_()  # a third are soft
    wide = exact(input), exact(target)
    found = bce(input, target, reduction="none", focal_alpha=alpha, focal_gamma=gamma)
    wanted = sigmoid_focal_loss(*wide, -1 if alpha is None else alpha, gamma)
    assert_near(found, wanted)
    grads = torch.autograd.grad(found.sum(), (input, target))
    for grad, wanted_grad in zip(grads, torch.autograd.grad(wanted.sum(), wide), strict=True):
        assert_near(grad, wanted_grad)


def test_derivatives_at_zero(device):
    logit = torch.zeros((), device=device, requires_grad=True)
    (first,) = torch.autograd.grad(bce(logit, torch.zeros_like(logit)), logit, create_graph=True)
    assert (first.item(), torch.autograd.grad(first, logit)[0].item()) == (0.5, 0.25)


@pytest.mark.parametrize(("dtype", "size"), [(torch.float32, 2**25), (torch.float16, 2**17)])
def test_long_means_keep_their_precision(kernel_device, dtype, size):
    zeros = torch.zeros((), dtype=dtype, device=kernel_device).expand(size)
    assert bce(zeros, zeros).item() == pytest.approx(math.log(2), rel=torch.finfo(dtype).eps)


def test_upstream_gradients_and_a_second_backward(device):
    input = torch.randn(4, device=device, requires_grad=True)
    target = torch.rand(4, device=device)
    before = input.detach().clone(), target.clone()
    check(input, target, torch.arange(4), reduction="none")
    slope = (exact(input).sigmoid() - exact(target)) / 4
    for scales in ((1, 1), (3, 1), (1, -2)):
        loss = bce(input, target) + input.sum()
        grads = [torch.autograd.grad(loss * k, input, retain_graph=True)[0] for k in scales]
        for grad, scale in zip(grads, scales, strict=True):
            assert_near(grad, scale * (slope + 1))
    torch.testing.assert_close((input.detach(), target), before, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("dtype", "ready", "upstream", "scales"),
    [
        (torch.float32, 7, 1, True),
        (torch.float32, 7, 1 / 3, True),
        (torch.float64, 7, -5, True),
        (torch.float32, 0, 2**16, True),  # as a mask leaves it
        (torch.bfloat16, 7, 1 / 4, True),
        (torch.bfloat16, 7, 2**16, True),
        (torch.bfloat16, 7, 3, False),
        (torch.float16, 7, 4, False),
    ],
    ids=str,
)
def test_a_ready_gradient_is_scaled_unless_that_rounds_twice(
    kernel_device, dtype, ready, upstream, scales
):
    zeros = torch.zeros(60_000, dtype=dtype, device=kernel_device)
    grad, upstream = zeros + ready, zeros.new_tensor(upstream)
    torch.ops.catfast.bce_amend_grad(grad, upstream, zeros, zeros, None, None, 2, [])
    assert (grad == (ready if scales else 0.5) * upstream).all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("upstream", [0, 2**-20, 0.25, 3, 2**16, 2**40, -INF, NAN])
def test_a_scaled_gradient_is_as_precise_as_a_computed_one(kernel_device, dtype, upstream):
    # In each case some ready gradients are subnormal or zero, among many that are neither.
    for small in (-70, -88, -96):
        input = torch.randn(20_003, device=kernel_device).to(dtype)
        input[9000:9050] = small + torch.randn(50)
        input.requires_grad_()
        loss = bce(input, torch.zeros_like(input))
        # The first backward pass takes the ready gradient, and the second has none.
        scaled, computed = (
            torch.autograd.grad(loss, input, loss.new_tensor(upstream), retain_graph=True)[0]
            for _ in range(2)
        )
        limits = torch.finfo(dtype)
        rtol, atol = (2 * limits.eps, limits.tiny) if dtype == torch.float32 else (0, 0)
        torch.testing.assert_close(scaled, computed, rtol=rtol, atol=atol, equal_nan=True)


def test_a_scaled_float16_mean_keeps_its_small_gradients(device):
    input = torch.full((2**15,), -8.0, dtype=torch.float16, device=device)
    check(input, torch.zeros_like(input), torch.tensor(2.0**15))


@pytest.mark.parametrize("dtype", [torch.int64, torch.float32, torch.bfloat16], ids=str)
def test_ignored_targets(device, dtype):
    input = torch.tensor([0.5, NAN, -1, INF], device=device, requires_grad=True)
    target = torch.tensor([1, -999, 0, -999], device=device).to(dtype)
    kept = input.detach()[::2].requires_grad_()
    loss, wanted = bce(input, target, ignore_index=-999), bce(kept, target[::2])
    torch.testing.assert_close(loss, wanted)
    (grad,) = torch.autograd.grad(loss, input)
    torch.testing.assert_close(grad[::2], torch.autograd.grad(wanted, kept)[0])
    assert grad[1::2].tolist() == [0, 0]

    nothing = bce(input, torch.full_like(target, -999), ignore_index=-999)
    assert nothing.item() == 0
    assert torch.autograd.grad(nothing, input)[0].tolist() == [0] * 4


OPTIONS = [
    {},
    {"weight": (3,), "pos_weight": (2, 1)},
    {"label_smoothing": 0.2, "pos_weight": 3.0},
    {"focal_gamma": 1.5, "pos_weight": (3,), "label_smoothing": 0.1},
    {"ignore_index": -1, "focal_gamma": 2.0},
    {"ignore_index": -1, "focal_gamma": 2.0, "focal_alpha": 0.3, "label_smoothing": 0.1},
]


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("options", OPTIONS, ids=lambda options: "+".join(options))
def test_gradcheck(device, options, reduction):
    def draw(*shape):
        return torch.rand(shape, dtype=torch.float64, device=device)

    options = {k: draw(*v) if isinstance(v, tuple) else v for k, v in options.items()}
    ignored = (draw(2, 3) < 0.4) & ("ignore_index" in options)

    def loss(input, target):
        return bce(input, target.masked_fill(ignored, -1), reduction=reduction, **options)

    variables = (6 * draw(2, 3) - 3).requires_grad_(), draw(2, 3).requires_grad_()
    assert torch.autograd.gradcheck(loss, variables, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(loss, variables, fast_mode=True)


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("has_options", [False, True])
def test_second_and_third_derivatives_by_the_logits_alone(kernel_device, reduction, has_options):
    logits = torch.tensor([-30, -2, 0, 0.5, 30, 1], device=kernel_device, requires_grad=True)
    target = torch.tensor([0, 1, 0.3, 1, 1, -1], device=kernel_device)
    weight, upstream = torch.rand(2, 6, device=kernel_device)
    options = {"pos_weight": 3.0, "label_smoothing": 0.1, "focal_alpha": 0.3, "ignore_index": -1}
    if not has_options:
        weight, options = None, {}

    def derivatives(loss, input, *rest):
        found = [loss(input, *rest, reduction=reduction, **options)]
        found[0] = found[0] * (upstream if reduction == "none" else upstream[0]).to(input)
        for _ in range(3):
            found += torch.autograd.grad(found[-1].sum(), input, create_graph=True)
        return found[1:]

    wanted = derivatives(reference_loss, *map(exact, (logits, target, weight)))
    if has_options:
        logits.data[-1] = NAN  # it is ignored
    found = derivatives(bce, logits, target, weight)
    for ours, theirs in zip(found, wanted, strict=True):
        assert_near(ours, theirs)
    assert found[1][0] > 0 < found[1][4]  # neither tail rounds to zero


def test_results_do_not_depend_on_the_threads(kernel_device):
    input = torch.randn(100_003, device=kernel_device, dtype=torch.float64, requires_grad=True)
    target = torch.rand_like(input)

    def run():
        loss = bce(input, target)
        return loss, *torch.autograd.grad(loss, input)

    for threads in (2, 5):
        torch.testing.assert_close(with_threads(threads, run), with_threads(1, run), rtol=0, atol=0)
