"""The cart: its size, and how it compares with the user's own earlier baskets."""

from typing import NamedTuple

import numpy as np

from nextpick.data.queries import Candidates, Queries
from nextpick.kernels.arrays import Array, row_ids
from nextpick.kernels.rows import row_maxima, row_means, row_shares, row_sums
from nextpick.kernels.sparse import Scored
from nextpick.signals.base import FeatureGroup, State
from nextpick.signals.common.history_reasons import OwnHistorySignal

_HALF_LIFE_STEPS = 4


class _Matches(NamedTuple):
    """How each earlier basket of some queries compares with its query's cart."""

    offsets: Array  # by query, into the baskets
    basket: Array  # of each earlier event
    cosine: Array  # by basket
    taken: Array  # by basket: the share of its items that are in the cart
    fading: Array  # by basket


class CartMatch(OwnHistorySignal):
    """Whether the cart is turning into one of the user's earlier baskets. It has features only for `--task cart`."""

    kind: str = "cart"

    def feature_groups(self, state: State, blank: Queries) -> list[FeatureGroup]:
        """One group on the cart as a whole, and one on the earlier baskets that had the candidate."""
        if blank.cart is None:
            return []
        return [
            FeatureGroup(("size", "repeats", "best_match"), _of_cart, per_query=True),
            FeatureGroup(("matches", "close_matches", "recent_matches", "taken"), _of_pair),
        ]


def _of_cart(queries: Queries, candidates: Candidates) -> list[Array]:
    cart = queries.cart
    assert cart is not None
    had = queries.history.items(_earlier(queries))
    is_repeat = had.contains(row_ids(cart.offsets), cart.values)
    matches = _matches(queries)
    return [
        cart.lengths,
        row_means(cart.offsets, is_repeat.astype(np.float32)),
        row_maxima(matches.offsets, matches.cosine),
    ]


def _of_pair(queries: Queries, candidates: Candidates) -> list[Array]:
    """Each earlier basket votes for its items, with one weight for each feature."""
    earlier = queries.history.where(_earlier(queries))
    matches = _matches(queries)
    votes = [
        row_shares(matches.offsets, matches.cosine),
        row_shares(matches.offsets, matches.cosine**3),
        matches.cosine * matches.fading,
        matches.taken**2,
    ]
    totals = [Scored(earlier.offsets, earlier.item, vote[matches.basket]).summed(queries.n_items) for vote in votes]
    return [total.lookup(candidates.lists, queries.n_items) for total in totals]


def _earlier(queries: Queries) -> Array:
    """A mask of the purchases before the cart, which is the last step of its history unless it is empty."""
    assert queries.cart is not None
    has_cart = queries.cart.lengths > 0
    return queries.owning & (queries.steps_ago > has_cart[queries.history.row])


def _matches(queries: Queries) -> _Matches:
    return queries.shared("cart matches", lambda: _compare(queries))


def _compare(queries: Queries) -> _Matches:
    cart = queries.cart
    assert cart is not None
    is_earlier = _earlier(queries)
    earlier = queries.history.where(is_earlier)
    baskets = earlier.by_step()
    starts = baskets.offsets[:-1]
    in_cart = cart.contains(earlier.row, earlier.item)
    shared = row_sums(baskets.offsets, in_cart.astype(np.float32))
    cart_sizes = np.maximum(cart.lengths[earlier.row[starts]], 1)
    steps_ago = queries.steps_ago[is_earlier][starts]
    return _Matches(
        offsets=np.searchsorted(starts, earlier.offsets),
        basket=baskets.row,
        cosine=(shared / np.sqrt(baskets.lengths * cart_sizes)).astype(np.float32),
        taken=(shared / baskets.lengths).astype(np.float32),
        fading=(0.5 ** (steps_ago / _HALF_LIFE_STEPS)).astype(np.float32),
    )
