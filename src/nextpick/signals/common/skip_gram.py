"""Gensim's skip-gram over sentences of codes."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from nextpick.errors import require
from nextpick.kernels.arrays import Array, Ragged, runs_of

_WORDS_AT_ONCE = 100_000


class SkipGram:
    """An untrained model of the words that have company. All other words' vectors are zeros.

    Args:
        sentences: The word codes of each sentence.
        words: How many codes there are.
        width: The length of a vector.
        window: How many words to each side are a word's company.
        more: Further arguments of gensim's. With more than its one worker, the result does not repeat.
    """

    def __init__(self, sentences: Ragged, words: int, width: int, window: int, **more: float) -> None:
        options = {"vector_size": width, "window": window, "min_count": 1, "workers": 1, "seed": 0}
        self._model = require("gensim.models", "word2vec").Word2Vec(sg=1, **options | more)
        self._sentences = sentences
        self._shape = (words, width)
        if (sentences.lengths > 1).any():
            self._model.build_vocab(_Sentences(sentences))
        self._codes = np.array(self._model.wv.index_to_key, int)

    def start_from(self, inputs: Array, outputs: Array) -> None:
        """Take the `inputs` and `outputs` that an earlier model's `layers` gave, for the words that it had."""
        known = np.flatnonzero(inputs[self._codes].any(axis=1))
        if len(known):
            self._model.wv.vectors[known] = inputs[self._codes[known]]
            self._model.syn1neg[known] = outputs[self._codes[known]]

    def train(self, epochs: int, rows: Array | None = None) -> None:
        """So many `epochs` over the sentences with these `rows`, or over all."""
        sentences = self._sentences if rows is None else self._sentences.take(rows)
        if count := int(np.count_nonzero(sentences.lengths > 1)):
            self._model.train(_Sentences(sentences), total_examples=count, epochs=epochs)

    def centred(self) -> Array:
        """[words, width]: the input vectors, less their mean."""
        vectors = np.zeros(self._shape, np.float32)
        if len(self._codes):
            vectors[self._codes] = self._model.wv.vectors - self._model.wv.vectors.mean(axis=0)
        return vectors

    def layers(self) -> tuple[Array, Array]:
        """The input vectors and the output vectors, each as [words, width]."""
        inputs, outputs = np.zeros((2, *self._shape), np.float32)
        if len(self._codes):
            inputs[self._codes] = self._model.wv.vectors
            outputs[self._codes] = self._model.syn1neg
        return inputs, outputs


class _Sentences:
    """Gensim reads its corpus once per epoch, so this streams and does not hold Python lists."""

    def __init__(self, rows: Ragged) -> None:
        self.rows = rows

    def __iter__(self) -> Iterator[list[str]]:
        offsets, words = self.rows
        names = np.arange(words.max() + 1).astype(str).astype(object)  # it takes ints for its own indices
        for rows in runs_of(offsets, _WORDS_AT_ONCE):
            bounds = offsets[rows.start : rows.stop + 1]
            text = names[words[bounds[0] : bounds[-1]]].tolist()
            yield from (text[start:end] for start, end in pairwise((bounds - bounds[0]).tolist()) if end - start > 1)
