"""Items' texts, images, numbers and categories as the inputs of a network."""

from typing import Any

import numpy as np
import polars as pl

from nextpick.data.snapshot import Snapshot
from nextpick.errors import require
from nextpick.kernels.arrays import Array, Ragged
from nextpick.neural.settings import Content
from nextpick.signals.common.matrix import as_matrix, truncated_svd, unit_rows
from nextpick.signals.common.skip_gram import SkipGram
from nextpick.signals.text import tf_idf

_WORD2VEC_EVENTS = 300_000  # the latest


def content_columns(snapshot: Snapshot, items: Array, settings: Content) -> tuple[Array, tuple[int, ...]]:
    """[items, columns] of the reduced texts and images and of the numbers' quantiles, and each modality's width.

    Args:
        snapshot: Holds the items' attributes.
        items: The codes of the items that get a row.
        settings: Which encoders to use, and how wide each block is.
    """
    attributes = snapshot.items
    blocks = []
    texts = attributes.texts.gather(items)
    if texts.str.len_bytes().sum():
        if settings.tf_idf_width:
            blocks.append(_reduced_tf_idf(texts, settings.tokenizer, settings.tf_idf_width))
        for encoder in settings.text_encoders:
            from nextpick.neural.encoders import encode_texts

            vectors = encode_texts(encoder, texts.to_list())
            blocks.append(_reduced(_centred(vectors), settings.text_width))
    if settings.image_column in attributes.table.columns:
        paths = attributes.table[settings.image_column].cast(pl.String).gather(items).to_list()
        for encoder in settings.image_encoders:
            from nextpick.neural.encoders import encode_images

            vectors = encode_images(encoder, paths)
            blocks.append(_reduced(_centred(vectors), settings.image_width))
    if attributes.numbers:
        blocks.append(np.hstack([_quantiles(values[items]) for values in attributes.numbers.values()]))
    columns = np.hstack([np.zeros((len(items), 0)), *blocks], dtype=np.float32)
    return columns, tuple(block.shape[1] for block in blocks if block.shape[1])


def category_codes(snapshot: Snapshot, settings: Content) -> list[Array]:
    """By item, for each of the `snapshot`'s columns that the `settings` embed. A missing value is -1."""
    table = snapshot.items.table
    if not settings.categories or not set(settings.categories) <= set(table.columns):
        return list(snapshot.items.categories.values())
    named = table.select(settings.categories)
    return [
        np.append(column.cast(pl.String).rank("dense").fill_null(0).cast(pl.Int32).to_numpy(), 0) - 1
        for column in named
    ]


def category_vectors(snapshot: Snapshot, items: Array, settings: Content) -> list[tuple[Array, Array]]:
    """Each category column's codes, and their Word2Vec vectors from the histories read as sentences of categories.

    Args:
        snapshot: Holds the histories and the items' attributes.
        items: The codes of the items that get a row.
        settings: Which columns, and how wide their vectors are.
    """
    width = settings.category_width
    if not width:
        return []
    log = snapshot.log
    latest = np.zeros(len(log), bool)
    latest[np.argsort(snapshot.age, kind="stable")[:_WORD2VEC_EVENTS]] = True
    events = Ragged(log.offsets, log.item).where(latest)
    columns = []
    for codes in category_codes(snapshot, settings):
        categories, item_category = np.unique(codes[items], return_inverse=True)
        sentences = Ragged(events.offsets, np.searchsorted(categories, codes[events.values]))
        skip_gram = SkipGram(sentences, len(categories), width, window=5)
        skip_gram.train(epochs=2)
        columns.append((item_category, unit_rows(skip_gram.centred()) / 2))
    return columns


def _reduced_tf_idf(texts: pl.Series, tokenizer: str | None, width: int) -> Array:
    """Of the tokenizer's tokens by PCA, or else of words and their pairs by SVD."""
    if tokenizer is None:
        return _reduced(as_matrix(*tf_idf(texts, np.ones(len(texts), bool))), width)
    from nextpick.neural.encoders import tokens_of

    vectorizer = require("sklearn.feature_extraction.text", "neural").TfidfVectorizer(analyzer=list, dtype=np.float32)
    tokens = tokens_of(tokenizer, texts.to_list())
    matrix: Any = vectorizer.fit_transform(tokens) if any(tokens) else np.zeros((len(texts), 0))
    if min(matrix.shape) < 2:  # PCA has no direction to find
        return _reduced(matrix, width)
    pca = require("sklearn.decomposition", "neural").PCA(min(width, min(matrix.shape) - 1), random_state=0)
    has_tokens = matrix.getnnz(axis=1) > 0
    return _marked(pca.fit_transform(matrix) * has_tokens[:, None])


def _centred(vectors: Array) -> Array:
    """Rows of zeros stay so."""
    present = vectors.any(axis=1)
    vectors = unit_rows(vectors)
    vectors[present] -= vectors.sum(axis=0) / max(present.sum(), 1)
    return vectors


def _reduced(matrix: Any, width: int) -> Array:
    """By a truncated SVD."""
    if not abs(matrix).sum():
        return np.zeros((matrix.shape[0], 0), np.float32)
    basis, _ = truncated_svd(matrix, matrix.shape[1], min(width, *matrix.shape))
    return _marked(matrix @ basis)


def _marked(vectors: Array) -> Array:
    """Unit rows, and a column that marks the items with nothing to show."""
    vectors = unit_rows(vectors)
    return np.column_stack([vectors, ~vectors.any(axis=1)])


def _quantiles(values: Array) -> Array:
    """Each value's quantile around 0, which no outlier can upset, and whether it is missing."""
    missing = np.isnan(values)
    known = np.sort(values[~missing])
    quantile = np.searchsorted(known, values) / max(len(known), 1) - 0.5
    return np.column_stack([np.where(missing, 0, quantile), missing])
