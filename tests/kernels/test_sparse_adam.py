"""SparseAdam, on every backend, against torch's in float64."""

import copy
import inspect

import pytest
import torch
from torch import nn

from catfast.ops import sparse_adam as operators
from catfast.optim import Adam, SparseAdam, sparse_adam
from tests.kernels.helpers import FLOATS, assert_near, exact, with_threads

pytestmark = pytest.mark.filterwarnings("ignore:Sparse invariant checks")


@pytest.fixture(autouse=True)
def plain_form(request, monkeypatch):
    if "plain" in getattr(getattr(request.node, "callspec", None), "params", {}).values():
        monkeypatch.setattr(sparse_adam, "sparse_adam_step", operators.sparse_adam_step_plain)
        monkeypatch.setattr(operators, "_sort_rows", operators.sort_rows_plain)


def gradient(param, count, axes=1):
    indices = [torch.randint(size, (count,)) for size in param.shape[:axes]]
    indices = torch.stack(indices) if axes else torch.zeros(0, count, dtype=torch.int64)
    values = torch.randn(count, *param.shape[axes:]).to(param)
    return torch.sparse_coo_tensor(indices.to(param.device), values, param.shape)


def check(param, draw, steps=3, **options):
    # Where repeats nearly cancel, a tiny eps would blow their sum's rounding error up.
    options = {"lr": 0.05, "eps": 1e-2, **options}
    twin = exact(param).contiguous()
    ours, theirs = SparseAdam([param], **options), torch.optim.SparseAdam([twin], **options)
    for _ in range(steps):
        twin.copy_(param)  # a 16-bit parameter is rounded in each step
        param.grad = draw()
        twin.grad = param.grad.to("cpu", torch.float64)
        ours.step()
        theirs.step()
        assert_near(param, twin, floor=1)
    assert ours.state[param].keys() == theirs.state[twin].keys()
    assert ours.state[param]["step"] == theirs.state[twin]["step"]
    for name in ("exp_avg", "exp_avg_sq"):
        assert_near(ours.state[param][name], theirs.state[twin][name], ulps=64)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(
    ("shape", "count"),
    [
        ((50, 24), 30),
        ((3, 7), 200),
        ((70_000, 1), 2500),
        ((9,), 20),
        ((4, 1100), 6),
        ((6, 2, 3), 0),
    ],
)
def test_matches_torch_in_float64(device, dtype, shape, count):
    param = torch.randn(shape).to(device, dtype)
    check(param, lambda: gradient(param, count), steps=2)


@pytest.mark.parametrize(
    "options", [{"maximize": True}, {"betas": (0.0, 0.5)}, {"lr": torch.tensor(0.1)}], ids=str
)
def test_options(device, options):
    param = torch.randn(20, 5, device=device)
    check(param, lambda: gradient(param, 15), **options)


@pytest.mark.parametrize("axes", [0, 2, 3])
def test_any_number_of_sparse_axes(device, axes):
    param = torch.randn(5, 4, 3, device=device)
    twin = exact(param)
    ours, theirs = SparseAdam([param]), torch.optim.SparseAdam([twin])
    param.grad = gradient(param, 30, axes)
    twin.grad = param.grad.cpu().double().to_dense().to_sparse()
    ours.step()
    theirs.step()
    assert_near(param, twin)


def test_layouts(device):
    base = torch.randn(12, 16, device=device)
    untouched = base[:, 1::2].clone()
    for param in (base[:, ::2], torch.randn(8, 12).to(device).T, base.new_ones(97)[1:].view(12, 8)):
        check(param, lambda param=param: gradient(param, 20))
    assert torch.equal(base[:, 1::2], untouched)
    indices = torch.randint(12, (20, 2), device=device).T[:1]
    for values in (base.new_ones(()).expand(20, 8), torch.randn(8, 20, device=device).T):
        check(untouched, lambda values=values: torch.sparse_coo_tensor(indices, values, (12, 8)))


@pytest.mark.parametrize(
    "layer",
    [
        lambda: nn.Embedding(30, 8, padding_idx=0, sparse=True),
        lambda: nn.EmbeddingBag(30, 8, mode="mean", sparse=True),
    ],
)
def test_embeddings_with_a_scheduler_a_scaler_and_accumulation(real_device, layer):
    def run(kind):
        torch.manual_seed(0)
        model = layer().to(real_device)
        optimizer = kind(model.parameters(), lr=0.1)
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 2)
        scaler = torch.amp.GradScaler(real_device)
        for step, batches in enumerate(torch.randint(30, (4, 2, 6, 5), device=real_device)):
            optimizer.zero_grad(set_to_none=step % 2)
            for words in batches:
                scaler.scale(model(words).square().sum()).backward()
            scaler.step(optimizer)
            scaler.update()
            scheduler.step()
        saved = optimizer.state_dict()
        return model.weight, saved["state"], saved["param_groups"]

    torch.testing.assert_close(run(SparseAdam), run(torch.optim.SparseAdam))


