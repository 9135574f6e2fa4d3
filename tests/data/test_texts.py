"""Free text and many categories, which become sparse features."""

import re
from collections import Counter
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest

from catfast.data.options import ReadOptions
from catfast.data.protocol import Role
from catfast.data.tables import ngrams
from catfast.data.tables.near_copies import near_copies
from catfast.data.tables.ngrams import Tokens, Vocabulary
from catfast.errors import CatfastError
from tests.data.samples import features, messages, read


def counted(vocabulary, texts):
    return vocabulary.count(Tokens(pa.array(texts, pa.large_string()))).toarray()


def test_counts_are_those_of_scikit_learn():
    from sklearn.feature_extraction.text import CountVectorizer

    draw = np.random.default_rng(0)
    texts = ["".join(draw.choice(list("abé猫 ,\n"), draw.integers(0, 30))) for _ in range(200)]
    vocabulary, _ = Vocabulary.of(Tokens(pa.array(texts[:100])))
    found = counted(vocabulary, texts)
    words = vocabulary.words + vocabulary.pairs
    theirs = CountVectorizer(token_pattern=r"\w+", ngram_range=(1, 2), vocabulary=words)
    assert len(vocabulary.pairs) > 3
    assert np.array_equal(found[:, : len(words)], theirs.transform(texts).toarray())
    theirs = CountVectorizer(analyzer="char_wb", ngram_range=(1, 4), vocabulary=vocabulary.grams)
    assert np.array_equal(found[:, len(words) :], theirs.transform(texts).toarray())


@pytest.mark.parametrize(
    ("text", "words", "gram"),
    [
        ("मुफ़्त इनाम जीतें।", {"मुफ़्त", "इनाम", "जीतें"}, "जीते"),
        ("免费领取,大奖", {"免费领取", "大奖"}, "免费"),
        ("รับฟรีวันนี้", {"รับฟรีวันนี้"}, "ฟรี"),
        ("it\u2019s\0", {"it", "s"}, "t's "),
        ("Win🎉 £150", {"win", "150"}, "£000"),
        ("ＦＲＥＥ Cafe\u0301 STRASSE Straße", {"free", "café", "strasse"}, "fé "),  # noqa: RUF001
    ],
)
def test_any_script(text, words, gram):
    vocabulary, _ = Vocabulary.of(Tokens(pa.array([text, text])))
    assert set(vocabulary.words) == words
    assert gram in vocabulary.grams


@pytest.mark.parametrize("texts", [[], [None], [""], [" \n"], ["\0", "!"]], ids=repr)
def test_texts_without_words(texts):
    vocabulary, _ = Vocabulary.of(Tokens(pa.array(["a b", "a b"])))
    assert counted(vocabulary, texts).tolist() == [[0] * len(vocabulary)] * len(texts)
    assert not len(Vocabulary.of(Tokens(pa.array(texts, pa.string())))[0])
    assert len(near_copies(pa.array([*texts, "a"], pa.large_string()))) == len(texts) + 1


def test_dense_features_come_first_and_batches_do_not_matter(monkeypatch):
    texts, labels = messages(300)
    columns = {"text": texts, "shop": [f"s {i % 140}" for i in range(300)], "x": np.arange(300) / 7}
    dataset, _ = read(pa.table(columns | {"y": labels}), label="y", test=0, validation=0)
    roles, whole = dataset.preprocessing.roles(), features(dataset).matrix
    assert roles[:142].tolist() == [Role.NUMBER, *[Role.CATEGORY] * 140, Role.TERM]
    assert (whole.dtype, whole.indices.dtype) == (np.float32, np.int32)
    assert whole[:, [0]].toarray().std() == pytest.approx(1)
    monkeypatch.setattr(ngrams, "_BYTES_A_BATCH", 3000)
    np.testing.assert_allclose(features(dataset).matrix.toarray(), whole.toarray(), rtol=1e-5)


def test_the_limit_on_memory_counts_the_cells_that_are_not_zero(monkeypatch):
    texts, labels = messages(300)
    dataset, _ = read(pa.table({"text": texts, "y": labels}), label="y")
    size = 8 * features(dataset).matrix.nnz
    monkeypatch.setattr("catfast.data.limits.total_memory", lambda: 2 * size)
    features(dataset)
    monkeypatch.setattr("catfast.data.limits.total_memory", lambda: 2 * size - 1)
    with pytest.raises(CatfastError, match="more than half"):
        features(dataset)


def test_the_user_says_what_is_text():
    texts, labels = messages(60)
    columns = {"url": [f"a.example/{i}" for i in range(60)], "note": texts, "y": labels}

    def kinds(**options):
        dataset, _ = read(pa.table(columns), label="y", **options)
        return {column.name: column.key for column in dataset.preprocessing.columns}

    assert kinds() == {"note": "texts"}
    assert kinds(text="URL", ignore="note") == {"url": "texts"}
    assert kinds(categorical="note") == {"note": "categories"}
    with pytest.raises(CatfastError, match="--categorical and --text both name"):
        kinds(text="note", categorical="note")
    with pytest.raises(CatfastError, match=r"no column to learn from.*--text"):
        kinds(ignore="note")


def test_only_the_training_rows_give_words():
    texts, labels = messages(100)
    table = pa.table({"text": texts, "y": labels})
    other = pa.table({"text": [f"zebra {text[::-1]}" for text in texts], "y": labels})
    assert "zebra" not in read(table, other, label="y")[0].preprocessing.columns[0].vocabulary.words


@pytest.mark.parametrize("script", ["abcdefghijklmnop", "".join(map(chr, range(0x4E00, 0x4F00)))])
def test_near_copies_stay_on_one_side(script):
    texts, labels = messages(100, script, length=16)
    edits = [str.upper, lambda t: f"{t} 0871", lambda t: re.sub(r"^\S+", "Hello!", t), str]
    edited = [edit(text) for text in texts for edit in edits]
    table = pa.table({"text": edited, "x": np.arange(400) / 3, "y": np.repeat(labels, 4)})
    dataset, _ = read(table, label="y")
    assert Counter(np.concatenate(list(dataset.groups.values()))).most_common(1)[0][1] == 4
    for one, other in pairwise([*dataset.rows.values(), dataset.rows["train"]]):
        assert not set(one // 4) & set(other // 4)


def test_a_form_that_is_filled_in_is_no_copy():
    texts = [f"Your order {i} has been sent to you today" for i in range(100)]
    dataset, _ = read(pa.table({"text": texts, "y": np.arange(100) % 2}), label="y")
    assert [dataset.count(part) for part in dataset.parts] == [72, 8, 20]


def test_blank_cells_have_no_terms():
    texts, labels = messages(60)
    dataset, _ = read(pa.table({"text": [f"{t} null" for t in texts], "y": labels}), label="y")
    (batch,) = dataset.preprocessing.stream(["NULL", None, " ", "is null"], ReadOptions())
    rows = dataset.preprocessing.transform(batch, ReadOptions()).rows()
    assert set(rows) == {3}
