"""The CNN's layers are fused in several ways, which must agree."""

import pytest
import torch

from catfast.models import Architecture
from catfast.models.kinds import build

CNN = Architecture("cnn", (12, 18, 3), (4, 6, 8), pooled_blocks=2, mirror=True)


def run(training, prepare):
    torch.manual_seed(0)
    model = build(CNN).train(training)
    prepare(model)
    pictures = torch.randint(256, (5, *CNN.input_shape)).byte()
    with torch.set_grad_enabled(training):
        loss = model(pictures, torch.rand(5))
    return loss, model.state_dict(), training and torch.autograd.grad(loss, model.parameters())


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("as_on_a_gpu", [False, True])
def test_layer_by_layer_gives_what_the_one_operator_does(monkeypatch, training, as_on_a_gpu):
    def never_by_layers(model):
        model.features[0].forward = model.features[1].after_pool = None

    def watch(model):
        model.features[0].register_forward_hook(lambda *_: seen.append(model))

    wanted, seen = run(training, never_by_layers), []
    if as_on_a_gpu:
        monkeypatch.setattr(torch.Tensor, "is_cpu", property(lambda t: t.ndim < 4), raising=False)
        monkeypatch.setattr("catfast.ops.autograd.has_kernels", lambda tensor: True)
    torch.testing.assert_close(run(training, watch), wanted)
    assert bool(seen) != as_on_a_gpu
