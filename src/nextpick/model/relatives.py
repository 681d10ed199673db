"""The selling items that are most like a new one, by its words, categories, vectors and price."""

import numpy as np

from nextpick.data.attributes import Attributes
from nextpick.kernels.arrays import Array, Ragged, row_ids, slices
from nextpick.kernels.rows import row_shares
from nextpick.kernels.sparse import Scored, grouped, sparse_matmul
from nextpick.signals.common.matrix import unit_rows
from nextpick.signals.text import tf_idf

_RELATIVES = 40  # of one item
_SHORTLIST = 100  # from each kind of likeness
_SELLERS_PER_TERM = 300
_COMPARED_VECTORS = 20_000  # of the best sellers
_BLOCK = 500  # new items at a time
_PRICE_POWER = 0.5  # an item at four times the price is half as alike


def relatives_of(catalogue: Attributes, items: Array, sellers: Array) -> Scored:
    """For each of the `items`, those of the `sellers` that are most like it in the `catalogue`, from 0 to 1.

    The `sellers` are codes, best first.
    """
    counted = np.zeros(len(catalogue.listed) + 1, bool)
    counted[np.concatenate([items, sellers])] = True
    likenesses = [_by_terms(*terms, items, sellers) for terms in _terms(catalogue, counted)]
    if blocks := [unit_rows(block) for block in catalogue.vectors.values()]:
        likenesses.append(_by_vectors(np.concatenate(blocks, axis=1), items, sellers[:_COMPARED_VECTORS]))
    if not likenesses or not len(items):
        return Scored.empty(len(items))
    alike = Scored.side_by_side(likenesses).summed(len(counted))
    scores = alike.scores / np.float32(len(likenesses))
    if (prices := catalogue.numbers.get("price")) is not None:
        pairs = np.array([prices[items[row_ids(alike.offsets)]], prices[alike.items]])
        has_prices = (pairs > 0).all(axis=0)
        scores[has_prices] *= (pairs[:, has_prices].min(axis=0) / pairs[:, has_prices].max(axis=0)) ** _PRICE_POWER
    return alike._replace(scores=scores).top(_RELATIVES)


def _terms(catalogue: Attributes, counted: Array) -> list[tuple[Scored, int]]:
    """For the words and for the categories: a unit vector by item in which rare terms weigh more, and its width."""
    terms = []
    if catalogue.texts.str.len_bytes().sum():
        terms.append(tf_idf(catalogue.texts, counted))
    if catalogue.categories:
        codes = np.stack(list(catalogue.categories.values()), axis=1)
        starts = np.cumsum([0, *map(len, catalogue.vocabularies.values())], dtype=np.int32)
        values = Ragged(np.arange(len(codes) + 1) * codes.shape[1], (codes + starts[:-1]).ravel())
        values = values.where(((codes >= 0) & counted[:, None]).ravel())
        rarity = np.log1p(counted.sum() / np.bincount(values.values)[values.values]).astype(np.float32)
        terms.append((Scored(*values, np.sqrt(row_shares(values.offsets, rarity**2))), int(starts[-1])))
    return terms


def _by_terms(terms: Scored, width: int, items: Array, sellers: Array) -> Scored:
    of_sellers = terms.take(sellers)
    by_term = grouped(of_sellers.items, sellers[row_ids(of_sellers.offsets)], of_sellers.scores, width)
    by_term = by_term.where(
        np.arange(len(by_term.items)) - by_term.offsets[row_ids(by_term.offsets)] < _SELLERS_PER_TERM
    )
    n_items = len(terms.offsets) - 1
    blocks = slices(len(items), _BLOCK) or [slice(0, 0)]
    return Scored.concat([sparse_matmul(terms.take(items[rows]), by_term, n_items).top(_SHORTLIST) for rows in blocks])


def _by_vectors(vectors: Array, items: Array, sellers: Array) -> Scored:
    """Cosines about the sellers' mean, since an encoder's vectors all point much the same way."""
    has_one = np.count_nonzero(vectors, axis=1) > 0
    mean = vectors[sellers].sum(axis=0) / max(has_one[sellers].sum(), 1)
    vectors = unit_rows(vectors - mean) * has_one[:, None]
    parts = [Scored.empty(0)]
    for rows in slices(len(items), _BLOCK):
        cosines = vectors[items[rows]] @ vectors[sellers].T
        offsets = np.arange(len(cosines) + 1) * len(sellers)
        parts.append(Scored(offsets, np.tile(sellers, len(cosines)), cosines.ravel()).top(_SHORTLIST))
    nearest = Scored.concat(parts)
    return nearest.where(nearest.scores > 0)
