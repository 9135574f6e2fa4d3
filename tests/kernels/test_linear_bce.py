"""The fused linear layer and loss, on every backend."""

import random

import pytest
import torch

from benchmarks.measure import peak_bytes
from catfast.nn.functional import linear_bce
from tests.kernels.helpers import (
    FLOATS,
    REDUCTIONS,
    assert_near,
    exact,
    reference_loss,
    scattered,
    with_threads,
)


def problem(rows, columns, device, dtype=torch.float32, weight_dtype=None):
    input = (
        torch.randint(256, (rows, columns)) if dtype == torch.uint8 else torch.randn(rows, columns)
    )
    wide = weight_dtype or (torch.float64 if dtype == torch.float64 else torch.float32)
    weight = (torch.randn(1, columns) / columns**0.5).to(device, wide).requires_grad_()
    bias = torch.randn(1).to(device, wide).requires_grad_()
    return [input.to(device, dtype), weight, bias, torch.rand(rows, device=device) < 0.4]


def exact_dense(input):
    if input.layout == torch.strided:
        return exact(input)
    rows = torch.repeat_interleave(input.crow_indices().diff().long())
    places = rows.cpu(), input.col_indices().long().cpu()
    dense = torch.zeros(input.shape, dtype=torch.float64)
    return dense.index_put_(places, exact(input.values()), accumulate=True)


def check(input, weight, bias, target, upstream=1.0, **options):
    scale = 1 / 255 if input.dtype == torch.uint8 else 0.7
    found = linear_bce(input, weight, bias, target, input_scale=scale, **options)
    wide = [exact_dense(input), exact(weight), exact(bias)]
    logits = torch.nn.functional.linear(wide[0] * scale, *wide[1:])[:, 0]
    options = {name.removeprefix("sample_"): exact(value) for name, value in options.items()}
    wanted = reference_loss(logits, exact(target), **options)
    assert_near(found, wanted, ulps=32)
    (found * upstream).sum().backward()
    (wanted * upstream).sum().backward()
    # Sums of terms of both signs: the error follows the terms, not what is left of them.
    terms = abs(upstream) * (1 if options.get("reduction", "mean") == "mean" else len(input))
    for ours, theirs in zip((input, weight, bias), wide, strict=True):
        if ours is not None and ours.requires_grad:
            assert_near(ours.grad, theirs.grad, ulps=16, floor=terms * 0.25)
            ours.grad = None


@pytest.mark.parametrize("dtype", [*FLOATS, torch.uint8], ids=str)
@pytest.mark.parametrize(
    "shape", [(1, 1), (3, 5000), (27, 4112), (333, 48), (2500, 57), (4000, 3)], ids=str
)
def test_matches_float64(device, dtype, shape):
    input, *rest = problem(*shape, device, dtype)
    check(input, *rest)
    check(input.T.contiguous().T, *rest)


def test_every_width(kernel_device):
    for columns in range(1, 36):
        check(
            *problem(
                11, columns, kernel_device, random.Random(columns).choice([*FLOATS, torch.uint8])
            )
        )


@pytest.mark.parametrize("seed", range(3))
def test_random_shapes_layouts_and_options(device, seed):
    rng = random.Random(seed)
    for _ in range(15):
        rows, columns = rng.choice([0, 1, 9, 70, 300]), rng.choice([1, 4, 16, 19, 130])
        dtype = rng.choice([*FLOATS, torch.uint8])
        input, weight, bias, target = problem(
            rows, columns, device, dtype, rng.choice([None, torch.float64])
        )
        input = scattered(input, rng).requires_grad_(dtype != torch.uint8 and rng.random() < 0.4)
        choices = {
            "sample_weight": scattered(torch.rand(rows, device=device), rng),
            "pos_weight": rng.choice([2.0, torch.tensor([2.0], device=device)]),
            "label_smoothing": 0.125,
            "focal_gamma": 2.0,
            "ignore_index": 0,
            "reduction": rng.choice(REDUCTIONS),
        }
        options = {name: value for name, value in choices.items() if rng.random() < 0.35}
        weight = scattered(weight.detach(), rng).requires_grad_()
        check(
            input,
            weight,
            rng.choice([bias, None]),
            scattered(target, rng),
            rng.choice([1, -3]),
            **options,
        )


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("rows", [1, 7])
def test_targets_in_a_column_as_the_layers_output_is(device, reduction, rows):
    input, weight, bias, target = problem(rows, 5, device)
    target, weights = target[:, None].float(), torch.rand(rows, 1, device=device)
    options = {"reduction": reduction, "pos_weight": torch.tensor([2.0], device=device)}
    logits = torch.nn.functional.linear(input, weight, bias)
    torch.testing.assert_close(
        linear_bce(input, weight, bias, target, sample_weight=weights, **options),
        torch.nn.functional.binary_cross_entropy_with_logits(logits, target, weights, **options),
    )


