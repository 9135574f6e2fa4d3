"""linear_bce with many labels: in the CPU's kernel, in chunks as on a GPU, and in plain PyTorch."""

import random

import pytest
import torch
from torch import fx
from torch.nn import functional

from benchmarks.measure import peak_bytes
from catfast.nn.functional import linear_bce
from catfast.ops import label_chunks, many_labels
from catfast.ops.native import native
from tests.kernels.conftest import select
from tests.kernels.helpers import (
    FLOATS,
    REDUCTIONS,
    assert_near,
    exact,
    reference_loss,
    scattered,
    with_threads,
)

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")

CHUNKED = [
    "chunks",
    pytest.param("emulated", marks=pytest.mark.emulated),
    pytest.param("cuda", marks=pytest.mark.cuda),
]


def choose(form, request, monkeypatch):
    in_chunks = form in ("chunks", "emulated", "cuda")
    monkeypatch.setattr(many_labels, "_takes_chunks", lambda *arguments: in_chunks)
    for name, value in {"CPU_CHUNK": 20_000, "GPU_CHUNK": 20_000, "NARROWEST": 16}.items():
        monkeypatch.setattr(label_chunks, name, value)
    return "cpu" if form == "chunks" else select(form, request)


@pytest.fixture(params=[*native.supported_isas(), *CHUNKED, "plain"])
def device(request, monkeypatch):
    return choose(request.param, request, monkeypatch)


@pytest.fixture(params=[native.current_isa(), "chunks", CHUNKED[-1]])
def each_form(request, monkeypatch):
    """For what does not depend on the instruction set."""
    return choose(request.param, request, monkeypatch)


def problem(rows, features, labels, device="cpu", dtype=torch.float32):
    layer = (
        torch.randn(rows, features),
        torch.randn(labels, features) / features**0.5,
        torch.randn(labels),
    )
    target = torch.rand(rows, labels, device=device) < 0.1
    return [*(each.to(device, dtype).requires_grad_() for each in layer), target]


def results(*arguments, loss=linear_bce, upstream=1.0, **options):
    value = loss(*arguments, **options)
    variables = [each for each in arguments if each is not None and each.requires_grad]
    return value, *torch.autograd.grad((value * upstream).sum(), variables)


def reference(input, weight, bias, target, input_scale=1.0, sample_weight=None, **options):
    if sample_weight is not None and sample_weight.dim() == 1:
        sample_weight = sample_weight[:, None]
    logits = functional.linear(input * input_scale, weight, bias)
    return reference_loss(logits, target, sample_weight, **options)


def check(*arguments, precision=None, **options):
    """`precision` is the dtype of the products, where that may be narrower than the results'."""
    found = results(*arguments, **options)
    wide = [exact(each if each is None else each.to_dense()) for each in arguments]
    wanted = results(*wide, loss=reference, **{name: exact(v) for name, v in options.items()})
    for ours, theirs in zip(found, wanted, strict=True):
        # Sums of terms of both signs: the error follows the terms, not what is left of them.
        largest = theirs.abs().max().item() if theirs.numel() else 0
        if precision in (torch.bfloat16, torch.float16):
            error = (ours.cpu() - theirs).abs()
            assert (error <= 3 * torch.finfo(precision).eps * largest).all()
        else:
            assert_near(ours, theirs, ulps=32, floor=largest)


# Among them: few rows, few labels, rows that end within a vector, and nothing.
SHAPES = [(1, 1, 2), (5, 7, 3), (3, 64, 701), (201, 53, 3), (1500, 19, 5), (130, 300, 270)]
SHAPES += [(0, 4, 3), (3, 4, 0)]


@pytest.mark.parametrize("dtype", FLOATS[:2], ids=str)
def test_layouts_of_tiles_match_float64(device, dtype):
    for shape in SHAPES:
        check(*problem(*shape, device, dtype), reduction="mean" if all(shape) else "sum")


@pytest.mark.parametrize("shape", [(520, 260, 2100), (1000, 1200, 260), (9000, 33, 7)], ids=str)
def test_layouts_of_tasks_do_not_depend_on_the_threads(shape):
    *layer, target = problem(*shape)
    check(*layer, target.to_sparse_csr())
    found = [with_threads(count, lambda: results(*layer, target)) for count in (1, 3)]
    torch.testing.assert_close(*found, rtol=0, atol=0)


