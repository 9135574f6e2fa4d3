"""The step as a CUDA graph: on a GPU, and with a stand-in for capture on the CPU."""

import contextlib
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pyarrow as pa
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import catfast
from catfast.models.cnn import cnn_recipe
from catfast.models.kinds import build
from catfast.models.settings import Settings
from catfast.ops import held
from catfast.training import step
from tests.data.samples import messages
from tests.training.examples import accuracy, patches, stripes, table, train, weights


class RecordedGraph(TorchDispatchMode):
    """Like a CUDA graph, it freezes every address and Python number, and capture has no effect."""

    replays = 0
    held = ()  # Adam's operator writes to these without their being its arguments.

    def __init__(self):
        super().__init__()
        self.operations, self.overwritten = [], []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        assert operator is not torch.ops.aten._local_scalar_dense.default, "waits for the device"
        assert torch.Tag.nondeterministic_seeded not in operator.tags, "draws random numbers"
        if operator.namespace != "profiler":
            used = [leaf for leaf in tree_leaves(args) if isinstance(leaf, torch.Tensor)]
            self.overwritten += [(tensor.data, tensor.clone()) for tensor in used]
        result = operator(*args, **(kwargs or {}))
        if operator.namespace != "profiler" and not operator.is_view:
            self.operations.append((operator, args, kwargs or {}, result))
        return result

    @contextlib.contextmanager
    def capture(self, stream, capture_error_mode="global"):
        assert capture_error_mode == "thread_local", "fails if another thread allocates meanwhile"
        self.overwritten += [(tensor.data, tensor.clone()) for tensor in self.held]
        with self:
            yield
        for tensor, before in reversed(self.overwritten):
            if 0 not in tensor.stride():
                tensor.copy_(before)

    @torch.no_grad()
    def replay(self):
        RecordedGraph.replays += 1
        for operator, args, kwargs, kept in self.operations:
            result = operator(*args, **kwargs)
            for old, new in zip(tree_leaves(kept), tree_leaves(result), strict=True):
                if isinstance(old, torch.Tensor):
                    old.data.copy_(new)


@pytest.fixture
def replay_on_the_cpu(monkeypatch):
    def hold(tensors, real=held.hold):
        monkeypatch.setattr(RecordedGraph, "held", tensors)
        return real(tensors)

    def start():
        monkeypatch.setattr(held, "hold", hold)
        monkeypatch.setattr(step, "can_replay", lambda device: True)
        for name in ("Stream", "current_stream", "stream"):
            monkeypatch.setattr(torch.cuda, name, mock.MagicMock())
        monkeypatch.setattr(torch.cuda, "CUDAGraph", RecordedGraph)
        monkeypatch.setattr(torch.cuda, "graph", RecordedGraph.capture)
        monkeypatch.setattr(RecordedGraph, "replays", 0)
        # A tensor rate is read by the kernel on a GPU, but by Python on the CPU.
        monkeypatch.setattr(torch.Tensor, "is_cpu", property(lambda t: t.ndim > 0), raising=False)

    return start


RUNS = pytest.mark.parametrize(
    ("kind", "examples", "optimizer"),
    [
        pytest.param("cnn", stripes(), "adam", id="cnn-adam"),
        pytest.param("cnn", stripes(), "sgd", id="cnn-sgd"),
        pytest.param("lr", patches(), "adam", id="pictures-adam"),
        pytest.param("lr", table(64), "sgd", id="table-sgd"),
        pytest.param("mlp", table(64), "adam", id="mlp-adam"),
    ],
)


def assert_same_run(first, second):
    assert torch.equal(weights(first.module), weights(second.module))
    assert first.history == second.history


@RUNS
def test_a_recorded_step_gives_the_eager_result(kind, examples, optimizer, replay_on_the_cpu):
    settings = {"optimizer": optimizer, "epochs": 3, "batch_size": 20}
    eager = train(kind, examples, **settings)
    replay_on_the_cpu()
    assert_same_run(train(kind, examples, **settings), eager)
    assert RecordedGraph.replays == 12 - 3


@pytest.mark.filterwarnings("ignore::catfast.errors.CatfastWarning")
@pytest.mark.parametrize(("kind", "replays"), [("lr", 0), ("mlp", 12 - 3)])
def test_on_text_only_dense_batches_are_replayed(kind, replays, replay_on_the_cpu):
    def fit():
        options = {"optimizer": "adam", "epochs": 3, "batch_size": 20, "device": "cpu"}
        return catfast.fit(
            pa.table(list(messages(100)), ["note", "y"]), kind, label="y", **options
        ).best

    eager = fit()
    replay_on_the_cpu()
    assert fit().to_bytes() == eager.to_bytes()
    assert RecordedGraph.replays == replays


def test_a_step_and_its_graph_are_freed_without_the_garbage_collector(replay_on_the_cpu):
    replay_on_the_cpu()
    recipe = cnn_recipe((16, 16, 3), 64, Settings(augment=False), mirror=False)
    one = step.Step(build(recipe.architecture), recipe, torch.device("cpu"))
    one(stripes()[:2], 0.1)
    alive = weakref.ref(one)
    del one
    assert alive() is None


@pytest.mark.cuda
@RUNS
def test_a_cuda_graph_gives_the_eager_result(kind, examples, optimizer, monkeypatch):
    settings = {"optimizer": optimizer, "epochs": 3, "batch_size": 20}
    replay = torch.cuda.CUDAGraph.replay
    with mock.patch.object(
        torch.cuda.CUDAGraph, "replay", autospec=True, side_effect=replay
    ) as spy:
        replayed = train(kind, examples, "cuda", **settings)
    assert spy.call_count == 12 - 3
    monkeypatch.setattr(step, "can_replay", lambda device: False)
    assert_same_run(train(kind, examples, "cuda", **settings), replayed)


@pytest.mark.cuda
def test_another_thread_may_pin_memory_during_capture(monkeypatch):
    undisturbed, compute, pinned = train("cnn", stripes(), "cuda", epochs=5), step.Step._compute, []

    def pin_and_compute(*arguments):
        if torch.cuda.is_current_stream_capturing():
            with ThreadPoolExecutor(1) as loader:  # So large that no cached block serves.
                pinned.append(loader.submit(torch.empty(2**26).pin_memory).result())
        compute(*arguments)

    monkeypatch.setattr(step.Step, "_compute", pin_and_compute)
    assert_same_run(train("cnn", stripes(), "cuda", epochs=5), undisturbed)
    assert len(pinned) == 1


@pytest.mark.cuda
def test_data_that_stays_on_the_host_gives_the_same_result(monkeypatch):
    resident = train("cnn", stripes(), "cuda", epochs=5)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (0, 0))
    assert_same_run(train("cnn", stripes(), "cuda", epochs=5), resident)


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("kind", "draw", "optimizer"),
    [("cnn", stripes, "adam"), ("lr", patches, "adam"), ("lr", patches, "lbfgs")],
)
def test_a_model_trained_on_the_gpu_predicts_on_the_cpu(kind, draw, optimizer):
    trained = train(kind, draw(), "cuda", optimizer=optimizer, epochs=100)
    assert all(tensor.is_cpu for tensor in trained.module.state_dict().values())
    assert accuracy(trained, draw(200, seed=1)) > 0.95
