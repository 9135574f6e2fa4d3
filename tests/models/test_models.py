import json
from dataclasses import replace

import pytest
import torch
from torch.nn import functional

from catfast.models import Architecture
from catfast.models.kinds import build
from catfast.models.prediction import predict_logits
from catfast.models.summary import Layer, summarise

CNN = Architecture("cnn", (13, 18, 3), (4, 6, 8), pooled_blocks=2, mirror=True)
PIXELS = Architecture("lr", (5, 4, 1))
TABLE = Architecture("lr", (7,))
BENT = Architecture("lr", (7,), (2,))
MLP = Architecture("mlp", (7,), (3, 5, 4, 6))
EACH = pytest.mark.parametrize(
    "architecture", [CNN, PIXELS, TABLE, BENT, MLP], ids=["cnn", "pixels", "table", "bent", "mlp"]
)


def random_model(architecture):
    torch.manual_seed(0)
    model = build(architecture).eval()
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point() and not name.startswith("pixel"):
            tensor.uniform_(0.5 if name.endswith("running_var") else -0.5, 1)
        if name == "knots":
            tensor.copy_(tensor.sort().values)
        if name == "columns":
            tensor.copy_(torch.randperm(7)[: len(tensor)])
    return model


def examples(architecture, count=6):
    shape = (count, *architecture.input_shape)
    return torch.randn(shape) if len(shape) == 2 else torch.randint(256, shape, dtype=torch.uint8)


def test_the_cnn_computes_what_its_saved_tensors_stand_for():
    model, images = random_model(CNN), examples(CNN)
    saved = {name: tensor.double() for name, tensor in model.state_dict().items()}

    def reference(images):
        x = ((images - saved["pixel_mean"]) / saved["pixel_deviation"]).permute(0, 3, 1, 2)
        for block in range(3):
            x = functional.conv2d(x, saved[f"features.{2 * block}.weight"], padding=1)
            x = functional.max_pool2d(x, 2) if block < 2 else x
            names = ("running_mean", "running_var", "weight", "bias")
            x = functional.batch_norm(x, *(saved[f"features.{2 * block + 1}.{n}"] for n in names))
            x = x.relu()
        return x.amax((2, 3)) @ saved["linear.weight"][0] + saved["linear.bias"]

    expected = (reference(images) + reference(images.flip(2))) / 2
    torch.testing.assert_close(predict_logits(model, images), expected.float(), rtol=1e-5, atol=0)


@EACH
def test_the_loss_and_its_gradients_are_those_of_the_logits(architecture):
    model, inputs = random_model(architecture), examples(architecture)
    labels = torch.tensor([0, 1, 1, 0, 0.95, 0.05])
    losses = (
        model(inputs, labels),
        functional.binary_cross_entropy_with_logits(model(inputs), labels),
    )
    torch.testing.assert_close(*losses)
    gradients = [torch.autograd.grad(loss, list(model.parameters())) for loss in losses]
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-5)


def test_a_pixel_and_its_mirror_image_share_their_gradients():
    inputs, labels = examples(PIXELS), torch.tensor([0.0, 1, 1, 0, 1, 0])
    plain, shared = (
        torch.autograd.grad(model(inputs, labels), model.linear.weight)[0].view(5, 4)
        for model in map(random_model, (PIXELS, replace(PIXELS, mirror=True)))
    )
    assert torch.equal(shared, (plain + plain.flip(1)) / 2)


@EACH
def test_json_and_a_state_dict_restore_a_model(architecture):
    model, inputs = random_model(architecture), examples(architecture)
    described = Architecture.from_dict(json.loads(json.dumps(architecture.to_dict())))
    assert described == architecture
    restored = build(described)
    restored.load_state_dict(model.state_dict())
    assert torch.equal(predict_logits(restored, inputs), predict_logits(model, inputs))


@EACH
def test_an_exported_model_agrees_and_uses_only_torchs_operators(architecture):
    model, inputs = random_model(architecture), examples(architecture)
    program = torch.export.export(model, (inputs,)).run_decompositions()
    operators = [node.target for node in program.graph.nodes if hasattr(node.target, "namespace")]
    assert {operator.namespace for operator in operators} == {"aten"}
    torch.testing.assert_close(program.module()(inputs), model(inputs), rtol=1e-5, atol=1e-5)


@EACH
@pytest.mark.parametrize("count", [0, 1, 1600])
def test_prediction_in_batches_equals_one_call_and_keeps_the_mode(architecture, count):
    model, inputs = random_model(architecture), examples(architecture, count)
    expected = model(inputs).detach()
    torch.testing.assert_close(
        predict_logits(model.train(), inputs), expected, rtol=1e-5, atol=1e-5
    )
    assert model.training


def test_summaries():
    assert summarise(build(Architecture("lr", (64, 64, 3)))) == [
        Layer("Linear(12288, 1)", (1,), 12289)
    ]
    assert summarise(build(MLP)) == [Layer("3 x MLP(5, 4, 6, 1)", (), 448)]
    assert summarise(build(CNN)) == [
        Layer("ConvPool2d(3, 4)", (4, 6, 9), 108),
        Layer("NormReLU", (4, 6, 9), 8),
        Layer("ConvPool2d(4, 6)", (6, 3, 4), 216),
        Layer("NormReLU", (6, 3, 4), 12),
        Layer("Conv2d(6, 8, 3)", (8, 3, 4), 432),
        Layer("NormReLU", (8, 3, 4), 16),
        Layer("GlobalMax", (8,), 0),
        Layer("Linear(8, 1)", (1,), 9),
    ]


@pytest.mark.parametrize(
    "change",
    [
        {"kind": "svm"},
        {"kind": "pretrained"},
        {"input_shape": [13, 18, 2]},
        {"input_shape": [13]},
        {"input_shape": [13, 0, 3]},
        {"input_shape": [13, 18.0, 3]},
        {"input_shape": None},
        {"widths": []},
        {"pooled_blocks": 4},
        {"pooled_blocks": "2"},
        {"input_shape": [3, 18, 3]},
        {"depth": 2},
    ],
    ids=str,
)
def test_a_malformed_architecture_is_refused(change):
    with pytest.raises(ValueError, match=r"architecture|kind|shape"):
        build(Architecture.from_dict(CNN.to_dict() | change))