def test_takes_torchs_arguments():
    assert issubclass(SparseAdam, torch.optim.SparseAdam)
    assert inspect.signature(SparseAdam) == inspect.signature(torch.optim.SparseAdam)


def test_state_dicts_load_both_ways(real_device):
    param = torch.randn(9, 4, device=real_device)
    wanted = param.clone()
    unbroken, optimizer = (torch.optim.SparseAdam([each], lr=0.1) for each in (wanted, param))
    for successor in (SparseAdam, torch.optim.SparseAdam, SparseAdam, SparseAdam):
        param.grad = wanted.grad = gradient(param, 6)
        optimizer.step()
        unbroken.step()
        saved, optimizer = optimizer.state_dict(), successor([param])
        optimizer.load_state_dict(saved)
    torch.testing.assert_close((param, optimizer.state[param]), (wanted, unbroken.state[wanted]))


def test_the_state_of_a_16_bit_parameter_is_not_cast_down():
    param = torch.randn(9, 4, dtype=torch.bfloat16)
    param.grad = gradient(param, 6)
    optimizer, successor = SparseAdam([param]), SparseAdam([param])
    optimizer.step()
    successor.load_state_dict(optimizer.state_dict())
    for states in (successor.state, copy.deepcopy(optimizer).state):
        torch.testing.assert_close([*states.values()], [optimizer.state[param]], rtol=0, atol=0)


@pytest.mark.parametrize(
    ("index", "message"), [(5, "out of range"), (-1, "out of range"), (None, "dense gradients")]
)
@pytest.mark.parametrize("form", ["kernels", "plain"])  # for plain_form
def test_a_refused_gradient_changes_no_parameter(index, message, form):
    params = [torch.ones(5, 2), torch.ones(5, 2)]
    params[0].grad = gradient(params[0], 3)
    params[1].grad = torch.ones(5, 2)
    if index is not None:
        params[1].grad = torch.sparse_coo_tensor(
            [[1, index]], torch.ones(2, 2), (5, 2), check_invariants=False
        )
    optimizer = SparseAdam(params)
    with pytest.raises(RuntimeError, match=message):
        optimizer.step()
    assert all((param == 1).all() for param in params)
    assert optimizer.state[params[0]]["step"] == 0


def arguments(device="cpu"):
    tensors = [torch.ones(5, 2), torch.zeros(5, 2), torch.zeros(5, 2), torch.ones(3, 2)]
    tensors.append(torch.tensor([[1, 1, 4], [0, 2, 1]]))
    return [*(tensor.to(device) for tensor in tensors), 0.1, 0.9, 0.99, 1e-8, 1, False]


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        (0, torch.ones(2, 5).T, "contiguous"),
        (1, torch.zeros(4, 2), r"\(4, 2\)"),
        (2, torch.zeros(5, 2).double(), "float64"),
        (3, torch.ones(3, 3), "no rows"),
        (4, torch.zeros(2, 2, dtype=torch.int64), r"\(2, 3\)"),
    ],
)
def test_the_operator_checks_its_arguments(place, value, message):
    call = arguments()
    call[place] = value
    with pytest.raises(RuntimeError, match=message):
        torch.ops.catfast.sparse_adam_step(*call)


def test_the_kernels_pass_over_rows_that_do_not_exist(kernel_device):
    call = arguments(kernel_device)
    call[4][0] = torch.tensor([-(10**12), 2, 10**12])
    torch.ops.catfast.sparse_adam_step(*call)
    assert call[0][:, 0].tolist() == pytest.approx([1, 1, 0.9, 1, 1])


def test_opcheck():
    torch.library.opcheck(torch.ops.catfast.sparse_adam_step.default, tuple(arguments()))
    torch.library.opcheck(torch.ops.catfast.sort_rows.default, (torch.tensor([[3, 1, 3]]), [5, 2]))


def test_results_do_not_depend_on_the_threads(kernel_device):
    start = torch.randn(300, 40, device=kernel_device)
    grad = gradient(start, 3000)

    def run():
        param = start.clone()
        param.grad = grad
        optimizer = SparseAdam([param])
        optimizer.step()
        return param, optimizer.state[param]

    torch.testing.assert_close(with_threads(5, run), with_threads(1, run), rtol=0, atol=0)


def test_a_step_before_the_backward_pass_is_noticed():
    model = nn.Embedding(4, 2, sparse=True)
    model(torch.tensor([1])).sum().backward()
    loss = model.weight.square().sum()
    SparseAdam(model.parameters()).step()
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


def test_adam_names_it():
    param = torch.ones(3, 2)
    param.grad = gradient(param, 2)
    with pytest.raises(RuntimeError, match=r"catfast\.optim\.SparseAdam"):
        Adam([param]).step()
