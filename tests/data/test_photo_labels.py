"""Photos whose labels are in their names or in a list."""

from pathlib import Path

import pytest
from PIL import Image

import catfast
from catfast.errors import CatfastError, CatfastWarning
from tests.data.samples import customers, pictures, read, write_csv, write_folders

CLASSES = ("dog", "cat")


def write_flat(folder, pattern="{n:03}.png", count=24, seed=0):
    """Odd numbers are cats."""
    folder.mkdir(parents=True, exist_ok=True)
    for n, pixels in enumerate(pictures(count, seed=seed)[0]):
        Image.fromarray(pixels).save(folder / pattern.format(n=n, c=CLASSES[n % 2]), "PNG")
    return folder


def listed(pattern="{n:03}.png", count=24):
    return [["id", "animal"], *([pattern.format(n=n), CLASSES[n % 2]] for n in range(count))]


def checked(dataset):
    """The number of photos, each of which must have the label that its pixels show."""
    assert dataset.classes.names == list(CLASSES)
    for part, examples in dataset.parts.items():
        is_cat = examples.inputs.pixels[:, :8].mean((1, 2, 3)) > 128
        assert dataset.targets[part].tolist() == is_cat.tolist()
    return sum(map(len, dataset.parts.values()))


@pytest.mark.parametrize(
    "pattern",
    [
        "{c}.{n}.jpg",
        "{c}_{n}.png",
        "{c}{n}.png",
        "{c} ({n}).png",
        "img_{n}_{c}.png",
        "{c}-a{n}f.png",
    ],
)
def test_names_carry_the_class(tmp_path, pattern):
    write_flat(tmp_path, pattern)
    Image.new("RGB", (9, 9)).save(tmp_path / "logo.png")
    dataset, _ = read(tmp_path)
    assert checked(dataset) == 24
    assert [Path(item.name).name for item in dataset.skipped] == ["logo.png"]


@pytest.mark.parametrize(("train", "test"), [("train", "test1"), ("train/train", "test/test")])
def test_a_contest_with_named_photos_and_an_unlabelled_test_folder(tmp_path, train, test):
    write_flat(tmp_path / train, "{c}.{n}.jpg")
    write_flat(tmp_path / test, "{n}.jpg", seed=1)
    write_csv(tmp_path / "sampleSubmission.csv", listed("{n}"))
    dataset, notices = read(tmp_path)
    assert checked(dataset) == 24
    assert "Left out" in notices[0]


def test_names_that_are_no_classes_or_ambiguous(tmp_path):
    write_flat(write_flat(tmp_path / "a", "IMG_{n}.jpg"), "DSC{n}.jpg")
    with pytest.raises(CatfastError, match="not in class folders"):
        read(tmp_path / "a")
    write_flat(write_flat(tmp_path / "b", "{c}_{n}_left.jpg"), "{c}_{n}_right.jpg")
    with pytest.raises(CatfastError, match=r"'cat', 'dog'.*'left', 'right'"):
        read(tmp_path / "b")


@pytest.mark.parametrize("data", ["", "labels.csv"])
@pytest.mark.parametrize(
    "pattern",
    ["{n:03}.png", "{n}", "train/{n:03}", ".\\Train\\{n:03}.PNG", "/old/train/{n:03}.png"],
)
def test_a_list_beside_folders_that_repeat_names(tmp_path, pattern, data):
    write_flat(tmp_path / "train")
    write_flat(tmp_path / "test", seed=1)
    write_csv(tmp_path / "labels.csv", listed(pattern))
    dataset, _ = read(tmp_path / data)
    assert checked(dataset) == 24
    assert {Path(name).parent.name for name in dataset.parts["test"].inputs.names} == {"train"}


def test_a_list_without_a_header_loses_no_photo(tmp_path):
    write_flat(tmp_path)
    assert checked(read(write_csv(tmp_path / "a.csv", listed()[1:]))[0]) == 24


def test_rows_that_cannot_be_used_are_listed(tmp_path):
    write_flat(tmp_path / "data/images")
    outside = write_flat(tmp_path / "private", "p{n}.png", count=2)
    rows = [["gone.png", "cat"], ["../private/p0.png", "dog"], [str(outside / "p1.png"), "cat"]]
    rows += [["000.png", "cat"], ["001.png", "cat"], ["002.png", ""]]
    dataset, _ = read(write_csv(tmp_path / "data/labels.csv", listed() + rows))
    assert checked(dataset) == 23
    reasons = [item.reason[:8] for item in dataset.skipped]
    assert reasons == ["no label", "no photo", "no photo", "no photo", "listed w"]


def test_lists_are_parts_and_a_test_list_may_lack_labels(tmp_path):
    write_flat(tmp_path / "train")
    write_flat(tmp_path / "test", count=10, seed=1)
    write_csv(tmp_path / "train.csv", listed())
    write_csv(tmp_path / "test.csv", listed(count=10))
    assert checked(read(tmp_path)[0]) == 34
    write_csv(tmp_path / "test.csv", [row[:1] for row in listed(count=10)])
    dataset, notices = read(tmp_path)
    assert checked(dataset) == 24
    assert "catfast predict" in notices[-1]


def test_ambiguous_or_absent_photos_stop_the_run(tmp_path):
    path = write_csv(tmp_path / "labels.csv", listed())
    with pytest.raises(CatfastError, match="most are not inside"):
        read(path)
    write_flat(tmp_path / "small")
    write_flat(tmp_path / "large")
    with pytest.raises(CatfastError, match=r"could be .*large.* or .*small"):
        read(path)


