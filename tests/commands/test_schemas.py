"""What the files hold does not follow from the names in the code."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

import catfast
from catfast.inference.model_file import MODEL, decode, encode
from catfast.schema import Schema, Stored
from catfast.training import checkpoints

TESTS = Path(__file__).parent.parent


@dataclass
class Point(Stored):
    position: tuple[float, ...]
    title: str | None

    schema = Schema(place=tuple[float, ...], title=str | None)
    renamed = {"place": "position"}  # noqa: RUF012


def test_a_renamed_field_keeps_its_key():
    stored = {"place": [1, 2.5], "title": None}
    assert Point((1, 2.5), None).to_dict() == stored
    assert Point.from_dict(stored) == Point((1, 2.5), None)


@pytest.mark.parametrize(
    "stored",
    [
        None,
        {"place": []},
        {"place": [], "title": None, "more": 1},
        {"place": ["1"], "title": None},
        {"place": None, "title": None},
        {"place": [], "title": 1},
    ],
    ids=str,
)
def test_what_breaks_the_schema_is_refused(stored):
    with pytest.raises(ValueError, match="malformed point"):
        Point.from_dict(stored)


@pytest.mark.parametrize("name", ["table", "lr", "cnn"])
def test_a_migrated_model_is_written_as_it_was_read(name, tmp_path):
    old, new = TESTS / f"commands/models/version1/{name}.safetensors", tmp_path / "new"
    catfast.load(old).save(new)
    assert decode(new)[0] == decode(old)[0]
    assert catfast.load(new).to_bytes() == new.read_bytes()


@pytest.mark.parametrize("name", ["table", "lr", "cnn"])
def test_a_model_of_this_version_is_written_as_it_was_read(name):
    path = TESTS / f"commands/models/version{MODEL.version}/{name}.safetensors"
    assert catfast.load(path).to_bytes() == path.read_bytes()


def test_a_checkpoint_of_this_version_is_written_as_it_was_read():
    path = TESTS / f"training/checkpoints/version{checkpoints.FORMAT.version}.safetensors"
    assert checkpoints.encode(*checkpoints.decode(path)) == path.read_bytes()


def test_a_file_goes_through_the_migrations_after_its_version(tmp_path):
    steps = tuple((lambda seen, n=n: [*seen, n]) for n in (2, 3))
    formats = [replace(MODEL, migrations=steps[:count]) for count in range(3)]
    for written, expected in zip(formats, ([2, 3], [3], []), strict=True):
        (tmp_path / "a").write_bytes(encode([], {}, written))
        assert decode(tmp_path / "a", formats[-1])[0] == expected


def test_the_keys_of_metrics_json(table_run):
    found = json.loads((table_run.folder / "metrics.json").read_text())
    model = found["models"]["lr"]
    scores = (
        "count accuracy accuracy_interval balanced_accuracy balanced_accuracy_interval precision "
        "precision_interval recall recall_interval f1 roc_auc roc_auc_interval pr_auc "
        "pr_auc_interval loss confusion_matrix"
    )
    for record, keys in (
        (
            found,
            "device kernels seed data run scored_on headline models best baseline comparisons "
            "likely_wrong_labels notices",
        ),
        (
            found["data"],
            "source classes label shape train validation test positives skipped left_out_columns "
            "identical_across_splits giveaways",
        ),
        (
            model,
            "seconds parameters settings threshold calibration chosen_on validation test history",
        ),
        (model["settings"], "epochs batch_size lr optimizer seed augment backbone"),
        (model["history"][0], "step steps epoch train_loss validation_loss"),
        (model["test"], scores),
        (found["baseline"], f"answer {scores}"),
        (found["comparisons"][0], "models measure difference only_right p_value exceeds_chance"),
        (found["likely_wrong_labels"][0], "input label probability"),
    ):
        assert list(record) == keys.split()
