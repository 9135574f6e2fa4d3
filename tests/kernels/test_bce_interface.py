"""The loss among the rest of torch: the module, errors, memory, autocast and transforms."""

import pickle

import pytest
import torch
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from benchmarks.measure import peak_bytes
from catfast.nn import BCEWithLogitsLoss
from catfast.nn.functional import binary_cross_entropy_with_logits as bce

native = functional.binary_cross_entropy_with_logits
ops = torch.ops.catfast


@pytest.fixture
def pair(real_device):
    input = torch.randn(6, 5, device=real_device, requires_grad=True)
    return input, torch.rand_like(input)


def test_the_module_replaces_torchs(pair):
    weights = {"weight": torch.rand(6, 1), "pos_weight": torch.rand(5)}
    theirs = torch.nn.BCEWithLogitsLoss(reduction="sum", **weights).to(pair[0].device)
    blanks = {name: torch.zeros_like(value) for name, value in weights.items()}
    ours = BCEWithLogitsLoss(reduction="sum", **blanks).to(pair[0].device)
    ours.load_state_dict(theirs.state_dict())
    torch.testing.assert_close(ours(*pair), theirs(*pair))


@pytest.mark.parametrize("shape", [(), (1,), (5,)])
def test_a_saved_pos_weight_replaces_a_number(pair, shape):
    theirs = torch.nn.BCEWithLogitsLoss(pos_weight=torch.rand(shape)).to(pair[0].device)
    ours = BCEWithLogitsLoss(pos_weight=3.0)
    ours.load_state_dict(ours.state_dict())
    ours.load_state_dict(theirs.state_dict())
    torch.testing.assert_close(ours(*pair), theirs(*pair))


def test_the_module_passes_on_its_options(pair):
    options = {"pos_weight": 2.0, "label_smoothing": 0.1, "focal_gamma": 1.0, "ignore_index": 0}
    options["focal_alpha"] = 0.25
    input, target = pair[0], pair[1].round()
    assert BCEWithLogitsLoss(**options)(input, target) == bce(input, target, **options)


def test_a_module_that_was_pickled_before_focal_alpha(pair):
    module = BCEWithLogitsLoss(focal_gamma=2.0)
    del module.focal_alpha
    assert pickle.loads(pickle.dumps(module))(*pair) == bce(*pair, focal_gamma=2.0)


def test_mismatched_shapes_are_named(device):
    logits = torch.zeros(64, 1, device=device)
    with pytest.raises(ValueError, match=r"\[64\].*\[64, 1\]"):
        bce(logits, logits[:, 0])
    for name in ("weight", "pos_weight"):
        with pytest.raises(RuntimeError, match=r"(?=.*\(64, 1\))(?=.*\(64, 3\))"):
            bce(logits, logits, **{name: logits.expand(64, 3)})


@pytest.mark.parametrize(
    "options",
    [{"reduction": "avg"}, {"label_smoothing": 1.5}, {"focal_gamma": -1.0}, {"focal_alpha": -1}],
    ids=str,
)
def test_bad_options_are_quoted(options):
    ((name, value),) = options.items()
    with pytest.raises(ValueError, match=f"{name}.*{value}"):
        bce(torch.zeros(2), torch.zeros(2), **options)


@pytest.mark.parametrize(
    ("position", "value", "message"),
    [
        (0, torch.zeros(3, dtype=torch.int64), "got int64"),
        (0, torch.zeros(3).to_sparse(), "dense"),
        (1, torch.zeros(4), r"\(4,\).*\(3,\)"),
        (1, torch.zeros(3, dtype=torch.complex64), "got complex64"),
        (1, torch.zeros(3, device="meta"), "one device"),
        (2, torch.zeros(2, 3), "broadcast"),
        (4, 3, "reduction"),
        (5, [1.0], "options"),
    ],
)
def test_the_operator_checks_its_arguments(position, value, message):
    arguments = [torch.zeros(3), torch.zeros(3), None, None, 1, [], False]
    arguments[position] = value
    with pytest.raises(RuntimeError, match=message):
        ops.bce_forward(*arguments)


