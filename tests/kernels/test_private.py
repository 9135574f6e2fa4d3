"""torch's private names: one module uses them, and each still does what that module expects."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

import catfast
from catfast.ops import private

PACKAGE = Path(catfast.__file__).parent
NOT_TORCHS = {"_fields", "_replace", "_asdict", "_exit", "_validate_params"}


def private_names(source):
    """Those that the source takes from torch, or uses as attributes without defining them."""
    used, defined = set(), set(NOT_TORCHS)
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Attribute):
            (defined if isinstance(node.ctx, ast.Store) else used).add(node.attr)
        elif isinstance(node, ast.FunctionDef):
            defined.add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            defined.add(node.id)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                path = f"{getattr(node, 'module', '')}.{alias.name}".strip(".").split(".")
                used.update(path if path[0] == "torch" else ())
    return {name for name in used if re.match("_[^_]", name)}, defined


def test_no_other_module_uses_them():
    found = {path: private_names(path.read_text()) for path in PACKAGE.rglob("*.py")}
    assert {"_C", "_local_tensor"} < found.pop(Path(private.__file__))[0]
    defined = set().union(*(names for _, names in found.values()))
    assert {path.name: used - defined for path, (used, _) in found.items() if used - defined} == {}


def answers(question, run):
    """What `question` says inside the function that `run` is given."""
    said = []
    run(lambda tensor: said.append(bool(question())) or tensor.sum())
    return said[0]


def dual(function):
    with forward_ad.dual_level():
        function(torch.ones(2))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("run", "transformed", "traced"),
    [
        (lambda function: function(torch.ones(2)), False, False),
        (lambda function: torch.func.grad(function)(torch.ones(2)), True, False),
        (dual, True, False),
        (lambda function: torch.jit._get_trace_graph(function, torch.ones(2)), False, True),
        (lambda function: make_fx(function)(torch.ones(2)), False, True),
    ],
)
def test_transforms_and_tracers_are_seen(run, transformed, traced):
    assert answers(private.is_transformed, run) == transformed
    assert answers(private.is_traced, run) == traced
    assert answers(private.is_plainly_eager, run) != (transformed or traced)


def test_exporting_is_told_from_compiling():
    class Asks(nn.Module):
        def forward(self, tensor):
            return tensor + private.is_exporting()

    zero = torch.zeros(())
    assert Asks()(zero) == torch.compile(Asks(), backend="eager")(zero) == 0
    for strict in (False, True):
        assert torch.export.export(Asks(), (zero,), strict=strict).module()(zero) == 1


def test_batched_gradients_are_seen():
    leaf, seen = torch.ones(2, requires_grad=True), []
    output = leaf * 2
    output.register_hook(lambda grad: seen.append(private.is_batched_gradient(grad)))
    torch.autograd.grad(output, leaf, torch.ones(2), retain_graph=True)
    torch.autograd.grad(output, leaf, torch.eye(2), is_grads_batched=True)
    assert seen == [False, True]


def test_autocast_is_seen():
    assert not private.is_any_autocast_enabled()
    with torch.autocast("cpu"):
        assert private.is_any_autocast_enabled()


@pytest.mark.parametrize("kind", ["forward", "forward_pre", "full_backward"])
def test_a_modules_hooks_are_seen(kind):
    module = nn.ReLU()
    with getattr(module, f"register_{kind}_hook")(print):
        assert private.has_hooks(nn.ReLU(), module)
    assert not private.has_hooks(module)


def test_hooks_and_the_profiler_are_seen():
    optimizer = torch.optim.SGD([torch.ones(1)])
    for register in (
        optimizer.register_step_pre_hook,
        optimizer.register_step_post_hook,
        register_optimizer_step_pre_hook,
        register_optimizer_step_post_hook,
        lambda _: torch.autograd.profiler.profile(),
    ):
        assert not private.is_step_watched(optimizer)
        assert not private.is_profiling()
        with register(print):
            assert private.is_step_watched(optimizer)
    with torch.autograd.profiler.profile():
        assert private.is_profiling()


def test_an_operator_is_called_directly():
    assert private.compiled_call(torch.ops.aten.neg.default)(torch.ones(())) == -1


def test_repeated_indices_are_reached():
    tensor = torch.sparse_coo_tensor([[1, 1]], [2.0, 3.0], check_invariants=True)
    assert [part.tolist() for part in private.sparse_parts(tensor)] == [[[1, 1]], [2, 3]]


def test_an_assertion_fails_with_its_message():
    private.assert_on_device(torch.tensor(True), "unseen")
    with pytest.raises(RuntimeError, match="seen"):
        private.assert_on_device(torch.tensor(False), "seen")


def test_versions_move():
    tensors = [torch.ones(1), torch.ones(1)]
    private.increment_version(tensors)
    assert [tensor._version for tensor in tensors] == [1, 1]


def test_a_function_stays_out_of_the_compiler():
    asks = private.never_compiled(lambda: torch.compiler.is_compiling())
    assert torch.compile(lambda tensor: tensor + asks(), backend="eager")(torch.zeros(())) == 0


def test_the_base_of_batch_norms_is_no_batch_norm():
    module = private.NormBase(3)
    assert module.state_dict().keys() == nn.BatchNorm2d(3).state_dict().keys()
    assert nn.SyncBatchNorm.convert_sync_batchnorm(module) is module


def test_conversions_reach_the_owner():
    module = private.ConvertsWithOwner()
    vars(module)["owner"] = nn.Linear(1, 1)
    assert module.double().owner.weight.dtype == torch.float64


def test_bfloat16_is_claimed_only_with_its_instructions():
    flags = Path("/proc/cpuinfo")
    has_it = private.cpu_has_bfloat16()
    assert not (has_it and flags.exists() and "avx512_bf16" not in flags.read_text())


def test_the_compiler_is_imported_only_on_request():
    program = (
        "import sys; from catfast.ops import private; assert 'torch._dynamo' not in sys.modules;"
        "private.import_compiler(); assert 'torch._dynamo' in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


# tests/libraries/test_distributed.py covers local_shard and is_flattened_by_fsdp, on real shards.
