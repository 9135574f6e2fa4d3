import numpy as np
import pyarrow
import pytest

from catfast.data.labels import Classes, natural_positive
from catfast.data.splits import hold_out
from catfast.errors import CatfastError
from tests.data.samples import pictures, read, write_csv


@pytest.mark.parametrize(
    "pair",
    [
        "cat/non-cat",
        "Cats/Dogs",
        "yes/no",
        "Y/N",
        "spam/ham",
        "1/0",
        "1/-1",
        "10/2",
        "True/False",
        "hot_dog/not_hot_dog",
        "zebra/NotZebra",
        "tumor/notumor",
        "with_mask/without_mask",
        "happy/unhappy",
        "pneumonia/NORMAL",
        "abnormal/normal",
        "malignant/benign",
        "M/B",
        ">50K/<=50K",
        "bird/other",
    ],
)
def test_the_natural_positive_class(pair):
    positive, negative = pair.split("/")
    assert natural_positive({positive: 50, negative: 50}) == positive
    assert natural_positive({negative: 40, positive: 60}) == positive


def test_without_a_natural_one_a_rare_class_is_positive():
    assert natural_positive({"left": 10, "stayed": 90}) == "left"
    assert natural_positive({"no": 10, "yes": 90}) == "yes"


def test_one_class_against_the_rest():
    x, _ = pictures(60)
    labels = np.array(["owl", "dog", "fox"] * 20)
    with pytest.raises(CatfastError, match=r"3 classes.*'owl' \(20\).*--positive"):
        read((x, labels))
    with pytest.raises(CatfastError, match="'cow' is not a class"):
        read((x, labels), positive="cow")
    dataset, _ = read((x, labels), positive="Dog", test=0, validation=0)
    assert (dataset.classes.negative, dataset.classes.positive) == ("not dog", "dog")
    assert np.array_equal(dataset.targets["train"], labels == "dog")
    with pytest.raises(CatfastError, match="never saw: 'cow'"):
        read((x, labels), (x[:2], ["owl", "cow"]), positive="dog")


@pytest.mark.parametrize("seed", range(20))
def test_held_out_parts_are_stratified_whole_groups(seed):
    generator = np.random.default_rng(seed)
    groups = generator.integers(0, 300, 500)
    targets = (groups < generator.integers(20, 150)).astype(np.uint8)
    held = hold_out(targets, groups, 0.2, generator)
    assert not set(groups[held]) & set(groups[~held])
    for members in (targets == 0, targets == 1):
        assert abs(held[members].sum() - 0.2 * members.sum()) <= np.bincount(groups).max() / 2


def test_the_seed_fixes_the_split():
    def test_part(seed):
        return read(pictures(), seed=seed)[0].parts["test"].inputs.names.tolist()

    assert test_part(1) == test_part(1) != test_part(2)


@pytest.mark.parametrize("pair", [(0, 1), (-1.0, 1.0), (False, True), ("0", "1"), ("no", "yes")])
def test_labels_keep_their_type(tmp_path, pair):
    x, labels = np.arange(20.0) % 7, np.array(pair * 10)
    sources = [(x[:, None], labels), (x[:, None], labels.astype(object))]
    sources.append(pyarrow.table({"x": x, "y": labels}))
    if pair != ("0", "1"):  # A CSV file cannot say that its digits are text.
        sources.append(write_csv(tmp_path / "a.csv", [("x", "y"), *zip(x, labels, strict=True)]))
    for source in sources:
        dataset, _ = read(source, label="y", test=0, validation=0)
        decoded = Classes.from_dict(dataset.classes.to_dict()).decode(dataset.targets["train"])
        assert (decoded == labels).all()


def test_several_classes_together_are_named():
    classes = read((np.arange(30.0)[:, None] % 7, np.arange(30) % 3), positive="2")[0].classes
    assert classes.decode(np.array([True, False])).tolist() == [2, "not 2"]
