import h5py
import numpy as np
import pytest

from catfast.errors import CatfastError
from tests.data.samples import features, pictures, read

X, Y = pictures()


def write(path, **arrays):
    if path.suffix == ".npz":
        np.savez(path, **arrays)
    else:
        with h5py.File(path, "w") as file:
            for key, array in arrays.items():
                file[key] = array
    return path


def whole(source, **options):
    return read(source, test=0, validation=0, **options)[0]


@pytest.fixture(params=[".npz", ".h5"])
def path(request, tmp_path):
    return tmp_path / f"data{request.param}"


@pytest.mark.parametrize("keys", [("x", "y"), ("images", "labels"), ("data/X", "data/Label")])
def test_usual_keys(path, keys):
    dataset = whole(write(path, **dict(zip(keys, (X, Y), strict=True))))
    assert np.array_equal(features(dataset), X)
    assert np.array_equal(dataset.targets["train"], Y)


@pytest.mark.parametrize(
    "stored",
    [X / 255, X.astype("f4"), X.astype("i8"), X.astype("u2") * 257, X.transpose(0, 3, 1, 2)],
    ids=["unit floats", "floats", "integers", "16 bits", "channels first"],
)
def test_any_pixel_type_and_layout(path, stored):
    assert np.array_equal(features(whole(write(path, x=stored, y=Y))), X)


@pytest.mark.parametrize(
    "stored",
    [Y[None], Y[:, None], np.eye(2)[Y], Y == 1, 2.0 * Y - 1, np.array([b"other", b"cat"])[Y]],
    ids=["row", "column", "one-hot", "bool", "signs", "names"],
)
def test_any_form_of_labels(path, stored):
    assert np.array_equal(whole(write(path, x=X, y=stored)).targets["train"], Y)


def test_grey_pictures_of_any_shape(path):
    write(path, x=X[:, :9, :13, 0], y=Y)
    assert np.array_equal(features(whole(path)), X[:, :9, :13, :1])
    assert features(whole(path, image_size=8)).shape == (40, 8, 8, 1)


def test_two_dimensions_are_a_table(path):
    assert whole(write(path, x=X[:, 0, :5, 0], y=Y)).preprocessing.shape == (5,)


def test_train_and_test_in_one_file(path):
    write(path, x_train=X[:30], y_train=Y[:30], x_test=X[30:], y_test=Y[30:])
    assert np.array_equal(features(read(path)[0], "test"), X[30:])


def test_the_cat_layout_as_a_folder_or_alone(tmp_path):
    for part, rows in (("train", slice(30)), ("test", slice(30, 40))):
        arrays = {f"{part}_set_x": X[rows], f"{part}_set_y": 1 - Y[rows]}
        write(tmp_path / f"{part}_cats.h5", **arrays, list_classes=[b"cat", b"non-cat"])
    dataset, _ = read(tmp_path)
    assert dataset.classes.positive == "cat"
    assert np.array_equal(dataset.targets["test"], Y[30:])
    assert dataset.count("train") + dataset.count("validation") == 30
    assert read(tmp_path / "train_cats.h5", tmp_path / "test_cats.h5")[0].count("test") == 10
    assert read(tmp_path / "train_cats.h5")[0].count("test") == 6


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x": X}, "no key for the labels; its keys are: 'x'"),
        ({"pixels": X, "y": Y}, "no key for the inputs"),
        ({"x": X, "y": Y[:-1]}, r"40 examples, but its labels have shape \(39,\)"),
        ({"x": X, "y": 0 * Y}, "only one class"),
        ({"x": X, "y": np.where(Y, np.nan, 0)}, "labels are missing"),
        ({"x": X / 128 - 1, "y": Y}, "pixel values run from -1"),
        ({"x": X / 80, "y": Y}, "pixel values run from 0 to 3"),
        ({"x": X * np.nan, "y": Y}, "pixel values run from nan"),
        ({"x": X[..., :2], "y": Y}, "does not hold pictures"),
        ({"x": np.zeros((2, 1025, 5), "u1"), "y": Y[:2]}, "at most 1024 a side"),
    ],
)
def test_bad_contents_name_the_file_and_the_cause(path, arrays, cause):
    with pytest.raises(CatfastError, match=f"{path.name}.*{cause}"):
        read(write(path, **arrays))


