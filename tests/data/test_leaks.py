"""Copies, identifiers and columns that give the answer away."""

import numpy as np
import pyarrow as pa
import pytest

from tests.data.samples import messages, read

DRAW = np.random.default_rng(0)
WHO = np.repeat(np.arange(40), 6)
ILL = DRAW.integers(0, 2, 40)[WHO]
NOISE = DRAW.normal(size=len(WHO))
CHANCE = DRAW.integers(0, 2, len(WHO))


def read_with(name, cells, labels=ILL, **options):
    return read(pa.table({"x": NOISE, name: cells, "y": labels}), label="y", **options)[0]


def shared(dataset, keys):
    return set(keys[dataset.rows["train"]]) & set(keys[dataset.rows["test"]])


@pytest.mark.parametrize(
    "distinct",
    [DRAW.integers(0, 9, (40, 30)), DRAW.integers(0, 2, (40, 20)), DRAW.normal(size=(40, 2))],
)
def test_copies_of_a_row_stay_on_one_side(distinct):
    dataset, _ = read((distinct[WHO], ILL))
    assert dataset.count("test") == 48
    assert not shared(dataset, WHO)
    assert not dataset.left_out


@pytest.mark.parametrize(
    "rows",
    [
        DRAW.integers(0, 2, (1000, 3)),
        DRAW.integers(0, 5, (1000, 3)),
        DRAW.integers(0, 90, (1000, 1)),
        np.eye(12)[DRAW.integers(0, 12, 1000)],
        DRAW.integers(0, 40, (1000, 1)) * np.arange(1, 4),
    ],
)
def test_rows_that_are_equal_by_chance_are_separate_cases(rows):
    dataset, _ = read((rows, DRAW.integers(0, 2, 1000)))
    assert len(set(dataset.groups["test"])) == dataset.count("test") == 200


def test_copies_that_the_datas_own_split_shares_are_reported():
    rows = np.c_[NOISE, NOISE**2]
    dataset, notices = read((rows[:200], ILL[:200]), (rows[198:], ILL[198:]))
    assert len(dataset.shared) == 2
    assert "share 2 identical rows" in notices[-1]


@pytest.mark.parametrize(
    ("name", "cells", "labels"),
    [
        ("patient", [f"P{who:03}" for who in WHO], ILL),
        ("patient", WHO, WHO < 20),
        ("CustomerNo", WHO + 1000, CHANCE),
        ("order_id", WHO * 7, CHANCE),
        ("ref", [f"P{who:03}" for who in WHO], CHANCE),
        ("c", WHO + 1000, ILL),
        ("c", [f"{who:04}" for who in WHO], ILL),
        ("c", [f"Ann {chr(0x430 + who)}" for who in WHO], ILL),
    ],
)
def test_an_identifier_that_repeats_is_no_feature_and_stays_together(name, cells, labels):
    dataset = read_with(name, cells, labels)
    assert dataset.left_out[name].startswith("identifier that repeats")
    assert dataset.preprocessing.feature_names() == ["x"]
    assert not shared(dataset, WHO)


@pytest.mark.parametrize(
    ("name", "cells", "labels"),
    [
        ("age", WHO + 20, WHO > 20),
        ("age", WHO + 20, abs(WHO - 20) > 10),
        ("age", WHO + 20, CHANCE),
        ("zip_code", [f"{who:05}" for who in WHO], ILL),
        ("shade", [chr(0x430 + who) for who in WHO], CHANCE),
        ("c", pa.array(WHO).dictionary_encode(), ILL),
        ("shop_id", WHO % 3, WHO % 3 == 0),
    ],
)
def test_real_categories_and_measurements_are_kept(name, cells, labels):
    dataset = read_with(name, cells, labels)
    assert not dataset.left_out
    assert shared(dataset, WHO)


def test_the_user_overrules_an_identifier():
    dataset = read_with("patient", WHO, categorical="patient")
    assert dataset.preprocessing.shape == (41,)
    assert shared(dataset, WHO)
    assert shared(read_with("patient", WHO, group="x", numeric="patient"), WHO)


@pytest.mark.parametrize(
    "cells",
    [
        np.where(CHANCE, "written off", np.where(NOISE > 0, "settled", "open")),
        np.where(CHANCE, np.exp(NOISE), 0),
        np.where(CHANCE, np.nan, NOISE),
        np.where(CHANCE, 2, np.where(NOISE > 0, 1, 3)),
        np.r_[1 - CHANCE[:2], CHANCE[2:]],
    ],
)
def test_a_column_that_gives_the_answer_away_is_named(cells):
    giveaways = read_with("c", cells, CHANCE).giveaways
    assert list(giveaways) == ["c"]
    assert "of the 173 training rows" in giveaways["c"]


@pytest.mark.parametrize(
    ("forms", "clue"),
    [(("{}", "{} (Refunded)"), "its word 'refunded'"), (("", "{}"), "whether it is blank")],
)
def test_so_is_a_text_with_a_telling_word_or_blank(forms, clue):
    notes = [forms[y].format(text) for y, text in zip(CHANCE, messages(len(WHO))[0], strict=True)]
    assert read_with("c", notes, CHANCE).giveaways["c"].startswith(f"{clue} alone gets")
    assert not read_with("c", notes, ILL).giveaways


def test_a_column_that_is_merely_good_is_not():
    assert not read_with("c", 3 * CHANCE + DRAW.normal(size=len(WHO)), CHANCE).giveaways


@pytest.mark.parametrize(
    ("name", "label", "left_out"),
    [
        ("breast_cancer.csv", "diagnosis", ["id"]),
        ("spambase.data", 57, []),
        ("bank.csv", "y", []),
        ("titanic.csv", "Survived", ["PassengerId", "Ticket", "Cabin"]),
        ("creditcard_small.csv", "Class", []),
        ("bank_loan.xlsx", "Personal Loan", ["ID"]),
    ],
)
def test_public_tables_raise_no_alarm(public_data, name, label, left_out):
    dataset, notices = read(public_data / "tables" / name, label=label)
    assert (list(dataset.left_out), dataset.giveaways) == (left_out, {})
    assert not any("repeats" in notice for notice in notices)
