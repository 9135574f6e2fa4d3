"""New pictures that are far from the training data."""

import numpy as np
import pytest
from PIL import Image

import catfast
from catfast.data.options import ReadOptions
from tests.data.samples import photos, read

X, Y = photos(200), np.arange(200) % 2


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    catfast.fit((X[:100], Y[:100]), model="lr", epochs=1, device="cpu", out=folder)
    return catfast.load(folder / "lr.safetensors")


def notices_on(model, inputs):
    notices = []
    model.predict_proba(inputs, notice=notices.append)
    return notices


def test_pictures_of_the_same_source_pass(model):
    assert notices_on(model, X[100:]) == []


def test_blank_pictures_and_noise_are_named(model, tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, X[0].shape, dtype=np.uint8)
    for name, pixels in {"black": 0 * noise, "noise": noise, "usual": X[100]}.items():
        Image.fromarray(pixels).save(tmp_path / f"{name}.png")
    (notice,) = notices_on(model, tmp_path)
    assert "black.png (darker, flatter)" in notice
    assert "noise.png (grainier)" in notice
    assert "usual" not in notice


def test_a_shift_of_most_pictures_is_named_though_each_alone_would_pass(model):
    (notice,) = notices_on(model, (X[100:120] * 0.8).astype(np.uint8))
    assert notice.startswith("Most of these 20 pictures are darker")


def test_labelled_data_is_watched_too(model):
    notices = []
    model.evaluate((0 * X[:8], Y[:8]), notice=notices.append)
    assert "and 3 more" in notices[0]


@pytest.mark.parametrize("name", ["catvnoncat", "cifar_cats", "pets"])
def test_real_held_out_pictures_raise_no_alarm(public_data, name):
    dataset, notices = read(public_data / name)
    for part in ("validation", "test"):
        dataset.preprocessing.inspect(
            dataset.parts[part].inputs, ReadOptions(notice=notices.append)
        )
    assert not [notice for notice in notices if "training data" in notice]
