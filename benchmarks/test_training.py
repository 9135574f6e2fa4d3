"""The default models' training step, and the time to a given accuracy."""

import copy
import ctypes
import functools
import itertools

import pytest
import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits

from benchmarks import pictures, textbook
from benchmarks.graphs import with_graphs, with_peer_graphs
from catfast.data.pictures.demo import draw_demo
from catfast.models.cnn import NormReLU, cnn_recipe
from catfast.models.kinds import build
from catfast.models.lr import pixel_recipe
from catfast.models.prediction import predict_logits
from catfast.models.settings import Settings
from catfast.nn import ConvPool2d
from catfast.ops.private import cpu_has_bfloat16
from catfast.training import step as steps
from catfast.training.hardware import has_bfloat16, training_on
from catfast.training.loop import train_model

LR = 1e-3


@pytest.fixture(autouse=True)
def _the_trainers_surroundings(monkeypatch):
    """The peers gain from its allocator setting too, and from one for their larger maps."""
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    most_mappings, trim_threshold = -4, -1  # see mallopt(3)
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(most_mappings, 0), mallopt(trim_threshold, 2**31 - 1)
    with training_on(torch.device("cpu"), seed=0):
        yield
    mallopt(most_mappings, 65536)


def batch(count, side, channels, device):
    images, labels, *_ = draw_demo(count, 0)
    chosen = torch.arange(side) * 64 // side
    images = images[:, chosen][:, :, chosen, :channels]
    return images.contiguous().to(device), labels.float().to(device)


def new_step(choose, images, augment=False):
    recipe = choose(tuple(images.shape[1:]), 1000, Settings(augment=augment), mirror=True)
    return steps.Step(build(recipe.architecture).to(images.device), recipe, images.device)


def first_losses(step, batch, lr):
    """Takes enough steps that a GPU's graph is captured, with the trainer's settings for cuDNN."""
    losses = []
    with training_on(batch[0].device, seed=0):
        for _ in range(10):
            step.loss_sum.zero_()
            step(batch, lr)
            losses.append(step.loss_sum.item())
    return losses


def unfused(model):
    """The same network and weights from torch's layers, for inputs that are already normalised."""
    layers = []
    for layer in copy.deepcopy(model.features):
        if isinstance(layer, ConvPool2d):
            convolution = nn.Conv2d(layer.in_channels, layer.out_channels, 3, padding=1, bias=False)
            convolution.weight = layer.weight
            layers += [convolution, nn.MaxPool2d(2)]
        elif isinstance(layer, NormReLU):
            layers += [nn.BatchNorm2d(layer.num_features), nn.ReLU(inplace=True)]
        else:
            layers.append(layer)
    network = nn.Sequential(*layers, copy.deepcopy(model.linear), nn.Flatten(0))
    return network.to(model.linear.weight.device)


def compiled(network):
    torch.compiler.reset()
    return torch.compile(network, dynamic=False)


def normalised(images):
    return (images - 127.5).div_(64).permute(0, 3, 1, 2)


def tuned_step(network, images, labels, bfloat16):
    optimizer = torch.optim.AdamW(network.parameters(), LR, fused=True, capturable=images.is_cuda)

    def step():
        optimizer.zero_grad()
        pixels = normalised(images)
        with torch.autocast(pixels.device.type, torch.bfloat16, enabled=bfloat16):
            loss = binary_cross_entropy_with_logits(network(pixels), labels)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    ("count", "side", "channels"),
    [(32, 128, 3), (32, 96, 1), (32, 64, 3), (64, 32, 3), (64, 28, 1)],
)
def test_cnn_step(compare, device, precision, count, side, channels, monkeypatch):
    bfloat16 = precision == "bfloat16"
    has_arithmetic = cpu_has_bfloat16() if device == "cpu" else has_bfloat16(torch.device(device))
    if bfloat16 and not has_arithmetic:
        pytest.skip("this device has no bfloat16 arithmetic")
    if not bfloat16:  # On a CPU, catfast's step is float32 either way.
        monkeypatch.setattr(steps, "has_bfloat16", lambda device: False)
    images, labels = batch(count, side, channels, device)
    ours = new_step(cnn_recipe, images)
    plain = unfused(ours.model).to(memory_format=torch.contiguous_format)
    candidates = {
        "catfast": functools.partial(ours, (images, labels), LR),
        "channels-last, fused AdamW": tuned_step(unfused(ours.model), images, labels, bfloat16),
        "the same, compiled": tuned_step(compiled(unfused(ours.model)), images, labels, bfloat16),
        "textbook loop, float32": functools.partial(
            textbook.stepper(plain), normalised(images).contiguous(), labels
        ),
    }
    _, *peers = candidates.values()
    for loss in first_losses(ours, (images, labels), LR)[:2]:  # the second follows an update
        assert [step().item() for step in peers] == pytest.approx([loss] * 3, rel=0.1)
    work = f"CNN step, {count} x {side} x {side} x {channels}, {precision}"
    timed = with_peer_graphs(candidates, device, eager_only=["textbook loop, float32"])
    compare(work, timed, rounds=9, device=device)


