"""Look up a model's products and customers, as a person does on the page. Ids go out as text."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from nextpick.data.durations import format_time
from nextpick.data.ids import UNKNOWN
from nextpick.data.receipts import is_receipt
from nextpick.kernels.arrays import Array
from nextpick.model.model import Model
from nextpick.model.retrieval import RULES

_MOST_WORDS = 10  # of a search
_APOSTROPHES = "['`\u00b4\u02bc\u2018\u2019\u2032]"
_ACCENTS = "[\u0300-\u036f]"  # not the marks of other scripts, which tell words apart
_PLAIN_FORMS = {
    **{"ß": "ss", "æ": "ae", "œ": "oe", "ø": "o", "ł": "l", "đ": "d", "ς": "\u03c3", "\u0131": "i"},
    **dict.fromkeys("\u201c\u201d\u201e", '"'),
    **dict.fromkeys("\u2010\u2013\u2014\u2212", "-"),
}


class Browser:
    """Reads one `model`."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._data = model.data

    def some_users(self, most: int) -> list[str]:
        """At `most` this many customers with a history, spread over all."""
        active = np.flatnonzero((self._data.log.lengths > 0) & ~is_receipt(self._data.users.values).to_numpy())
        stride = len(active) // most + 1
        return self._data.users.decode(active[::stride]).cast(pl.String).to_list()

    def best_sellers(self, most: int) -> list[str]:
        """The ids of at `most` this many items."""
        return self._ids(self._by_sales[:most])

    def search(self, text: str, most: int) -> dict[str, Any]:
        """How many products have every word of the `text` in their name or id, and at `most` so many of them.

        Letter case, accents and apostrophes do not count. One whose id is the text comes first, then the best sellers.
        """
        codes = self._by_sales
        if words := _folded(pl.Series([text]))[0].split()[:_MOST_WORDS]:
            has_words = pl.all_horizontal(self._searched.str.contains(word, literal=True) for word in words)
            codes = codes[pl.select(has_words).to_series().to_numpy()[codes]]
            codes = codes[np.argsort(codes != self._data.items.encode_few([text])[0], kind="stable")]
        return {"found": len(codes), "products": self._products(codes[:most])}

    def names(self, items: Sequence[str]) -> list[str]:
        """The title of each of the `items`, or its id if it has none."""
        titles = self._data.item_attributes.titles
        if titles is None:
            return list(items)
        codes = self._data.items.encode_few(items).tolist()
        return [(code != UNKNOWN and titles[code]) or item for item, code in zip(items, codes, strict=True)]

    def customer(self, user: str, most: int) -> dict[str, Any]:
        """Whether the model knows a `user`, how many events it has of them, and at `most` so many, latest first."""
        code = self._data.users.encode_few([user])
        log = self._data.log.take(code)
        schema = self._data.schema
        latest = np.arange(len(log))[::-1][:most]
        history = self._products(log.item[latest])
        step_name = self._model.pipeline.task.step_name
        for entry, at in zip(history, latest.tolist(), strict=True):
            entry["when"] = format_time(log.time[at]) if schema.calendar else f"{step_name} {log.step[at] + 1}"
            entry["event"] = schema.events[log.event[at]] if len(schema.events) > 1 else ""
        return {"known": bool(code[0] != UNKNOWN), "events": len(log), "history": history}

    @cached_property
    def _by_sales(self) -> Array:
        """All items' codes, also of those that are no longer listed."""
        sellers = self._model.pipeline.states[RULES]["best_sellers"]
        return np.concatenate([sellers, np.setdiff1d(np.arange(len(self._data.items)), sellers)])

    @cached_property
    def _searched(self) -> pl.Series:
        texts = self._data.items.values.cast(pl.String)
        titles = self._data.item_attributes.titles
        if titles is not None:
            texts = texts + " " + titles.fill_null("")
        return _folded(texts)

    def _ids(self, codes: Array) -> list[str]:
        return self._data.items.decode(codes).cast(pl.String).to_list()

    def _products(self, codes: Array) -> list[dict[str, str]]:
        items = self._ids(codes)
        return [{"item": item, "name": name} for item, name in zip(items, self.names(items), strict=True)]


def _folded(texts: pl.Series) -> pl.Series:
    """The `texts` as they would be typed in haste, on any keyboard."""
    letters = texts.str.replace_all(_APOSTROPHES, "").str.normalize("NFKD").str.to_lowercase()
    return letters.str.replace_all(_ACCENTS, "").str.replace_many(_PLAIN_FORMS).str.normalize("NFC")
