"""Items' texts, images, numbers and categories as the inputs of a network."""

from typing import Any

import numpy as np
import polars as pl

from nextpick.data.snapshot import Snapshot
from nextpick.errors import require
from nextpick.kernels.arrays import Array, Ragged
from nextpick.neural.settings import Content
from nextpick.signals.common.matrix import as_matrix, truncated_svd, unit_rows
from nextpick.signals.text import tf_idf
from nextpick.signals.word2vec import word_vectors

_WORD2VEC_EVENTS = 300_000  # the latest


def content_blocks(snapshot: Snapshot, items: Array, settings: Content) -> list[Array]:
    """[items, columns] for each modality that there is: the reduced texts and images, and the numbers as quantiles.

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
            blocks.append(_reduced(_tf_idf(texts, settings.tokenizer), settings.tf_idf_width, bool(settings.tokenizer)))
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
    return [block.astype(np.float32) for block in blocks if block.shape[1]]


def category_codes(snapshot: Snapshot, settings: Content) -> list[Array]:
    """By item, for each of the `snapshot`'s columns that the `settings` embed. A missing value is -1."""
    table = snapshot.items.table
    if not settings.categories or not set(settings.categories) <= set(table.columns):
        return list(snapshot.items.categories.values())
    named = table.select(settings.categories)
    return [np.append(own.cast(pl.String).rank("dense").fill_null(0).cast(pl.Int32).to_numpy(), 0) - 1 for own in named]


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
        vectors = word_vectors(sentences, len(categories), width, window=5, epochs=2)
        columns.append((item_category, unit_rows(vectors) / 2))
    return columns


def _tf_idf(texts: pl.Series, tokenizer: str | None) -> Any:
    """A sparse matrix, of the tokenizer's tokens or else of words and their pairs."""
    if tokenizer is None:
        return as_matrix(*tf_idf(texts, np.ones(len(texts), bool)))
    from nextpick.neural.encoders import tokens_of

    vectorizer = require("sklearn.feature_extraction.text", "neural").TfidfVectorizer(analyzer=list, dtype=np.float32)
    tokens = tokens_of(tokenizer, texts.to_list())
    return vectorizer.fit_transform(tokens) if any(tokens) else np.zeros((len(texts), 0))


def _centred(vectors: Array) -> Array:
    """Rows of zeros stay so."""
    present = vectors.any(axis=1)
    vectors = unit_rows(vectors)
    vectors[present] -= vectors.sum(axis=0) / max(present.sum(), 1)
    return vectors


def _reduced(matrix: Any, width: int, by_pca: bool = False) -> Array:
    """Unit rows from a truncated SVD or a PCA, and a column that marks the items with nothing to show."""
    if not abs(matrix).sum():
        return np.zeros((matrix.shape[0], 0), np.float32)
    if by_pca and min(matrix.shape) > 1:
        pca = require("sklearn.decomposition", "neural").PCA(min(width, min(matrix.shape) - 1), random_state=0)
        vectors = unit_rows(pca.fit_transform(matrix) * (matrix.getnnz(axis=1) > 0)[:, None])
    else:
        basis, _ = truncated_svd(matrix, matrix.shape[1], min(width, *matrix.shape))
        vectors = unit_rows(matrix @ basis)
    return np.column_stack([vectors, ~vectors.any(axis=1)])


def _quantiles(values: Array) -> Array:
    """Each value's quantile around 0, which no outlier can upset, and whether it is missing."""
    missing = np.isnan(values)
    known = np.sort(values[~missing])
    quantile = np.searchsorted(known, values) / max(len(known), 1) - 0.5
    return np.column_stack([np.where(missing, 0, quantile), missing])