@pytest.mark.parametrize("target_dtype", [torch.float32, torch.bool, torch.int64], ids=str)
@pytest.mark.parametrize("options", [{}, {"ignore_index": 0}, {"focal_gamma": 2.0}], ids=str)
def test_a_reduced_loss_allocates_one_buffer_at_most(real_device, target_dtype, options):
    input = torch.randn(512, 1024, device=real_device, requires_grad=True)
    target = (torch.rand_like(input) < 0.5).to(target_dtype).T.contiguous().T
    weight = torch.rand(1024, device=real_device)

    def loss():
        return bce(input, target, weight, **options)

    assert 1 <= peak_bytes(lambda: (3 * loss()).backward(), real_device) / input.nbytes < 1.05
    assert peak_bytes(torch.no_grad()(loss), real_device) / input.nbytes < 0.05


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_autocast_gives_a_float32_loss(pair, dtype):
    input, target = (each.detach().to(dtype) for each in pair)
    input.requires_grad_()
    with torch.autocast(input.device.type, dtype):
        found, wanted = bce(input, target), native(input, target)
    assert found.dtype == torch.float32
    torch.testing.assert_close(found, wanted)
    torch.testing.assert_close(
        torch.autograd.grad(found, input), torch.autograd.grad(wanted, input)
    )


@pytest.mark.parametrize(
    "options",
    [{}, {"reduction": "none", "pos_weight": 2.0}, {"ignore_index": 0, "focal_gamma": 2.0}],
    ids=str,
)
def test_compiles_to_one_graph(pair, options):
    module = BCEWithLogitsLoss(**options)

    def scaled(input, target):
        return 3 * module(input * 2, target)

    torch.compiler.reset()
    compiled = torch.compile(
        scaled, fullgraph=True, backend="inductor" if not options else "aot_eager"
    )
    for rows in (6, 4):  # the second size makes the shapes symbolic
        input, target = pair[0].detach()[:rows].requires_grad_(), pair[1][:rows].round()
        found, wanted = compiled(input, target), scaled(input, target)
        torch.testing.assert_close(found, wanted)
        torch.testing.assert_close(*(torch.autograd.grad(y.sum(), input) for y in (found, wanted)))


def test_a_compiled_graph_keeps_the_kernel(pair):
    def backend(graph, _):
        called.extend(node.target for node in graph.graph.nodes)
        return graph

    called = []
    torch.compiler.reset()
    torch.compile(bce, fullgraph=True, backend=backend)(*pair)
    assert ops.bce.default in called


def test_compiles_under_autocast(pair):
    input, target = (each.detach().bfloat16() for each in pair)
    with torch.autocast(input.device.type, torch.bfloat16):
        found = torch.compile(bce, fullgraph=True, backend="aot_eager")(input, target)
        torch.testing.assert_close(found, bce(input, target))


def test_torch_func(pair):
    input, target = pair[0].detach(), pair[1]
    for transform in (
        torch.func.grad,
        torch.func.vmap,
        lambda loss: torch.func.vmap(torch.func.grad(loss)),
        torch.func.hessian,
    ):
        torch.testing.assert_close(transform(bce)(input, target), transform(native)(input, target))


def test_forward_mode_and_gradients_to_the_weights(pair):
    variables = [
        each.detach().double().requires_grad_() for each in (*pair, pair[1][0], pair[1][1])
    ]

    def loss(input, target, weight, pos_weight):
        return bce(input, target, weight, pos_weight=pos_weight)

    assert torch.autograd.gradcheck(loss, variables, check_forward_ad=True)


def test_higher_derivatives_with_a_target_made_from_the_input(pair):
    input = pair[0].detach().double().requires_grad_()
    assert torch.autograd.gradgradcheck(lambda x: bce(x, (2 * x).sigmoid()), input)
    grads = [
        torch.autograd.grad(bce(input, input.sigmoid() / 2), input, create_graph=graph)
        for graph in (False, True)
    ]
    torch.testing.assert_close(*grads)


def test_a_changed_input_is_noticed(pair):
    logits = pair[0] * 1
    loss = bce(logits, pair[1])
    logits.add_(1)
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


def test_activation_checkpointing(pair):
    loss = checkpoint(bce, *pair, use_reentrant=False)
    torch.testing.assert_close(*(torch.autograd.grad(y, pair[0]) for y in (loss, native(*pair))))


@pytest.mark.parametrize("reduction", [0, 1])
def test_opcheck(pair, reduction):
    input, target = pair[0].detach().T, pair[1].T
    shared = input, target, target[0], None, reduction, [2.0, 0.1, 0.0]
    upstream = target.sum() if reduction else target
    torch.library.opcheck(ops.bce.default, (input.clone().requires_grad_(), *shared[1:], False))
    torch.library.opcheck(ops.bce_forward.default, (*shared, False))
    torch.library.opcheck(ops.bce_backward.default, (upstream, None, *shared, False))
    if reduction:
        torch.library.opcheck(ops.bce_forward_with_grad.default, (*shared, False))
        torch.library.opcheck(ops.bce_amend_grad.default, (input.clone(), upstream, *shared))
