"""catfast.fit and catfast.load."""

import numpy as np
import pytest
import torch
from PIL import Image

import catfast
from catfast.errors import CatfastError
from tests.data.samples import pictures

pytestmark = pytest.mark.filterwarnings("ignore::catfast.errors.CatfastWarning")


def test_paths_images_and_arrays_get_the_same_answer(photos, photo_run):
    model = catfast.load(photo_run.folder / "cnn.safetensors")
    paths = [photos / "cat/1.png", str(photos / "non-cat/2.png")]
    pixels = pictures(60)[0][1:3]
    expected = photo_run.models["cnn"].predict_proba(paths)
    images = [Image.fromarray(picture) for picture in pixels]
    tensor = torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255
    for inputs in (paths, images, pixels, list(pixels), tensor, [paths[0], images[1]]):
        np.testing.assert_allclose(model.predict_proba(inputs), expected, atol=1e-6)
    for one in (paths[0], images[0], pixels[0], tensor[0]):
        np.testing.assert_allclose(model.predict_proba(one), expected[:1], atol=1e-6)
    assert model.predict(paths).tolist() == ["cat", "non-cat"]
    assert model.predict_proba([]).shape == (0,)
    with pytest.raises(CatfastError, match="not an image"):
        model.predict_proba(photo_run.folder / "metrics.json")


def test_a_grey_model_takes_colour_pictures_of_any_size():
    x, y = pictures()
    run = catfast.fit((x[..., 0], y), "lr", epochs=20)
    assert run.folder is None
    larger = x.repeat(2, axis=1).repeat(3, axis=2)
    assert run.predict(larger).tolist() == y.tolist()


def test_dataframes_and_arrays_of_rows(table, table_run):
    frame = pytest.importorskip("pandas").read_csv(table)
    expected = table_run.predict_proba(table)
    run = catfast.fit(frame, "lr", label="bought", device="cpu")
    np.testing.assert_allclose(run.predict_proba(frame.iloc[:, ::-1]), expected, atol=1e-5)
    apart = catfast.fit((frame.drop(columns="bought"), frame["bought"]), "lr", device="cpu")
    np.testing.assert_allclose(apart.predict_proba(frame), expected, atol=1e-5)
    assert run.best.evaluate(frame)["roc_auc"] > 0.95
    assert run.predict_proba(frame[:0]).shape == (0,)

    numbers = frame[["age", "income"]].to_numpy()
    run = catfast.fit((numbers, frame["bought"] == "yes"))
    assert run.predict([[30, 1000], [30, 9000]]).tolist() == [False, True]


@pytest.mark.parametrize("measure", ["precision", "recall"])
def test_a_threshold_is_chosen_on_validation_data_and_saved(table, tmp_path, measure):
    run = catfast.fit(table, "lr", label="bought", out=tmp_path, **{measure: 1.0})
    found = run.metrics["models"]["lr"]
    assert found["validation"][measure] == 1
    model = catfast.load(tmp_path / "lr.safetensors")
    assert model.threshold == found["threshold"] != 0.5
    assert np.array_equal(
        model.predict(table) == "yes", model.predict_proba(table) > model.threshold
    )


@pytest.mark.parametrize(
    ("name", "label", "reference"),
    [
        ("breast_cancer.csv", "diagnosis", 0.995),
        ("spambase.data", 57, 0.972),
        ("bank.csv", "y", 0.889),
        ("titanic.csv", "Survived", 0.848),
        ("creditcard_small.csv", "Class", 0.981),
        ("bank_loan.xlsx", "Personal Loan", 0.958),
    ],
)
def test_public_tables_reach_the_five_fold_roc_auc_of_scikit_learn(
    public_data, name, label, reference
):
    import pyarrow
    from sklearn.model_selection import StratifiedKFold

    from catfast.data.options import ReadOptions
    from catfast.data.tables.reading import labelled, read_whole

    options = ReadOptions(label=label)
    examples = labelled(read_whole(public_data / "tables" / name, options), options)
    table, codes = pyarrow.table(examples.inputs.columns), examples.labels.codes
    scores = []
    for train, test in StratifiedKFold(5, shuffle=True, random_state=0).split(codes, codes):
        run = catfast.fit(table.take(train), "lr", test_data=table.take(test), label=label)
        scores.append(run.metrics["models"]["lr"]["test"]["roc_auc"])
    print(f"{name}: {np.mean(scores):.4f}")
    assert np.mean(scores) > reference - 0.01


@pytest.mark.parametrize("option", ["group", "time"])
def test_resuming_refuses_another_way_of_splitting(table, tmp_path, option):
    catfast.fit(table, label="bought", out=tmp_path, **{option: "customer_id"})
    with pytest.raises(CatfastError, match=f'{option} was "customer_id" and is now the default'):
        catfast.fit(table, label="bought", out=tmp_path, resume=True)
