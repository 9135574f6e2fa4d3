"""Which cells and words decide, for a row and for a whole model."""

import csv
import io
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import catfast
from catfast.data.options import ReadOptions
from catfast.data.tables import ngrams
from catfast.inference.network import NetworkScorer
from tests.commands.test_names_stay_text import text_of_report
from tests.data.samples import messages, read, write_csv

pytestmark = pytest.mark.filterwarnings("ignore::catfast.errors.CatfastWarning")

DRAW = np.random.default_rng(0)


def fit(columns, **options):
    return catfast.fit(pa.table(columns), label="y", model="lr", device="cpu", **options).best


@pytest.fixture(scope="module")
def mixed():
    texts, labels = messages(600)
    amounts, shops = DRAW.normal(50, 10, 600).round(), DRAW.choice(["a"] * 18 + ["b", "c"], 600)
    score = 3 * np.equal(labels, "spam") + (amounts - 60) / 5 + 4 * (shops == "b")
    towns = [f"t-{chr(97 + n % 26)}{n}" for n in DRAW.integers(0, 150, 600)]
    columns = {"note": texts, "amount": amounts, "shop": shops, "town": towns}
    return columns, fit(columns | {"y": score > 0})


def test_a_rows_reasons_are_its_own_cells_and_words(mixed):
    rows = {"note": ["A PRIZE, a PRIZE!", "lunch?"], "amount": [70, 20], "shop": [" B", "a"]}
    positive, negative = mixed[1].reasons(rows | {"town": [None, None]})
    assert set(map(str, positive)) == {"note has “PRIZE”", "amount = 70", "shop = B"}
    assert list(map(str, negative[:2])) == ["amount = 20", "note has “lunch”"]
    assert positive[0].effect >= positive[1].effect >= positive[2].effect > 0
    assert negative[0].effect < negative[1].effect < 0
    # Nearly every row is from this shop, so that says little.
    assert all(abs(each.effect) < 0.4 for each in negative if each.column == "shop")


def test_the_effects_add_up_to_the_log_odds(mixed, monkeypatch):
    monkeypatch.setattr(ngrams, "_BYTES_A_BATCH", 5000)
    columns, model = mixed
    odd = [None, " ", "… \0", " ¨prize-lunch  prize ", "大奖,prize ฟรี"]
    columns = columns | {"note": odd + columns["note"][5:]}
    ((batch, chances),) = model.stream(columns, ReadOptions())
    effects = model.preprocessing._effects(batch, model.evidence, ReadOptions())
    assert np.ptp(np.log(chances / (1 - chances)) - effects.sums.sum(1)) < 1e-4
    ((index, credit),) = effects.words.items()
    assert np.bincount(credit.rows, credit.effects) == pytest.approx(
        effects.sums[:, index], abs=1e-4
    )


def test_torch_gives_the_same_reasons(mixed):
    columns, model = mixed
    network = NetworkScorer.restore(model.scorer.architecture, model.scorer.weights)
    theirs, ours = (sum(m.reasons(columns), []) for m in (replace(model, scorer=network), model))  # noqa: RUF017
    assert [each.effect for each in theirs] == pytest.approx([r.effect for r in ours], abs=1e-5)


@pytest.mark.parametrize(
    ("letters", "spam", "ham"),
    [(range(0x4E00, 0x5000), "大奖", "午饭"), (range(0xE01, 0xE2E), "รางวัล", "อาหาร")],
)
def test_words_are_found_in_scripts_without_spaces(letters, spam, ham):
    texts, labels = messages(400, "".join(map(chr, letters)), length=4)
    texts = [t.replace("prize", spam).replace("lunch", ham).replace(" ", "") for t in texts]
    found = [row[0].value for row in fit({"t": texts, "y": labels}).reasons(texts)]
    assert np.mean(np.array(found) == np.where(np.equal(labels, "spam"), spam, ham)) > 0.9


