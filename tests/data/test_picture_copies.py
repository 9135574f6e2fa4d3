import numpy as np
import pytest
from PIL import Image

from catfast.data.pictures import copies
from catfast.data.pictures.pixels import Pictures
from catfast.data.pictures.thumbnails import thumbnails
from tests.data.samples import photos, read


def numbers(pixels):
    return copies.find_copies([Pictures.numbered(pixels, "", None)])


@pytest.mark.parametrize("shape", [(32, 32, 1), (37, 50, 3), (64, 64, 3), (8, 8, 3)])
def test_a_thumbnail_does_not_depend_on_its_neighbours(shape):
    pixels = np.random.default_rng(0).integers(256, size=(250, *shape), dtype=np.uint8)
    alone = [thumbnails(picture[None], 16)[0] for picture in pixels]
    np.testing.assert_array_equal(thumbnails(pixels, 16), alone)


@pytest.mark.usefixtures("cache")
@pytest.mark.parametrize("budget", [None, 0])
def test_recompressed_and_resized_copies_stay_on_one_side(tmp_path, budget):
    for index, pixels in enumerate(photos(60, side=96)):
        folder, image = tmp_path / "photos" / "ab"[index % 2], Image.fromarray(pixels)
        folder.mkdir(parents=True, exist_ok=True)
        image.save(folder / f"{index}.png")
        image.save(folder / f"{index}.poor.jpg", quality=25)
        image.resize((48, 40)).save(folder / f"{index}.small.jpg")
    dataset, _ = read(tmp_path / "photos", memory_budget=budget)
    originals = [
        {name.rpartition("/")[2].partition(".")[0] for name in examples.inputs.names}
        for examples in dataset.parts.values()
    ]
    assert list(map(len, originals)) == [44, 4, 12]


def test_marks_on_an_even_ground_are_no_copies():
    pixels = np.random.default_rng(0).integers(100, 104, (60, 32, 32, 3), dtype=np.uint8)
    pixels[:12, 8:20, 8:20] += 100
    assert len(set(numbers(pixels))) == 60


def test_a_slow_pan_does_not_become_one_group():
    wide = Image.fromarray(photos(1, side=64)[0]).resize((200, 64))
    frames = [wide.resize((32, 32), box=(x / 3, 0, x / 3 + 64, 64)) for x in range(400)]
    assert 1 < np.bincount(numbers(np.stack(frames))).max() <= 32


def test_the_pairs_compared_grow_as_the_data_does():
    small = np.random.default_rng(0).integers(0, 256, (10_000, 256), dtype=np.uint8)
    for count in (1000, 10_000):
        assert sum(len(leaf) ** 2 for leaf in copies._leaves(small[:count])) <= 400 * count


def test_distinct_real_pictures_are_not_merged(public_data):
    from sklearn.datasets import load_digits

    digits = (15 * load_digits().images[..., None]).astype(np.uint8)
    assert len(set(numbers(digits))) == len(digits)
    cifar = np.load(public_data / "cifar_cats/train.npz")["x"]
    assert len(set(numbers(cifar))) >= len(cifar) - 5  # It does hold a few copies.
