"""Items' texts, images, numbers and categories as the inputs of a network."""

from typing import Any

import numpy as np
import polars as pl

from nextpick.data.snapshot import Snapshot
from nextpick.kernels.arrays import Array, Ragged
from nextpick.neural.settings import Content
from nextpick.signals.common.matrix import as_matrix, truncated_svd, unit_rows
from nextpick.signals.text import tf_idf
from nextpick.signals.word2vec import word_vectors

_WORD2VEC_EVENTS = 300_000  # the latest


def content_columns(snapshot: Snapshot, items: Array, settings: Content) -> Array:
    """[items, columns]: the reduced texts and images, and the numbers as quantiles.

    Args:
        snapshot: Holds the items' attributes.
        items: The codes of the items that get a row.
        settings: Which encoders to use, and how wide each block is.
    """
    attributes = snapshot.items
    blocks = [np.zeros((len(items), 0), np.float32)]
    texts = attributes.texts.gather(items)
    if texts.str.len_bytes().sum():
        words, vocabulary = tf_idf(texts, np.ones(len(items), bool))
        if settings.tf_idf_width and vocabulary:
            blocks.append(_reduced(as_matrix(words, vocabulary), settings.tf_idf_width))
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
    blocks += [_quantiles(values[items]) for values in attributes.numbers.values()]
    return np.concatenate(blocks, axis=1, dtype=np.float32)


def category_vectors(snapshot: Snapshot, items: Array, width: int) -> list[tuple[Array, Array]]:
    """Each category column's codes, and their Word2Vec vectors from the histories read as sentences of categories.

    Args:
        snapshot: Holds the histories and the items' attributes.
        items: The codes of the items that get a row.
        width: The width of the vectors. With 0, there are no columns.
    """
    if not width:
        return []
    log = snapshot.log
    latest = np.zeros(len(log), bool)
    latest[np.argsort(snapshot.age, kind="stable")[:_WORD2VEC_EVENTS]] = True
    events = Ragged(log.offsets, log.item).where(latest)
    columns = []
    for codes in snapshot.items.categories.values():
        categories, item_category = np.unique(codes[items], return_inverse=True)
        sentences = Ragged(events.offsets, np.searchsorted(categories, codes[events.values]))
        vectors = word_vectors(sentences, len(categories), width, window=5, epochs=2)
        columns.append((item_category, unit_rows(vectors) / 2))
    return columns


def _centred(vectors: Array) -> Array:
    """Rows of zeros stay so."""
    present = vectors.any(axis=1)
    vectors = unit_rows(vectors)
    vectors[present] -= vectors.sum(axis=0) / max(present.sum(), 1)
    return vectors


def _reduced(matrix: Any, width: int) -> Array:
    """Unit rows from a truncated SVD, and a column that marks the items with nothing to show."""
    if not abs(matrix).sum():
        return np.zeros((matrix.shape[0], 0), np.float32)
    basis, _ = truncated_svd(matrix, matrix.shape[1], min(width, *matrix.shape))
    vectors = unit_rows(matrix @ basis)
    return np.column_stack([vectors, ~vectors.any(axis=1)])


def _quantiles(values: Array) -> Array:
    """Each value's quantile around 0, which no outlier can upset, and whether it is missing."""
    missing = np.isnan(values)
    known = np.sort(values[~missing])
    quantile = np.searchsorted(known, values) / max(len(known), 1) - 0.5
    return np.column_stack([np.where(missing, 0, quantile), missing])
