"""The fused linear layer and loss on CSR matrices, on every backend."""

import random

import pytest
import torch

import catfast.ops.linear_bce
from benchmarks.measure import peak_bytes
from catfast.linear.sparse import csr_tensor
from catfast.nn.functional import linear_bce
from catfast.ops.csr import csr_parts
from tests.kernels.helpers import FLOATS, REDUCTIONS, scattered, with_threads
from tests.kernels.test_linear_bce import check

INDICES = [torch.int32, torch.int64]
PASS = torch.ops.catfast.sparse_linear_bce_pass.default

pytestmark = pytest.mark.filterwarnings("ignore:Sparse CS. tensor support is in beta")


def problem(rows, columns, longest, device, dtype=torch.float32, index=torch.int64):
    """Some rows are empty, some columns are common, and they are unsorted and repeated."""
    lengths = torch.randint(longest + 1, (rows,)) * (torch.rand(rows) < 0.9)
    starts = torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])
    count = int(starts[-1])
    chosen = columns - ((columns + 1) ** torch.rand(count)).long().clamp(max=columns)
    values = torch.randint(256, (count,)) if dtype == torch.uint8 else torch.randn(count)
    parts = starts.to(device, index), chosen.to(device, index), values.to(device, dtype)
    wide = torch.float64 if dtype == torch.float64 else torch.float32
    weight = (torch.randn(1, columns) / (longest + 1) ** 0.5).to(device, wide).requires_grad_()
    bias = torch.randn(1).to(device, wide).requires_grad_()
    return [
        csr_tensor(*parts, (rows, columns)),
        weight,
        bias,
        torch.rand(rows, device=device) < 0.4,
    ]


@pytest.mark.parametrize("index", INDICES, ids=str)
def test_every_dtype_matches_float64(device, index):
    for dtype in [*FLOATS, torch.uint8]:
        check(*problem(37, 20, 9, device, dtype, index))


@pytest.mark.parametrize(
    "shape",
    [(0, 3, 2), (5, 3, 0), (1, 1, 3), (3, 300, 5000), (2500, 200, 12), (700, 50, 500)],
    ids=str,
)
def test_shapes_match_float64(device, shape):
    check(*problem(*shape, device, index=torch.int32))


def test_random_layouts_and_options(device):
    rng = random.Random(0)
    for _ in range(16):
        rows = rng.choice([1, 9, 70])
        input, weight, bias, target = problem(
            rows, rng.choice([1, 19]), 6, device, index=rng.choice(INDICES)
        )
        input = csr_tensor(*(scattered(each, rng) for each in csr_parts(input)), input.shape)
        choices = {
            "sample_weight": scattered(torch.rand(rows, device=device), rng),
            "pos_weight": rng.choice([2.0, torch.tensor([2.0], device=device)]),
            "label_smoothing": 0.125,
            "focal_gamma": 2.0,
            "focal_alpha": 0.25,
            "ignore_index": 0,
        }
        options = {name: value for name, value in choices.items() if rng.random() < 0.35}
        options["reduction"] = rng.choice(REDUCTIONS)
        weight = scattered(weight.detach().to(rng.choice(FLOATS[:2])), rng).requires_grad_()
        check(input, weight, rng.choice([bias, None]), target, rng.choice([1, -3]), **options)


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_gradcheck(device, reduction):
    input, weight, bias, target = problem(4, 2, 3, device, torch.float64)
    options = {"reduction": reduction, "sample_weight": torch.rand(4, device=device)}

    def loss(*layer):
        return linear_bce(input, *layer, target, input_scale=0.5, **options)

    assert torch.autograd.gradcheck(loss, (weight, bias))
    assert torch.autograd.gradgradcheck(loss, (weight, bias), fast_mode=True)


def test_the_gradient_by_the_entries(real_device):
    _, weight, bias, target = problem(9, 5, 1, real_device)
    dense = torch.randn(9, 5, device=real_device).relu().requires_grad_()
    input = dense.detach().to_sparse_csr().requires_grad_()
    for each in (dense, input):
        linear_bce(each, weight, bias, target).backward()
    torch.testing.assert_close(input.grad.to_dense(), dense.grad * (dense > 0))


def test_a_long_column_keeps_its_precision(cpu_kernels):
    rows = 300_000
    input = csr_tensor(
        torch.arange(rows + 1), torch.zeros(rows).long(), torch.ones(rows), (rows, 10**5)
    )
    weight = torch.zeros(1, 10**5, requires_grad=True)
    linear_bce(input, weight, None, torch.zeros(rows)).backward()
    assert weight.grad[0, 0].item() == pytest.approx(0.5, rel=3e-7)


def test_results_do_not_depend_on_the_threads(cpu_kernels):
    arguments = problem(9000, 700, 90, "cpu", torch.float64)

    def run():
        loss = linear_bce(*arguments)
        return loss, *torch.autograd.grad(loss, arguments[1:3])

    torch.testing.assert_close(with_threads(3, run), with_threads(1, run), rtol=0, atol=0)