def test_losses_without_gradients(device):
    arguments = problem(300, 20, device)
    for reduction in REDUCTIONS:
        wanted = linear_bce(*arguments, reduction=reduction).detach()
        torch.testing.assert_close(
            torch.no_grad()(linear_bce)(*arguments, reduction=reduction), wanted
        )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"reduction": "sum", "focal_gamma": 1.5},
        {"ignore_index": 0},
        {"ignore_index": 0, "focal_alpha": 0.25},
    ],
    ids=str,
)
@pytest.mark.parametrize("by_input", [False, True])
def test_gradcheck(device, options, by_input):
    input, weight, bias, target = problem(4, 2, device, torch.float64)
    target[:2] = torch.tensor([True, False])

    def loss(*variables):
        return linear_bce(*variables, target, input_scale=0.5, **options)

    variables = input.requires_grad_(by_input), weight, bias
    assert torch.autograd.gradcheck(loss, variables)
    assert torch.autograd.gradgradcheck(loss, variables, fast_mode=True)


def test_results_do_not_depend_on_the_threads(kernel_device):
    arguments = problem(3000, 700, kernel_device, torch.uint8)

    def run():
        loss = linear_bce(*arguments, input_scale=1 / 255)
        return loss, *torch.autograd.grad(loss, arguments[1:3])

    torch.testing.assert_close(with_threads(3, run), with_threads(1, run), rtol=0, atol=0)


def test_bytes_are_not_copied(real_device):
    arguments = problem(2000, 1000, real_device, torch.uint8)
    assert (
        peak_bytes(lambda: linear_bce(*arguments).backward(), real_device)
        < arguments[0].nbytes * 0.6
    )


@pytest.mark.parametrize(
    ("position", "value", "message"),
    [
        (0, torch.zeros(5), r"\(N, D\)"),
        (0, torch.zeros(5, 3, dtype=torch.int64), "got int64"),
        (1, torch.zeros(3), r"\(1, 3\).*\(3,\)"),
        (2, torch.zeros(2), "one element"),
        (3, torch.zeros(5, 2), r"\(5,\).*\(5, 2\)"),
        (3, torch.zeros(5, device="meta"), "one device"),
    ],
)
def test_bad_arguments_are_named(position, value, message):
    arguments = problem(5, 3, "cpu")
    arguments[position] = value
    with pytest.raises(RuntimeError, match=message):
        linear_bce(*arguments)


def test_compile_autocast_and_torch_func(real_device):
    input, weight, bias, target = arguments = problem(9, 5, real_device)
    wanted = torch.autograd.grad(linear_bce(*arguments), (weight, bias))
    compiled = torch.compile(linear_bce, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(torch.autograd.grad(compiled(*arguments), (weight, bias)), wanted)
    with torch.autocast(real_device, torch.bfloat16):
        torch.testing.assert_close(
            torch.autograd.grad(linear_bce(*arguments), (weight, bias)), wanted
        )
        torch.testing.assert_close(
            torch.func.grad(linear_bce, (1, 2))(input, weight, bias, target), wanted
        )


def test_opcheck(real_device):
    arguments = *problem(9, 5, real_device), None, None, 1, [], 0.5
    torch.library.opcheck(torch.ops.catfast.linear_bce.default, arguments)
    detached = [each.detach() for each in arguments[:4]]
    for gradients in range(3):
        torch.library.opcheck(
            torch.ops.catfast.linear_bce_pass.default, (*detached, *arguments[4:], gradients)
        )
