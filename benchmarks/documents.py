"""Sparse matrices like those of text: a few words are everywhere, and most are rare."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer

TOPICS = 20


def documents(rows: int, columns: int, words: int, seed: int = 0) -> tuple[Any, np.ndarray]:
    """TF-IDF of documents of about so many `words`, by Zipf's law, and a noisy label for each.

    Each document has a topic, which favours words of its own, so that columns are correlated.
    """
    rng = np.random.default_rng(seed)
    lengths = 1 + rng.gamma(2, words / 2, rows).astype(int)
    row = np.repeat(np.arange(rows), lengths)
    rank = ((columns + 1) ** rng.random(len(row))).astype(int) - 1
    topic = rng.integers(TOPICS, size=rows)[row]
    own = np.minimum(rank - rank % TOPICS + topic, columns - 1)
    word = rng.permutation(columns)[
        np.where((rank >= TOPICS) & (rng.random(len(row)) < 0.4), own, rank)
    ]
    places = row.astype(np.int32), word.astype(np.int32)
    counts = sparse.csr_matrix((np.ones(len(row)), places), (rows, columns))
    inputs = TfidfTransformer().fit_transform(counts)
    logits = inputs @ (rng.normal(size=columns) * (rng.random(columns) < 0.2))
    return inputs, rng.logistic(size=rows) < 4 * (logits - logits.mean()) / logits.std() - 1