@pytest.mark.parametrize("count", [1, 256])
@torch.no_grad()
def test_cnn_prediction(compare, device, count):
    images, _ = batch(count, 64, 3, device)
    recipe = cnn_recipe(tuple(images.shape[1:]), 1000, Settings(), mirror=False)
    model = build(recipe.architecture).to(device).eval()
    eager = unfused(model).eval()
    fused = compiled(eager)
    candidates = {
        "catfast": lambda: model(images),
        "channels-last": lambda: eager(normalised(images)),
        "the same, compiled": lambda: fused(normalised(images)),
    }
    if count > 32 and device == "cpu":
        candidates["compiled, 32 at a time"] = lambda: torch.cat(
            [fused(normalised(part)) for part in images.split(32)]
        )
    for predict in candidates.values():
        torch.testing.assert_close(predict(), model(images), rtol=1e-2, atol=1e-3)
    compare(
        f"CNN prediction, {count} x 64 x 64 x 3",
        with_graphs(candidates, device),
        rounds=9,
        device=device,
    )


@pytest.mark.parametrize(("kind", "count"), [("lr", 64), ("cnn", 32)])
def test_default_step(compare, device, kind, count):
    """The whole step, with the CNN's augmentation, against the textbook's own model.

    On a GPU the peers are the same network from torch's layers, without augmentation, in a graph.
    """
    images, labels = batch(count, 64, 3, device)
    ours = new_step(cnn_recipe if kind == "cnn" else pixel_recipe, images, augment=True)
    draws = [ours.augmenter.draw(count, torch.Generator()).to(device)] if ours.augmenter else []
    theirs = textbook.stepper(textbook.MODELS[kind](images.shape[1:]).to(device))
    candidates = {
        "catfast": functools.partial(ours, (images, labels, *draws), LR / 10),
        "textbook model and loop": functools.partial(theirs, textbook.as_tensors(images), labels),
    }
    if device == "cuda":
        for name, form in {"torch's layers": lambda same: same, "compiled": compiled}.items():
            network = unfused(ours.model) if kind == "cnn" else textbook.logistic(images.shape[1:])
            candidates[name] = tuned_step(form(network.to(device)), images, labels, kind == "cnn")
    losses = first_losses(ours, (images, labels, *draws), LR / 10)
    assert losses[-1] < losses[0]
    timed = with_peer_graphs(candidates, device, eager_only=["textbook model and loop"])
    compare(f"default {kind} step, {count} x 64 x 64 x 3", timed, rounds=9, device=device)


@pytest.mark.parametrize(("count", "side"), [(32, 64), (64, 32)])
def test_augmentation_share(compare, count, side):
    images, labels = batch(count, side, 3, "cpu")
    step, generator = new_step(cnn_recipe, images, augment=True), torch.Generator()
    draws = step.augmenter.draw(count, generator)
    assert step.augmenter.apply(images, draws).shape == images.shape
    candidates = {
        "augmentation": functools.partial(step.augmenter.apply, images, draws),
        "the whole step": functools.partial(step, (images, labels, draws), LR),
    }
    compare(f"augmentation, {count} x {side} x {side} x 3", candidates, rounds=9)


@pytest.mark.long
def test_time_to_the_textbook_accuracy(compare, public_data):
    train, validation = next(
        pictures.folds(pictures.read(public_data, "cifar_cats", "train"), 5, 0)
    )
    seeds = range(3)

    def ours(epochs, seed=0):
        settings = Settings(epochs=epochs, seed=seed)
        trained = train_model("cnn", train, pictures.take(train, slice(0)), settings)
        return functools.partial(predict_logits, trained.module)

    def mean_accuracy(fit):
        logits = torch.stack([fit(seed)(validation.inputs) for seed in seeds])
        return pictures.accuracy(logits, validation.labels)

    theirs = functools.partial(textbook.train, "cnn", train)
    goal = mean_accuracy(theirs)
    for epochs in itertools.chain(range(2, 12, 2), range(15, 61, 5)):
        if (reached := mean_accuracy(functools.partial(ours, epochs))) >= goal:
            break
    assert reached >= goal
    candidates = {
        f"catfast, {epochs} epochs, {reached:.1%}": lambda: ours(epochs),
        f"textbook CNN, 30 epochs, {goal:.1%}": theirs,
    }
    compare("cifar_cats to the textbook's accuracy", candidates, rounds=3, warm_up=False)