@pytest.mark.parametrize("shape", [(250, 16, 3000), (3000, 21, 250), (1100, 48, 600)], ids=str)
@pytest.mark.parametrize("by_columns", [False, True])
def test_the_kernel_rounds_bfloat16_gradients_once_and_keeps_their_layouts(shape, by_columns):
    *layer, target = problem(*shape, dtype=torch.bfloat16)
    stored = [each.t().contiguous().t() for each in layer] if by_columns else layer
    found = results(*stored, target, input_scale=0.5)
    assert [each.stride() for each in found[1:]] == [each.stride() for each in stored]
    wanted = results(*(each.float() for each in layer), target, input_scale=0.5)
    for ours, wide in zip(found, wanted, strict=True):
        assert torch.equal(ours, wide.to(ours.dtype))


def test_random_shapes_layouts_dtypes_and_options(device):
    rng = random.Random(0)
    for _ in range(40):
        rows, labels = rng.choice([(1, 9), (7, 2), (33, 33), (260, 17), (12, 300), (131, 262)])
        input, weight, bias, _ = problem(rows, rng.choice([1, 5, 16, 37]), labels, device)
        scale = rng.choice([1.0, 0.7])
        if rng.random() < 0.2:
            input, scale = (input.detach().abs() * 50).to(torch.uint8), 1 / 64
        layer = [scattered(each.detach(), rng) for each in (input, weight, bias)]
        for each in rng.sample([each for each in layer if each.is_floating_point()], 2):
            each.requires_grad_()
        layer[2] = rng.choice([layer[2], layer[2], None])

        soft = (3 * torch.rand(rows, labels, device=device) - 1.5).clamp(0, 1)
        target = soft.to(rng.choice([*FLOATS, torch.bool, torch.int64, torch.int8]))
        shapes = [(rows,), (rows, 1), (1, labels), (rows, labels), ()]
        choices = {
            "sample_weight": scattered(torch.rand(rng.choice(shapes), device=device), rng),
            "pos_weight": rng.choice([2.0, 1 + torch.rand(labels, device=device)]),
            "label_smoothing": 0.125,
            "focal_gamma": 2.0,
            "focal_alpha": 0.25,
            "ignore_index": rng.choice([0, 1]),
            "reduction": rng.choice(REDUCTIONS),
            "upstream": -3.0,
        }
        options = {name: value for name, value in choices.items() if rng.random() < 0.35}
        target = rng.choice([scattered(target, rng), target.to_sparse(), target.to_sparse_csr()])
        check(*layer, target, input_scale=scale, **options)


def sparse(layout, first, labels, values, shape=(3, 4)):
    first, labels, values = map(torch.as_tensor, (first, labels, values))
    if layout == "coo":
        indices = torch.stack([first, labels]).long()
        return torch.sparse_coo_tensor(indices, values, shape, check_invariants=False)
    indices = first.int(), labels.int()
    return torch.sparse_csr_tensor(*indices, values, shape, check_invariants=False)


@pytest.mark.parametrize(
    ("parts", "second_row"),
    [
        (("coo", [1, 1, 1], [3, 0, 3], [0.25, 1, 0.5]), [1, 0, 0, 0.75]),
        (("csr", [0, 0, 3, 3], [3, 0, 3], [0.25, 1, 0.5]), [1, 0, 0, 0.75]),
        (("coo", [1, 1], [2, 2], [True, True]), [0, 0, 1, 0]),
        (("csr", [0, 0, 2, 2], [2, 2], [True, True]), [0, 0, 1, 0]),
        (("coo", [], [], []), [0, 0, 0, 0]),
        (("csr", [0, 0, 0, 0], [], []), [0, 0, 0, 0]),
    ],
    ids=str,
)
def test_sparse_entries_in_any_order_repeated_or_absent(each_form, parts, second_row):
    layer = problem(3, 5, 4, each_form)[:3]
    dense = torch.tensor([[0] * 4, second_row, [0] * 4], device=each_form)
    torch.testing.assert_close(
        results(*layer, sparse(*parts).to(each_form)), results(*layer, dense)
    )