def influences(columns, evidence):
    dataset, _ = read(pa.table(columns), label="y")
    inputs, targets = dataset.parts["train"].inputs, dataset.targets["train"]
    found = dataset.preprocessing.influences(inputs, targets, evidence)
    return {each.name: (each.raising, each.lowering) for each in found}


def test_only_an_effect_that_keeps_its_direction_is_given_one():
    def evidence(x):
        effects = [np.tanh(x[:, 0]), -(x[:, 1] ** 3), x[:, 2] ** 2, x[:, 3] * x[:, 0], 0 * x[:, 4]]
        return np.stack(effects, axis=1)

    names = ["up", "down", "both", "with_up", "idle"]
    columns = {name: DRAW.integers(1, 10, 2000) for name in names}
    found = influences(columns | {"y": np.arange(2000) % 2}, evidence)
    assert found["up"] == (["higher values"], ["lower values"])
    assert found["down"] == (["lower values"], ["higher values"])
    assert (sorted(found["both"][0]), found["both"][1]) == (["1 to 2", "8 to 9"], ["3 to 7"])
    assert found["with_up"] == ([], [])
    assert "idle" not in found


def test_words_categories_and_cycles_have_directions(mixed):
    columns, model = mixed
    dataset, _ = read(pa.table(columns | {"y": np.arange(600) % 2}), label="y")
    train = dataset.parts["train"].inputs
    found = {
        e.name: e for e in model.preprocessing.influences(train, train.targets, model.evidence)
    }
    assert (found["note"].raising[0], found["note"].lowering[0]) == ("prize", "lunch")
    # The few rows of shop c, which has no effect, may lean either way.
    assert (found["shop"].raising[0], found["shop"].lowering[0]) == ("b", "a")

    moments = [datetime(2024, 1, 1) + timedelta(minutes=97 * i) for i in range(500)]
    columns = {"when": moments, "y": [moment.weekday() == 6 for moment in moments]}
    model = fit(columns)
    assert influences(columns, model.evidence)["when (weekday)"][0] == ["Sunday"]
    assert str(model.reasons({"when": "2024-03-31"})[0][0]) == "when = 2024-03-31 (weekday)"


def test_a_date_that_matters_by_being_there_is_a_reason():
    days = [datetime(2024, 1, 1) + timedelta(int(n)) for n in np.arange(300) * 37 % 101]
    ended = np.arange(300) % 3 == 0
    model = fit(
        {"end": [day if y else None for day, y in zip(days, ended, strict=True)], "y": ended}
    )
    assert str(model.reasons({"end": "2024-02-01"})[0][0]) == "end = 2024-02-01"


def test_a_duration_is_shown_as_one():
    minutes = np.arange(200) * 37 % 101
    model = fit({"wait": [timedelta(minutes=n) for n in minutes.tolist()], "y": minutes > 50})
    assert str(model.reasons({"wait": [timedelta(minutes=90)]})[0][0]) == "wait = 1:30:00"


def test_reasons_stay_text_in_a_page_and_a_spreadsheet(command):
    name, word = '=A1;"<b>', "=<script>x</script>;=B1"
    rows = [[text.replace("prize", word), y] for text, y in zip(*messages(), strict=True)]
    write_csv(Path("a.csv"), [[name, "y"], *rows])
    command("train", "--data", "a.csv", "--label", "y", "--model", "lr", "--out", "out")
    matters = text_of_report("out/report.html").partition("What matters")[2].split()
    assert word.lower() in matters[matters.index(name) :][:3]
    write_csv(Path("new.txt"), f"{word}\n\n?\n")
    output = command("predict", "out/lr.safetensors", "new.txt", "--explain").out
    assert [row[2:] for row in csv.reader(io.StringIO(output))] == [
        ["label", "reason_1", "reason_2", "reason_3"],
        ["spam", f"'{name} has “{word}”", "", ""],
        ["ham", "", "", ""],
    ]
