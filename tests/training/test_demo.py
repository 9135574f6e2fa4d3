import torch

from catfast.data.pictures.demo import draw_demo
from catfast.models.base import TensorData
from tests.training.examples import accuracy, train


def test_the_demo_is_balanced_and_has_no_picture_twice():
    train_images, train_labels, test_images, test_labels = draw_demo()
    assert (train_images.dtype, train_images.shape) == (torch.uint8, (350, 64, 64, 3))
    assert (len(test_images), train_labels.sum(), test_labels.sum()) == (400, 175, 200)
    assert len({image.numpy().tobytes() for image in (*train_images, *test_images)}) == 750


def test_the_seed_decides_the_pictures():
    first, again, other = (draw_demo(10, 0, seed)[0] for seed in (1, 1, 2))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


def test_the_cnn_clearly_beats_logistic_regression():
    data = draw_demo()
    training, test = TensorData(*data[:2]), TensorData(*data[2:])
    logistic = accuracy(train("lr", training), test)
    assert 0.6 < logistic < accuracy(train("cnn", training, epochs=30), test) - 0.1