def test_a_table_with_features_stays_a_table(tmp_path):
    header, *rows = customers(24)
    write_flat(tmp_path / "portraits")
    rows = [[*row, f"{n:03}.png"] for n, row in enumerate(rows)]
    path = write_csv(tmp_path / "customers.csv", [[*header, "portrait"], *rows])
    dataset, notices = read(path, label="bought")
    assert dataset.preprocessing.input_kind == "table"
    assert "give its folder as --data" in notices[0]
    assert read(tmp_path, label="bought")[0].preprocessing.input_kind == "image"
    path = write_csv(tmp_path / "hours.csv", [["hours", "animal"], *listed("{n}")[1:]])
    assert read(path, label="animal")[0].preprocessing.input_kind == "table"


def test_class_folders_outrank_a_list_that_repeats_them(tmp_path):
    write_folders(tmp_path, CLASSES)
    write_csv(tmp_path / "index.csv", [["file", "y"], *([f"{n}.png", n % 2] for n in range(24))])
    assert checked(read(tmp_path)[0]) == 24
    assert read(tmp_path, label="y")[0].classes.names == ["0", "1"]
    ages = [["file", "age"], *([f"{n}.png", n] for n in range(1, 24, 2))]
    write_csv(tmp_path / "index.csv", ages)
    assert checked(read(tmp_path)[0]) == 24


def test_a_list_outranks_folders_that_are_no_classes(tmp_path):
    write_flat(tmp_path / "monday")
    (tmp_path / "friday").mkdir()
    for path in sorted(tmp_path.glob("monday/*"))[:9]:
        path.rename(tmp_path / "friday" / path.name)
    write_csv(tmp_path / "labels.csv", listed())
    assert checked(read(tmp_path)[0]) == 24


def test_a_model_is_scored_on_either_form(tmp_path):
    model = catfast.fit(write_flat(tmp_path / "flat", "{c}.{n}.png", 60), model="lr").best
    write_flat(tmp_path / "new/images", seed=1)
    scores = model.evaluate(write_csv(tmp_path / "new/labels.csv", listed()))
    assert (scores["count"], scores["accuracy"]) == (24, 1)
    with pytest.warns(CatfastWarning, match="as listed in labels.csv"):
        assert model.evaluate(tmp_path / "new") == scores
    # These photos sort in another order, in which their losses are summed.
    named = model.evaluate(write_flat(tmp_path / "named", "{c}_{n}.png", seed=1))
    assert named == scores | {"loss": pytest.approx(scores["loss"], rel=1e-6)}


def write_visits(folder, who="patient_id"):
    """Thirty patients with four photos each, of which the first cannot be read."""
    write_flat(folder / "images", count=120)
    (folder / "images/000.png").write_bytes(b"")
    rows = [[*row, f"P{n % 30:02}", 500 - n] for n, row in enumerate(listed(count=120)[1:])]
    return write_csv(folder / "list.csv", [["id", "label", who, "day"], *rows])


def photo_numbers(dataset):
    parts = dataset.parts.values()
    return [[int(Path(name).stem) for name in part.inputs.names] for part in parts]


@pytest.mark.parametrize(
    ("who", "options", "are_apart"),
    [
        ("patient_id", {}, True),
        ("owner", {"group": "owner"}, True),
        ("patient_id", {"ignore": ["patient_id"]}, False),
    ],
)
def test_a_patients_photos_stay_on_one_side(tmp_path, who, options, are_apart):
    write_visits(tmp_path, who)
    dataset, notices = read(tmp_path, **options)
    assert checked(dataset) == 119
    patients = [{n % 30 for n in part} for part in photo_numbers(dataset)]
    assert len(patients) == 3
    assert (sum(map(len, patients)) == 30) == are_apart
    assert any("stay on one side" in notice for notice in notices) == (not options)


def test_the_latest_photos_are_tested_on(tmp_path):
    write_visits(tmp_path)
    train, validation, test = photo_numbers(read(tmp_path, time="day")[0])
    assert max(test) < min(validation) <= max(validation) < min(train)


def test_patients_that_two_lists_share_are_reported(tmp_path):
    header, *rows = (line.split(",") for line in write_visits(tmp_path).read_text().split())
    (tmp_path / "list.csv").unlink()
    write_csv(tmp_path / "train.csv", [header, *rows[:90]])
    write_csv(tmp_path / "test.csv", [header, *rows[90:]])
    assert any("share 30 of its 30 groups" in notice for notice in read(tmp_path)[1])


def test_the_time_is_no_label_in_a_list_to_test_on(tmp_path):
    write_flat(tmp_path, count=60)
    header, *rows = listed(count=60)
    rows = [[*row, n] for n, row in enumerate(rows)]
    write_csv(tmp_path / "train.csv", [[*header, "day"], *rows[:50]])
    write_csv(tmp_path / "test.csv", [[*header, "day"], *rows[50:]])
    assert checked(read(tmp_path, time="day")[0]) == 60


def test_a_list_with_its_group_is_no_table_of_features(tmp_path):
    write_flat(tmp_path)
    header, *rows = listed()
    rows = [[*row, n // 2] for n, row in enumerate(rows)]
    path = write_csv(tmp_path / "list.csv", [[*header, "farm"], *rows])
    for options in ({}, {"label": "animal"}):
        assert checked(read(path, group="farm", **options)[0]) == 24


def test_a_list_with_the_row_numbers_of_pandas(tmp_path):
    write_flat(tmp_path)
    header, *rows = listed()
    write_csv(tmp_path / "list.csv", [["", *header], *([n, *row] for n, row in enumerate(rows))])
    assert checked(read(tmp_path)[0]) == 24
