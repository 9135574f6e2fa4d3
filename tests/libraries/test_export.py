"""Traced and exported graphs hold torch's operators only, and compute what torch's classes do."""

import io

import pytest
import torch
from torch import fx, nn
from torch.fx.experimental.proxy_tensor import make_fx

from catfast.nn import BCEWithLogitsLoss, ConvPool2d
from catfast.nn.functional import linear_bce
from tests.libraries.programs import CATFAST, TORCH, batches, network, values

pytestmark = pytest.mark.filterwarnings(
    "ignore::FutureWarning", "ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning"
)


class Scored(nn.Module):
    def __init__(self, library, loss=None, **options):
        super().__init__()
        self.network = network(library, **options)
        self.loss = loss or library.loss(pos_weight=torch.tensor([3.0]))

    def forward(self, images, labels):
        logits = self.network(images)
        return logits, self.loss(logits, labels)


class Logistic(nn.Linear):
    def forward(self, images, labels):
        inputs = images.flatten(1)
        return (linear_bce(inputs, self.weight, self.bias, labels, reduction="none"),)


def exported(model, example, strict=False):
    sizes = [{0: torch.export.Dim.DYNAMIC}] * 2
    program = torch.export.export(model, example, dynamic_shapes=sizes, strict=strict)
    assert "torch.ops.catfast" not in program.graph_module.code
    return program.run_decompositions().module()


def traced(model, example):
    if not hasattr(torch.jit, "trace"):
        pytest.skip("this torch has no torch.jit.trace")
    module = torch.jit.trace(model, example, check_trace=False)
    assert "catfast::" not in str(module.inlined_graph)
    assert "PythonOp" not in str(module.inlined_graph)
    saved = io.BytesIO()
    torch.jit.save(module, saved)
    return torch.jit.load(io.BytesIO(saved.getvalue()))


def only_torch(graph):
    used = [graph.code, *(type(each).__module__ for each in graph.modules())]
    assert not any("catfast" in text for text in used)
    return graph


def in_onnx_runtime(model, example, dynamo):
    pytest.importorskip("onnxscript")
    runtime = pytest.importorskip("onnxruntime")
    names, saved = ["images", "labels"], io.BytesIO()
    if dynamo:
        sizes = [{0: torch.export.Dim.DYNAMIC}] * 2
        program = torch.onnx.export(model, example, dynamic_shapes=sizes, verbose=False)
        saved.write(program.model_proto.SerializeToString())
    else:
        axes = {name: {0: "rows"} for name in names}
        torch.onnx.export(model, example, saved, input_names=names, dynamic_axes=axes, dynamo=False)
    session = runtime.InferenceSession(saved.getvalue())

    def run(*inputs):
        feeds = {name: each.numpy() for name, each in zip(names, inputs, strict=True)}
        return tuple(map(torch.tensor, session.run(None, feeds)))

    return run


EXPORTERS = {
    "export": exported,
    "strict export": lambda model, example: exported(model, example, strict=True),
    "fx": lambda model, example: only_torch(fx.symbolic_trace(model)),
    "jit.trace": traced,
    "onnx": lambda model, example: in_onnx_runtime(model, example, dynamo=True),
    "onnx by tracing": lambda model, example: in_onnx_runtime(model, example, dynamo=False),
}


class Pooled(ConvPool2d):
    def forward(self, images, labels):
        return (super().forward(images) * labels[..., None, None],)


def other_batch():
    return tuple(each[:5] for each in batches()[1])


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_a_network_and_its_loss(exporter):
    ours, theirs = Scored(CATFAST), Scored(TORCH)
    for model in (ours, theirs):
        model(*batches()[2])
        model.eval()
    graph = EXPORTERS[exporter](ours, batches()[0])
    torch.testing.assert_close(graph(*other_batch()), theirs(*other_batch()))


@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize("operator", ["options", "linear_bce", "ConvPool2d"])
def test_what_torch_has_no_class_for(exporter, operator):
    options = {"pos_weight": 2.0, "label_smoothing": 0.1, "focal_gamma": 1.5, "ignore_index": 0}
    model = {
        "options": Scored(TORCH, BCEWithLogitsLoss(**options)),
        "linear_bce": Logistic(72, 1),
        "ConvPool2d": Pooled(2, 3),
    }[operator]
    graph = EXPORTERS[exporter](model.eval(), batches()[0])
    torch.testing.assert_close(graph(*other_batch()), model(*other_batch()))


@pytest.mark.parametrize("momentum", [0.3, None])
def test_an_fx_graph_trains_and_follows_its_mode(momentum):
    graph, wanted = (
        fx.symbolic_trace(Scored(CATFAST, momentum=momentum)),
        Scored(TORCH, momentum=momentum),
    )
    for training, batch in zip((True, False, True, False), batches(), strict=True):
        torch.testing.assert_close(graph.train(training)(*batch), wanted.train(training)(*batch))
    torch.testing.assert_close(
        sorted(map(torch.sum, values(graph))), sorted(map(torch.sum, values(wanted)))
    )
    assert graph.state_dict()["network.1.num_batches_tracked"] == 2


def test_make_fx_records_the_backward_pass_too():
    def gradient(library):
        model = Scored(library)
        return lambda *batch: torch.autograd.grad(model(*batch)[1], list(model.parameters()))

    graph = only_torch(make_fx(gradient(CATFAST))(*batches()[0]))
    torch.testing.assert_close(graph(*batches()[1]), gradient(TORCH)(*batches()[1]))
