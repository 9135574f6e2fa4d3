import os
import shutil

import pytest
from PIL import Image

from catfast.data.pictures.folders import _default_side
from catfast.errors import CatfastError
from tests.data.samples import read, scene, write_folders


def counts(dataset):
    return [dataset.count(part) for part in ("train", "validation", "test")]


def test_class_folders_are_split_by_class(tmp_path):
    dataset, notices = read(write_folders(tmp_path, count=50))
    assert counts(dataset) == [36, 4, 10]
    assert [int(targets.sum()) for targets in dataset.targets.values()] == [18, 2, 5]
    assert (dataset.classes.negative, dataset.classes.positive) == ("non-cat", "cat")
    assert notices == []


def test_photos_are_reduced_but_not_enlarged(tmp_path):
    assert read(write_folders(tmp_path))[0].preprocessing.shape == (16, 16, 3)
    scene().save(tmp_path / "cat/large.jpg")
    assert read(tmp_path)[0].preprocessing.shape == (64, 64, 3)
    assert read(tmp_path, image_size=96)[0].preprocessing.shape == (96, 96, 3)


def test_more_photos_are_read_at_a_larger_size(tmp_path):
    scene().save(large := str(tmp_path / "large.png"))
    scene(70, 100).save(small := str(tmp_path / "small.png"))
    sides = {10: 64, 607: 64, 608: 80, 1000: 96, 1687: 112, 1688: 128, 50_000: 128}
    assert {count: _default_side([large] * count) for count in sides} == sides
    assert _default_side([small] * 2000) == 100


@pytest.mark.parametrize(
    "names", [("train", "val", "test"), ("Training_Set", "Validation", "seg_test/seg_test")]
)
def test_the_users_own_split_is_kept(tmp_path, names):
    for seed, (name, count) in enumerate(zip(names, (20, 6, 8), strict=True)):
        write_folders(tmp_path / "archive" / name, count=count, seed=seed)
    assert counts(read(tmp_path)[0]) == [20, 6, 8]


def test_classes_may_be_called_train_or_test(tmp_path):
    assert read(write_folders(tmp_path, ("bus", "train")))[0].classes.positive == "train"


@pytest.mark.parametrize(
    "classes",
    [
        ("invalid", "valid"),
        ("test_negative", "test_positive"),
        ("control", "test"),
        ("train_dogs", "train_cats"),
    ],
)
def test_classes_named_like_parts_may_have_subfolders(tmp_path, classes):
    for seed, name in enumerate(classes):
        write_folders(tmp_path / name, ("monday", "tuesday"), seed=seed)
    dataset, notices = read(tmp_path)
    assert (set(dataset.classes.names), sum(counts(dataset)), notices) == (set(classes), 48, [])


def test_train_is_a_class_only_beside_other_subfolders(tmp_path):
    write_folders(tmp_path / "train", ("steam", "diesel"))
    write_folders(tmp_path / "extra", ("steam", "diesel"), seed=1)
    assert set(read(tmp_path)[0].classes.names) == {"steam", "diesel"}
    shutil.rmtree(tmp_path / "extra")
    write_folders(tmp_path / "bus", ("city", "coach"), seed=1)
    assert set(read(tmp_path)[0].classes.names) == {"bus", "train"}


def test_a_named_pipe_is_ignored_and_a_broken_link_is_listed(tmp_path):
    os.mkfifo(write_folders(tmp_path) / "cat/x.jpg")
    (tmp_path / "cat/link.jpg").symlink_to(tmp_path / "gone.jpg")
    assert [item.name for item in read(tmp_path)[0].skipped] == [f"{tmp_path}/cat/link.jpg"]


def test_a_test_folder_without_classes_is_named_and_left_out(tmp_path):
    write_folders(tmp_path / "train", count=50)
    shutil.copytree(tmp_path / "train/cat", tmp_path / "test")
    dataset, notices = read(tmp_path)
    assert counts(dataset) == [36, 4, 10]
    assert "not in class folders" in notices[0]


def test_hidden_files_are_ignored_and_unreadable_ones_are_listed(tmp_path):
    write_folders(tmp_path)
    write_folders(tmp_path / ".ipynb_checkpoints")
    write_folders(tmp_path / "__MACOSX")
    for name in ("cat/._1.png", "cat/Thumbs.db", "notes.txt", "cat/broken.JPG"):
        (tmp_path / name).write_text("no picture")
    (tmp_path / "cat/deeper").mkdir()
    (tmp_path / "cat/1.png").rename(tmp_path / "cat/deeper/1.png")
    (tmp_path / "cat/deeper/up").symlink_to(tmp_path)
    dataset, notices = read(tmp_path)
    assert sum(counts(dataset)) == 24
    assert [item.name for item in dataset.skipped] == [str(tmp_path / "cat/broken.JPG")]
    assert "broken.JPG" in notices[0]


@pytest.mark.parametrize("seed", range(5))
def test_identical_pictures_stay_on_one_side(tmp_path, seed):
    for path in list(write_folders(tmp_path, count=30).glob("*/*.png")):
        shutil.copy(path, path.with_suffix(".copy.png"))
        with Image.open(path) as image:
            image.save(path.with_suffix(".bmp"))
    dataset, _ = read(tmp_path, seed=seed)
    originals = [
        {name.rpartition("/")[2].partition(".")[0] for name in examples.inputs.names}
        for examples in dataset.parts.values()
    ]
    assert (len(originals), sum(map(len, originals)), sum(counts(dataset))) == (3, 30, 90)


def test_pictures_shared_by_the_users_splits_are_reported(tmp_path):
    write_folders(tmp_path / "train")
    write_folders(tmp_path / "test", count=4, seed=1)
    shutil.copy(tmp_path / "train/cat/3.png", tmp_path / "test/cat/again.png")
    dataset, notices = read(tmp_path)
    assert dataset.shared == ((f"{tmp_path}/test/cat/again.png", f"{tmp_path}/train/cat/3.png"),)
    assert "1 identical picture" in notices[0]


def test_a_lossless_copy_of_a_jpeg_is_found(tmp_path):
    write_folders(tmp_path / "train")
    write_folders(tmp_path / "test", count=4, seed=1)
    scene(900, 700).save(tmp_path / "train/cat/photo.jpg")
    with Image.open(tmp_path / "train/cat/photo.jpg") as image:
        image.save(tmp_path / "test/cat/photo.png")
        image.rotate(180).save(tmp_path / "test/cat/other.png")
    assert [pair[0] for pair in read(tmp_path)[0].shared] == [f"{tmp_path}/test/cat/photo.png"]


def test_a_test_class_that_training_never_saw(tmp_path):
    write_folders(tmp_path / "train")
    write_folders(tmp_path / "test", ("Cat", "dog"))
    with pytest.raises(CatfastError, match="training never saw: 'dog'"):
        read(tmp_path)


def test_folders_that_cannot_be_used(tmp_path):
    with pytest.raises(CatfastError, match="holds no photos"):
        read(tmp_path)
    with pytest.raises(CatfastError, match="does not exist"):
        read(tmp_path / "absent")
    write_folders(tmp_path, ("cat", "cat"))
    with pytest.raises(CatfastError, match="only one class, 'cat'"):
        read(tmp_path)
    with pytest.raises(CatfastError, match="not in class folders"):
        read(tmp_path / "cat")