@pytest.mark.parametrize("form", [native.current_isa(), "chunks", "plain"])
def test_malformed_sparse_targets_are_refused(form, request, monkeypatch):
    layer = problem(3, 5, 4, choose(form, request, monkeypatch))[:3]
    for parts in [
        ("coo", [3], [0], [1.0]),
        ("coo", [0], [4], [1.0]),
        ("coo", [0, 1], [-1, 2**40], [1.0, 1]),
        ("csr", [0, 1, 1, 1], [4], [1.0]),
        ("csr", [0, 2**30, 1, 1], [0], [1.0]),
        ("csr", [1, 1, 1, 1], [0], [1.0]),
        ("csr", [0, 1, 1, 9], [0], [1.0]),
        ("csr", [0, 1], [0], [1.0]),
        ("csr", [0, 1, 1, 2], [0], [1.0, 1]),
    ]:
        with pytest.raises(RuntimeError, match="sparse target"):
            linear_bce(*layer, sparse(*parts))


@pytest.mark.parametrize(
    ("position", "value", "message"),
    [
        (0, lambda: torch.zeros(5), r"\(N, D\)"),
        (0, lambda: torch.zeros(5, 3, dtype=torch.int64), "floating or uint8.*int64"),
        (0, lambda: torch.eye(5, 3).to_sparse_csr(), "sparse input needs one label"),
        (1, lambda: torch.zeros(4, 2), r"\(5, 3\) and \(4, 2\)"),
        (2, lambda: torch.zeros(5), r"bias.*\(4,\).*\(5,\)"),
        (3, lambda: torch.zeros(5), r"\(5, 4\).*\(5,\)"),
        (3, lambda: torch.eye(4, 5).to_sparse(), r"\(5, 4\).*\(4, 5\)"),
        (3, lambda: torch.eye(5, 4).to_sparse_csc(), "CSR or COO"),
        (3, lambda: torch.eye(5, 4).to_sparse(1), "both sparse"),
        (3, lambda: torch.eye(5, 4).to_sparse().requires_grad_(), "no gradient"),
    ],
)
def test_bad_arguments_are_named(each_form, position, value, message):
    arguments = problem(5, 3, 4, each_form)
    arguments[position] = value().to(each_form)
    with pytest.raises(RuntimeError, match=message):
        linear_bce(*arguments)


def test_a_weight_longer_than_the_labels_is_refused(each_form):
    with pytest.raises(RuntimeError, match=r"[(\[]6"):
        linear_bce(*problem(5, 3, 4, each_form), pos_weight=torch.ones(6, device=each_form))


@pytest.mark.parametrize("dtype", FLOATS[2:], ids=str)
def test_16_bits_and_autocast(device, dtype):
    check(*problem(70, 24, 700, device, dtype), precision=dtype, upstream=1024.0)
    with torch.autocast(device, dtype):
        arguments = problem(700, 24, 70, device)
        assert linear_bce(*arguments).dtype == torch.float32
        check(*arguments, precision=dtype, upstream=1024.0)


def test_a_grad_scaler_keeps_the_small_gradients_of_a_float16_mean(each_form):
    input, weight, bias, target = problem(200, 8, 1000, each_form)
    arguments = input, weight, (bias.detach() - 6).requires_grad_(), torch.zeros_like(target)
    scaler, optimizer = torch.amp.GradScaler(each_form), torch.optim.SGD([weight])
    with torch.autocast(each_form, torch.float16):
        scaler.scale(linear_bce(*arguments)).backward()
    scaler.unscale_(optimizer)
    wanted = results(*arguments)[2]
    assert (weight.grad - wanted).norm() < 0.01 * wanted.norm()


def test_a_second_backward_and_no_gradients(each_form):
    *layer, target = arguments = problem(9, 5, 4, each_form)
    value, *wanted = results(*arguments)
    loss = linear_bce(*arguments)
    for scale in (3, 1, -2):
        grads = torch.autograd.grad(loss * scale, layer, retain_graph=True)
        torch.testing.assert_close(grads, [scale * each for each in wanted])
    torch.testing.assert_close(torch.no_grad()(linear_bce)(*arguments), value)
    torch.testing.assert_close(linear_bce(*(each.detach() for each in layer), target), value)


def test_all_targets_ignored(each_form):
    *layer, target = problem(9, 5, 4, each_form)
    assert not any(each.any() for each in results(*layer, target * 0, ignore_index=0))


