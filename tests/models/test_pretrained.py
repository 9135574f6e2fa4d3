import dataclasses
import json
import sys

import pytest
import torch
from safetensors.torch import save_file

from catfast.data.pictures.demo import draw_demo
from catfast.errors import CatfastError
from catfast.models import Architecture
from catfast.models.base import TensorData
from catfast.models.kinds import build
from catfast.models.prediction import predict_logits
from catfast.models.pretrained import DEFAULT_BACKBONE, load_pretrained
from catfast.models.settings import Settings
from catfast.models.summary import summarise
from catfast.training.loop import train_model
from tests.training.examples import accuracy, patches, train


@pytest.fixture(scope="module")
def timm():
    return pytest.importorskip("timm")


@pytest.fixture(scope="module")
def downloaded(timm):
    hub = pytest.importorskip("huggingface_hub")
    try:
        hub.hf_hub_download(f"timm/{DEFAULT_BACKBONE}", "model.safetensors")
    except OSError as error:
        pytest.skip(f"the weights of {DEFAULT_BACKBONE} cannot be downloaded: {error}")


def save_backbone(timm, folder, name="test_resnet", **model_args):
    """A tiny network with random weights, in a folder laid out as on the hub."""
    torch.manual_seed(0)
    network = timm.create_model(name, **model_args).eval()
    config = {"architecture": name, "pretrained_cfg": network.pretrained_cfg}
    (folder / "config.json").write_text(json.dumps(config | {"model_args": model_args}))
    save_file(network.state_dict(), folder / "model.safetensors")
    return network


@pytest.mark.parametrize("name", ["test_resnet", "test_vit"])
def test_features_are_those_of_the_published_network(timm, tmp_path, name):
    network = save_backbone(timm, tmp_path, name)
    grey = patches(2, (160, 160, 1)).inputs
    model = load_pretrained(str(tmp_path), (160, 160, 1), 160)

    mean, deviation = (torch.tensor(network.pretrained_cfg[key]) for key in ("mean", "std"))
    colour = ((grey.expand(-1, -1, -1, 3) / 255 - mean) / deviation).permute(0, 3, 1, 2)
    expected = network.forward_head(network.forward_features(colour), pre_logits=True)
    torch.testing.assert_close(predict_logits(model.train().backbone, grey), expected.detach())


@pytest.mark.parametrize(("name", "optimizer"), [("test_resnet", None), ("test_vit", "adam")])
def test_a_saved_model_predicts_without_its_source(timm, tmp_path, name, optimizer):
    save_backbone(timm, tmp_path, name)
    examples, validation = patches(40), patches(20, seed=1)
    settings = Settings(backbone=str(tmp_path), optimizer=optimizer)
    trained = train_model("pretrained", examples, validation, settings)
    (tmp_path / "model.safetensors").unlink()

    restored = build(Architecture.from_dict(trained.module.architecture.to_dict()))
    restored.load_state_dict(trained.module.state_dict())
    loss = restored.eval()(validation.inputs, validation.labels).item()
    assert loss == pytest.approx(trained.history[-1].validation_loss, rel=1e-3)
    assert accuracy(dataclasses.replace(trained, module=restored), validation) > 0.9
    assert summarise(restored)[0].name == f"{name} (frozen)"


@pytest.mark.usefixtures("downloaded")
def test_the_default_backbone_learns_drawn_cats_from_few_pictures():
    data = draw_demo(100, 100)
    trained = train("pretrained", TensorData(*data[:2]))
    assert trained.settings.backbone == DEFAULT_BACKBONE
    assert accuracy(trained, TensorData(*data[2:])) > 0.75


def test_without_timm_the_message_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(CatfastError, match=r"catfast\[pretrained\]"):
        train("pretrained", patches())


@pytest.mark.usefixtures("timm")
@pytest.mark.parametrize("name", ["no_such_net", "resnet18.no_such_tag", "local-dir:.", "a/b"])
def test_an_unknown_backbone_is_named(name):
    with pytest.raises(CatfastError, match=name):
        train("pretrained", patches(), backbone=name)
    with pytest.raises(CatfastError, match=name):
        build(Architecture("pretrained", (8, 8, 3), backbone=name, backbone_side=128))


@pytest.mark.parametrize("damaged", ["config.json", "model.safetensors"])
def test_a_damaged_folder_is_named(timm, tmp_path, damaged):
    save_backbone(timm, tmp_path)
    (tmp_path / damaged).write_bytes((tmp_path / damaged).read_bytes()[:50])
    with pytest.raises(CatfastError, match=f"Cannot load the backbone .*{tmp_path.name}"):
        train("pretrained", patches(), backbone=str(tmp_path))


def test_a_folder_that_alters_its_network_is_refused(timm, tmp_path):
    save_backbone(timm, tmp_path, act_layer="gelu")
    with pytest.raises(CatfastError, match="model_args"):
        train("pretrained", patches(), backbone=str(tmp_path))


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("test_resnet", {"num_classes": 0}), ("test_vit", {"img_size": 96, "num_classes": 2})],
)
def test_a_folder_written_by_timm_trains(timm, tmp_path, name, arguments):
    from timm.models._hub import save_for_hf

    torch.manual_seed(0)
    save_for_hf(timm.create_model(name, **arguments), tmp_path)
    trained = train("pretrained", patches(40), backbone=str(tmp_path))
    assert accuracy(trained, patches(20, seed=1)) > 0.9


@pytest.mark.parametrize(("name", "side"), [("eca_halonext26ts", 256), ("gmlp_ti16_224", 224)])
def test_a_backbone_that_needs_its_own_size_gets_it(timm, tmp_path, name, side):
    save_backbone(timm, tmp_path, name)
    model = load_pretrained(str(tmp_path), (8, 8, 3), 160)
    assert model.architecture.backbone_side == side
    assert predict_logits(model, patches(1).inputs).isfinite().all()
