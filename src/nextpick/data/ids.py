"""Users' ids on the outside, dense codes on the inside."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, cast

import numpy as np
import polars as pl

from nextpick.kernels.arrays import Array
from nextpick.runtime import spill
from nextpick.runtime.long_tables import computed, distinct, is_long, row_slices

UNKNOWN = -1
_SPARSEST = 4  # times as many numbers as ids may be looked up in an array
_SMALL_NUMBER = 2**16
_FEW = 64  # up to here a dictionary is quicker than a join
_IN_DICTIONARY = 1_000_000  # more whole numbers than this are searched, which takes a tenth of the memory
_INT32_MAX = 2**31 - 1
_LEADING_ZEROS = re.compile(r"^0+(?=.)")
_EMAIL = re.compile(r"^[^@\s]+@[^@\s]+\.[^@\s]+$")
_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,38}")


def id_keys(ids: pl.Series) -> pl.Series:
    """The text by which ids are compared: 17850, "17850" and "17850.0" are one id, while "007" and "7" are two.

    An e-mail address is the same in any letter case.
    """
    if ids.dtype.is_integer():
        return ids.cast(pl.String)
    if ids.dtype.is_float():
        whole = ids.cast(pl.Int64, strict=False)
        return whole.cast(pl.String).zip_with((whole == ids).fill_null(False), ids.cast(pl.String))
    keys = ids.cast(pl.String).str.strip_chars().str.replace(r"^(-?\d+)\.0+$", "${1}")
    if not keys.str.contains("@", literal=True).any():
        return keys
    return keys.str.to_lowercase().zip_with(keys.str.contains(_EMAIL.pattern).fill_null(False), keys)


def loose_keys(ids: pl.Series) -> pl.Series:
    """`id_keys`, without what a spreadsheet or a hand may change: leading zeros and letter case."""
    return id_keys(ids).str.to_lowercase().str.replace(r"^0+(.)", "${1}")


def id_key(value: str | int) -> str:
    """`id_keys` for one `value`."""
    text = str(value)
    return text if _is_key(text) else id_keys(as_ids([text]))[0]


def loose_key(key: str) -> str:
    """`loose_keys` for one `key`."""
    return _LEADING_ZEROS.sub("", key.strip().lower())


def as_ids(values: Iterable[object]) -> pl.Series:
    """The values as a column of text, with null for None."""
    return pl.Series([None if value is None else str(value) for value in values], dtype=pl.String)


def _is_key(text: str | None) -> bool:
    """Whether `id_keys` surely leaves it as it is."""
    if text is None:
        return True
    return text == text.strip() and ("." not in text or (text == text.lower() and not text.endswith("0")))


class Ids:
    """A table of ids, spelt as they came in. An id's code is its position, and codes never move."""

    def __init__(self, values: pl.Series | None = None) -> None:
        self.values = (pl.Series(dtype=pl.String) if values is None else values).rename("id")

    def __len__(self) -> int:
        return len(self.values)

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value for name, value in vars(self).copy().items() if not name.startswith("_")
        }  # indexes are made anew

    def extended(self, ids: pl.Series) -> "Ids":
        """This table, followed by the ids that it lacks in an order that does not depend on theirs."""
        new = distinct(ids).drop_nulls()
        if len(self):
            new = new.filter(self.encode(new) == UNKNOWN)
        return self if new.is_empty() else self.followed_by(_distinct_sorted(new))

    def followed_by(self, new: pl.Series) -> "Ids":
        """This table and then some `new` ids, as they stand. All become text unless they fit its type."""
        if not len(self):
            return Ids(new)
        if new.dtype != self.values.dtype:
            same_type = id_keys(new).cast(self.values.dtype, strict=False)
            if same_type.null_count() or not id_keys(same_type).equals(id_keys(new)):
                return Ids(pl.concat([self.values.cast(pl.String), new.cast(pl.String)]))
            new = same_type
        return Ids(pl.concat([self.values, new]))

    def sorted(self) -> "Ids":
        """The same ids in their canonical order, and so with other codes."""
        return Ids(_distinct_sorted(self.values))

    def extended_with_codes(self, ids: pl.Series, loosely: bool = False) -> tuple["Ids", Array]:
        """`extended`, and the codes of the `ids` in it. It indexes only the new ones, so a small request stays quick.

        With `loosely`, an id that is known in another letter case or with other leading zeros is not new.
        """
        codes = self.encode(ids)
        unknown = codes == UNKNOWN
        if loosely and unknown.any():
            codes[unknown] = self.encode_loosely(id_keys(ids.filter(unknown)))
            unknown = codes == UNKNOWN
        if not unknown.any():
            return self, codes
        strangers = ids.filter(unknown)
        joined = Joined(self, Ids().extended(strangers))
        codes[unknown] = len(self) + joined.added.encode(strangers)
        return joined, codes

    def keeping(self, codes: Array) -> "Ids":
        """The same table, with every id erased but those of `codes`. No code moves."""
        erased = ~np.isin(np.arange(len(self)), codes)
        if not erased.any():
            return self
        blanks = pl.select(pl.format("(erased {})", pl.int_range(len(self)))).to_series()
        return Ids(blanks.zip_with(pl.Series(erased), self.values.cast(pl.String)))

    def encode(self, ids: pl.Series) -> Array:
        """The int32 codes of `ids`, with UNKNOWN for nulls and for ids that the table lacks."""
        if len(ids) <= _FEW:
            if ids.dtype != pl.String and not ids.dtype.is_integer():
                ids = id_keys(ids)
            return self.encode_few(ids.to_list())
        if is_long(ids):
            return np.concatenate([self.encode(ids[rows]) for rows in row_slices(len(ids))])
        if ids.dtype.is_integer() and self._by_value is not None:
            numbers = ids.cast(pl.UInt32, strict=False).fill_null(len(self._by_value)).to_numpy()
            return self._by_value.take(numbers, mode="clip")
        every = ids.unique()
        if ids.dtype.is_integer() and self.values.dtype.is_integer():
            codes = self._by_number.find(every.cast(self.values.dtype, strict=False))
        else:
            codes = self._as_spelt(every, self._by_key.find(id_keys(every)))
        return codes[_positions(ids, every)]

    def encode_few(self, ids: Sequence[str | int | None]) -> Array:
        """`encode` for a request's ids, which spares it the time that each call to Polars takes."""
        keys = [None if value is None else str(value) for value in ids]
        if not all(map(_is_key, keys)):
            keys = id_keys(as_ids(keys)).to_list()
        if len(self) > _IN_DICTIONARY and self.values.dtype in (pl.Int32, pl.UInt32, pl.Int64, pl.UInt64):
            return np.array([self._search(key) for key in keys], np.int32)
        return self._as_spelt(ids, np.array([self._codes.get(key, UNKNOWN) for key in keys], np.int32))

    def encode_loosely(self, ids: pl.Series) -> Array:
        """The codes of `ids`, give or take leading zeros and letter case."""
        keys = loose_keys(ids)
        return self._plain_or_decorated(self.encode(keys), self._decorated[0].encode(keys))

    def encode_few_loosely(self, ids: Sequence[str]) -> Array:
        """`encode_loosely` for a request's few `ids`."""
        keys = list(map(loose_key, ids))
        return self._plain_or_decorated(self.encode_few(keys), self._decorated[0].encode_few(keys))

    def decode(self, codes: Array) -> pl.Series:
        """The ids of the codes, with null for a negative code."""
        index = pl.Series(codes)
        if (codes < 0).any():
            index = index.set(index < 0, None)
        return self.values.gather(index)

    def to_list(self, codes: Array) -> list[Any]:
        """The ids of the codes as Python values, with None for a negative code."""
        if len(codes) > _FEW:
            return self.decode(codes).to_list()
        values = self.values if len(self) > _IN_DICTIONARY else self._listed
        return [None if code < 0 else values[code] for code in codes.tolist()]

    @cached_property
    def _by_value(self) -> Array | None:
        """Whole numbers that lie close together are looked up in an array. Its last entry is for all others."""
        if not self.values.dtype.is_integer():
            return None
        low = cast(int, self.values.min() or 0)
        high = cast(int, self.values.max() or 0)
        if low < 0 or high >= min(_SPARSEST * len(self) + _SMALL_NUMBER, _INT32_MAX):
            return None
        table = spill.empty(high + 2, np.int32)
        table[:] = UNKNOWN
        table[self.values.cast(pl.UInt32).to_numpy()] = np.arange(len(self), dtype=np.int32)
        return table

    @cached_property
    def _by_number(self) -> "_HashIndex":
        return _HashIndex(self.values)

    @cached_property
    def _by_key(self) -> "_HashIndex":
        return _HashIndex(self._keys)

    def _as_spelt(self, ids: Iterable[Any], codes: Array) -> Array:
        if not self._case_variants:
            return codes
        return np.array(
            [self._case_variants.get(given, code) for given, code in zip(ids, codes, strict=True)], np.int32
        )

    @cached_property
    def _case_variants(self) -> dict[str, int]:
        """A model of format 1 or 2 may hold one e-mail address in two letter cases. Each keeps its own history."""
        if self.values.dtype != pl.String or not self.values.str.contains("@", literal=True).any():
            return {}
        codes = self._keys.is_duplicated().arg_true()
        return dict(zip(self.values.gather(codes), codes, strict=True))

    def _search(self, key: str | None) -> int:
        numbers, order = self._ascending
        if key is None or not _WHOLE.fullmatch(key):
            return UNKNOWN
        if not int(numbers[0]) <= int(key) <= int(numbers[-1]):
            return UNKNOWN
        at = numbers.searchsorted(numbers.dtype.type(key))
        return order[at] if numbers[at] == int(key) else UNKNOWN

    @cached_property
    def _ascending(self) -> tuple[Array, Array]:
        order = self.values.arg_sort()
        return self.values.gather(order).to_numpy(), order.to_numpy()

    def _plain_or_decorated(self, plain: Array, decorated: Array) -> Array:
        return np.where(plain == UNKNOWN, self._decorated[1][decorated], plain)

    @cached_property
    def _decorated(self) -> tuple["Ids", Array]:
        """The loose keys of the ids with capitals or leading zeros, and the first code of each, followed by UNKNOWN.

        All other ids are their own loose keys, and need no second index.
        """
        if self.values.dtype.is_integer():
            return Ids(), np.array([UNKNOWN], np.int32)
        keys = computed(self.values, loose_keys)
        first = (keys != self._keys) & keys.is_first_distinct()
        codes = first.arg_true().to_numpy().astype(np.int32)
        return Ids(keys.filter(first)), np.append(codes, np.int32(UNKNOWN))

    @cached_property
    def _listed(self) -> list[Any]:
        return self.values.to_list()

    @cached_property
    def _keys(self) -> pl.Series:
        return computed(self.values, id_keys)

    @cached_property
    def _codes(self) -> dict[str | None, int]:
        return dict(zip(self._keys.to_list(), range(len(self)), strict=True))