@pytest.mark.parametrize("is_sparse", [False, True])
def test_gradcheck(each_form, is_sparse):
    *layer, target = problem(3, 2, 4, each_form, torch.float64)
    target = torch.randint_like(target, -1, 2, dtype=torch.int64)
    options = {"input_scale": 0.5, "focal_gamma": 1.5, "focal_alpha": 0.3, "ignore_index": -1}

    def loss(*variables):
        return linear_bce(*variables, target.to_sparse() if is_sparse else target, **options)

    assert torch.autograd.gradcheck(loss, layer, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(loss, layer, fast_mode=True)


def test_gradients_to_the_target_and_torch_func(real_device):
    *layer, target = problem(9, 5, 4, real_device)
    check(*layer, torch.rand(9, 4, device=real_device, requires_grad=True))
    found = torch.func.grad(linear_bce, (0, 1, 2))(*layer, target)
    torch.testing.assert_close(found, results(*layer, target)[1:])


def test_the_siglip_loss(device):
    count = 150
    images, texts = (torch.randn(count, 24, device=device, requires_grad=True) for _ in range(2))
    log_scale, bias = (torch.tensor(v, device=device, requires_grad=True) for v in (2.3, -10.0))

    def fused(images, texts, log_scale, bias):
        images, texts = functional.normalize(images), functional.normalize(texts)
        pairs = torch.arange(count, device=device).expand(2, count)
        target = torch.sparse_coo_tensor(pairs, images.new_ones(count), check_invariants=False)
        loss = linear_bce(
            images * log_scale.exp(), texts, bias.expand(count), target, reduction="sum"
        )
        return loss / count

    def plain(images, texts, log_scale, bias):
        logits = (
            functional.normalize(images) @ functional.normalize(texts).T * log_scale.exp() + bias
        )
        return -functional.logsigmoid((2 * torch.eye(count) - 1) * logits).sum() / count

    arguments = images, texts, log_scale, bias
    wanted = results(*map(exact, arguments), loss=plain)
    for ours, theirs in zip(results(*arguments, loss=fused), wanted, strict=True):
        assert_near(ours, theirs, ulps=256 if ours.dim() == 0 else 32)


def test_the_logits_never_exist_whole(each_form):
    *layer, target = problem(600, 4, 2000, each_form)
    for each in (target, (target & target.roll(1)).to_sparse_csr()):
        peak = peak_bytes(lambda each=each: (3 * linear_bce(*layer, each)).backward(), each_form)
        assert peak < 0.25 * 4 * target.numel()


def test_chunks_read_nothing_on_the_host():
    """A meta tensor has no values to read, so this would not wait for a GPU either."""
    *layer, target = (each.detach() for each in problem(9, 5, 4))
    for each in (target, target.to_sparse(), target.to_sparse_csr()):
        tensors = (tensor.to("meta") for tensor in (*layer, each))
        settings = 1, [1.0, 0.0, 0.0, 0.0], 0.5, torch.bfloat16, [True] * 3
        loss, *_ = label_chunks.in_chunks(*tensors, None, None, *settings)
        assert loss.is_meta


def test_compiles(each_form):
    torch.compiler.reset()
    compiled = torch.compile(linear_bce, fullgraph=True, backend="aot_eager")
    for rows in (9, 6):  # the second size makes the shapes symbolic
        arguments = problem(rows, 5, 4, each_form)
        options = {"upstream": 3.0, "ignore_index": 1}
        found = results(*arguments, loss=compiled, **options)
        torch.testing.assert_close(found, results(*arguments, **options))
    # torch's compiler breaks its graph at a sparse tensor.
    compiled = torch.compile(linear_bce, backend="aot_eager")
    found = results(*arguments[:3], arguments[3].to_sparse_csr(), loss=compiled)
    torch.testing.assert_close(found, results(*arguments))


@pytest.mark.parametrize(("labels", "shape"), [(4, (9, 4)), (1, (9, 1)), (1, (9,))])
def test_one_fx_graph_serves_any_number_of_labels(labels, shape):
    def loss(input, weight, bias, target, rows):
        return linear_bce(input, weight, bias, target, sample_weight=rows, reduction="none")

    *layer, target = problem(9, 5, labels)
    arguments = *layer, target.view(shape), torch.rand(9)
    torch.testing.assert_close(fx.symbolic_trace(loss)(*arguments), loss(*arguments))


def test_opcheck():
    ops, (*layer, target) = torch.ops.catfast, problem(9, 5, 4)
    rest = target, None, None, 1, [], 0.5
    torch.library.opcheck(ops.many_labels.default, (*layer, *rest, None))
    input, weight, bias = (each.detach() for each in layer)
    arguments = input.T.contiguous().T, weight.bfloat16(), bias, *rest
    wanted = [True, True, False]
    torch.library.opcheck(ops.many_labels_pass.default, (*arguments, *wanted))
    torch.library.opcheck(ops.many_labels_in_chunks.default, (*arguments, torch.bfloat16, wanted))