@pytest.mark.parametrize("share", [0, 0.01, 0.5])
def test_a_truncated_file(path, share):
    content = write(path, x=X, y=Y).read_bytes()
    path.write_bytes(content[: int(share * len(content))])
    with pytest.raises(CatfastError, match=f"{path.name}: it is truncated"):
        read(path)


@pytest.mark.parametrize("key", ["feature_names", "features_names", "column_names", "names"])
def test_the_names_of_columns_are_not_those_of_classes(path, key):
    arrays = {"x": X[:, 0, :3, 0], "y": Y, key: [b"weight", b"age", b"height"]}
    assert whole(write(path, **arrays)).classes.names == ["0", "1"]
    assert whole(write(path, **arrays, target_names=[b"no", b"yes"])).classes.names == ["no", "yes"]


def test_a_virtual_data_set_needs_all_its_sources(tmp_path):
    def joined(*starts):
        layout = h5py.VirtualLayout(X.shape, X.dtype)
        for start in starts:
            layout[start : start + 20] = h5py.VirtualSource(f"{start}.h5", "x", X[:20].shape)
        with h5py.File(write(tmp_path / "all.h5", y=Y), "a") as file:
            file.create_virtual_dataset("x", layout)
        return features(whole(tmp_path / "all.h5"))

    write(tmp_path / "0.h5", x=X[:20])
    with pytest.raises(CatfastError, match="a part of it has no source"):
        joined(0)
    with pytest.raises(CatfastError, match=r"source is missing: 'x' in 20\.h5"):
        joined(0, 20)
    write(tmp_path / "20.h5", other=X[20:])
    with pytest.raises(CatfastError, match="source is missing"):
        joined(0, 20)
    write(tmp_path / "20.h5", x=X[20:])
    assert np.array_equal(joined(0, 20), X)


def test_arrays_in_other_files_are_refused_by_name(tmp_path):
    link = h5py.ExternalLink("other.h5", "x")
    assert whole(write(tmp_path / "a.h5", x=X, y=Y, notes=link)).count("train") == 40
    with pytest.raises(CatfastError, match=r"'x_test' is a link to another file, other\.h5"):
        read(write(tmp_path / "a.h5", x_train=X, y_train=Y, x_test=link, y_test=Y))
    with h5py.File(write(tmp_path / "a.h5", y=Y), "a") as file:
        file.create_dataset("x", X.shape, "u1", external=[("raw.bin", 0, X.size)])
    with pytest.raises(CatfastError, match=r"'x' is stored in another file, raw\.bin"):
        read(tmp_path / "a.h5")


def test_pickled_objects_are_not_loaded(tmp_path):
    with pytest.raises(CatfastError, match="Python objects"):
        read(write(tmp_path / "a.npz", x=X, y=Y.astype(object)))


@pytest.mark.parametrize(
    ("shape", "cause"), [((64, 64, 3), "GB are free"), ((12288,), "more than half of this comp")]
)
def test_data_beyond_any_computer_is_refused_before_it_is_read(tmp_path, cache, shape, cause):
    with h5py.File(write(tmp_path / "a.h5", y=Y), "a") as file:
        file.create_dataset("x", (10**12, *shape), "f4", chunks=(1, *shape))
    with pytest.raises(CatfastError, match=cause):
        read(tmp_path / "a.h5")


def test_the_public_cat_files(public_data):
    dataset, _ = read(public_data / "catvnoncat")
    assert (dataset.count("train") + dataset.count("validation"), dataset.count("test")) == (
        209,
        50,
    )
    assert (dataset.classes.positive, dataset.targets["test"].sum()) == ("cat", 33)
    assert [[name.rpartition(":")[2] for name in pair] for pair in dataset.shared] == [
        ["17", "146"]
    ]