def test_the_entries_are_not_copied():
    arguments = problem(9000, 5000, 90, "cpu")
    assert (
        peak_bytes(lambda: linear_bce(*arguments).backward(), "cpu")
        < arguments[0].values().nbytes / 3
    )


MALFORMED = [
    ([0, 2, 3], [0, 4, 1], "from 0 to 3, got 4"),
    ([0, 2, 3], [0, 1, -1], "from 0 to 3, got -1"),
    ([0, 2, 3], [0, 2**31 - 1, 1], "got 2147483647"),
    ([0, 2, 3], [0, -(2**31), 1], "got -2147483648"),
    ([1, 2, 3], [0, 1, 2], "from 0 to the 3 entries"),
    ([0, 2, 2], [0, 1, 2], "from 0 to the 3 entries"),
    ([0, 2, 10**9], [0, 1, 2], "from 0 to the 3 entries"),
    ([0, 10**9, 3], [0, 1, 2], "never fall"),
    ([0, -(10**9), 3], [0, 1, 2], "never fall"),
    ([0, 3], [0, 1, 2], "one element more than the 2 rows"),
    ([0, 2, 3], [0, 1], r"\(2,\) but input has shape \(3,\)|one column and one number"),
]


def malformed(starts, columns, device, index):
    indices = (torch.tensor(each, dtype=index, device=device) for each in (starts, columns))
    return [
        csr_tensor(*indices, torch.ones(3, device=device), (2, 4)),
        *problem(2, 4, 1, device)[1:],
    ]


@pytest.mark.parametrize("index", INDICES, ids=str)
def test_a_malformed_matrix_is_refused(device, index):
    for starts, columns, message in MALFORMED:
        with pytest.raises(RuntimeError, match=message):
            linear_bce(*malformed(starts, columns, device, index))
    with pytest.raises(RuntimeError, match=f"got {2**32 + 1}"):
        linear_bce(*malformed([0, 2, 3], [0, 2**32 + 1, 1], device, torch.int64))


def test_a_fault_in_the_last_block_is_found(kernel_device):
    arguments = problem(1500, 50, 60, kernel_device)
    arguments[0].col_indices()[-1] = 50
    with pytest.raises(RuntimeError, match="got 50"):
        torch.no_grad()(linear_bce)(*arguments, reduction="none")


def test_a_malformed_matrix_gives_nan_where_the_host_cannot_look(kernel_device, monkeypatch):
    monkeypatch.setattr(catfast.ops.linear_bce, "can_read", lambda tensor: False)
    for starts, columns, _ in MALFORMED[:-2]:
        arguments = malformed(starts, columns, kernel_device, torch.int32)
        loss = linear_bce(*arguments)
        assert all(
            each.isnan().all() for each in (loss, *torch.autograd.grad(loss, arguments[1:3]))
        )


@pytest.mark.cuda
def test_a_cuda_graph_replays_it_exactly():
    arguments = problem(500, 300, 20, "cuda")

    def gradient():
        return torch.autograd.grad(linear_bce(*arguments), arguments[1])[0]

    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        wanted = gradient()
    with torch.cuda.graph(graph, stream=side):
        found = gradient()
    graph.replay()
    assert torch.equal(found, wanted)
    arguments[0].col_indices()[0] = 300
    graph.replay()
    assert found.isnan().all()


@pytest.mark.parametrize(
    ("input", "message"),
    [
        (lambda: torch.ones(5, 3).to_sparse_coo(), "got torch.sparse_coo; convert.*to_sparse_csr"),
        (lambda: torch.ones(5, 3).to_sparse_csc(), "got torch.sparse_csc; convert.*to_sparse_csr"),
        (lambda: torch.ones(5, 4).to_sparse_csr(), r"\(1, 4\).*\(1, 3\)"),
        (lambda: torch.ones(2, 5, 3).to_sparse_csr(), r"\(N, D\)"),
        (lambda: torch.ones(5, 3).long().to_sparse_csr(), "got int64"),
    ],
)
def test_bad_input_is_named(input, message):
    with pytest.raises(RuntimeError, match=message):
        linear_bce(input(), *problem(5, 3, 1, "cpu")[1:])


def test_compile_and_autocast(real_device):
    _, weight, bias, _ = arguments = problem(9, 5, 3, real_device)
    wanted = torch.autograd.grad(linear_bce(*arguments), (weight, bias))
    compiled = torch.compile(lambda *each: linear_bce(*each) * 1, backend="aot_eager")
    torch.testing.assert_close(torch.autograd.grad(compiled(*arguments), (weight, bias)), wanted)
    with torch.autocast(real_device, torch.bfloat16):
        torch.testing.assert_close(
            torch.autograd.grad(linear_bce(*arguments), (weight, bias)), wanted
        )


@pytest.mark.parametrize("gradients", [0, 2])
def test_opcheck(real_device, gradients):
    input, *layer = (each.detach() for each in problem(9, 5, 3, real_device))
    parts = (each.clone() for each in csr_parts(input))
    torch.library.opcheck(PASS, (*parts, [9, 5], *layer, None, None, 1, [], 0.5, gradients))