class Joined(Ids):
    """A model's ids and a request's few more, without copying or indexing the model's again."""

    def __init__(self, known: Ids, added: Ids) -> None:
        self.known = known
        self.added = added

    def __len__(self) -> int:
        return len(self.known) + len(self.added)

    @cached_property
    def values(self) -> pl.Series:  # type: ignore[override]
        """The known ids and then the added ones, copied into one column on first use."""
        return self.known.followed_by(self.added.values).values

    def encode(self, ids: pl.Series) -> Array:
        """The codes of `ids`. Those of added ids follow the known ones."""
        return self._either(self.known.encode(ids), self.added.encode(ids))

    def encode_few(self, ids: Sequence[str | int | None]) -> Array:
        """`encode` for a request's few `ids`."""
        return self._either(self.known.encode_few(ids), self.added.encode_few(ids))

    def encode_loosely(self, ids: pl.Series) -> Array:
        """Only among the known ids."""
        return self.known.encode_loosely(ids)

    def _either(self, known: Array, added: Array) -> Array:
        return np.where(added == UNKNOWN, known, added + np.int32(len(self.known)))

    def to_list(self, codes: Array) -> list[Any]:
        """The ids of the codes. Each keeps its own type, which one column cannot do."""
        new = codes >= len(self.known)
        known = self.known.to_list(np.where(new, UNKNOWN, codes))
        added = iter(self.added.to_list(codes[new] - len(self.known)))
        return [next(added) if is_new else value for value, is_new in zip(known, new, strict=True)]


