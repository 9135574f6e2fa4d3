"""PoolNormReLU under the tools that look for batch norms, beside torch's three layers."""

import copy
import pickle
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.optim.swa_utils import update_bn

from catfast.nn import PoolNormReLU
from tests.libraries.programs import (
    CATFAST,
    OPTIONS,
    assert_same,
    batches,
    network,
    train,
    values,
)


def norms(model):
    return [module for module in model.modules() if isinstance(module, nn.BatchNorm2d)]


def timm_freeze(model):
    pytest.importorskip("timm").utils.freeze(model, ["1"])


def timm_unfreeze(model):
    timm_freeze(model)
    pytest.importorskip("timm").utils.unfreeze(model, ["1"])


def lightning_freeze(train_bn):
    def freeze(model):
        lightning = pytest.importorskip("lightning")
        lightning.pytorch.callbacks.BaseFinetuning.freeze(model[:2], train_bn)

    return freeze


def by_hand(model):
    for norm in norms(model):
        nn.init.constant_(norm.weight, 2)
        norm.momentum = 0.5
        norm.requires_grad_(False)


TOOLS = {
    "update_bn": lambda model: update_bn(batches(3), model),
    "convert_sync_batchnorm": nn.SyncBatchNorm.convert_sync_batchnorm,
    "timm freeze": timm_freeze,
    "timm unfreeze": timm_unfreeze,
    "Lightning freeze": lightning_freeze(train_bn=False),
    "Lightning freeze, train_bn": lightning_freeze(train_bn=True),
    "eval": lambda model: [norm.eval() for norm in norms(model)],
    "by hand": by_hand,
    "torch.func": torch.func.replace_all_batch_norm_modules_,
}


@pytest.mark.parametrize("tool", TOOLS)
def test_training_after_a_tool_is_as_with_three_layers(tool):
    def program(library):
        model = network(library)
        train(library, model, library.Adam(model.parameters(), **OPTIONS))
        TOOLS[tool](model)
        before = copy.deepcopy(values(model))
        train(library, model, library.Adam(model.parameters(), **OPTIONS))
        return before, values(model), model.eval()(batches()[0][0])

    assert_same(program)


@pytest.mark.parametrize("tool", [name for name in TOOLS if name != "torch.func"])
def test_names_stay_and_copies_are_whole(tool):
    model, images = network(CATFAST), batches()[0][0]
    keys = set(model.state_dict())
    assert keys > {f"1.{key}" for key in nn.BatchNorm2d(4).state_dict()}
    TOOLS[tool](model)
    assert set(model.state_dict()) == keys
    assert {*dict(model.named_parameters()), *dict(model.named_buffers())} == keys
    model(images)
    compiled = torch.compile(copy.deepcopy(model).eval(), fullgraph=True, backend="aot_eager")
    torch.compiler.reset()
    torch.testing.assert_close(compiled(images), model.eval()(images))
    assert "PoolNormReLU" in repr(model)
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        for value in values(twin):
            value.zero_()
        assert model[1].weight.all()
        twin.load_state_dict(dict(model.state_dict()))
        assert torch.equal(twin.eval()(images), model.eval()(images))


def test_a_replacement_is_called():
    model = nn.SyncBatchNorm.convert_sync_batchnorm(network(CATFAST), process_group="chosen")
    (norm,) = (each for each in model.modules() if isinstance(each, nn.SyncBatchNorm))
    seen = []
    norm.register_forward_hook(lambda module, *_: seen.append(module.process_group))
    model(batches()[0][0])
    assert seen == ["chosen"]


@pytest.mark.parametrize("train_bn", [False, True])
def test_lightning_lists_each_parameter_once(train_bn):
    finetuning = pytest.importorskip("lightning").pytorch.callbacks.BaseFinetuning
    assert_same(lambda library: list(finetuning.filter_params(network(library), train_bn)))


def test_norms_kept_in_float32_in_a_bfloat16_model():
    model = network(CATFAST).bfloat16()
    for norm in norms(model):
        norm.float()
    assert model[1].weight.dtype == model[1].running_var.dtype == torch.float32
    assert model(batches()[0][0].bfloat16()).dtype == torch.bfloat16


def test_it_takes_batch_norms_keyword():
    assert PoolNormReLU(num_features=8).weight.shape == (8,)


def test_a_module_pickled_by_the_first_release_opens():
    saved = torch.load(Path(__file__).with_name("state") / "module-0.1.0.pt", weights_only=False)
    assert len(norms(saved["module"])) == 1
    torch.testing.assert_close(saved["module"](saved["input"]), saved["output"])
