import pytest
import torch

from catfast.models.base import TensorData
from catfast.models.cnn import cnn_recipe
from catfast.models.mirroring import orientation_matters
from catfast.models.prediction import predict_logits
from catfast.models.settings import Settings
from tests.data.samples import features, read
from tests.training.examples import accuracy, patches, stripes, train


def left_or_right(seed=0):
    """The positives are brighter on the left, and the others are their mirror images."""
    images = patches(32, positives=1, seed=seed, where=(slice(None), slice(0, 4))).inputs
    return TensorData(torch.cat([images, images.flip(2)]), (torch.arange(64) < 32).long())


def arrows(count, side=16, seed=0):
    """An arrowhead anywhere, even across the border, so that the mean pictures are the same."""
    generator = torch.Generator().manual_seed(seed)
    images = torch.randint(100, (count, side, side, 1), dtype=torch.uint8, generator=generator)
    labels = torch.arange(count) % 2
    for image, label in zip(images, labels, strict=True):
        row, column = torch.randint(side, (2,), generator=generator)
        steps = torch.arange(-3, 4)
        image[(row + steps) % side, (column + (2 * label - 1) * steps.abs()) % side] = 255
    return TensorData(images, labels)


def test_arrows_placed_anywhere_are_learnt_by_default():
    trained = train("cnn", arrows(128), epochs=20)
    assert accuracy(trained, arrows(200, seed=1)) > 0.95


@pytest.mark.parametrize(("count", "side"), [(60, 12), (60, 64), (1000, 32)])
def test_direction_counts_only_if_it_goes_with_the_class(count, side):
    images, labels, _ = arrows(count, side)
    assert orientation_matters(images, labels)
    assert not orientation_matters(images, torch.arange(count) // 2 % 2)
    assert not orientation_matters(images.transpose(1, 2), labels)  # Up or down.


@pytest.mark.parametrize("name", ["catvnoncat", "cifar_cats", "pets"])
def test_real_photos_keep_their_mirroring(public_data, name):
    dataset, _ = read(public_data / name)
    images, labels = torch.tensor(features(dataset)), torch.tensor(dataset.targets["train"])
    assert not orientation_matters(images, labels)


def test_more_pictures_get_more_steps_fewer_epochs_and_less_decay():
    counts = (200, 10_000, 50_000)
    few, some, many = (cnn_recipe((32, 32, 3), n, Settings(), mirror=True) for n in counts)
    assert few.epochs > some.epochs > many.epochs
    assert few.epochs * 200 < some.epochs * 10_000 < many.epochs * 50_000
    assert few.weight_decay > some.weight_decay > many.weight_decay


@pytest.mark.parametrize("kind", ["lr", "cnn"])
def test_classes_that_mirror_each_other_are_learnt_by_default(kind):
    trained = train(kind, left_or_right(), epochs=30)
    assert not trained.module.architecture.mirror
    assert accuracy(trained, left_or_right(seed=1)) > 0.9


@pytest.mark.parametrize("kind", ["lr", "cnn"])
@pytest.mark.parametrize("augment", [True, False])
def test_a_mirror_image_gets_the_same_answer_unless_augmentation_is_off(kind, augment):
    examples = stripes()
    trained = train(kind, examples, epochs=3, augment=augment)
    logits, mirrored = (
        predict_logits(trained.module, images) for images in (examples[0], examples[0].flip(2))
    )
    assert trained.settings.augment == augment
    assert torch.allclose(logits, mirrored, atol=1e-5) == augment


def test_without_augmentation_pictures_reach_the_cnn_unchanged():
    assert cnn_recipe((8, 8, 3), 200, Settings(augment=False), mirror=False).augmentation is None


def test_logistic_weights_show_where_the_classes_differ():
    picture = train("lr", patches(400)).module.input_weights()
    assert picture.shape == (8, 8, 3)
    assert picture[:4].mean() > 5 * picture[4:].mean().abs()


@pytest.mark.parametrize("count", [2, 20, 500])
def test_chance_is_not_taken_for_orientation(count):
    assert not any(orientation_matters(*patches(count, seed=seed)) for seed in range(20))


def test_a_lopsidedness_that_both_classes_share_does_not_count():
    images, labels, _ = patches()
    images[:, :, 0] = 0
    assert not orientation_matters(images, labels)