class GrowingIds(Ids):
    """Ids in the order of their coming. They are whole numbers where they can be, if the `kind` of a model's are."""

    def __init__(self, kind: pl.DataType) -> None:
        self._are_numbers = kind.is_integer()
        self._by_text: dict[str | None, int] = {}
        self._in_order: list[str | int] = []
        self._length = 0

    def __len__(self) -> int:
        return self._length

    def code_of(self, key: str, most: int) -> int:
        """That of the id with this `key`, which is added if it is new. Past the `most` ids, that is UNKNOWN."""
        if key not in self._by_text and self._length < most:
            self._in_order.append(int(key) if self._are_numbers and _WHOLE.fullmatch(key) else key)
            self._by_text[key] = self._length
            self._length += 1
        return self._by_text.get(key, UNKNOWN)

    def so_far(self) -> "GrowingIds":
        """A view that keeps its length."""
        view = object.__new__(GrowingIds)
        vars(view).update(vars(self))
        return view

    @cached_property
    def values(self) -> pl.Series:  # type: ignore[override]
        """As text. Only a view may be asked."""
        return as_ids(self._in_order[: self._length]).alias("id")

    def encode_few(self, ids: Sequence[str | int | None]) -> Array:
        """See the base."""
        codes = np.array(
            [self._by_text.get(None if value is None else id_key(value), UNKNOWN) for value in ids], np.int32
        )
        return np.where(codes < self._length, codes, np.int32(UNKNOWN))

    def to_list(self, codes: Array) -> list[Any]:
        """See the base."""
        return [self._in_order[code] for code in codes.tolist()]


