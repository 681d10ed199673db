"""Items' texts, images, numbers and categories as the inputs of a network. `items` are the codes that get a row."""

from typing import Any

import numpy as np
import polars as pl

from nextpick.data.views import Snapshot
from nextpick.kernels.arrays import Array, Ragged
from nextpick.neural.settings import Content
from nextpick.signals.common.matrix import as_matrix, truncated_svd, unit_rows
from nextpick.signals.text import tf_idf
from nextpick.signals.word2vec import word_vectors

_WORD2VEC_EVENTS = 300_000  # the latest


def content_columns(snapshot: Snapshot, items: Array, settings: Content) -> Array:
    attributes, blocks = snapshot.items, [np.zeros((len(items), 0), np.float32)]
    texts = attributes.texts.gather(items)
    if texts.str.len_bytes().sum():
        words, vocabulary = tf_idf(texts, np.ones(len(items), bool))
        if settings.tf_idf_width and vocabulary:
            blocks.append(_reduced(as_matrix(words, vocabulary), settings.tf_idf_width))
        for encoder in settings.text_encoders:
            from nextpick.neural.encoders import encode_texts

            blocks.append(_reduced(_centred(encode_texts(encoder, texts.to_list())), settings.text_width))
    if settings.image_column in attributes.table.columns:
        paths = attributes.table[settings.image_column].cast(pl.String).gather(items).to_list()
        for encoder in settings.image_encoders:
            from nextpick.neural.encoders import encode_images

            blocks.append(_reduced(_centred(encode_images(encoder, paths)), settings.image_width))
    blocks += [_ranked(values[items]) for values in attributes.numbers.values()]
    return np.concatenate(blocks, axis=1, dtype=np.float32)


def category_vectors(snapshot: Snapshot, items: Array, width: int) -> list[tuple[Array, Array]]:
    """Each category column's codes, and their Word2Vec vectors from the histories read as sentences of categories."""
    log, columns = snapshot.log, []
    latest = np.zeros(len(log), bool)
    latest[np.argsort(snapshot.age, kind="stable")[:_WORD2VEC_EVENTS]] = True
    events = Ragged(log.offsets, log.item).where(latest)
    for codes in snapshot.items.categories.values() if width else ():
        values, own = np.unique(codes[items], return_inverse=True)
        sentences = Ragged(events.offsets, np.searchsorted(values, codes[events.values]))
        columns.append((own, unit_rows(word_vectors(sentences, len(values), width, window=5, epochs=2)) / 2))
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
    vectors = unit_rows(matrix @ truncated_svd(matrix, min(width, *matrix.shape))[0])
    return np.column_stack([vectors, ~vectors.any(axis=1)])


def _ranked(values: Array) -> Array:
    """Each value's quantile around 0, which no outlier can upset, and whether it is missing."""
    known = np.sort(values[~np.isnan(values)])
    quantile = np.searchsorted(known, values) / max(len(known), 1) - 0.5
    return np.column_stack([np.where(np.isnan(values), 0, quantile), np.isnan(values)])