class _HashIndex:
    """Finds values in a column without hashing the column anew for each slice of a log, as a join would."""

    def __init__(self, values: pl.Series) -> None:
        self._values = values.rechunk()
        hashes = self._values.hash()
        order = hashes.arg_sort()
        self._hashes = spill.kept(hashes.gather(order).to_numpy())
        self._order = spill.kept(order.to_numpy().astype(np.int32))

    def find(self, wanted: pl.Series) -> Array:
        """The position of each of the `wanted`, which have the column's type, or UNKNOWN."""
        codes = np.full(len(wanted), UNKNOWN, np.int32)
        hashes = wanted.hash().to_numpy()
        pending = np.argsort(hashes)  # in order, a search stays in the cache
        places = np.searchsorted(self._hashes, hashes[pending])
        while len(pending) and len(self._hashes):  # more than twice only if two values share a hash
            same_hash = (places < len(self._hashes)) & (self._hashes.take(places, mode="clip") == hashes[pending])
            pending = pending[same_hash]
            places = places[same_hash]
            found = self._order[places]
            is_equal = self._values.gather(found).eq_missing(wanted.gather(pending)).to_numpy()
            codes[pending[is_equal]] = found[is_equal]
            pending = pending[~is_equal]
            places = places[~is_equal] + 1
        return codes


def _distinct_sorted(ids: pl.Series) -> pl.Series:
    """Shorter keys sort first, so that numbers get the same order whether they came as text or not."""
    if ids.dtype.is_integer() and not (ids < 0).any():
        return ids.sort()
    if ids.dtype in (pl.Categorical, pl.Enum):
        ids = ids.cast(pl.String)
    table = pl.DataFrame({"id": ids, "key": id_keys(ids)})
    table = table.sort(pl.col("key").str.len_bytes(), "key", "id")
    return table.unique("key", keep="first", maintain_order=True)["id"]


def _positions(wanted: pl.Series, table: pl.Series) -> Array:
    index = table.to_frame("id").with_columns(code=pl.int_range(pl.len(), dtype=pl.Int32))
    queries = wanted.to_frame("id").lazy()
    found = queries.join(index.lazy(), on="id", how="left", nulls_equal=True, maintain_order="left")
    codes = found.select(pl.col("code").fill_null(UNKNOWN)).collect()
    return codes.to_series().to_numpy(writable=True)
